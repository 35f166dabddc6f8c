"""Two towers that put clips and sentences in one space.

The text tower is a ridge regression from a sentence to the mean of its clips, and the clip tower whitens.
Both are held as eigendecompositions, which `training/grounder/fitting.py` makes, so that the ridge penalty
and the strength of the whitening are parameters that the heads' gradient trains. Where sentences
are many for their words, an MLP beside the regression learns what words mean together.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tcjax.models.compiling import full_precision
from tcjax.models.grounder.config import GrounderConfig
from tcjax.models.layers.clips import MASKED, masked_mean, shift, unit

# Several views, from one that follows the training sentences closely to one that is robust to rewording.
_RIDGES, _SHRINKAGES = (0.3, 1.5, 8.0), (0.5, 2.0, 0.5)
_PACE = 4.0  # under Adam, this lets the few scalars settle within a short run
_LOGITS_PER_COSINE = 8.0
_CHANGE_REACH = 4  # clips
_SHARED_SHRINKAGE, _WHITENED_LOGITS_PER_COSINE = 0.5, 20.0

# Starting values for the mixture of topics, from the cooking and Charades validation sets.
TOPIC_SHRINKAGE = 0.5
_CLIP_SHARPNESS, _BACKGROUND_COSINE, _SENTENCE_SHARPNESSES = 18.0, 0.25, (4.0, 12.0)


class Fit(NamedTuple):
    """The towers' constants. The targets are a sentence's mean clip, its log length and its place.

    Attributes:
        clip_axes: The principal axes of the events' clips.
        clip_variances: Along those axes, which are scaled to make their mean 1.
        text_variances: The eigenvalues of the sentences' Gram matrix, along `text_axes`.
        moments: The sum over sentences of their coordinates times their targets.
        change_moments: The like for the mean of `change` over a sentence's clips.
        log_length: The mean, in clips. The target is the difference from it.
        topics: The centres of k-means on the sentences, of length 1; zeros where there are too few.
        topic_clips: Where each topic's clips are expected, of length 1 once whitened by `TOPIC_SHRINKAGE`.
    """

    clip_mean: Float[Array, " features"]
    clip_axes: Float[Array, "features d"]
    clip_variances: Float[Array, " d"]
    text_mean: Float[Array, " token_width"]
    text_axes: Float[Array, "token_width r"]
    text_variances: Float[Array, " r"]
    moments: Float[Array, "r d+2"]
    change_moments: Float[Array, "r d"]
    log_length: Float[Array, ""]
    topics: Float[Array, "topics token_width"]
    topic_clips: Float[Array, "topics d"]


class Match(NamedTuple):
    """Some sentences and a video, as the towers see them.

    Attributes:
        clips: Whitened, of length 1.
        sentences: Where each one's clips are expected, in the same space.
        text: The sentences' vectors, with their noise in training.
        tokens: The like for their tokens, of which `token_mask` marks the real ones.
        similarities: In logits, for each view, the change, the topics, and any shared encoder, whose
            zero-shot logit comes last.
        relevance: Their weighted sum.
        token_similarities: For each token, through the towers; and by any shared encoder, plain and whitened.
        certainty: How far the training sentences bear on each sentence, in a few measures.
        log_length: The expected length, in clips.
        place: The expected middle, from -1 at the start of the video to 1 at its end.
    """

    clips: Float[Array, "t d"]
    sentences: Float[Array, "n d"]
    text: Float[Array, "n token_width"]
    tokens: Float[Array, "n k token_width"]
    token_mask: Bool[Array, "n k"]
    similarities: Float[Array, "n t views"]
    relevance: Float[Array, "n t"]
    token_similarities: Float[Array, "n k t token_views"]
    certainty: Float[Array, "n measures"]
    log_length: Float[Array, " n"]
    place: Float[Array, " n"]


def centred(
    rows: Float[Array, "t features"], mask: Bool[Array, " t"], centering: float
) -> Float[Array, "t features"]:
    """The rows less a share of their mean, each smoothed with its two neighbours."""
    return _smoothed(rows - centering * masked_mean(rows, mask)[None], mask, 1)


def change(rows: Float[Array, "t width"], mask: Bool[Array, " t"]) -> Float[Array, "t width"]:
    """What comes after each clip less what came before, which tells opening a door from closing it."""
    rows = _smoothed(rows, mask, 2)
    return jnp.where(mask[:, None], shift(rows, -_CHANGE_REACH) - shift(rows, _CHANGE_REACH), 0)


def _smoothed(rows: Float[Array, "t width"], mask: Bool[Array, " t"], reach: int) -> Float[Array, "t width"]:
    valid = mask[:, None].astype(jnp.float32)
    total, weight = (2 * x + shift(x, reach) + shift(x, -reach) for x in (valid * rows, valid))
    return valid * total / weight.clip(1)


class Towers(nn.Module):
    """Where `shared` is not 0, a token's last columns are a direction in the features' own space.

    A clip along that direction, times `shared`, is the zero-shot logit. The relevance then starts as that
    logit alone.
    """

    config: GrounderConfig
    shared: float

    @nn.compact
    @full_precision()
    def __call__(
        self,
        features: Float[Array, "t features"],
        mask: Bool[Array, " t"],
        tokens: Float[Array, "n k width"],
        *,
        train: bool = False,
    ) -> Match:
        config, fit, views = self.config, Fit(**self.variables["constants"]), len(_RIDGES)
        if not (config.cross_attention or config.pooled_tokens):
            tokens = tokens[:, [0, 0]]  # the sentence is its only token
        token_mask = tokens[:, 1:].any(-1) | config.pooled_tokens
        on_axes = (features - fit.clip_mean[None]) @ fit.clip_axes
        rows = centred(on_axes, mask, config.centering)
        metric = self._factor("axis_gains", (views, rows.shape[1]), pace=1) / (
            fit.clip_variances[None] + (jnp.array(_SHRINKAGES) * self._factor("shrinkage", (views,)))[:, None]
        )
        ridges = jnp.array(_RIDGES) * self._factor("ridge", (views,))
        inverse = 1 / (fit.text_variances[None] + ridges[:, None])

        texts = tokens[..., : len(fit.text_mean)] - fit.text_mean[None, None]
        texts = self._reworded(texts, fit) if train and config.text_noise else texts
        coordinates = texts @ fit.text_axes
        text, pooled = texts[:, 0], coordinates[:, 0]
        expected, (log_length, place) = _split_targets((pooled[:, None] * inverse[None]) @ fit.moments)
        # Single tokens use the middle view. It trains through whole sentences, at a fraction of the cost.
        middle, whiten = jax.lax.stop_gradient((inverse[1], jnp.sqrt(metric[1])))
        each, _ = _split_targets((coordinates[:, 1:] * middle[None, None]) @ fit.moments)
        if config.tower_width:
            learned = Residual(config.tower_width, rows.shape[1], name="text")(texts)
            expected, each = expected + learned[:, :1], each + learned[:, 1:]
        clip_norms = jnp.sqrt(jnp.square(rows) @ metric.T + 1e-6)
        norms = jnp.sqrt((jnp.square(expected) * metric[None]).sum(-1) + 1e-6)
        directions = expected * metric[None] * (_LOGITS_PER_COSINE / norms[..., None])
        similarities = jnp.einsum("nvd,td->ntv", directions, rows) / clip_norms[None]
        by_token = [
            _LOGITS_PER_COSINE
            * unit(each * whiten[None, None])
            @ jax.lax.stop_gradient(unit(rows * whiten[None])).T
        ]

        expected_change = unit((pooled * middle[None]) @ fit.change_moments * whiten[None])
        curves = [
            similarities,
            _LOGITS_PER_COSINE * expected_change @ unit(change(rows, mask) * whiten[None]).T,
        ]
        curves += [self._by_topic(rows, mask, text, fit)] if config.topics else []
        if self.shared:
            zero_shot = self.shared * tokens[..., -features.shape[1] :] @ features.T
            white = [_whitened_cosines(tokens, features, on_axes, fit)] if config.whitening else []
            curves += [each[:, 0] for each in (*white, zero_shot)]
            by_token += [each[:, 1:] for each in (zero_shot, *white)]
        similarities = jnp.dstack(curves)
        count = similarities.shape[-1]
        weights = 0.5 * jnp.eye(count)[-1] if self.shared else jnp.full(count, 1 / count)
        weights += self.param("view_weights", nn.initializers.zeros, weights.shape)

        # What the regression explains of a sentence: one less its predictive variance, as a Gaussian process.
        known = jnp.square(pooled) @ (fit.text_variances[None] * inverse).T
        known /= jnp.square(text).sum(-1, keepdims=True) + 1e-6
        strength = jnp.log(norms / masked_mean(clip_norms, mask)[None].clip(1e-3) + 0.05) + 1
        return Match(
            clips=unit(rows * jnp.sqrt(metric[1:2])),
            sentences=unit(expected[:, 1] * jnp.sqrt(metric[1:2])),
            text=text,
            tokens=texts[:, 1:],
            token_mask=token_mask,
            similarities=similarities,
            relevance=similarities @ weights,
            token_similarities=jnp.stack(by_token, axis=-1),
            certainty=jax.lax.stop_gradient(jnp.hstack([4 * known - 2, strength])),
            log_length=fit.log_length + log_length[:, 1],
            place=place[:, 1],
        )

    def _by_topic(
        self,
        rows: Float[Array, "t d"],
        mask: Bool[Array, " t"],
        sentences: Float[Array, "n token_width"],
        fit: Fit,
    ) -> Float[Array, "n t sharpnesses"]:
        """The log-probability that a clip and a sentence share a topic.

        A linear tower averages the meanings that a sentence may have. A mixture keeps them apart, and so lets
        the video choose; and a clip that suits another topic better is explained away.
        """
        used = fit.topics.any(-1)
        clips = unit((rows + _smoothed(rows, mask, 3)) / jnp.sqrt(fit.clip_variances + TOPIC_SHRINKAGE)[None])
        sharpness = _CLIP_SHARPNESS * self._factor("clip_sharpness", (), pace=1)
        odds = jnp.where(used[None], jnp.exp(sharpness * (clips @ fit.topic_clips.T - _BACKGROUND_COSINE)), 0)
        of_clips = odds / (1 + odds.sum(-1, keepdims=True))

        sharpnesses = jnp.array(_SENTENCE_SHARPNESSES) * self._factor("sentence_sharpness", (2,), pace=1)
        logits = sharpnesses[None, :, None] * (unit(sentences) @ fit.topics.T)[:, None]
        of_sentences = jax.nn.softmax(jnp.where(used[None, None], logits, MASKED))
        shared = jnp.einsum("nsk,tk->tns", of_sentences, of_clips).reshape(len(rows), -1)
        shared = _smoothed(_smoothed(shared, mask, 1), mask, 2).reshape(len(rows), len(sentences), -1)
        return jnp.log(shared.swapaxes(0, 1) * (1 + used.sum()) + 0.01)

    def _factor(self, name: str, shape: tuple[int, ...], pace: float = _PACE) -> Array:
        """A positive parameter that starts at 1."""
        return jnp.exp(pace * self.param(name, nn.initializers.zeros, shape))

    def _reworded(self, words: Float[Array, "n k width"], fit: Fit) -> Float[Array, "n k width"]:
        """Turns each sentence away from its direction: half towards other sentences, and half anywhere."""
        share_key, noise_key = jax.random.split(self.make_rng("noise"))
        lost = self.config.text_noise * jax.random.uniform(share_key, (len(words), 1, 1), minval=-1).clip(0)
        draws = jax.random.normal(noise_key, (len(words), 1, len(fit.text_variances)))
        spread = jnp.sqrt(fit.text_variances + fit.text_variances.mean())
        noise = unit((draws * spread[None, None]) @ fit.text_axes.T)
        length = jnp.linalg.norm(words[:, :1], axis=-1, keepdims=True)
        return jnp.sqrt(1 - lost) * words + jnp.sqrt(lost) * length * noise


def _whitened_cosines(
    tokens: Float[Array, "n k width"],
    features: Float[Array, "t features"],
    on_axes: Float[Array, "t d"],
    fit: Fit,
) -> Float[Array, "n k t"]:
    """In the shared space, in logits. The leading axes shrink and the rest stay, as rare words lie there."""
    mean = jnp.pad(fit.text_mean, (0, tokens.shape[-1] - len(fit.text_mean)))
    texts, rows = (tokens - mean[None, None])[..., -features.shape[1] :], features - fit.clip_mean[None]
    lost = fit.clip_variances / (fit.clip_variances + _SHARED_SHRINKAGE) / jnp.square(fit.clip_axes).sum(0)
    duals = texts - (texts @ fit.clip_axes * lost[None, None]) @ fit.clip_axes.T
    text_squares, row_squares = (texts * duals).sum(-1), jnp.square(rows).sum(-1) - jnp.square(on_axes) @ lost
    norms = jnp.sqrt((text_squares[..., None] * row_squares[None, None]).clip(1e-12))
    return _WHITENED_LOGITS_PER_COSINE * duals @ rows.T / norms


def _split_targets(targets: Float[Array, "n _ d+2"]) -> tuple[Array, tuple[Array, Array]]:
    return targets[..., :-2], (targets[..., -2], targets[..., -1])


class Residual(nn.Module):
    """An MLP whose output starts at zero, and grows as fast whatever its width."""

    hidden: int
    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        hidden = nn.gelu(nn.Dense(self.hidden)(x * x.shape[-1] ** 0.5))
        return nn.Dense(self.outputs, False, kernel_init=nn.initializers.zeros)(hidden) / self.hidden
