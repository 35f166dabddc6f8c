"""A number format with the range of a logarithm and none of its cost.

The summed weight Z of the paths into a cell leaves the range of any float within a few cells. The usual cure,
keeping log Z, costs a logarithm and two or three exponentials a cell. The *code* of Z = 2^e · (1 + f) is
instead the number e + f. It is as wide and as precise as log₂ Z, and it is also just what the bits of a float
say when read as a fixed-point number, so it converts to and from Z by a bitcast, with no approximation.

The code of 0 is -∞. A NaN becomes +∞, which a plain maximum carries along.
"""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float

Cells = Float[Array, "*cells"]


def align(codes: Sequence[Cells]) -> tuple[Cells, list[Cells]]:
    """The numbers as 2^exponent · terms. The largest term is in [1, 2), unless all are 0."""
    exponent = jnp.floor(functools.reduce(_larger, codes))
    return exponent, [_decode(code - exponent) for code in codes]


def weighted_sum(score: Cells, codes: Sequence[Cells]) -> Cells:
    """The code of exp(score) · Σ numbers. A score of -∞ gives 0 whatever the numbers are."""
    exponent, terms = align(codes)
    power = score * math.log2(math.e)
    whole = jnp.floor(power + 0.5)
    code = exponent + whole + _encode(functools.reduce(jnp.add, terms) * _exp2(power - whole))
    return jnp.where(power == -jnp.inf, power, jnp.where(code < jnp.inf, code, jnp.inf))


def logarithm(code: Cells) -> Cells:
    """The natural logarithm of the number."""
    exponent = jnp.floor(code)
    return jnp.where(jnp.isinf(code), code, exponent * math.log(2) + jnp.log1p(code - exponent))


def _encode(number: Cells) -> Cells:
    info = jnp.finfo(number.dtype)
    bits = number.view(f"int{info.bits}") - ((info.maxexp - 1) << info.nmant)
    return bits.astype(number.dtype) * 2.0**-info.nmant


def _decode(code: Cells) -> Cells:
    """It gives 0 on underflow, and for the NaN of ∞ - ∞."""
    info = jnp.finfo(code.dtype)
    bits = (_larger(code, 1.0 - info.maxexp) * 2.0**info.nmant).astype(f"int{info.bits}")
    return (bits + ((info.maxexp - 1) << info.nmant)).view(code.dtype)


def _exp2(x: Cells) -> Cells:
    """2^x to rounding for |x| ≤ ½, where the series needs none of a library's range reduction."""
    total = jnp.zeros_like(x)
    for k in range(7 if x.dtype == jnp.float32 else 13, -1, -1):
        total = total * x + math.log(2) ** k / math.factorial(k)
    return total


def _larger(a: Cells, b: Cells | float) -> Cells:
    """A maximum that gives b for NaN: one instruction on a CPU, where `jnp.maximum` takes five."""
    return jnp.where(a > b, a, b)
