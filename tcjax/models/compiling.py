"""What models tell the compiler: how to compile and call them, their precision and their sharding."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jaxtyping import Array, Shaped

MESH_AXES = ("data", "fsdp")


def jit_model(function: Callable[..., Any], *, effort: int = 1, **options: Any) -> Any:
    """On a CPU, with XLA's older code generator: it compiles these many small fusions a third sooner.

    Args:
        effort: LLVM's level of optimisation. 0 suits what runs once, and small networks gain nothing past 1.
    """
    return jax.jit(function, compiler_options=_compiler_options(effort), **options)


@contextlib.contextmanager
def full_precision(wanted: bool = True) -> Iterator[None]:
    """Products of float32 keep all its digits. By default a GPU rounds them to TF32, and a TPU to bfloat16.

    That would move times and sums of probabilities by whole clips. It also serves as a decorator.
    """
    with jax.default_matmul_precision("highest" if wanted else "default"):
        yield


def padded_length(length: int, least: int) -> int:
    """The next power of two, or multiple of 4,096. Finer sizes would not repay their compilations."""
    return max(least, min(1 << (length - 1).bit_length(), length + -length % 4096))


def split_by_example(x: Shaped[Array, "batch ..."]) -> Shaped[Array, "batch ..."]:
    """Keeps an activation sharded as the batch is, so that a layer gathers its weights instead.

    Outside a training step there is no mesh, and this does nothing.
    """
    if jax.sharding.get_abstract_mesh().axis_names != MESH_AXES:
        return x
    return jax.lax.with_sharding_constraint(x, jax.sharding.PartitionSpec(MESH_AXES))


@functools.cache
def _compiler_options(effort: int) -> dict[str, Any] | None:
    if jax.default_backend() != "cpu":
        return None
    options: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
    if effort < 3 and not jax.config.read("jax_disable_most_optimizations"):
        options |= {"xla_backend_optimization_level": effort, "xla_llvm_disable_expensive_passes": True}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:  # XLA's options come and go between releases
        return None
    return options
