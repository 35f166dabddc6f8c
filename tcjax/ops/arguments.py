"""How the operations read their arguments.

A wrong shape always raises. A wrong value raises if it is known while tracing; a traced one cannot, so
the results that depend on it are NaN instead. Neither ever yields a plausible number.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Real

Nested = list[Any] | tuple[Any, ...]  # small arguments, such as lengths, may be written out by hand
Numbers = ArrayLike | Nested
Scalar = float | Real[ArrayLike, ""]


def known(value: Any) -> np.ndarray | None:
    """The value as a NumPy array, or None if it is traced."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return None
    return np.asarray(value)


def on_cpu(array: Array) -> bool:
    """Whether it is traced for a CPU. A mesh may be of devices that this machine does not have."""
    device = jax.typeof(array).sharding.mesh.abstract_device
    return (device.device_kind if device else jax.default_backend()) == "cpu"


def on_one_cpu(array: Array) -> bool:
    """Whether, besides, no axis of it can be sharded."""
    return on_cpu(array) and jax.typeof(array).sharding.mesh.size <= 1


def widened(*arrays: Numbers) -> list[Array]:
    """The arrays in their widest floating type, and in float32 at least."""
    inputs = [jnp.asarray(array) for array in arrays]
    dtype = jnp.float64 if any(array.dtype == jnp.float64 for array in inputs) else jnp.float32
    return [array.astype(dtype) for array in inputs]


def positive(
    name: str, value: Scalar, dtype: Any, *, below: float = np.inf, or_zero: bool = False
) -> Float[Array, ""]:
    """A scalar between 0 and `below`."""

    def in_range(number: Any) -> Any:
        return (number >= 0 if or_zero else number > 0) & (number < below)

    if np.ndim(value) != 0:
        raise ValueError(f"{name} must be a scalar, got shape {np.shape(value)}")
    scalar, number = jnp.asarray(value, dtype), known(value)
    if number is None:
        return scalar * nan_unless(in_range(scalar), dtype)
    if not in_range(number):
        lower = "at least 0" if or_zero else "positive"
        upper = "finite" if below == np.inf else f"below {below:g}"
        raise ValueError(f"{name} must be {lower} and {upper}, got {number}")
    return scalar


def nan_unless(valid: Bool[Array, "*shape"], dtype: Any) -> Float[Array, "*shape"]:
    """1 where valid, else NaN. As a factor it makes the gradient NaN too, which a `where` would zero."""
    return jnp.where(valid, 1, jnp.nan).astype(dtype)


def mask_or_all(name: str, mask: Numbers | None, shape: tuple[int, ...]) -> Bool[Array, "..."]:
    """A validity mask of exactly this shape; all True if there is none."""
    if mask is None:
        return jnp.ones(shape, bool)
    mask = jnp.asarray(mask)
    if mask.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {mask.shape}")
    return mask.astype(bool)


def broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether an array of this shape can be broadcast to the target."""
    sizes = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in sizes)
