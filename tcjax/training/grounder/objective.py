"""The grounder's loss: its task terms, and the three methods beside them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from tcjax import ops
from tcjax.data.grounding.example import GrounderExample
from tcjax.models.grounder.heads import Spans
from tcjax.models.grounder.model import Grounder, Inputs, Outputs
from tcjax.models.grounder.segments import matrix_size, with_background
from tcjax.models.grounder.spans import candidates
from tcjax.models.layers.clips import MASKED, overlap, span_iou, unit
from tcjax.training.grounder.fitting import without_video
from tcjax.training.terms import MethodSettings, Term, weighted_sum

_IOU_TEMPERATURE = 0.08  # of the target over the candidate spans
_DISJOINT_PENALTY = 1e3  # takes a candidate that misses the event out of that target
_EVENT_CLIPS = 8.0  # a rule of thumb: relevance is averaged over the geometric mean of this and all clips
_BRIDGE_EVENTS = 4  # as in TCP, whose margin is set for index times 0 to 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig(MethodSettings):
    """The weight of each term, where 0 switches it off, and the methods' own settings."""

    span: float = 1.0
    """The cross-entropy over candidate spans, before routing and after."""
    relevance: float = 1.0
    """Whether each clip shows the sentence."""
    towers: float = 0.5
    """The towers' own similarity is highest within the sentence's windows."""
    verification: float = 1.0
    """Yes/no questions about true and wrong spans and sentences."""
    presence: float = 0.5
    """Whether a sentence happens anywhere in the video."""
    soft_dtw: float = 0.0
    """Soft-DTW over clips × sentences and background, for each clip. It needs only their order."""
    bridge: float = 0.0
    """The Brownian-bridge hinge on the sentences, and on the clips that they are aligned with."""
    tcas: float = 0.0
    """Attention sharpening in the text-to-video heads."""


def grounder_loss(
    grounder: Grounder, config: LossConfig, variables: dict[str, Any], batch: GrounderExample, key: Array
) -> tuple[Float[Array, ""], dict[str, Float[Array, ""]]]:
    """The weighted loss; and for the log each unweighted term, with how often the methods were active."""

    def one_video(example: Any, key: Array) -> tuple[dict[str, Term], tuple[Array, Array]]:
        inputs = Inputs(*(getattr(example, name) for name in Inputs._fields))
        keys = dict(zip(("noise", "dropout"), jax.random.split(key), strict=True))
        own = without_video(variables, example.video)  # or the towers would know it by heart
        out: Any = grounder.apply(
            own, inputs._replace(tokens=inputs.tokens.astype("f")), train=True, rngs=keys
        )
        terms = (
            _task_terms(out, example)
            | _soft_dtw_terms(out, example, config)
            | _tcas_terms(out, example, config)
        )
        events = unit(overlap(example.spans, len(example.mask)) @ out.match.clips)
        return terms, (events, out.match.sentences)

    terms, sequences = jax.vmap(one_video)(batch, jax.random.split(key, len(batch.video)))
    return weighted_sum(terms | _bridge_terms(sequences, jnp.asarray(batch.events), config), config)


def _task_terms(out: Outputs, example: Any) -> dict[str, Term]:
    timed, asked = example.spans[:, 1] > 0, example.asked[:, 1] > 0
    labelled, mask = timed | example.absent, example.mask[None]
    iou = span_iou(example.spans[:, None, None], jnp.asarray(candidates(mask.shape[1]), jnp.float32)[None])
    fits = out.proposed.log_probs > MASKED / 2
    merit = iou / _IOU_TEMPERATURE - _DISJOINT_PENALTY * (iou == 0)
    target = jax.nn.softmax(jnp.where(fits, merit, MASKED), axis=(1, 2))
    size = example.inside.sum(-1)

    def span_loss(spans: Spans) -> Float[Array, " n"]:
        return -(target * spans.log_probs).sum((1, 2))

    def relevance_loss(spans: Spans) -> Float[Array, " n"]:
        each = optax.sigmoid_binary_cross_entropy(spans.relevance, example.inside)
        return each.sum(-1, where=mask) / jnp.sqrt(mask.sum() * _EVENT_CLIPS)

    # A yes/no question is routed to its span, which may give the answer away: its routed spans get no loss.
    stages = out.proposed, out.found
    where = optax.softmax_cross_entropy(
        jnp.where(mask, out.match.relevance, MASKED), example.inside / size[:, None].clip(1e-6)
    )
    # The present sentences together weigh about as much as the absent ones, which are fewer.
    balance = jnp.where(example.absent, 1, 0.5 / (len(timed) - 1)) * labelled
    return {
        "loss/span": Term(jnp.stack([span_loss(s) for s in stages]), jnp.stack([timed, timed & ~asked])),
        "loss/relevance": Term(jnp.stack([relevance_loss(s) for s in stages]), jnp.stack([labelled, ~asked])),
        "loss/towers": Term(where, timed),
        "loss/verification": Term(optax.sigmoid_binary_cross_entropy(out.happens, example.answers), asked),
        "accuracy/verification": Term((out.happens > 0) == example.answers, asked),
        "loss/presence": Term(optax.sigmoid_binary_cross_entropy(out.present, timed), balance),
        "accuracy/presence": Term((out.present > 0) == timed, balance),
    }


def _soft_dtw_terms(out: Outputs, example: Any, config: LossConfig) -> dict[str, Term]:
    """A cell costs the negative log-probability of its row among the rows, so collapse gains nothing."""
    if not config.soft_dtw:
        return {}
    in_order = jnp.arange(len(example.spans)) < example.events
    logits = jnp.where(in_order[:, None], out.proposed.relevance, MASKED)
    background = jnp.logaddexp(0, jax.nn.logsumexp(logits, axis=0))
    cost, clips = with_background(background[None] - logits, background), example.mask.sum()
    value = ops.soft_dtw(cost, gamma=config.gamma, lengths=matrix_size(example.events, clips))
    active = example.events > 1
    return {"loss/soft_dtw": Term(value / clips, active), "active/soft_dtw": Term(active, jnp.ones(()))}


def _tcas_terms(out: Outputs, example: Any, config: LossConfig) -> dict[str, Term]:
    """On the unrouted blocks' heads and the routed ones' alike, for sentences that do happen."""
    if not config.tcas:
        return {}
    count, *_, tokens, clips = out.attention.shape
    binned = ops.bin_attention(
        out.attention.reshape(count, -1, tokens, clips),
        jnp.arange(0.5, clips),
        bins=config.tcas_bins,
        clip_mask=jnp.tile(example.mask, (count, 1)),
    )
    loss, kept = ops.tcas_rows(
        binned, top_heads=config.tcas_heads, threshold=config.tcas_threshold, margin=config.tcas_margin
    )
    timed = example.spans[:, 1] > 0
    return {"loss/tcas": Term(loss, timed), "active/tcas": Term(kept, timed)}


def _bridge_terms(
    sequences: tuple[Float[Array, "batch n d"], ...], events: Int[Array, " batch"], config: LossConfig
) -> dict[str, Term]:
    """On an example's first events. Negatives are another example's; in a batch of one, the next events."""
    if not config.bridge:
        return {}
    size = min(_BRIDGE_EVENTS, sequences[0].shape[1])
    valid: Bool[Array, "batch size"] = jnp.arange(size)[None] < events[:, None]
    others = jnp.roll(jnp.arange(len(events)), 1)[:, None]
    places = (jnp.arange(size)[None] + (len(events) == 1)) % events[others]
    hinge = jnp.asarray(
        sum(
            ops.bridge_loss(z[:, :size], z[others, places], margin=config.bridge_margin, mask=valid)
            for z in sequences
        )
    )
    active = events > 2
    return {
        "loss/bridge": Term(hinge, active),
        "active/bridge": Term(active & (hinge > 0), jnp.ones(len(events))),
    }
