"""Soft-DTW of cost matrices."""

import functools
import math
import numbers
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Integer, Real

from tcjax.ops.arguments import Nested, Numbers, Scalar, broadcasts_to, known, nan_unless, positive, widened
from tcjax.ops.dtw.partition import Implementation, path_statistics, scores, soft_minimum


def soft_dtw(
    cost: Real[ArrayLike, "*batch n m"],
    *,
    gamma: Scalar = 1.0,
    lengths: Integer[ArrayLike, "*#batch 2"] | Nested | None = None,
    band: int | None = None,
    normalize: bool = False,
    implementation: Implementation | None = None,
) -> Float[Array, "*batch"]:
    """The soft minimum, over the monotone paths from corner to corner, of a path's summed cost.

        R[i, j] = cost[i, j] + softmin(R[i-1, j-1], R[i-1, j], R[i, j-1])
        softmin(x) = -γ log Σ exp(-x / γ)

    The value can be negative even if no cost is: a soft minimum lies below the hard one, by up to γ times
    the logarithm of the number of paths. For something that is 0 between equal sequences, use
    `soft_dtw_divergence`. Derivatives of any order work, in either mode, in `cost` and in `gamma`.

    The recursion is written plainly in `partition._textbook`, and for speed in `scan.forward`.

    Args:
        cost: [..., n, m]. A cost of +∞ closes its cell. Sums are taken in float32 at least.
        gamma: The smoothness, positive. As it nears 0 the value nears that of plain DTW.
        lengths: int [..., 2], the rows and columns that count in each matrix, from 1 to (n, m); or a tuple
            (rows, columns) of two arrays or lists. The padding may hold anything, and its gradient is 0.
        band: How many cells a path may stray from the straight line between the corners, measured along
            the shorter side. A path always exists, even at 0. It must be a Python integer.
        normalize: Divides each value by its rows + columns, so that long and short pairs compare.
        implementation: "scan", the default, runs anywhere. The faster kernels are compiled on first use:
            "cpp" for all of a CPU's cores, by c++, and "cuda" for NVIDIA GPUs, by nvcc.

    Returns:
        [...]. It is +∞, with zero gradient, where every path is closed.

    Raises:
        ValueError: If `gamma` or `lengths` is out of range. Traced, they give NaN instead.

    Reference:
        Cuturi and Blondel, Soft-DTW: a Differentiable Loss Function for Time-Series, ICML 2017.

    Examples:
        >>> cost = np.array([[1.0, 2.0, 5.0], [5.0, 3.0, 1.0]])  # the cheapest path costs 1 + 2 + 1
        >>> print(f"{soft_dtw(cost, gamma=0.01):.2f} {soft_dtw(cost, gamma=1.0):.2f}")
        4.00 3.64
    """
    lengths = per_example(lengths)
    value = _evaluate(cost, gamma, lengths, band, implementation, alignment=False)
    return (
        per_step(value, jnp.asarray(cost).shape[-2:] if lengths is None else lengths) if normalize else value
    )


def soft_dtw_alignment(
    cost: Real[ArrayLike, "*batch n m"],
    *,
    gamma: Scalar = 1.0,
    lengths: Integer[ArrayLike, "*#batch 2"] | Nested | None = None,
    band: int | None = None,
    implementation: Implementation | None = None,
) -> Float[Array, "*batch n m"]:
    """The probability that the path visits each cell, when a path's weight is exp(-its cost / γ).

    This is the gradient of `soft_dtw` in `cost`, and takes the same arguments. It is 1 in the two corners,
    and 0 in the padding and outside the band.

    Examples:
        >>> cost = np.array([[0.0, 1.0, 9.0], [9.0, 1.0, 0.0]])  # the middle column suits both rows
        >>> print(soft_dtw_alignment(cost, gamma=0.1).round(2))
        [[1.  0.5 0. ]
         [0.  0.5 1. ]]
    """
    return _evaluate(cost, gamma, per_example(lengths), band, implementation, alignment=True)


def per_example(lengths: Numbers | None) -> Numbers | None:
    """A tuple (rows, columns) as [..., 2]. Nested tuples, like nested lists, already have that shape."""
    if not isinstance(lengths, tuple) or len(lengths) != 2 or all(isinstance(x, tuple) for x in lengths):
        return lengths
    xp: Any = jnp if any(known(side) is None for side in lengths) else np
    rows, columns = map(xp.asarray, lengths)
    if rows.ndim and columns.ndim and rows.shape != columns.shape:
        raise ValueError(f"lengths=(rows, columns) needs equal shapes, got {rows.shape} and {columns.shape}")
    return xp.stack(xp.broadcast_arrays(rows, columns), axis=-1)


def per_step(value: Float[Array, "*batch"], lengths: Numbers) -> Float[Array, "*batch"]:
    """The value divided by the sum of its two lengths."""
    return value / jnp.broadcast_to(jnp.asarray(lengths, value.dtype).sum(-1), value.shape)


def checked_lengths(
    name: str, lengths: Numbers, shape: tuple[int, ...], limit: int | tuple[int, ...], least: int = 1
) -> Int[Array, "..."]:
    """Integer lengths of this shape, from `least` to the limit as far as can be known."""
    sizes = jnp.asarray(lengths)
    if not jnp.issubdtype(sizes.dtype, jnp.integer):
        raise ValueError(f"{name} must be integers, got {sizes.dtype}")
    if sizes.shape[-1:] != shape[-1:] or not broadcasts_to(sizes.shape, shape):
        raise ValueError(f"{name} must have shape {shape}, got {sizes.shape}")
    if (given := known(lengths)) is not None and (
        wrong := np.argwhere((given < least) | (given > limit))
    ).size:
        place = wrong[0].tolist()
        raise ValueError(f"{name} must lie between {least} and {limit}, but {name}{place} is {given[*place]}")
    return jnp.broadcast_to(sizes.astype(int), shape)


def _evaluate(
    cost: Numbers,
    gamma: Scalar,
    lengths: Numbers | None,
    band: int | None,
    implementation: Implementation | None,
    *,
    alignment: bool,
) -> Array:
    (cost,) = widened(cost)
    if cost.ndim < 2 or 0 in cost.shape[-2:]:
        raise ValueError(f"cost must have shape [..., n, m] with n, m ≥ 1, got {cost.shape}")
    if band is not None and not (isinstance(band, numbers.Integral) and band >= 0):
        raise ValueError(f"band must be None or a static integer of at least 0, got {band}")
    if implementation not in (None, *get_args(Implementation)):
        raise ValueError(f"implementation must be 'scan', 'cpp', 'cuda' or None, got {implementation!r}")
    gamma = positive("gamma", gamma, cost.dtype)
    batch, (n, m) = cost.shape[:-2], cost.shape[-2:]
    if band is not None and band < min(n, m) - 1 and min(n, m) * (n + m) >= 2**31:
        raise ValueError(f"a band over {n} × {m} cells is beyond the range of 32-bit indices")
    sizes = None if lengths is None else checked_lengths("lengths", lengths, (*batch, 2), (n, m))
    if math.prod(batch) == 0:
        return cost if alignment else cost[..., 0, 0]
    band = None if band is None else int(band)
    return _compute(cost, gamma, sizes, band=band, using=implementation or "scan", alignment=alignment)


@functools.partial(jax.jit, static_argnames=("band", "using", "alignment"))
def _compute(
    cost: Array,
    gamma: Array,
    lengths: Array | None,
    *,
    band: int | None,
    using: Implementation,
    alignment: bool,
) -> Array:
    batch, (n, m) = cost.shape[:-2], cost.shape[-2:]
    if n > m:  # a table is as wide as its matrices have rows
        flipped = None if lengths is None else lengths[..., ::-1]
        result = _compute(cost.mT, gamma, flipped, band=band, using=using, alignment=alignment)
        return result.mT if alignment else result

    cost = cost.reshape(-1, n, m)
    counts, valid = jnp.ones((1, 1, 1), bool), ~jnp.isnan(gamma)[None]
    if lengths is not None:
        given = lengths.reshape(-1, 2)
        lengths = jnp.clip(given, 1, jnp.array([[n, m]]))
        valid &= (given == lengths).all(-1)
        _, i, j = jnp.indices(cost.shape, sparse=True)
        counts = (i < lengths[:, :1, None]) & (j < lengths[:, 1:, None])
    cost, spoil = jnp.where(counts, cost, jnp.inf), nan_unless(valid, cost.dtype)

    if alignment:
        visits = path_statistics(scores(cost, gamma), lengths, band, using).visits
        return (jnp.where(counts, visits, 0) * spoil[:, None, None]).reshape(*batch, n, m)
    return (soft_minimum(cost, gamma, lengths, band, using) * spoil).reshape(batch)
