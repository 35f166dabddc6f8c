"""Routed attention through an unmodified fused kernel, by carrying the penalty inside the dot product.

Append to each query its row of the table, and to each key minus the one-hot of its group: their product is
then the old one less the penalty. Sixteen bits hold too few digits of a penalty, so it travels as two
numbers, its rounded value and what the rounding lost, which the kernel sums in float32.
"""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_GAIN = 256  # moved from the queries to the keys, so that float16 can hold a penalty of a million


@functools.partial(jax.jit, static_argnames="kernel")
def attend(
    query: Float[Array, "b q h d"],
    key: Float[Array, "b k h d"],
    value: Float[Array, "b k h d"],
    table: Float[Array, "b q groups"],
    groups: Int[Array, "b k"],
    *,
    kernel: Literal["xla", "cudnn"] = "cudnn",
) -> Float[Array, "b q h d"]:
    """softmax(Q Kᵀ / √d - table[query, group of key]) V, by `jax.nn.dot_product_attention`."""
    dtype, depth, count = query.dtype, query.shape[-1], table.shape[-1]
    width = -(-(depth + 2 * count) // 8) * 8
    if kernel == "cudnn" and dtype not in (jnp.bfloat16, jnp.float16):
        raise ValueError(f"implementation='cudnn' needs bfloat16 or float16, got {dtype}")
    if kernel == "cudnn" and width > (widest := _widest_head()):
        raise ValueError(
            f"heads of {depth} with this many segments widen to {width}, and cuDNN takes at most "
            f"{widest} on this device: use implementation='xla'"
        )

    info, scale = jnp.finfo(dtype), depth**-0.5
    carried = jnp.minimum(table / (scale * _GAIN), float(info.max))
    # XLA may elide a cast down and up again, but never this.
    rounded = jax.lax.reduce_precision(carried, info.nexp, info.nmant)
    selector = -_GAIN * jax.nn.one_hot(groups, count, dtype=dtype)

    def widen(array: Array, *extras: Array) -> Array:
        per_head = [jnp.broadcast_to(x[:, :, None].astype(dtype), (*array.shape[:3], count)) for x in extras]
        joined = jnp.concatenate([array, *per_head], axis=-1)
        return jnp.pad(joined, ((0, 0), (0, 0), (0, 0), (0, width - joined.shape[-1])))

    wide = widen(query, rounded, carried - rounded), widen(key, selector, selector), widen(value)
    return jax.nn.dot_product_attention(*wide, scale=scale, implementation=kernel)[..., :depth]


def _widest_head() -> int:
    """cuDNN's backward pass takes heads wider than 128 only on Hopper, which is SM 9.x."""
    return 256 if str(getattr(jax.devices()[0], "compute_capability", "9.0")).startswith("9.") else 128
