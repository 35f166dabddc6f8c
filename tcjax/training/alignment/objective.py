"""TCP's loss and its InfoNCE baseline, on whole videos and their paragraphs."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tcjax import ops
from tcjax.errors import InputError
from tcjax.models.compiling import full_precision
from tcjax.models.dual_encoder.model import DualEncoder
from tcjax.models.layers.clips import cells, overlap, unit
from tcjax.settings import check_range
from tcjax.training.alignment.examples import Batch
from tcjax.training.step import Metrics, Variables

_WINDOW = 4  # as in TCP, whose margin is set for index times 0 to 3

Sequences = Float[Array, "batch slots width"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlignmentLossConfig:
    """The weight of each term, where 0 switches it off, and the terms' own settings."""

    soft_dtw: float = 1.0
    """The soft-DTW cost between a video and its paragraph, for each step of the path."""
    bridge: float = 1.0
    """TCP's η: the Brownian-bridge hinge on the video, plus that on the text."""
    info_nce: float = 0.0
    """The baseline: the k-th of n sentences and the k-th of n equal parts of the video pick each other."""

    gamma: float = 0.5
    """Soft-DTW's smoothness."""
    bridge_margin: float = 0.2
    own_negatives: float = 0.5
    """The share of the bridge's negatives that come from elsewhere in the same video, not from another."""
    temperature: float = 0.2
    """InfoNCE's."""

    def __post_init__(self) -> None:
        check_range(self, "soft_dtw", "bridge", "info_nce", "bridge_margin")
        check_range(self, "gamma", "temperature", low=1e-4)
        check_range(self, "own_negatives", high=1)
        if not (self.soft_dtw or self.bridge or self.info_nce):
            raise InputError("soft_dtw, bridge and info_nce are all 0, which leaves nothing to train on")


@full_precision()
def alignment_loss(
    model: DualEncoder, config: AlignmentLossConfig, variables: Variables, batch: Batch, key: Array
) -> tuple[Float[Array, ""], Metrics]:
    """The weighted loss; and for the log each unweighted term, how often it was active, and the collapse."""
    noise_key, bridge_key = jax.random.split(key)
    embedded: Any = model.apply(variables, *batch[:2], train=True, rngs={"noise": noise_key})
    (clips, sentences), ids = embedded, jnp.asarray(batch.ids)
    counts = (ids >= 0).sum(1)
    parts = _equal_parts(clips, counts, ids.shape[1])

    terms = {}
    if config.soft_dtw:
        terms["soft_dtw"] = _soft_dtw(config, clips, sentences, counts)
    if config.bridge:
        terms["bridge"] = _bridges(config, parts, sentences, counts, bridge_key)
    if config.info_nce:
        terms["info_nce"] = _info_nce(config, parts, sentences, ids)

    metrics = {f"diagnostic/{name}": value for name, value in cosines(clips, sentences, ids >= 0).items()}
    for name, (value, active) in terms.items():
        metrics |= {f"loss/{name}": value, f"active/{name}": active}
    return jnp.asarray(sum(getattr(config, name) * value for name, (value, _) in terms.items())), metrics


def cosines(clips: Sequences, sentences: Sequences, real: Bool[Array, "batch slots"]) -> Metrics:
    """The mean cosine of pairs of embeddings: near 0 if they are spread out, and 1 if they collapse."""

    def mean_cosine(points: Float[Array, "*batch n width"], mask: Bool[Array, "*batch n"]) -> Array:
        count, total = mask.sum(-1, dtype=jnp.float32), points.sum(-2, where=mask[..., None])
        return (jnp.square(total).sum(-1) - count).sum() / (count * (count - 1)).sum().clip(1)

    every, width = jnp.ones(clips.shape[:2], bool), clips.shape[-1]
    return {
        "clip_cosine": mean_cosine(clips.reshape(-1, width), every.ravel()),
        "clip_cosine_in_video": mean_cosine(clips, every),
        "sentence_cosine": mean_cosine(sentences.reshape(-1, width), real.ravel()),
    }


def _equal_parts(clips: Sequences, counts: Int[Array, " batch"], slots: int) -> Sequences:
    """As many as the video has sentences. They stand in for the events, whose times are unknown."""
    segments = clips.shape[1]
    edges = jnp.arange(slots + 1.0)[None] * segments / counts[:, None].astype(jnp.float32)
    return unit(overlap(cells(edges), segments) @ clips)


def _soft_dtw(
    config: AlignmentLossConfig, clips: Sequences, sentences: Sequences, counts: Int[Array, " batch"]
) -> tuple[Array, Array]:
    """The term, and the share of videos that have an order to learn from."""
    lengths = jnp.stack([counts, jnp.full_like(counts, clips.shape[1])], axis=-1)
    cost = ops.soft_dtw(ops.squared_distances(sentences, clips), gamma=config.gamma, lengths=lengths)
    return _mean(cost / lengths.max(-1).astype(jnp.float32), counts > 1), (counts > 1).mean()


def _bridges(
    config: AlignmentLossConfig,
    parts: Sequences,
    sentences: Sequences,
    counts: Int[Array, " batch"],
    key: Array,
) -> tuple[Array, Array]:
    """The term over sliding windows, and the share of those whose hinge was above 0."""
    batch, slots = sentences.shape[:2]
    size = min(_WINDOW, slots)
    index = jnp.arange(slots - size + 1)[:, None] + jnp.arange(size)[None]
    lengths, firsts = counts[:, None, None], index[None, :, :1]
    valid = index[None] < lengths
    # Only a video's first window may be short, and a bridge needs a point between its ends.
    used = valid.all(-1) | (firsts[..., 0] == 0)
    used &= valid.sum(-1) > 2

    source_key, place_key = jax.random.split(key)
    own = (jax.random.uniform(source_key, (*used.shape, 1)) < config.own_negatives) & (lengths > size)
    if batch == 1:  # there is no other video
        own = jnp.broadcast_to(lengths > size, own.shape)
        used &= own[..., 0]
    rows = (jnp.arange(batch)[:, None, None] + jnp.where(own, 0, 1)) % batch
    drawn = jax.random.randint(place_key, valid.shape, 0, jnp.where(own, lengths - size, counts[rows]))
    places = jnp.where(own, (firsts + size + drawn) % lengths, drawn)  # outside the window, if it is its own

    both = jnp.stack([parts, sentences])
    mask = jnp.stack([valid, valid])
    video, text = ops.bridge_loss(
        both[:, :, index], both[:, rows, places], margin=config.bridge_margin, mask=mask
    )
    return _mean(video + text, used), (_mean(video > 0, used) + _mean(text > 0, used)) / 2


def _info_nce(
    config: AlignmentLossConfig, parts: Sequences, sentences: Sequences, ids: Int[Array, "batch slots"]
) -> tuple[Array, Array]:
    """The term, and the share of sentences that had a negative. A repeat is not a negative."""
    ids, width = ids.ravel(), parts.shape[-1]
    real, same = ids >= 0, ids[:, None] == ids[None, :]
    pairs = parts.reshape(-1, width), sentences.reshape(-1, width)
    losses = ops.info_nce_loss(*pairs, temperature=config.temperature, mask=real, positives=same)
    return _mean(losses, real), _mean((real[None] & ~same).any(1), real)


def _mean(values: Array, counted: Bool[Array, "*shape"]) -> Float[Array, ""]:
    return values.astype(jnp.float32).sum(where=counted) / counted.sum(dtype=jnp.float32).clip(1)
