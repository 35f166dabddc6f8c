"""SigLIP (Zhai et al., 2023): an image tower and a text tower that embed into one space."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int


@dataclasses.dataclass(frozen=True, kw_only=True)
class TowerConfig:
    """The defaults are those of the base size."""

    width: int = 768
    mlp_width: int = 3072
    layers: int = 12
    heads: int = 12
    norm_epsilon: float = 1e-6


@dataclasses.dataclass(frozen=True, kw_only=True)
class VisionConfig(TowerConfig):
    image_size: int = 224
    patch_size: int = 16

    @property
    def grid(self) -> int:
        """The patches along one side. Pixels beyond the last whole patch are not read."""
        return self.image_size // self.patch_size


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextConfig(TowerConfig):
    vocabulary_size: int = 32_000
    max_tokens: int = 64
    output_width: int = 768


class _Part(nn.Module):
    config: TowerConfig
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def dense(self, name: str, x: Float[Array, "*rows inputs"], width: int) -> Float[Array, "*rows width"]:
        return nn.Dense(width, dtype=self.dtype, name=name)(x)

    @nn.nowrap
    def norm(self, name: str, x: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
        return nn.LayerNorm(self.config.norm_epsilon, dtype=self.dtype, use_fast_variance=False, name=name)(x)

    @nn.nowrap
    def attend(
        self, queries: Float[Array, "batch queries width"], x: Float[Array, "batch tokens width"]
    ) -> Float[Array, "batch queries width"]:
        width, heads = self.config.width, self.config.heads
        query, key, value = (
            self.dense(name, source, width).reshape(*source.shape[:2], heads, -1)
            for name, source in (("query", queries), ("key", x), ("value", x))
        )
        return self.dense(
            "out", jax.nn.dot_product_attention(query, key, value).reshape(queries.shape), width
        )

    @nn.nowrap
    def add_mlp(self, x: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
        hidden = nn.gelu(self.dense("mlp_in", self.norm("mlp_norm", x), self.config.mlp_width))
        return x + self.dense("mlp_out", hidden, self.config.width)


class _Layer(_Part):
    @nn.compact
    def __call__(
        self, x: Float[Array, "batch tokens width"], first: int = 0
    ) -> Float[Array, "batch kept width"]:
        """The new states of the tokens from `first` on."""
        normed = self.norm("attention_norm", x)
        return self.add_mlp(x[:, first:] + self.attend(normed[:, first:], normed))


class VisionTower(_Part):
    """Maps normalised pixels to one vector a patch, row by row."""

    config: VisionConfig

    @nn.compact
    def __call__(self, pixels: Float[Array, "batch size size 3"]) -> Float[Array, "batch patches width"]:
        config = self.config
        grid, patch = config.grid, config.patch_size
        patches = pixels[:, : grid * patch, : grid * patch].reshape(-1, grid, patch, grid, patch, 3)
        x = self.dense("patches", patches.swapaxes(2, 3).reshape(len(pixels), grid**2, -1), config.width)
        x += self.param("positions", nn.initializers.zeros, x.shape[1:]).astype(x.dtype)[None]
        for index in range(config.layers):
            x = _Layer(config, self.dtype, name=f"layer_{index}")(x)
        return self.norm("final_norm", x)


class _Pooling(_Part):
    @nn.compact
    def __call__(self, x: Float[Array, "batch patches width"]) -> Float[Array, "batch width"]:
        probe = self.param("probe", nn.initializers.zeros, (1, 1, self.config.width))
        return self.add_mlp(self.attend(probe.repeat(len(x), axis=0), x))[:, 0]


class ImageEmbedder(_Part):
    """The vision tower, pooled by the attention of one learned query."""

    config: VisionConfig

    @nn.compact
    def __call__(self, pixels: Float[Array, "batch size size 3"]) -> Float[Array, "batch width"]:
        patches = VisionTower(self.config, self.dtype, name="tower")(pixels)
        return _Pooling(self.config, self.dtype, name="pooling")(patches)


class TextEmbedder(_Part):
    """Reads a sentence off its last position. As in training, it is padded to full length and not masked."""

    config: TextConfig

    @nn.compact
    def __call__(self, ids: Int[Array, "batch max_tokens"]) -> Float[Array, "batch output_width"]:
        config = self.config
        x = nn.Embed(config.vocabulary_size, config.width, dtype=self.dtype, name="words")(ids)
        x += self.param("positions", nn.initializers.zeros, x.shape[1:]).astype(x.dtype)[None]
        for index in range(config.layers):
            x = _Layer(config, self.dtype, name=f"layer_{index}")(x, -1 if index == config.layers - 1 else 0)
        return self.dense("head", self.norm("final_norm", x[:, -1]), config.output_width)
