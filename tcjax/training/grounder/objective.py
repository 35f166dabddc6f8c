"""The grounder's loss: its task terms, and the three methods beside them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from tcjax import ops
from tcjax.data.grounding.example import GrounderExample
from tcjax.decoding.candidates import candidate_lengths, candidates
from tcjax.models.compiling import full_precision
from tcjax.models.grounder.embedding import Inputs
from tcjax.models.grounder.heads import Spans
from tcjax.models.grounder.model import Grounder, Outputs
from tcjax.models.grounder.paragraph import coverage, order_cost
from tcjax.models.layers.clips import MASKED, span_iou, unit
from tcjax.settings import check_range
from tcjax.training.grounder.fitting import without_video
from tcjax.training.terms import MethodSettings, Term, weighted_sum

_DISJOINT_PENALTY = 1e3  # takes a candidate that misses the event out of the target
_EVENT_CLIPS = 8.0  # a rule of thumb: relevance is averaged over the geometric mean of this and all clips
_PULL = 6.0  # the log-odds for an untimed step's first guess, against a span apart from it
_LENGTH_SPREAD = 0.7  # of the log of an untimed step's length, around its guess
_BRIDGE_EVENTS = 4  # as in TCP, whose margin is set for index times 0 to 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig(MethodSettings):
    """The weight of each term, where 0 switches it off, and the methods' own settings."""

    gamma: float = 1.0
    """Soft-DTW's smoothness. At 1 its value is a negative log-probability."""
    span: float = 1.0
    """The cross-entropy over candidate spans, before routing and after."""
    span_temperature: float = 0.05
    """Its target is the softmax of each candidate's IoU with the true span, divided by this."""
    relevance: float = 1.0
    """Whether each clip shows the sentence."""
    towers: float = 0.5
    """The towers' own similarity is highest within the sentence's windows."""
    verification: float = 1.0
    """Yes/no questions about true and wrong spans and sentences."""
    presence: float = 0.5
    """Whether a sentence happens anywhere in the video."""
    soft_dtw: float = 1.0
    """Soft-DTW over spans: that the sentences, each found on its own, come in order. It needs no times.
    Unless it is 0, soft-DTW also conditions a paragraph's routed span loss on the order."""
    bridge: float = 0.0
    """The Brownian-bridge hinge on the sentences, and on the clips that they are aligned with."""
    tcas: float = 0.0
    """Attention sharpening in the text-to-video heads."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "span_temperature", low=0.005)


@full_precision()
def grounder_loss(
    grounder: Grounder, config: LossConfig, variables: dict[str, Any], batch: GrounderExample, key: Array
) -> tuple[Float[Array, ""], dict[str, Float[Array, ""]]]:
    """The weighted loss; and for the log each unweighted term, with how often the methods were active."""

    # With a shared encoder, the blocks soon know better than the guess.
    pull = 0 if grounder.shared else _PULL

    def one_video(example: Any, key: Array) -> tuple[dict[str, Term], tuple[Array, Array]]:
        inputs = Inputs(*(getattr(example, name) for name in Inputs._fields))
        inputs = inputs._replace(tokens=inputs.tokens.astype("f"))
        keys = dict(zip(("noise", "dropout"), jax.random.split(key), strict=True))
        own = without_video(variables, example.video)  # or the towers would know it by heart
        out: Any = grounder.apply(own, inputs, about=example.about, train=True, rngs=keys)
        iou = span_iou(
            example.spans[:, None, None], jnp.asarray(candidates(len(example.mask)), jnp.float32)[None]
        )
        target = _near(iou, out.proposed.log_probs > MASKED / 2, config.span_temperature)
        inside, terms = example.inside, _tcas_terms(out, example, config)
        if config.soft_dtw:
            costs, posterior = _order_costs(out, pull * (iou - 1), example, config.gamma)
            terms |= _soft_dtw_terms(costs, example)
            # A paragraph's routed spans are judged given their order, as `align` reads them: it is a CRF.
            given_order = jnp.where(jnp.arange(len(iou)) < example.ordered, costs[1], 0)[:, None, None]
            out = out._replace(found=out.found._replace(log_probs=out.found.log_probs + given_order))
            # Without times, the alignment takes the place of the first guess.
            aligned = ~example.timed & (jnp.arange(len(iou)) < example.events)[:, None]
            target = jnp.where(aligned[..., None], posterior, target)
            inside = jnp.where(aligned, coverage(posterior), inside)
        terms |= _task_terms(out, example, target, inside)
        return terms, (unit(inside @ out.match.clips), out.match.sentences)

    terms, sequences = jax.vmap(one_video)(batch, jax.random.split(key, len(batch.video)))
    return weighted_sum(terms | _bridge_terms(sequences, jnp.asarray(batch.events), config), config)


def _near(
    iou: Float[Array, "n lengths t"], fits: Bool[Array, "n lengths t"], temperature: float
) -> Float[Array, "n lengths t"]:
    """A distribution over the candidates that overlap a span well."""
    merit = iou / temperature - _DISJOINT_PENALTY * (iou == 0)
    return jax.nn.softmax(jnp.where(fits, merit, MASKED), axis=(1, 2))


def _task_terms(
    out: Outputs, example: Any, target: Float[Array, "n lengths t"], inside: Float[Array, "n t"]
) -> dict[str, Term]:
    occurs, asked, mask = example.spans[:, 1] > 0, example.asked[:, 1] > 0, example.mask[None]
    size = inside.sum(-1)

    def span_loss(spans: Spans) -> Float[Array, " n"]:
        return -(target * spans.log_probs).sum((1, 2))

    def relevance_loss(spans: Spans) -> Float[Array, " n"]:
        each = optax.sigmoid_binary_cross_entropy(spans.relevance, inside)
        return each.sum(-1, where=mask) / jnp.sqrt(mask.sum() * _EVENT_CLIPS)

    # A yes/no question is routed to its span, which may give the answer away: its routed spans get no loss.
    stages = out.proposed, out.found
    where = optax.softmax_cross_entropy(
        jnp.where(mask, out.match.relevance, MASKED), inside / size[:, None].clip(1e-6)
    )
    # The present sentences together weigh about as much as the absent ones, which are fewer.
    balance = jnp.where(example.absent, 1, occurs * 0.5 / (len(occurs) - 1))
    answerable = asked & (example.timed | (example.ordered > 0))
    labelled = occurs | example.absent
    return {
        "loss/span": Term(jnp.stack([span_loss(s) for s in stages]), jnp.stack([occurs, occurs & ~asked])),
        "loss/relevance": Term(
            jnp.stack([relevance_loss(s) for s in stages]), jnp.stack([labelled, labelled & ~asked])
        ),
        "loss/towers": Term(where, occurs),
        "loss/verification": Term(
            optax.sigmoid_binary_cross_entropy(out.happens, example.answers), answerable
        ),
        "accuracy/verification": Term((out.happens > 0) == example.answers, answerable),
        "loss/presence": Term(optax.sigmoid_binary_cross_entropy(out.present, occurs), balance),
        "accuracy/presence": Term((out.present > 0) == occurs, balance),
    }


def _order_costs(
    out: Outputs, to_guess: Float[Array, "n lengths t"], example: Any, gamma: float
) -> tuple[Float[Array, " stages"], Float[Array, "n lengths t"]]:
    """-log P(the sentences come in order) per sentence; and the posterior over the unrouted blocks' spans.

    `order_cost` is `ops.soft_dtw_spans`. An untimed sentence is drawn towards its first guess, which knew the
    whole paragraph and not only a crop.
    """
    steps, proposed = example.events, out.proposed.log_probs
    proposed += jnp.where(example.timed, 0, _to_guessed_lengths(proposed, example)[..., None] + to_guess)
    each_stage = jax.vmap(jax.value_and_grad(order_cost), (0, None, None, None))
    costs, gradients = each_stage(
        jnp.stack([proposed, out.found.log_probs]), steps, example.mask.sum(), gamma
    )
    return costs / steps, jax.lax.stop_gradient(-gradients[0])


def _soft_dtw_terms(costs: Float[Array, " stages"], example: Any) -> dict[str, Term]:
    """The routed blocks are told a paragraph's order, and without times they learn from the posterior."""
    active = example.events > 1
    counts = jnp.stack([active, active & example.timed & (example.ordered == 0)])
    return {"loss/soft_dtw": Term(costs, counts), "active/soft_dtw": Term(active, jnp.ones(()))}


def _to_guessed_lengths(log_probs: Float[Array, "n lengths t"], example: Any) -> Float[Array, "n lengths"]:
    """Holds the distribution of lengths fixed. Left free, the shortest spans win: they fit any order."""
    lengths, own = candidate_lengths(len(example.mask)).astype("f"), jax.nn.logsumexp(log_probs, axis=2)
    guessed = jnp.log(jnp.diff(example.spans).clip(1))
    usual = (guessed + guessed[:, 0].mean(where=jnp.arange(len(guessed)) < example.events)) / 2
    widths = np.log(np.diff(lengths, prepend=0) / lengths)
    density = widths[None] - jnp.square((np.log(lengths)[None] - usual) / _LENGTH_SPREAD) / 2
    fits = own > MASKED / 2
    return jax.lax.stop_gradient(
        jnp.where(fits, jax.nn.log_softmax(jnp.where(fits, density, MASKED)) - own, 0)
    )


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
        binned,
        token_mask=out.match.token_mask,
        top_heads=config.tcas_heads,
        threshold=config.tcas_threshold,
        margin=config.tcas_margin,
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
