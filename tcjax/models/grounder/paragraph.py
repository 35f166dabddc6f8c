"""Where soft-DTW puts a paragraph's sentences, and what each is told of its neighbours. Time is in clips."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tcjax import ops
from tcjax.decoding.candidates import candidate_lengths
from tcjax.models.grounder.heads import likeliest

REACH = 2  # a sentence is told about this many on either side
_NEIGHBOURS = np.setdiff1d(np.arange(-REACH, REACH + 1), 0)
SKIP_COST = 8.0  # of leaving a step out


class Placement(NamedTuple):
    """Each sentence's likeliest span given the order, and the probability that its span holds each clip."""

    segments: Float[Array, "n 2"]
    coverage: Float[Array, "n t"]


def order_cost(
    log_probs: Float[Array, "n lengths t"],
    sentences: Int[Array, ""],
    clips: Int[Array, ""],
    gamma: float = 1.0,
) -> Float[Array, ""]:
    """At γ = 1, -log P(the first `sentences` come in order)."""
    choices, sizes = candidate_lengths(log_probs.shape[2]), jnp.stack([sentences, clips])
    return ops.soft_dtw_spans(-log_probs, choices, gamma=gamma, skip=SKIP_COST, lengths=sizes)


def place(
    log_probs: Float[Array, "n lengths t"], sentences: Int[Array, ""], clips: Int[Array, ""]
) -> Placement:
    """The gradient of soft-DTW is the posterior over spans."""
    posterior = -jax.grad(order_cost)(jax.lax.stop_gradient(log_probs), sentences, clips)
    return Placement(likeliest(posterior), coverage(posterior))


def coverage(chances: Float[Array, "n lengths t"]) -> Float[Array, "n t"]:
    """A clip lies in the spans that have started, less those that have ended."""

    def ends(starts: Float[Array, "n t"], length: Array) -> Float[Array, "n t"]:
        return jax.lax.dynamic_slice_in_dim(jnp.pad(starts, [(0, 0), (clips, 0)]), clips - length, clips, 1)

    clips = chances.shape[2]
    ending = jax.vmap(ends, (1, 0), 1)(chances, jnp.asarray(candidate_lengths(clips)))
    return (chances - ending).sum(1).cumsum(1).clip(0, 1)


class Routes(NamedTuple):
    """For each sentence, its own segment and then those of its neighbours, with a token for each of these."""

    segments: Float[Array, "n 1+neighbours 2"]
    routed: Bool[Array, " n"]
    tokens: Float[Array, "n neighbours width"]
    mask: Bool[Array, "n neighbours"]


class Paragraph(nn.Module):
    """Gives each sentence of a paragraph a summary of those around it."""

    @nn.compact
    def __call__(
        self,
        summaries: Float[Array, "n width"],
        segments: Float[Array, "n 2"],
        routed: Bool[Array, " n"],
        ordered: Int[Array, ""],
    ) -> Routes:
        own = np.arange(len(summaries))[:, None]
        others = own + _NEIGHBOURS[None]
        mask = (own < ordered) & (others >= 0) & (others < ordered)
        others = others.clip(0, len(summaries) - 1)
        offsets = self.param(
            "offsets", nn.initializers.normal(1.0), (1, len(_NEIGHBOURS), summaries.shape[-1])
        )
        tokens = summaries[others] + offsets.astype(summaries.dtype)
        return Routes(segments[np.hstack([own, others])], routed, tokens, jnp.asarray(mask))


def coverage_cues(own: Float[Array, "n t"], ordered: Int[Array, ""]) -> Float[Array, "n t cues"]:
    """Of each step, of the one before it, and of the one after; zeros for a sentence on its own."""
    in_paragraph = (jnp.arange(len(own)) < ordered)[:, None]
    padded = jnp.pad(own * in_paragraph, [(1, 1), (0, 0)])
    return 2 * jnp.dstack([own, padded[:-2], padded[2:]]) * in_paragraph[..., None]
