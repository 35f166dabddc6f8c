"""Dense layers in int8, which a CPU multiplies several times as fast as float32.

A few channels of a transformer are far larger than the rest, and would leave them only a few of the 255
levels. So inputs and weights are both turned by a Hadamard matrix, which spreads those channels and leaves
the product as it is (as in QuaRot, Ashkboos et al., 2024).
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import scipy.linalg
from jaxtyping import Array, Float, Int8

_BLOCK = 32  # channels that are mixed with each other


@jax.jit
def quantized(layer: dict[str, Any]) -> dict[str, Any]:
    """A transformer layer's parameters, with each kernel as whole numbers and a step for each output."""

    def whole(kernel: Array, bias: Array) -> dict[str, Array]:
        levels, step = _rounded(kernel.T)
        return {"levels": levels.T, "step": step[:, 0], "bias": bias}

    return {name: whole(**part) if "kernel" in part else part for name, part in layer.items()}


def dense(params: dict[str, Array], x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
    levels, step = _rounded(x)
    sums = jnp.matmul(levels, params["levels"], preferred_element_type=jnp.int32)
    return sums * step * params["step"] + params["bias"]


def _rounded(x: Float[Array, "*rows width"]) -> tuple[Int8[Array, "*rows width"], Float[Array, "*rows 1"]]:
    block = math.gcd(x.shape[-1], _BLOCK)
    turned = (x.reshape(-1, block) @ (scipy.linalg.hadamard(block, "f") / block**0.5)).reshape(x.shape)
    step = jnp.abs(turned).max(-1, keepdims=True).clip(1e-20) / 127
    return jnp.rint(turned / step).astype(jnp.int8), step
