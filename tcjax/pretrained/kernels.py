"""Chooses the attention kernel by trying it, since cuDNN's depends on the card, the type and the version."""

import functools
import logging
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array

Kernel = Literal["xla", "cudnn"]

_logger = logging.getLogger(__name__)


@functools.cache
def fastest_kernel(head_width: int, dtype: str, *, decoder: bool = False) -> Kernel:
    """cuDNN's, if on this device it runs and agrees with XLA's on a sample.

    A `decoder` also needs a causal mask, keys that several heads share, and the gradient.
    """
    if jax.default_backend() != "gpu":
        return "xla"
    query, *others = jax.random.normal(jax.random.key(0), (3, 1, 390, 2, head_width), dtype)
    key, value = (array[:, :, : 1 if decoder else 2] for array in others)

    def results(kernel: Kernel) -> list[Array]:
        attend = functools.partial(jax.nn.dot_product_attention, is_causal=decoder, implementation=kernel)
        if not decoder:
            return [attend(query, key, value)]
        output, pull_back = jax.vjp(attend, query, key, value)
        return [output, *pull_back(query)]

    try:
        pairs = zip(results("cudnn"), results("xla"), strict=True)
        if all(jnp.abs(found - wanted).max() < 0.03 * jnp.abs(wanted).max() for found, wanted in pairs):
            return "cudnn"
        cause = "its results differ from XLA's"
    except (RuntimeError, NotImplementedError, ValueError) as error:  # an older GPU, or another type
        cause = str(error).partition("\n")[0]
    message = "Attention with heads of %d in %s falls back from cuDNN to XLA, which needs more memory: %s"
    _logger.warning(message, head_width, dtype, cause)
    return "xla"
