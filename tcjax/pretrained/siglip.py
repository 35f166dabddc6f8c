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
    def add_mlp(self, x: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
        hidden = nn.gelu(self.dense("mlp_in", self.norm("mlp_norm", x), self.config.mlp_width))
        return x + self.dense("mlp_out", hidden, self.config.width)


class _Layer(_Part):
    @nn.compact
    def __call__(
        self, x: Float[Array, "batch tokens width"], first: int = 0
    ) -> Float[Array, "batch kept width"]:
        """The new states of the tokens from `first` on."""
        width, normed = self.config.width, self.norm("attention_norm", x)
        query, key, value = (
            self.dense(name, source, width).reshape(*source.shape[:2], self.config.heads, -1)
            for name, source in (("query", normed[:, first:]), ("key", normed), ("value", normed))
        )
        attended = _attention(query, key, value).reshape(len(x), -1, width)
        return self.add_mlp(x[:, first:] + self.dense("out", attended, width))


def _attention(
    query: Float[Array, "batch queries heads depth"],
    key: Float[Array, "batch tokens heads depth"],
    value: Float[Array, "batch tokens heads depth"],
) -> Float[Array, "batch queries heads depth"]:
    """Plain matrix products, normalised last. On a CPU `jax.nn`'s form also transposes all the weights."""
    query, key, value = query.swapaxes(1, 2), key.transpose(0, 2, 3, 1), value.swapaxes(1, 2)
    logits = jnp.matmul(query * query.shape[-1] ** -0.5, key, preferred_element_type=jnp.float32)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    totals = weights.sum(-1, keepdims=True).astype(value.dtype)
    return (weights.astype(value.dtype) @ value / totals).swapaxes(1, 2)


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
    """Attention from one fixed query, without a key or a value for each patch.

    The query is folded into `scores`, and each head averages the patches before it projects them.
    """

    @nn.compact
    def __call__(self, x: Float[Array, "batch patches width"]) -> Float[Array, "batch width"]:
        width, heads = self.config.width, self.config.heads
        weights = nn.softmax(self.dense("scores", x, heads), axis=1)
        value = nn.Einsum((width, heads, width // heads), "bhw,whd->bhd", dtype=self.dtype, name="value")
        attended = value(jnp.einsum("bph,bpw->bhw", weights, x)).reshape(len(x), width)
        return self.add_mlp(self.dense("out", attended, width))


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
