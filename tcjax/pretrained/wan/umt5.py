"""The encoder of umT5 (Chung et al., 2023): T5 with a gated MLP, and relative positions in every layer."""

import dataclasses
import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

Tokens = Float[Array, "batch tokens width"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Umt5Config:
    vocabulary_size: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    head_width: int
    buckets: int = 32
    max_distance: int = 128
    norm_epsilon: float = 1e-6


class Umt5(nn.Module):
    """Maps token ids to their last hidden states, which are zero in the padding."""

    config: Umt5Config
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, ids: Int[Array, "batch tokens"], mask: Bool[Array, "batch tokens"]) -> Tokens:
        config = self.config
        words = self.param("words", nn.initializers.normal(1), (config.vocabulary_size, config.width))
        blocks = nn.scan(
            _Block,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=nn.broadcast,
            length=config.layers,
        )(config, self.dtype, name="blocks")
        x, _ = blocks(jnp.asarray(words)[ids].astype(jnp.float32), mask)
        return jnp.where(mask[..., None], nn.RMSNorm(config.norm_epsilon, name="norm")(x), 0)

    @nn.nowrap
    def initialise(self, key: Array) -> Any:
        """Random parameters."""
        return self.init(key, jnp.zeros((1, 1), int), jnp.ones((1, 1), bool))["params"]


class _Block(nn.Module):
    config: Umt5Config
    dtype: Any

    @nn.compact
    def __call__(self, x: Tokens, mask: Bool[Array, "batch tokens"]) -> tuple[Tokens, None]:
        config, (batch, tokens, width) = self.config, x.shape
        dense = functools.partial(nn.Dense, use_bias=False, dtype=self.dtype)

        normed = nn.RMSNorm(config.norm_epsilon, name="attention_norm")(x)
        query, key, value = (
            dense(config.heads * config.head_width, name=name)(normed).reshape(
                batch, tokens, config.heads, -1
            )
            for name in ("query", "key", "value")
        )
        positions = self.param("positions", nn.initializers.normal(1), (config.buckets, config.heads))
        bias = positions[_buckets(tokens, config)].transpose(2, 0, 1)[None]
        mixed = jax.nn.dot_product_attention(query, key, value, bias, mask[:, None, None], scale=1.0)
        x += dense(width, name="out")(mixed.reshape(batch, tokens, -1)).astype(x.dtype)

        normed = nn.RMSNorm(config.norm_epsilon, name="mlp_norm")(x)
        gate, hidden = (dense(config.mlp_width, name=name)(normed) for name in ("mlp_gate", "mlp_in"))
        return x + dense(width, name="mlp_out")(nn.gelu(gate) * hidden).astype(x.dtype), None


def _buckets(tokens: int, config: Umt5Config) -> Int[np.ndarray, "queries keys"]:
    """Half the buckets look back and half ahead. Near distances have one each, and far ones share."""
    ahead = np.arange(tokens)[None] - np.arange(tokens)[:, None]
    distance, half, near = np.abs(ahead), config.buckets // 2, config.buckets // 4
    # In float32, as in training: a distance on the edge of two buckets must round the same way.
    growth = np.log(np.maximum(distance, near).astype(np.float32) / near) / math.log(
        config.max_distance / near
    )
    far = np.minimum(near + (growth * (half - near)).astype(int), half - 1)
    return np.where(distance < near, distance, far) + half * (ahead > 0)
