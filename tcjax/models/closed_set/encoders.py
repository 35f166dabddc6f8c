"""The two towers that put clips and sentences into one space. Neither sees the other."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

from tcjax.models.closed_set.attention import Mlp, WindowAttention
from tcjax.models.closed_set.config import GrounderConfig
from tcjax.models.closed_set.prototypes import Expectation
from tcjax.models.closed_set.rewording import SAME_SENTENCE
from tcjax.models.layers.clips import masked_mean, shift, unit

_NOISE_PERIOD = 6  # clips between independent draws of the feature noise
_MEMORY_SHARPNESS = 20.0  # the inverse temperature of a sentence's attention to the references
_MEMORY_GAIN = 300.0  # under Adam, this lets the memory learn about as fast as the layer beside it


@struct.dataclass
class Text:
    """Encoded sentences. For one that is itself a reference, `reference` is that embedding; else zeros."""

    tokens: Float[Array, "sentences tokens width"]
    mask: Bool[Array, "sentences tokens"]
    embeddings: Float[Array, "sentences embedding"]
    expectation: Expectation | None = None
    reference: Float[Array, "sentences embedding"] | None = None


class ClipEncoder(nn.Module):
    """Gives each clip an embedding that depends on its neighbours but not on its place in the video."""

    config: GrounderConfig

    @nn.compact
    def __call__(
        self, features: Float[Array, "clips features"], mask: Bool[Array, " clips"], *, train: bool
    ) -> tuple[Float[Array, "clips embedding"], Float[Array, "clips features"]]:
        """Returns the embeddings, and the standardised features that they were made from."""
        config, dtype, valid = self.config, self.config.dtype, mask[:, None]
        mean: Array = self.get_variable("constants", "mean")
        scale: Array = self.get_variable("constants", "scale")
        x = jnp.where(valid, (features - mean[None]) / scale[None], 0)
        x = standardised = x - config.centering * masked_mean(x, mask)[None]
        if train and config.feature_noise:
            x += config.feature_noise * _drift(self.make_rng("noise"), *x.shape)

        x = jnp.where(valid, nn.Dense(config.embedding_width, dtype=dtype)(x), 0)
        x = nn.Dense(config.embedding_width, dtype=dtype)(_with_context(x))
        drop = nn.Dropout(config.dropout, broadcast_dims=[0], deterministic=not train, rng_collection="noise")
        x += drop(Mlp(dtype)(x))
        for _ in range(config.clip_layers):
            x += drop(WindowAttention(config.heads, dtype, config.window)(x, mask))
        return unit(drop(x)), standardised


def _drift(key: Array, clips: int, width: int) -> Float[Array, "clips width"]:
    """Noise that varies slowly, as a new room or actor does; smoothing would simply undo white noise."""
    knots = jax.random.normal(key, (clips // _NOISE_PERIOD + 2, 1, width))
    along = jnp.linspace(0, 1, _NOISE_PERIOD, endpoint=False)[None, :, None]
    return ((1 - along) * knots[:-1] + along * knots[1:]).reshape(-1, width)[:clips]


def _with_context(x: Float[Array, "clips width"]) -> Float[Array, "clips 3*width"]:
    """Each clip, lightly smoothed, beside the means of the eight before it and the eight after it."""
    sides = []
    for direction in (1, -1):
        side = shift(x, direction)
        for reach in (1, 2, 4):
            side = (side + shift(side, direction * reach)) / 2
        sides.append(side)
    return jnp.concatenate([(2 * x + shift(x, 1) + shift(x, -1)) / 4, *sides], axis=-1)


class SentenceTower(nn.Module):
    """Embeds sentences from the text encoder's token vectors.

    It keeps some training sentences as `references`, each with a learned vector. A sentence attends to
    the references that it resembles, so a rephrasing shares what was learned for the original.
    """

    config: GrounderConfig

    def setup(self) -> None:
        width = self.config.embedding_width
        self.references: Array = self.get_variable("constants", "references")
        self.memory = self.param("memory", nn.initializers.zeros, (len(self.references), width))
        self.sentence_projection = nn.Dense(width)
        self.mlp = Mlp(jnp.float32)
        self.token_projection = nn.Dense(self.config.width, dtype=self.config.dtype)

    def __call__(
        self,
        tokens: Float[Array, "sentences tokens token_width"],
        mask: Bool[Array, "sentences tokens"],
        *,
        train: bool,
    ) -> Text:
        pooled = unit(masked_mean(tokens, mask))
        reference = None
        if not self.config.own_reference:
            cosines = pooled @ self.references.T
            is_reference = cosines.max(-1, keepdims=True) > SAME_SENTENCE
            reference = is_reference * self.embed_references()[cosines.argmax(-1)]
        if train and self.config.text_noise:
            noise = jax.random.normal(self.make_rng("noise"), pooled.shape)
            pooled = unit(pooled + self.config.text_noise * unit(noise))
        states = self.token_projection(unit(tokens) * tokens.shape[-1] ** 0.5)
        return Text(states, mask, self._embed(pooled), reference=reference)

    def embed_references(self) -> Float[Array, "references embedding"]:
        return self._embed(self.references)

    def _embed(self, pooled: Float[Array, "sentences token_width"]) -> Float[Array, "sentences embedding"]:
        weights = jax.nn.softmax(_MEMORY_SHARPNESS * (pooled @ self.references.T))
        x = self.sentence_projection(pooled * pooled.shape[-1] ** 0.5)
        return unit(x + self.mlp(x) + _MEMORY_GAIN * weights @ self.memory)
