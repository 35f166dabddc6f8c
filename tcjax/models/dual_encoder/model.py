"""The dual encoder of TCP: two towers that put a video's segments and sentences on one unit sphere."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from tcjax.data.grounding.example import Encoder
from tcjax.models.closed_set.attention import Mlp
from tcjax.models.compiling import full_precision
from tcjax.models.layers.clips import unit
from tcjax.settings import check_range

_TEXTS_PER_CALL = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class DualEncoderConfig:
    """The dual encoder's shape, and the noise that it trains under."""

    text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A frozen BERT-family model, by hub name or folder; or "words" to learn word vectors."""
    width: int = 64
    """Of the space that clips and sentences share."""
    segments: int = 48
    """Every video is averaged into this many equal parts. Have a few for each sentence."""
    feature_noise: float = 0.5
    """Noise on the segments in training, relative to the features' spread."""

    def __post_init__(self) -> None:
        check_range(self, "width", "segments", low=2)
        check_range(self, "feature_noise")


class _Tower(nn.Module):
    """Embeds each vector alone. It sees no position, which would give the order away."""

    width: int

    @nn.compact
    def __call__(
        self, x: Float[ArrayLike, "*batch inputs"], noise: float = 0
    ) -> Float[Array, "*batch width"]:
        mean: Array = self.get_variable("constants", "mean")
        scale: Array = self.get_variable("constants", "scale")
        x = (x - jnp.broadcast_to(mean, jnp.shape(x))) / scale
        if noise:  # of variance 1, and cheaper to draw than a Gaussian
            x += noise * 3**0.5 * jax.random.uniform(self.make_rng("noise"), x.shape, minval=-1)
        x = nn.Dense(self.width)(x)
        return unit(x + Mlp(jnp.float32)(x))


class DualEncoder(nn.Module):
    config: DualEncoderConfig

    def setup(self) -> None:
        self.video, self.text = _Tower(self.config.width), _Tower(self.config.width)

    @full_precision()
    def __call__(
        self,
        clips: Float[ArrayLike, "*videos features"],
        sentences: Float[ArrayLike, "*texts text_width"],
        *,
        train: bool = False,
    ) -> tuple[Float[Array, "*videos width"], Float[Array, "*texts width"]]:
        return self.video(clips, self.config.feature_noise if train else 0), self.text(sentences)

    @nn.nowrap
    def initialise(self, key: Array, constants: dict[str, Any]) -> dict[str, Any]:
        """`constants` has the `mean` and the `scale` of the inputs of the "video" and "text" towers."""
        means = constants["video"]["mean"], constants["text"]["mean"]
        _, made = self.apply({"constants": constants}, *means, rngs={"params": key}, mutable="params")
        return {"constants": constants, **made}


def sentence_vectors(encoder: Encoder, sentences: Sequence[str]) -> Float[np.ndarray, "sentences text_width"]:
    """What the text tower reads: the direction of the mean of a sentence's token vectors."""
    vectors = np.zeros((len(sentences), encoder.width), np.float32)
    for start in range(0, len(sentences), _TEXTS_PER_CALL):
        chunk = slice(start, start + _TEXTS_PER_CALL)
        vectors[chunk] = [tokens.mean(0) for tokens in encoder.encode(sentences[chunk])]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
