"""Which groups of keys can matter to a tile of queries, decided from a bound, without computing logits.

Write l_j for a query's logit with key j and C_g for its penalty for group g. Measure the keys from their
common centre c, which shifts all its logits alike, and let r = ‖query‖ / √d. Then a group's share of the
softmax's denominator, S_g = Σ exp(l_j - C_g) over its keys, is bounded on both sides:

    log S_g ≤ log |g| - C_g + r max ‖k_j - c‖        by Cauchy-Schwarz
    log S_g ≥ log |g| - C_g - r ‖mean k_j - c‖       by Jensen

Groups are left out only if their weights together stay below half an ulp of 1. So larger logits make the
bound leave out fewer keys, never the wrong ones.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tcjax.ops.arguments import widened


def needed_groups(
    query: Float[Array, "b q h d"],
    key: Float[Array, "b k h d"],
    table: Float[Array, "b q groups"],
    groups: Int[Array, "b k"],
    tiles: Int[Array, "tiles tile"],
) -> Bool[Array, "b tiles groups"]:
    """False only where no head of any query of the tile needs the group."""
    query, key, table = widened(*jax.lax.stop_gradient((query, key, table)))
    members = jax.nn.one_hot(groups, table.shape[-1], dtype=key.dtype)
    size = members.sum(1, keepdims=True)

    key -= key.mean(1, keepdims=True)
    radius = (members[..., None] * jnp.linalg.norm(key, axis=-1)[:, :, None]).max(1)
    means = jnp.einsum("bkg,bkhd->bghd", members / jnp.maximum(size, 1), key, precision="highest")
    drift = jnp.linalg.norm(means, axis=-1)
    reach = jnp.sqrt((query * query).sum(-1)[:, tiles].max(2) / query.shape[-1])

    def worst(distance: Float[Array, "b groups h"]) -> Float[Array, "b tiles 1 groups"]:
        return (reach[:, :, None] * distance[:, None]).max(-1)[:, :, None]

    expected = (jnp.log(size) - table)[:, tiles]
    most_weight = expected + worst(radius) - (expected - worst(drift)).max(-1, keepdims=True)
    return above_rounding(most_weight)


def above_rounding(log_shares: Float[Array, "b tiles tile groups"]) -> Bool[Array, "b tiles groups"]:
    """Whether any query of a tile gives the group a weight that counts."""
    # Written as a negation so that a NaN keeps its keys, and reaches the result.
    return ~(log_shares < math.log(jnp.finfo(log_shares.dtype).epsneg / log_shares.shape[-1])).all(2)
