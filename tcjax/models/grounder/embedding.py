"""What the grounder reads, and the inputs of its blocks.

These are mostly similarities, since those carry over to words that training never saw.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tcjax.models.grounder.config import GrounderConfig
from tcjax.models.grounder.towers import Match
from tcjax.models.layers.clips import masked_mean, standard_scores, unit
from tcjax.models.layers.context import Context, activity

# Of the towers, the shared encoder and its whitened form in the attention's logits, by how many there are.
_VIEW_SHARES = {1: (1.0,), 2: (0.3, 1.0), 3: (0.3, 0.7, 0.3)}


class Inputs(NamedTuple):
    """A video and some sentences. A batch adds a leading axis.

    Attributes:
        mask: True on a prefix.
        extent: The start and the end of the whole video, of which the features may be a part.
        tokens: As `TextSide` gives them.
        asked: The span that a sentence is to be verified in; (0, 0) for one that is to be found.
        ordered: This many sentences, from the first, are a paragraph in order.
    """

    features: Float[Array, "*batch t features"]
    mask: Bool[Array, "*batch t"]
    extent: Float[Array, "*batch 2"]
    tokens: Float[Array, "*batch n 1+k token_width"]
    asked: Float[Array, "*batch n 2"]
    ordered: Int[Array, "*batch"]


class Streams(NamedTuple):
    """Each sentence has its own stream over the clips. `similarity` is added to the attention's logits."""

    clips: Float[Array, "n t width"]
    tokens: Float[Array, "n k width"]
    token_mask: Bool[Array, "n k"]
    similarity: Float[Array, "n k t"]

    def summary(self) -> Float[Array, "n width"]:
        return masked_mean(self.tokens, self.token_mask).astype(self.tokens.dtype)


class Embedding(nn.Module):
    config: GrounderConfig

    @nn.compact
    def __call__(self, inputs: Inputs, match: Match, train: bool) -> Streams:
        config, mask, (count, clips) = self.config, inputs.mask, match.relevance.shape
        fixed = jax.lax.stop_gradient(match)
        cues = [match.similarities / 4, standard_scores(match.similarities, mask, 0.1) / 2]
        cues += [Context.of(inputs.features, mask).curves(fixed.relevance)]

        curves = match.token_similarities  # n k t v
        relevance = curves.mean(-1)
        peaks = jax.lax.stop_gradient(curves).max(2, where=mask[None, None, :, None], initial=-10)
        if config.pooled_tokens:
            scores = standard_scores(jax.lax.stop_gradient(relevance).mT, mask, 0.1)
            cues += [scores.min(-1) / 2, scores.max(-1) / 2]
            token_cues = (
                jax.lax.stop_gradient(relevance).max(-1, where=mask[None, None], initial=-10)[..., None] / 4
            )
            similarity = (relevance - masked_mean(relevance.mT, mask[None])[..., None]) / 2
        else:
            views = jnp.moveaxis(curves, -1, 0).mT  # v n t k
            mix = self.param("mix", nn.initializers.zeros, (len(views),))
            start = jnp.array(_VIEW_SHARES[len(views)])
            similarity = jnp.einsum("v,vntk->nkt", start + mix, standard_scores(views, mask, 0.1))
            means = jnp.moveaxis(masked_mean(jax.lax.stop_gradient(views), mask[None, None]), 0, -1)
            rank = jnp.arange(0.5, curves.shape[1])[None] / match.token_mask.sum(1, keepdims=True)
            cosine = (unit(fixed.tokens) * unit(fixed.text)[:, None]).sum(-1)
            number = jnp.broadcast_to(jnp.log(match.token_mask.sum(1, keepdims=True)) - 1.5, rank.shape)
            token_cues = jnp.dstack(
                [(peaks - means) / 2 - 1.5, means / 2, 4 * cosine - 1, 2 * rank - 1, number]
            )

        if config.position:
            since, until = jnp.abs(jnp.arange(0.5, clips)[None] - inputs.extent[:, None])
            place = (since - until) / (since + until)
            own = jnp.stack([place, 2 * place**2 - 1, jnp.exp(1 - since), jnp.exp(1 - until)], axis=-1)
            off = place[None] - fixed.place[:, None]
            cues += [jnp.dstack([jnp.tile(own, (count, 1, 1)), off, jnp.abs(off)])]

        def dense(x: Array, name: str, *, from_zero: bool = False) -> Array:
            start = nn.initializers.zeros if from_zero else nn.initializers.lecun_normal()
            return nn.Dense(config.width, not from_zero, kernel_init=start, name=name)(x)

        sentence = dense(match.certainty, "certainty")[:, None] / 2
        stream = dense(jnp.dstack(cues), "cues") + sentence
        tokens = sentence + dense(token_cues, "peaks")
        if config.activity:
            stream += dense(activity(inputs.features, mask), "activity", from_zero=True)[None]
        if (dropped := config.content_dropout) is not None and dropped < 1:
            keeps = jax.random.bernoulli(self.make_rng("noise"), 1 - dropped, (count, 1, 1)) if train else 1
            stream += keeps * dense(fixed.clips, "clips", from_zero=True)[None]
            tokens += keeps * dense(fixed.tokens, "tokens", from_zero=True)
        return Streams(stream.astype(config.dtype), tokens.astype(config.dtype), match.token_mask, similarity)
