"""The image tower of SigLIP (Zhai et al., 2023) and SigLIP 2, which embeds frames beside sentences."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from tcjax.pretrained.siglip import int8
from tcjax.pretrained.siglip.config import TowerConfig, VisionConfig


class _Part(nn.Module):
    config: TowerConfig
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def dense(self, name: str, x: Float[Array, "*rows inputs"], width: int) -> Float[Array, "*rows width"]:
        params: dict[str, Array] = self.get_variable("params", name, {})
        if "levels" in params:
            return int8.dense(params, x)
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
    def __call__(self, x: Float[Array, "batch tokens width"]) -> Float[Array, "batch tokens width"]:
        width, normed = self.config.width, self.norm("attention_norm", x)
        query, key, value = (
            self.dense(name, normed, width).reshape(*x.shape[:2], self.config.heads, -1)
            for name in ("query", "key", "value")
        )
        return self.add_mlp(x + self.dense("out", _attention(query, key, value).reshape(x.shape), width))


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


@functools.partial(jax.jit, static_argnums=(0, 1))
def embed_images(
    config: VisionConfig,
    dtype: DTypeLike,
    params: dict,
    scale: Array,
    shift: Array,
    pixels: UInt8[Array, "batch size size 3"],
) -> Float[Array, "batch width"]:
    """Unit vectors in float32, from activations in `dtype`."""
    normalised = pixels.astype(jnp.float32) * scale + shift
    vectors = jnp.asarray(ImageEmbedder(config, dtype).apply({"params": params}, normalised), jnp.float32)
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)
