"""What models tell the compiler: how to compile and call them, and how their activations are sharded."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
from jaxtyping import Array, ArrayLike, Shaped

MESH_AXES = ("data", "fsdp")

_CALLS_PER_FETCH = 32  # bounds the results that wait on the device

Call = tuple[Sequence[Any], Sequence[ArrayLike]]
"""A label for each real row of a program's batch, and the program's results."""


def jit_model(function: Callable[..., Any], *, effort: int = 1, **options: Any) -> Any:
    """On a CPU, with XLA's older code generator: it compiles these many small fusions a third sooner.

    Args:
        effort: LLVM's level of optimisation. 0 suits what runs once, and small networks gain nothing past 1.
    """
    return jax.jit(function, compiler_options=_compiler_options(effort), **options)


def padded_length(length: int, least: int) -> int:
    """The next power of two. Finer sizes would cost more in compilations than they save in padding."""
    return max(least, 1 << (length - 1).bit_length())


def each_row(calls: Iterable[Call]) -> Iterator[tuple[Any, ...]]:
    """Each label with its row of the results. Many calls start before one fetch, so the device stays busy."""
    calls = iter(calls)
    while started := list(itertools.islice(calls, _CALLS_PER_FETCH)):
        labels, results = zip(*started, strict=True)
        for own, arrays in zip(labels, jax.device_get(results), strict=True):
            yield from zip(own, *arrays, strict=False)  # the rows beyond the labels are padding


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
