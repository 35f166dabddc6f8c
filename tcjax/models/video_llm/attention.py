"""Attention over one sequence that holds a video and many questions about it.

Each question is a *segment*. Its tokens see the shared prefix and their own past, and their positions start
where the prefix ends, so it is answered exactly as if it were alone, and the video is processed once.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tcjax.pretrained.backbone import Prefix, text_positions
from tcjax.pretrained.decoder.model import Decoder, Heads

SHARED, PADDING = 0, -1  # segments; questions count from 1
NOT_VIDEO = -1

_BLOCK = 512  # the most queries whose attention weights exist at once

Weights = Float[Array, "batch heads queries keys"]
Rows = Float[Array, "batch heads queries times"]


class Tokens(NamedTuple):
    """Part of a sequence, with or without a batch axis. `timestamps` is `NOT_VIDEO` for text."""

    ids: Int[np.ndarray, "*batch tokens"]
    positions: Int[np.ndarray, "*batch tokens 3"]
    segments: Int[np.ndarray, "*batch tokens"]
    timestamps: Int[np.ndarray, "*batch tokens"]

    @classmethod
    def of_prefix(cls, prefix: Prefix) -> "Tokens":
        return cls(prefix.ids, prefix.positions, np.full(len(prefix), SHARED), prefix.timestamps)

    @classmethod
    def of_text(cls, ids: list[int], position: int, segment: int) -> "Tokens":
        count = len(ids)
        return cls(
            np.array(ids), text_positions(position, count), np.full(count, segment), np.full(count, NOT_VIDEO)
        )

    @classmethod
    def joined(cls, parts: list["Tokens"]) -> "Tokens":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def padded(self, length: int) -> "Tokens":
        return Tokens(*(pad(x, length, fill).astype(np.int32) for x, fill in zip(self, _FILL, strict=True)))


_FILL = (0, 0, PADDING, NOT_VIDEO)


def pad(x: np.ndarray, length: int, fill: float = 0) -> np.ndarray:
    """`x` with its first axis filled up to `length`."""
    return np.concatenate([x, np.full((length - len(x), *x.shape[1:]), fill, x.dtype)])


def in_place(grids: Float[np.ndarray, "times tokens width"], prefix: Prefix) -> Float[np.ndarray, "n width"]:
    """A video's tokens where the prefix has them, and zeros where it has text."""
    visual = np.zeros((len(prefix), grids.shape[-1]), grids.dtype)
    visual[prefix.timestamps != NOT_VIDEO] = grids.reshape(-1, grids.shape[-1])
    return visual


def embed(
    decoder: Decoder, tokens: Tokens, visual: Float[Array | np.ndarray, "batch first width"]
) -> Float[Array, "batch tokens width"]:
    """The decoder's input. `visual` covers the first tokens, among which the whole video must be."""
    words = decoder.embed(jnp.asarray(tokens.ids))
    visual = jnp.pad(
        jnp.asarray(visual, words.dtype), [(0, 0), (0, words.shape[1] - visual.shape[1]), (0, 0)]
    )
    return jnp.where(tokens.timestamps[..., None] == NOT_VIDEO, words, visual)


def visible(segments: Int[Array, "batch keys"], queries: int) -> Bool[Array, "batch queries keys"]:
    """What each of the last `queries` tokens may attend to. Every token, even padding, sees itself."""
    keys = segments.shape[1]
    related = (segments[:, None] == SHARED) | (segments[:, None] == segments[:, -queries:, None])
    return related & jnp.tri(queries, keys, keys - queries, dtype=bool)[None]


def causal(decoder: Decoder, query: Heads, key: Heads, value: Heads) -> Heads:
    """Attention within a prefix. Nothing reads its weights, so a fused kernel may serve."""
    if decoder.kernel == "cudnn":
        return jax.nn.dot_product_attention(query, key, value, is_causal=True, implementation="cudnn")
    return in_blocks(query, key, value, jnp.full(key.shape[:2], SHARED), remat=decoder.remat)[0]


def in_blocks(
    query: Heads,
    key: Heads,
    value: Heads,
    segments: Int[Array, "batch keys"],
    shows: Float[Array, "batch keys times"] | None = None,
    *,
    remat: bool = False,
    revise: Callable[[Rows, Weights], Rows] | None = None,
) -> tuple[Heads, Rows | None]:
    """`mix` for the queries of the last tokens: block by block, each over the keys up to its own end.

    Args:
        revise: Changes a block's rows, given the weights that they were summed from.
    """
    first, length = key.shape[1] - query.shape[1], key.shape[1]

    def block(start: int, end: int, query: Heads, key: Heads, value: Heads) -> tuple[Heads, Rows | None]:
        mask = visible(segments[:, :end], end - start)
        weights = jax.nn.softmax(logits(query[:, start - first : end - first], key[:, :end], mask))
        attended, rows = mix(weights, value[:, :end], None if shows is None else shows[:, :end])
        return attended, rows if rows is None or revise is None else revise(rows, weights)

    run = jax.checkpoint(block, static_argnums=(0, 1)) if remat and length > _BLOCK else block
    edges = itertools.pairwise([*range(first, length, _BLOCK), length])
    attended, rows = zip(*(run(*edge, query, key, value) for edge in edges), strict=True)
    return jnp.concatenate(attended, axis=1), None if shows is None else jnp.concatenate(rows, axis=2)


def logits(query: Heads, key: Heads, mask: Bool[Array, "batch queries keys"]) -> Weights:
    batch, queries, heads, depth = query.shape
    grouped = query.reshape(batch, queries, key.shape[2], -1, depth)
    products = jnp.einsum("bqhgd,bkhd->bhgqk", grouped, key, preferred_element_type=jnp.float32)
    products = products.reshape(batch, heads, queries, -1) * depth**-0.5
    return jnp.where(mask[:, None], products, jnp.finfo(jnp.float32).min)


def routed(
    logits: Weights, penalty: Float[Array, "queries times"] | None, timestamps: Int[Array, "batch keys"]
) -> Weights:
    """Subtracts each query's penalty on the timestamp that a key shows. Text keys carry none."""
    if penalty is None:
        return logits
    on_keys = jnp.where(timestamps == NOT_VIDEO, 0, penalty[:, timestamps])
    return logits - on_keys.swapaxes(0, 1)[:, None]


def joint_softmax(first: Weights, second: Weights) -> list[Weights]:
    """One softmax over the logits of two sets of keys, so that the keys and values need not be joined."""
    return jnp.split(jax.nn.softmax(jnp.concatenate([first, second], -1)), [first.shape[-1]], -1)


def mix(
    weights: Weights, value: Heads, shows: Float[Array, "batch keys times"] | None = None
) -> tuple[Heads, Rows | None]:
    """The attended values and, given which timestamp each key `shows`, the attention on each timestamp.

    The one-hot timestamps ride along as further channels of the values. So the rows cost no second pass over
    the weights, forward or backward, and no layer's weights are kept for them.
    """
    (batch, heads, queries, keys), (key_heads, depth) = weights.shape, value.shape[2:]
    if shows is not None:
        channels = jnp.broadcast_to(shows[:, :, None], (batch, keys, key_heads, shows.shape[-1]))
        value = jnp.concatenate([value, channels.astype(value.dtype)], axis=-1)
    grouped = weights.astype(value.dtype).reshape(batch, key_heads, -1, queries, keys)
    mixed = jnp.einsum("bhgqk,bkhd->bhgqd", grouped, value, preferred_element_type=jnp.float32)
    mixed = mixed.reshape(batch, heads, queries, -1)
    attended = mixed[..., :depth].swapaxes(1, 2).astype(value.dtype)
    return attended, None if shows is None else mixed[..., depth:]


def redirect(
    weights: Weights,
    shows: Float[Array, "batch keys times"],
    share: Float[Array, "heads queries"],
    target: Float[Array, "queries times"],
) -> Weights:
    """Moves `share` of each row's attention on the video to `target`, evenly within a timestamp."""
    on_video = weights * shows.sum(-1)[:, None, None]
    spread = jnp.einsum("qt,bkt->bqk", target, shows / jnp.maximum(shows.sum(1, keepdims=True), 1))
    return weights + share[None, ..., None] * (on_video.sum(-1, keepdims=True) * spread[:, None] - on_video)
