"""Routing: a temporal penalty on cross-attention."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from tcjax.ops.arguments import Scalar, known, mask_or_all, nan_unless, positive, widened


def routing_penalty(
    query_times: ArrayLike,
    segments: ArrayLike,
    *,
    epsilon: Scalar = 0.1,
    decay: Scalar = 2.0,
    sigma: Scalar | None = None,
) -> Float[Array, "... q s"]:
    """The penalty of each time for each segment."""
    if (spans := known(segments)) is not None and not (spans[..., 1] > spans[..., 0]).all():
        raise ValueError("every segment must end after it starts")
    times, segments = widened(query_times, segments)
    start, end = segments[..., None, :, 0], segments[..., None, :, 1]
    half = (end - start) / 2 * nan_unless(end > start, times.dtype)
    ramp = jnp.minimum(positive("decay", decay, times.dtype), half)
    if sigma is None:
        sigma = ramp / jnp.sqrt(-2 * jnp.log(positive("epsilon", epsilon, times.dtype, below=1)))
    else:
        sigma = positive("sigma", sigma, times.dtype)
    beyond = jnp.maximum(jnp.abs(times[..., None] - (start + end) / 2) - (half - ramp), 0)
    return (beyond / sigma) ** 2 / 2


def routed_attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    query_times: ArrayLike,
    key_segments: ArrayLike,
    segments: ArrayLike,
    epsilon: Scalar = 0.1,
    decay: Scalar = 2.0,
    sigma: Scalar | None = None,
    key_mask: ArrayLike | None = None,
) -> Float[Array, "b q h d"]:
    """Attention whose logits are lowered by the routing penalty."""
    table = routing_penalty(query_times, segments, epsilon=epsilon, decay=decay, sigma=sigma)
    table = jnp.pad(table, ((0, 0), (0, 0), (1, 0)))
    live = mask_or_all("key_mask", key_mask, key.shape[:2])
    column = jnp.where(live, jnp.asarray(key_segments) + 1, 0)
    penalty = jnp.take_along_axis(table, column[:, None, :], axis=2)
    logits = jnp.einsum("bqhd,bkhd->bhqk", query, key, preferred_element_type=jnp.float32)
    logits = logits * query.shape[-1] ** -0.5 - penalty[:, None]
    weights = jax.nn.softmax(jnp.where(live[:, None, None, :], logits, -1e30))
    weights = jnp.where(live[:, None, None, :], weights, 0)
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(value.dtype), value)
