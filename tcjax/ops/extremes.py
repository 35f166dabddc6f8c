"""A maximum whose gradient survives a compiler's rounding."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float


def largest(
    x: Float[Array, "..."], axis: int = -1, *, where: Bool[Array, "..."] | bool = True, least: float = -np.inf
) -> Float[Array, "..."]:
    """`x.max(axis, where=where, initial=least)`, whose gradient goes to the first of the largest.

    JAX's own divides by the number of entries that equal the maximum. That is 0 if XLA computes `x` again,
    in another fusion, and rounds it otherwise.
    """
    x = jnp.where(where, x, least)
    places = jax.lax.broadcasted_iota(jnp.int32, x.shape, axis % x.ndim)
    top = jnp.where(places == x.argmax(axis, keepdims=True).astype(jnp.int32), x, 0).sum(axis)
    return jnp.where(top < least, least, top)
