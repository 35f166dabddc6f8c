"""A prototype for each sentence, fitted in closed form. Its scores are averaged with the learned towers'.

Kernel ridge regression maps a sentence to the mean feature of its clips, and a clip is scored by its Gaussian
likelihood around that mean. With a closed set of sentences this is linear discriminant analysis.
`training/closed_set/fitting.py` makes the constants.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

from tcjax.models.layers.clips import masked_mean, shift, standard_scores, unit

KERNEL_SHARPNESS = 3.0  # the kernel between two sentences is exp(this × (cosine - 1))

_INITIAL_GAINS = 0.12, 12.0  # of the log-likelihood, which is overconfident, and of the plain cosine
_STEP_SCALE = 10.0  # under Adam, this lets the three scalars settle early in a short run
_SENTENCE_REMOVED = 0.7  # the share of a token's component along its sentence's vector that is taken out
_LEAST_SPREAD = 0.02  # of a word's cosines over a video, below which they are not scaled up


@struct.dataclass
class Expectation:
    """What the regression predicts of a sentence's event.

    Attributes:
        weights: Of a linear classifier on embedded clips.
        log_length: In clips, to base 2.
        place: Its middle, from -1 at the start of the video to 1 at the end.
        words: What each token adds to the sentence, if clips may be in the same space.
    """

    weights: Float[Array, "sentences width"]
    log_length: Float[Array, " sentences"]
    place: Float[Array, " sentences"]
    words: Float[Array, "sentences tokens token_width"] | None = None


def smoothed_features(
    rows: Float[Array, "clips width"], mask: Bool[Array, " clips"], centering: float
) -> Float[Array, "2 clips width"]:
    """The rows less a share of their mean, smoothed over about 3 clips and over about 8."""
    valid = mask[:, None].astype(jnp.float32)
    rows, smoothed = rows - centering * masked_mean(rows, mask)[None], []
    for reach in (1, 2, 4):
        total, weight = (2 * x + shift(x, reach) + shift(x, -reach) for x in (rows * valid, valid))
        smoothed.append(rows := valid * total / weight.clip(1))
    return jnp.stack([smoothed[0], smoothed[-1]])


class Prototypes(nn.Module):
    """A clip times a sentence's weights is the log-odds that it shows that sentence and no reference.

    Where features are as wide as the text encoder's vectors the two may share a space, as embedded captions
    do, so their cosine is added. Training only sets the weights of the two terms and an offset.
    """

    centering: float

    def setup(self) -> None:
        self.mean: Array = self.get_variable("constants", "mean")
        self.projection: Array = self.get_variable("constants", "projection")
        self.regression: Array = self.get_variable("constants", "regression")
        self.log_length: Array = self.get_variable("constants", "log_length")
        self.calibration = self.param("calibration", nn.initializers.zeros, (3,))

    def expect(
        self,
        tokens: Float[Array, "sentences tokens width"],
        mask: Bool[Array, "sentences tokens"],
        references: Float[Array, "references width"],
    ) -> Expectation:
        pooled = unit(masked_mean(tokens, mask))
        expectation = self._regress(pooled, references)
        if not self._may_share_a_space(references):
            return expectation
        tokens = tokens.astype(jnp.float32)
        words = unit(tokens - _SENTENCE_REMOVED * (tokens @ pooled[..., None]) * pooled[:, None])
        return dataclasses.replace(expectation, words=words)

    def _regress(
        self, pooled: Float[Array, "sentences width"], references: Float[Array, "references width"]
    ) -> Expectation:
        fitted = jnp.exp(KERNEL_SHARPNESS * (pooled @ references.T - 1)) @ self.regression
        centre, (log_length, place) = fitted[:, :-2], fitted[:, -2:].T
        likelihood_gain, cosine_gain = jnp.array(_INITIAL_GAINS) * jnp.exp(_STEP_SCALE * self.calibration[:2])
        parts = [likelihood_gain * centre, -likelihood_gain * jnp.square(centre).sum(-1, keepdims=True) / 2]
        parts += [cosine_gain * pooled] if self._may_share_a_space(references) else []
        weights = jnp.concatenate([*parts, jnp.ones((len(pooled), 1))], axis=-1)
        return Expectation(weights, self.log_length + log_length, place)

    def embed(
        self,
        features: Float[Array, "clips features"],
        mask: Bool[Array, " clips"],
        references: Float[Array, "references width"],
    ) -> Float[Array, "clips width"]:
        features = jnp.where(mask[:, None], features, 0)
        smoothed = smoothed_features(features - self.mean[None], mask, self.centering)
        parts = [jnp.einsum("vcf,vfd->cd", smoothed, self.projection), jnp.ones((len(mask), 1))]
        parts += [unit(features)] if self._may_share_a_space(references) else []
        clips = jnp.concatenate(parts, axis=-1)
        negatives = self._regress(references, references).weights[:, :-1]
        log_normaliser = jax.nn.logsumexp(clips @ negatives.T, axis=-1)
        offset = 3 * _STEP_SCALE * self.calibration[2]
        return jnp.concatenate([clips, offset - log_normaliser[:, None]], axis=-1)

    def _may_share_a_space(self, references: Float[Array, "references width"]) -> bool:
        return len(self.mean) == references.shape[1]


def word_curves(
    fitted: Float[Array, "clips width"],
    mask: Bool[Array, " clips"],
    words: Float[Array, "sentences tokens token_width"],
    word_mask: Bool[Array, "sentences tokens"],
) -> Float[Array, "sentences clips 3"]:
    """How well a clip shows the worst word and the best, and how much words differ, in standard scores."""
    features = jax.lax.stop_gradient(fitted[:, -words.shape[-1] - 1 : -1])  # where `embed` put them
    scores = standard_scores(jnp.einsum("cw,stw->sct", features, words), mask, _LEAST_SPREAD)
    real = word_mask[:, None]
    worst, best = scores.min(-1, where=real, initial=3), scores.max(-1, where=real, initial=-3)
    return jnp.dstack([worst / 3, best / 3, jnp.nan_to_num(scores.std(-1, where=real)) / 2])
