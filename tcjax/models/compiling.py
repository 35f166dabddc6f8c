"""`jax.jit` for whole models, which on a CPU can take longer to compile than to train."""

import functools
from collections.abc import Callable
from typing import Any

import jax


def jit_model(function: Callable[..., Any], **options: Any) -> Any:
    """On a CPU, with XLA's older code generator: it compiles these many small fusions a third sooner."""
    return jax.jit(function, compiler_options=_compiler_options(), **options)


@functools.cache
def _compiler_options() -> dict[str, Any] | None:
    if jax.default_backend() != "cpu":
        return None
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:  # XLA's options come and go between releases
        return None
    return options
