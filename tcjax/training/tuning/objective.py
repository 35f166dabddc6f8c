"""The loss of tuning: the answers' next tokens, plus TCAS on the text's attention to the video."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from tcjax.models.compiling import split_by_example
from tcjax.models.video_llm import attention
from tcjax.models.video_llm.attention import NOT_VIDEO, PADDING, Rows, Tokens, Weights
from tcjax.ops.tcas import tcas_rows
from tcjax.pretrained.decoder.model import Decoder, Heads
from tcjax.settings import check_range
from tcjax.training.step import Metrics, Variables

FROZEN = "base"  # the collection of the checkpoint's own weights; "params" holds the adapters


@dataclasses.dataclass(frozen=True, kw_only=True)
class TcasConfig:
    """The loss that sharpens attention in time. Its numbers, but for `time_bins`, are the paper's."""

    weight: float = 0.5
    """Beside the next-token loss; 0 is plain tuning."""
    top_heads: int = 32
    """How many heads count: those, over all layers, whose text attends most to the video."""
    threshold: float = 0.1
    """A token counts in a head if some time bin has more of its attention than this."""
    thresholded: Literal["bins", "tokens"] = "bins"
    """With `tokens`, the threshold comes before the sum: one video token alone must pass it."""
    margin: float = 0.2
    """The gap to reach between the bins that a token attends to and the rest."""
    time_bins: int = 16
    """Neighbouring timestamps are summed into at most this many bins, or none would pass the threshold."""

    def __post_init__(self) -> None:
        check_range(self, "weight")
        check_range(self, "threshold", "margin", high=1)
        check_range(self, "top_heads", low=1)
        check_range(self, "time_bins", low=2)


class Batch(NamedTuple):
    """Each example is a padded prefix, as long as `visual`, and then its pairs, each a segment.

    Attributes:
        places: The tokens whose successor is part of an answer.
        targets: Those successors.
        weights: Their weights in the loss; 0 for padding.
    """

    tokens: Tokens
    visual: Float[np.ndarray, "batch prefix width"]
    places: Int[np.ndarray, "batch answer_tokens"]
    targets: Int[np.ndarray, "batch answer_tokens"]
    weights: Float[np.ndarray, "batch answer_tokens"]


class Outcome(NamedTuple):
    surprise: Float[Array, "batch answer_tokens"]
    right: Bool[Array, "batch answer_tokens"]
    rows: Float[Array, "layers batch heads text_tokens bins"] | None


def tuning_loss(
    decoder: Decoder, tcas: TcasConfig, variables: Variables, batch: Batch, _key: Array
) -> tuple[Float[Array, ""], Metrics]:
    # Bins of one size, so that none stands out for holding more frames. Only the last may hold fewer.
    timestamps = jnp.asarray(batch.tokens.timestamps)
    size = timestamps.max(1, keepdims=True) // tcas.time_bins + 1
    shows = jax.nn.one_hot(jnp.where(timestamps == NOT_VIDEO, NOT_VIDEO, timestamps // size), tcas.time_bins)

    revise = functools.partial(_flat_below, tcas.threshold, shows) if tcas.thresholded == "tokens" else None
    surprise, right, rows = predict(decoder, variables, batch, shows if tcas.weight else None, revise)
    loss, total = (surprise * batch.weights).sum(1).mean(), batch.weights.sum()
    metrics = {
        "answer/loss": (surprise * batch.weights).sum() / total,
        "answer/accuracy": jnp.where(right, batch.weights, 0).sum() / total,
    }
    if rows is None:
        return loss, metrics
    sharpening, kept = tcas_rows(
        jnp.moveaxis(rows, 0, 1).reshape(len(shows), -1, *rows.shape[3:]),
        top_heads=tcas.top_heads,
        threshold=tcas.threshold,
        margin=tcas.margin,
        token_mask=batch.tokens.segments[:, batch.visual.shape[1] :] != PADDING,
        time_mask=shows.any(1),
    )
    metrics |= {"tcas/loss": sharpening.mean(), "tcas/kept_rows": kept.mean()}
    return loss + tcas.weight * sharpening.mean(), metrics


def predict(
    decoder: Decoder,
    variables: Variables,
    batch: Batch,
    shows: Float[Array, "batch n bins"] | None = None,
    revise: Callable[[Rows, Weights], Rows] | None = None,
) -> Outcome:
    """Scores the answers' tokens. Only their places pass through the output layer, which is the widest."""
    bound = decoder.bind({"params": variables[FROZEN], "lora": variables["params"]})
    segments, prefix = jnp.asarray(batch.tokens.segments), batch.visual.shape[1]
    attend = functools.partial(_attend, decoder, segments, prefix, shows, revise)
    x = split_by_example(attention.embed(bound, batch.tokens, batch.visual))
    hidden, rows = bound(x, jnp.asarray(batch.tokens.positions), attend)
    logits = split_by_example(bound.logits(jnp.take_along_axis(hidden, batch.places[..., None], axis=1)))
    surprise = optax.softmax_cross_entropy_with_integer_labels(logits, batch.targets)
    return Outcome(surprise, logits.argmax(-1) == batch.targets, rows)


def _attend(
    decoder: Decoder,
    segments: Int[Array, "batch tokens"],
    prefix: int,
    shows: Float[Array, "batch tokens bins"] | None,
    revise: Callable[[Rows, Weights], Rows] | None,
    query: Heads,
    key: Heads,
    value: Heads,
    _inputs: Any,
) -> tuple[Heads, Rows | None]:
    """Only the text's weights are explicit, because only they yield rows."""
    video = attention.causal(decoder, query[:, :prefix], key[:, :prefix], value[:, :prefix])
    text, rows = attention.in_blocks(
        query[:, prefix:], key, value, segments, shows, remat=decoder.remat, revise=revise
    )
    return jnp.concatenate([video, text], axis=1), rows


def _flat_below(
    threshold: float, shows: Float[Array, "batch tokens bins"], rows: Rows, weights: Weights
) -> Rows:
    """Evens out a row in which no video token passes. TCAS skips a flat row, and its head keeps its rank."""
    on_video = shows[:, None, None, : weights.shape[-1]].any(-1)
    passes = ((weights > threshold) & on_video).any(-1, keepdims=True)
    return jnp.where(passes, rows, rows.sum(-1, keepdims=True) / shows.any(1).sum(-1)[:, None, None, None])
