"""The grounder's heads. Their last layers start at zero, so an untrained model follows the towers."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tcjax.decoding.candidates import candidate_lengths, candidates
from tcjax.models.grounder.towers import Match
from tcjax.models.layers.clips import MASKED, masked_mean, overlap, span_iou
from tcjax.ops.extremes import largest

_GAIN = 3.0  # on the heads' outputs, so that a short run can make them confident


def at_ends(x: Float[Array, "n t"]) -> Float[Array, "n lengths t"]:
    """At each candidate's last clip. The gradient of whole slices is far cheaper than a gather's."""
    padded = jnp.pad(x, [(0, 0), (0, clips := x.shape[1])])
    return jax.vmap(lambda last: jax.lax.dynamic_slice_in_dim(padded, last, clips, 1), 0, 1)(
        candidate_lengths(clips) - 1
    )


def within(x: Float[Array, "n t"]) -> Float[Array, "n lengths t"]:
    """The sum over each candidate's clips."""
    sums = x.cumsum(1)
    return at_ends(sums) - (sums - x)[:, None]


class SpanTerms(NamedTuple):
    """A span's logit is its start's, plus its end's, plus weighted sums within it, plus its length's.

    The terms are a few rows, where their table has one for each length.
    """

    start: Float[Array, "n t"]
    end: Float[Array, "n t"]
    summed: Float[Array, "n t"]
    averaged: Float[Array, "n t"]
    prior: Float[Array, "n lengths"]
    per_sum: Float[Array, "n lengths"]

    def log_probs(self, clips: Int[Array, ""]) -> Float[Array, "n lengths t"]:
        """Of the `candidates` that end within `clips`."""
        lengths = candidate_lengths(padded := self.start.shape[1])
        logits = self.start[:, None] + at_ends(self.end) + self.prior[..., None]
        logits += self.per_sum[..., None] * within(self.summed)
        logits += within(self.averaged) / lengths[None, :, None]
        fits = candidates(padded)[None, ..., 1] <= clips
        return jax.nn.log_softmax(jnp.where(fits, logits, MASKED), axis=(1, 2))


class Spans(NamedTuple):
    """Where each sentence happens.

    Attributes:
        log_probs: Of the `candidates`, given that the sentence happens.
        relevance: The log-odds that each clip shows it.
    """

    terms: SpanTerms
    log_probs: Float[Array, "n lengths t"]
    relevance: Float[Array, "n t"]


def likeliest(weights: Float[Array, "n lengths t"]) -> Float[Array, "n 2"]:
    table = jnp.asarray(candidates(weights.shape[2]), jnp.float32).reshape(-1, 2)
    return table[weights.reshape(len(weights), -1).argmax(-1)]


class Readout(nn.Module):
    """A small MLP whose output starts at zero."""

    outputs: int

    @nn.compact
    def __call__(self, *inputs: Float[Array, "*batch _"]) -> Float[Array, "*batch outputs"]:
        hidden = nn.gelu(nn.Dense(32)(jnp.concatenate(inputs, axis=-1, dtype=jnp.float32)))
        return _GAIN * nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(hidden)


class SpanHead(nn.Module):
    @nn.compact
    def __call__(
        self,
        stream: Float[Array, "n t width"],
        mask: Bool[Array, " t"],
        match: Match,
        total: Float[Array, ""],
    ) -> Spans:
        count, clips = match.relevance.shape
        outputs = _GAIN * nn.Dense(5, kernel_init=nn.initializers.zeros)(stream.astype(jnp.float32))
        start, end, summed, averaged, relevance = jnp.unstack(outputs, axis=-1)
        # Untrained, a span gains by each clip that is nearer to the peak than to the mean.
        peak = largest(match.relevance, where=mask[None], least=MASKED)[:, None]
        above = match.relevance - (peak + masked_mean(match.relevance.T, mask)[:, None]) / 2

        log_lengths = jnp.tile(jnp.log(candidate_lengths(clips).astype("f")), (count, 1))
        scales = log_lengths - 2, log_lengths - jnp.log(total) + 2, log_lengths - match.log_length[:, None]
        certainty = jnp.tile(match.certainty[:, None], (1, log_lengths.shape[1], 1))
        prior, weight = jnp.unstack(Readout(2)(jnp.dstack(scales), certainty), axis=-1)
        summed, averaged = (jnp.where(mask[None], x, 0) for x in (above + summed, averaged))
        terms = SpanTerms(start, end, summed, averaged, prior, jnp.exp(weight / _GAIN - log_lengths / 2))
        return Spans(terms, terms.log_probs(mask.sum()), relevance + above - 1)


class YesNoHead(nn.Module):
    """The log-odds that each sentence happens within its span, or within the whole video."""

    @nn.compact
    def __call__(
        self,
        stream: Float[Array, "n t width"],
        tokens: Float[Array, "n width"],
        mask: Bool[Array, " t"],
        match: Match,
        found: Spans,
        spans: Float[Array, "n 2"],
    ) -> Float[Array, " n"]:
        clips = len(mask)
        inside = overlap(spans, clips) * mask[None]
        agreement = span_iou(spans[:, None, None], jnp.asarray(candidates(clips), jnp.float32)[None])
        chance = jax.lax.stop_gradient((jnp.exp(found.log_probs) * agreement).sum((1, 2)))
        peaks = largest(match.similarities, 1, where=inside[..., None] > 0, least=-10.0)
        return Readout(1)(
            masked_mean(stream, inside),
            tokens,
            masked_mean(match.similarities, inside) / 4,
            peaks / 4,
            jnp.log(chance[:, None] + 1e-4) / 2 + 2,
            match.certainty,
        )[:, 0]
