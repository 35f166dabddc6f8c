"""Routed attention: its arguments, and the table of penalties that they come down to."""

import functools
from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Integer, Real

from tcjax.ops.arguments import Nested, Numbers, Scalar, known, mask_or_all, nan_unless, widened
from tcjax.ops.routing import fused, tiled
from tcjax.ops.routing.penalty import check_segments, routing_penalty

_MASKED = 1e30  # the penalty of a masked key: finite, so that a row of nothing else has a softmax


def routed_attention(
    query: Float[ArrayLike, "b q h d"],
    key: Float[ArrayLike, "b k key_heads d"],
    value: Float[ArrayLike, "b k key_heads d"],
    *,
    query_times: Real[ArrayLike, "b q"] | Nested,
    key_segments: Integer[ArrayLike, "b k"] | Nested,
    segments: Real[ArrayLike, "b s 2"] | Nested,
    epsilon: Scalar = 0.1,
    decay: Scalar = 2.0,
    sigma: Scalar | None = None,
    key_mask: Bool[ArrayLike, "b k"] | Nested | None = None,
    implementation: Literal["xla", "cudnn"] | None = None,
) -> Float[Array, "b q h d"]:
    """softmax(Q Kᵀ / √d - C) V, where C is the `routing_penalty` of each query's time and each key's segment.

    Softmax is relative: a query that is far from every segment attends to the nearest, unless it has an
    unrouted key to rest on. Large inputs go through a tile of queries at a time, and a tile leaves out the
    keys whose weight is provably below rounding; they have only first derivatives, in reverse mode.

    Args:
        query: [b, q, h, d], as in `jax.nn.dot_product_attention`. The softmax is in float32 at least.
        key: [b, k, h, d], or with fewer heads that divide h.
        value: Like `key`.
        query_times: [b, q]. It is fastest if they are in order.
        key_segments: int [b, k], each key's index into `segments`; -1 for an unrouted key.
        segments: [b, s, 2], starts and ends. One to which no valid key belongs may hold anything.
        epsilon: As in `routing_penalty`.
        decay: As in `routing_penalty`.
        sigma: As in `routing_penalty`.
        key_mask: [b, k], True on the valid keys. The others may hold anything. With none, the result is 0.
        implementation: "xla" runs anywhere; "cudnn" is the fused kernel of NVIDIA GPUs, for 16-bit inputs.
            None picks the fastest that is proven on the device, which today is always "xla".

    Raises:
        ValueError: If a key's segment is empty, reversed or missing, or an option is out of range. Traced,
            they make that example's result NaN.
    """
    if implementation not in (None, "xla", "cudnn"):
        raise ValueError(f"implementation must be 'xla', 'cudnn' or None, got {implementation!r}")
    query, key, value = jnp.asarray(query), jnp.asarray(key), jnp.asarray(value)
    (times, spans), owners = widened(query_times, segments), jnp.asarray(key_segments)
    _check_shapes(query, key, value, times, owners, spans)
    valid = mask_or_all("key_mask", key_mask, owners.shape)
    _check_values(key_segments, key_mask, segments, spans.shape[1])

    # Keys fall into groups that share a penalty: the unrouted, each segment's, and the masked.
    count = spans.shape[1]
    groups = jnp.where(valid, jnp.clip(owners.astype(int), -1, count - 1) + 1, count + 1)
    used = jax.nn.one_hot(groups, count + 1, dtype=bool).any(1)
    spans = jnp.where(used[:, 1:, None], spans, jnp.array([[[0, 1]]], spans.dtype))
    penalty = routing_penalty(times, spans, epsilon=epsilon, decay=decay, sigma=sigma)
    sound = ((owners >= -1) & (owners < count)).all(1, where=valid)
    table = _table(penalty, used, sound, masked=key_mask is not None)

    if key_mask is not None:
        key, value = (jnp.where(valid[:, :, None, None], array, 0) for array in (key, value))
    key, value = (jnp.repeat(array, query.shape[2] // key.shape[2], axis=2) for array in (key, value))
    attend = fused.attend if implementation == "cudnn" else tiled.attend
    return attend(query, key, value, table, groups)


def routed_attention_fn(
    query: Float[ArrayLike, "b q h d"],
    key: Float[ArrayLike, "b k key_heads d"],
    value: Float[ArrayLike, "b k key_heads d"],
    *,
    mask: Any = None,
    dropout_rate: float = 0.0,
    deterministic: bool | None = True,
    is_causal: bool = False,
    module: Any = None,
    **_layer_settings: Any,
) -> Float[Array, "b q h d"]:
    """`routed_attention` as the `attention_fn` of a Flax attention layer, in Linen or NNX.

    Routing changes from call to call, and a layer hands only its `mask` on, so that is where it goes:

        layer = nnx.MultiHeadAttention(4, 64, attention_fn=routed_attention_fn, decode=False, rngs=rngs)
        layer(video, text, mask=dict(query_times=times, key_segments=owners, segments=spans))

    The dictionary may hold any keyword of `routed_attention`. The weights are never whole in memory, so they
    cannot be dropped out or sown.
    """
    if not isinstance(mask, Mapping):
        raise ValueError(
            "call the layer with mask=dict(query_times=…, key_segments=…, segments=…); "
            "a padding mask goes in that dictionary as key_mask"
        )
    refused = {
        "dropout": dropout_rate > 0 and not deterministic,
        "is_causal": is_causal,
        "sow_weights": module is not None,
    }
    for name, asked in refused.items():
        if asked:
            raise ValueError(f"routed attention does not support {name}")
    return routed_attention(query, key, value, **mask)


@functools.partial(jax.jit, static_argnames="masked")
def _table(
    penalty: Float[Array, "b q s"], used: Bool[Array, "b s+1"], sound: Bool[Array, " b"], *, masked: bool
) -> Float[Array, "b q groups"]:
    """Each query's penalty for each group, less its smallest, which would only round the logits away."""
    table = jnp.pad(jnp.minimum(penalty, _MASKED / 4), ((0, 0), (0, 0), (1, 0)))
    least = jax.lax.stop_gradient(table).min(-1, keepdims=True, where=used[:, None], initial=_MASKED)
    table = jnp.where(used[:, None], table - least, 0)
    if masked:
        table = jnp.pad(table, ((0, 0), (0, 0), (0, 1)), constant_values=_MASKED)
    return table * nan_unless(sound[:, None, None] & ~jnp.isnan(table).any(-1, keepdims=True), table.dtype)


def _check_shapes(query: Array, key: Array, value: Array, times: Array, owners: Array, spans: Array) -> None:
    shapes = f"{query.shape}, {key.shape} and {value.shape}"
    if query.ndim != 4 or key.ndim != 4 or key.shape != value.shape or 0 in query.shape + key.shape:
        raise ValueError(f"query, key and value must be [b, q, h, d] and twice [b, k, h, d], got {shapes}")
    (b, q, h, d), (_, k, key_heads, _) = query.shape, key.shape
    if key.shape != (b, k, key_heads, d) or h % key_heads:
        raise ValueError(f"query, key and value disagree in batch, heads or width: {shapes}")
    if not query.dtype == key.dtype == value.dtype or not jnp.issubdtype(query.dtype, jnp.floating):
        raise ValueError(
            f"query, key and value need one floating type, got {query.dtype}, {key.dtype} and {value.dtype}"
        )
    if times.shape != (b, q):
        raise ValueError(f"query_times must have shape {(b, q)}, got {times.shape}")
    if owners.shape != (b, k) or not jnp.issubdtype(owners.dtype, jnp.integer):
        raise ValueError(
            f"key_segments must be integers of shape {(b, k)}, got {owners.dtype} {owners.shape}"
        )
    if spans.ndim != 3 or spans.shape[::2] != (b, 2):
        raise ValueError(f"segments must have shape ({b}, s, 2), got {spans.shape}")


def _check_values(key_segments: Numbers, key_mask: Numbers | None, segments: Numbers, count: int) -> None:
    owners, valid = known(key_segments), known(True if key_mask is None else key_mask)
    if owners is None or valid is None:
        return
    owners = np.where(valid, owners.astype(int), -1)
    if (wrong := np.argwhere((owners < -1) | (owners >= count))).size:
        place = wrong[0].tolist()
        raise ValueError(
            f"key_segments{place} is {owners[*place]}, but there are {count} segments, and -1 means unrouted"
        )
    check_segments(segments, used=(owners[..., None] == np.arange(count)).any(1))
