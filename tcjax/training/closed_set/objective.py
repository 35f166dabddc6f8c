"""The grounder's loss: its task terms, and the three methods beside them."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from tcjax import ops
from tcjax.data.grounding.example import Example
from tcjax.models.closed_set.grounder import KEY_STRIDE, Grounder
from tcjax.models.closed_set.relevance import Clips
from tcjax.models.closed_set.span_head import STRIDES_PER_SPAN, Proposals
from tcjax.models.closed_set.span_reader import Reading
from tcjax.models.compiling import full_precision
from tcjax.models.layers.clips import MASKED, cells, overlap, span_iou, unit
from tcjax.training.terms import MethodSettings, Term, weighted_sum

FOLDS = "folds"  # the collection of the prototypes that were fitted without each fold of the videos

_EVENTS_PER_WINDOW = 4  # as in TCP, whose margin is set for index times 0 to 3
_SAMPLING_TEMPERATURE = 2  # of the proposals that the reader trains on
_LEAST_REFINED_IOU = 0.25  # a proposal that overlaps its event less is rated, but not refined
_LEAST_EVENT_CLIPS = 4  # a shorter event's cross-entropy is averaged as if it were this long


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig(MethodSettings):
    """The weight of each term, where 0 switches it off, and the methods' own settings."""

    relevance: float = 1.0
    """Each clip of an event prefers its sentence to the references, and each sentence its own clips."""
    ranking: float = 0.5
    """The span head scores highest the points that propose the true span."""
    span: float = 1.0
    """The GIoU of those points' spans."""
    refinement: float = 1.0
    """The GIoU of a proposal after the reader has refined it, and the reader's estimate of its IoU."""
    verification: float = 1.0
    """Yes/no questions about true and wrong spans and sentences."""
    soft_dtw: float = 0.1
    """The soft-DTW cost between a window of events and its sentences, for each step of the path."""
    bridge: float = 0.1
    """The Brownian-bridge hinge on both of those sequences. TCP's η is this weight over soft_dtw's."""
    info_nce: float = 0.0
    """TCP's baseline: InfoNCE between events and sentences across the batch."""
    tcas: float = 0.5
    """Attention sharpening in the text-to-video heads."""


@full_precision()
def grounder_loss(
    grounder: Grounder, config: LossConfig, variables: dict[str, Any], batch: Example, key: Array
) -> tuple[Float[Array, ""], dict[str, Float[Array, ""]]]:
    """The weighted loss; and for the log each unweighted term, with how often the methods were active."""

    def one_video(example: Example, key: Array) -> Any:
        own = _without_video(variables, example.video) if FOLDS in variables else variables
        return nn.apply(_video_terms, grounder)(own, config, example, rngs={"noise": key})

    terms, events, sentences = jax.vmap(one_video)(batch, jax.random.split(key, len(batch.events)))
    terms |= _alignment_terms(config, events, sentences, jnp.asarray(batch.events))
    return weighted_sum(terms, config)


def _without_video(variables: dict[str, Any], video: Any) -> dict[str, Any]:
    prototypes = jax.tree.map(lambda folds: jnp.asarray(folds)[video % len(folds)], variables[FOLDS])
    return {**variables, "constants": {**variables["constants"], "prototypes": prototypes}}


def _video_terms(
    model: Grounder, config: LossConfig, example: Any
) -> tuple[dict[str, Term], Float[Array, "sentences width"], Float[Array, "sentences width"]]:
    """One video's terms, and the embeddings of its events and of their sentences."""
    clips = model.encode_video(example.features, example.clip_mask, train=True)
    real, asked, windows = example.sentence_mask[:, 0], example.question_mask[:, 0], example.windows
    # Sentences and questions share one pass through the sentence tower and one through the reader.
    tokens = jnp.concatenate([example.sentences, example.questions])
    every_text = model.encode_text(
        tokens, jnp.concatenate([example.sentence_mask, example.question_mask]), train=True
    )
    text = jax.tree.map(lambda leaf: leaf[: len(real)], every_text)
    covered = overlap(windows, len(clips.mask))

    proposals, attention = model.propose(clips, model.add_noise(text), train=True)
    ranking, span = _proposal_losses(proposals, windows)

    # The reader trains on proposals drawn from the head's own distribution, the wrong ones included.
    drawn = jax.random.categorical(model.make_rng("noise"), proposals.logits / _SAMPLING_TEMPERATURE)
    guesses = jax.lax.stop_gradient(clips.within(proposals.spans[jnp.arange(len(drawn)), drawn]))
    reading = model.read(
        clips, model.add_noise(every_text), jnp.concatenate([guesses, example.question_spans])
    )
    refinement = _refinement_loss(jax.tree.map(lambda leaf: leaf[: len(real)], reading), guesses, windows)
    happens = reading.happens[len(real) :]

    sharpness, kept = ops.tcas_rows(
        _binned(attention, clips, config.tcas_bins),
        top_heads=config.tcas_heads,
        threshold=config.tcas_threshold,
        margin=config.tcas_margin,
        token_mask=text.mask,
    )
    # Towers and prototypes each have a loss. Under one, the towers would learn only what the prototypes miss.
    relevance = [_relevance_loss(logits, covered.max(1), clips.mask) for logits in clips.logits(text)]
    terms = {
        "loss/relevance": Term(functools.reduce(jnp.add, relevance), real),
        "loss/ranking": Term(ranking, real),
        "loss/span": Term(span, real),
        "loss/refinement": Term(refinement, real),
        "loss/verification": Term(optax.sigmoid_binary_cross_entropy(happens, example.answers), asked),
        "accuracy/verification": Term((happens > 0) == example.answers, asked),
        "loss/tcas": Term(sharpness, real),
        "active/tcas": Term(kept, real),
    }
    return terms, unit(covered[:, 0] @ clips.embeddings), text.embeddings


def _relevance_loss(
    relevance: Float[Array, "sentences clips"],
    inside: Float[Array, "sentences clips"],
    mask: Bool[Array, " clips"],
) -> Float[Array, " sentences"]:
    """The KL divergence from the event's clips to a softmax over time, plus each clip's cross-entropy."""
    size = inside.sum(-1, keepdims=True).clip(1e-6)
    target = inside / size
    where = jax.scipy.special.xlogy(target, target) - target * jax.nn.log_softmax(
        jnp.where(mask[None], relevance, MASKED)
    )
    whether = jnp.where(mask[None], optax.sigmoid_binary_cross_entropy(relevance, inside), 0)
    # Averaged over the event's clips, so that long events do not dominate.
    return (where + whether / size.clip(_LEAST_EVENT_CLIPS)).sum(-1)


def _proposal_losses(
    proposals: Proposals, windows: Float[Array, "sentences windows 2"]
) -> tuple[Float[Array, " sentences"], Float[Array, " sentences"]]:
    """Each window is shared among the points near its middle and of about its scale, so none is too short."""
    size = windows[..., 1:] - windows[..., :1]
    real = (size > 0).astype(jnp.float32)
    centres, strides = proposals.centres[None, None], proposals.strides[None, None]
    off_centre = (centres - windows.mean(-1, keepdims=True)) / strides
    off_scale = jnp.log2(size.clip(1e-3) / (STRIDES_PER_SPAN * strides))
    fitness = jnp.where(proposals.mask[None, None], -(off_centre**2) / 2 - 2 * off_scale**2, MASKED)
    shares = jax.nn.softmax(fitness) * real / real.sum(1, keepdims=True).clip(1)

    giou = span_iou(proposals.spans[:, None], windows[:, :, None], signed=True)
    ranking = optax.softmax_cross_entropy(proposals.logits, shares.sum(1))
    return ranking, (shares * (1 - giou)).sum((1, 2))


def _refinement_loss(
    reading: Reading, guesses: Float[Array, "sentences 2"], windows: Float[Array, "sentences windows 2"]
) -> Float[Array, " sentences"]:
    ious = span_iou(guesses[:, None], windows)
    nearest = windows[jnp.arange(len(windows)), ious.argmax(-1)]
    moved = jnp.where(ious.max(-1) > _LEAST_REFINED_IOU, 1 - span_iou(reading.spans, nearest, signed=True), 0)
    return moved + optax.sigmoid_binary_cross_entropy(reading.quality, ious.max(-1))


def _binned(
    attention: Float[Array, "sentences heads tokens keys"], clips: Clips, bins: int
) -> Float[Array, "sentences heads tokens bins"]:
    keys = jnp.ceil(clips.mask.sum().astype(jnp.float32) / KEY_STRIDE)
    return attention @ overlap(cells(jnp.linspace(0, keys, bins + 1)), attention.shape[-1]).T


def _alignment_terms(
    config: LossConfig,
    events: Float[Array, "batch sentences embedding"],
    sentences: Float[Array, "batch sentences embedding"],
    counts: Int[Array, " batch"],
) -> dict[str, Term]:
    """TCP on sliding windows of a video's events. One with too few events adds nothing."""
    batch, slots, width = events.shape
    size = min(_EVENTS_PER_WINDOW, slots)
    index = jnp.arange(slots - size + 1)[:, None] + jnp.arange(size)[None, :]
    valid = index[None] < counts[:, None, None]
    lengths = valid.sum(-1)
    # Only a video's first window may be short.
    used = (lengths == size) | (index[None, :, 0] == 0)
    alignable, bridgeable = used & (lengths >= 2), used & (lengths >= 3)

    steps = lengths.clip(1)
    cost = ops.squared_distances(events[:, index], sentences[:, index])
    alignment = ops.soft_dtw(cost, gamma=config.gamma, lengths=jnp.stack([steps, steps], axis=-1))

    def bridge(sequences: Float[Array, "batch sentences embedding"]) -> Float[Array, "batch windows"]:
        roll = functools.partial(jnp.roll, shift=1, axis=0)
        # From the video before; or in a batch of one, which has no other, from one event later.
        places = (index[None] + (batch == 1)) % roll(counts)[:, None, None]
        negatives = roll(sequences)[jnp.arange(batch)[:, None, None], places]
        return ops.bridge_loss(sequences[:, index], negatives, margin=config.bridge_margin, mask=valid)

    hinge = bridge(events) + bridge(sentences)
    real = (jnp.arange(slots)[None] < counts[:, None]).ravel()
    contrast = ops.info_nce_loss(events.reshape(-1, width), sentences.reshape(-1, width), mask=real)
    every_video = jnp.ones(batch)
    return {
        "loss/soft_dtw": Term(alignment / steps.astype(jnp.float32), alignable),
        "active/soft_dtw": Term(alignable.any(-1), every_video),
        "loss/bridge": Term(hinge, bridgeable),
        "active/bridge": Term((bridgeable & (hinge > 0)).any(-1), every_video),
        "loss/info_nce": Term(contrast, real),
    }
