"""Compiles a program for GPUs that this machine need not have, and says what it costs each of them."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies
from jax.extend.core import Jaxpr, jaxprs_in_params

from tcjax.errors import InputError

_GIB = 2**30
_PREALLOCATED = 0.75  # JAX's share of a card, unless XLA_PYTHON_CLIENT_MEM_FRACTION gives another
_OPTIONS = {
    # Autotuning would run kernels. Without it, XLA cannot go back to cuBLAS where Triton finds no tiling.
    "xla_gpu_autotune_level": "0",
    "xla_gpu_enable_triton_gemm": False,
    # These save time, and change neither buffers nor collectives.
    "xla_backend_optimization_level": 0,
    "xla_gpu_disable_gpuasm_optimizations": True,
}
_COLLECTIVE = re.compile(
    r" = (.*?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute|collective-broadcast)"
    r"(?:-done)?\("
)


class Card(NamedTuple):
    """NVIDIA's published figures. `memory` is what CUDA reports, in bytes, and `shared` is per core."""

    name: str
    generation: int
    cores: int
    lanes: int
    ghz: float
    memory: int
    bandwidth: int
    cache: int
    shared: int

    def target_config(self) -> str:
        """XLA's `GpuTargetConfigProto`, as text."""
        return f"""platform_name: "CUDA" device_description_str: "{self.name}" dnn_version_info {{ major: 9 }}
            gpu_device_info {{
              cuda_compute_capability {{ major: {self.generation} }} clock_rate_ghz: {self.ghz}
              core_count: {self.cores} fpus_per_core: {self.lanes} l2_cache_size: {self.cache}
              device_memory_size: {self.memory} memory_bandwidth: {self.bandwidth}
              shared_memory_per_core: {self.shared} shared_memory_per_block_optin: {self.shared - 1024}
              shared_memory_per_block: 49152 registers_per_core_limit: 65536 registers_per_block_limit: 65536
              threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
              block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
            }}"""


CARDS = {
    "h100": Card("H100 80GB SXM", 9, 132, 128, 1.98, 79 * _GIB, 3352 * 10**9, 50 << 20, 228 << 10),
    "a100": Card("A100 80GB SXM", 8, 108, 64, 1.41, 79 * _GIB, 2039 * 10**9, 40 << 20, 164 << 10),
}


@dataclasses.dataclass(frozen=True)
class Cost:
    """What one call of a program asks of each card, in bytes. Its `str` is a table.

    Attributes:
        held: The arguments and the results.
        scratch: What XLA reserves beside them.
        flops: Of the matrix products and convolutions, on all cards together.
        collectives: By their HLO names, how often they run and the bytes of their results.
    """

    card: Card
    cards: int
    held: int
    scratch: int
    flops: int
    collectives: dict[str, tuple[int, int]]

    @property
    def memory(self) -> int:
        return self.held + self.scratch

    @property
    def fits(self) -> bool:
        return self.memory <= self.card.memory

    def __str__(self) -> str:
        share = self.memory / self.card.memory
        rows = {
            "memory on each card": f"{_size(self.memory)} of {_size(self.card.memory)} ({share:.1%})",
            "  weights, state and batch": _size(self.held),
            "  scratch": _size(self.scratch),
            "FLOPs": f"{self.flops:.3g} in matrix products, {self.flops / self.cards:.3g} on each card",
            "collectives": "on each card" if self.collectives else "none",
            **{
                f"  {name}": f"{_size(size)} in {count:,}" for name, (count, size) in self.collectives.items()
            },
        }
        lines = [f"One step on {self.cards} × {self.card.name}, compiled and not run"]
        lines += [f"{name:28}{value}" for name, value in rows.items()]
        if _PREALLOCATED < share <= 1:
            lines += [f"JAX takes only {_PREALLOCATED:.0%} of a card: raise XLA_PYTHON_CLIENT_MEM_FRACTION"]
        return "\n".join(lines)


class Machine:
    """Cards such as "h100:8". XLA's CUDA plugin compiles for them, and needs neither a GPU nor a driver."""

    def __init__(self, name: str) -> None:
        found = re.fullmatch(r"(\w+)(?::([1-9][0-9]*))?", name.lower())
        if not found or found[1] not in CARDS:
            raise InputError(
                f"the machine must be {' or '.join(CARDS)} with a count, as in h100:8, not {name!r}"
            )
        self.card, shape = CARDS[found[1]], f"1x1x{found[2] or 1}"
        jax.devices()  # which loads the plugins
        try:
            config = self.card.target_config()
            self.devices = topologies.get_topology_desc(
                name, "cuda", target_config=config, topology=shape
            ).devices
        except NotImplementedError as error:
            raise InputError(
                f"compiling for {name} needs XLA's CUDA plugin, though no GPU: install tcjax's extra cuda13 "
                f"(Linux only), and set JAX_PLATFORMS=cpu ({error})"
            ) from None

    def cost(self, traced: jax.stages.Traced) -> Cost:
        """Compiles a function that was traced with arguments on `devices`."""
        program = traced.lower().compile(_OPTIONS)
        sizes: Any = program.memory_analysis()
        held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        flops, moved = _flops(traced.jaxpr.jaxpr), collectives(program.as_text() or "")
        return Cost(self.card, len(self.devices), held, sizes.temp_size_in_bytes, flops, moved)


def collectives(hlo: str) -> dict[str, tuple[int, int]]:
    """For each kind in a compiled program, its runs and their bytes. A loop counts by its trips, if known."""
    bodies = dict(re.findall(r"^(ENTRY|%\S+) [^\n]*\{\n(.*?)^\}", hlo, re.MULTILINE | re.DOTALL))
    runs, sizes = collections.Counter[str](), collections.Counter[str]()

    def visit(body: str, times: int) -> None:
        for line in body.splitlines():
            if found := _COLLECTIVE.search(line):
                runs[found[2]] += times
                sizes[found[2]] += times * sum(_array_bytes(found[1]))
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            for name in bodies.keys() & re.findall(r"%[\w.-]+", line.partition(" = ")[2]):
                visit(bodies[name], times * (int(trips[1]) if trips else 1))

    visit(bodies["ENTRY"], 1)
    return {name: (runs[name], size) for name, size in sizes.most_common()}


def _array_bytes(shapes: str) -> Iterator[int]:
    for bits, axes in re.findall(r"[a-z]+(\d*)\w*\[([\d,]*)\]", shapes):
        yield int(bits or 8) * math.prod(map(int, re.findall(r"\d+", axes))) // 8


def _flops(jaxpr: Jaxpr) -> int:
    """XLA gives no count without a card, and would count a loop's body once."""
    total = 0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        shapes: Any = [getattr(x.aval, "shape", ()) for x in (*equation.invars, *equation.outvars)]
        if name == "dot_general":
            total += 2 * math.prod(
                [*shapes[2], *(shapes[0][axis] for axis in params["dimension_numbers"][0][0])]
            )
        elif name == "conv_general_dilated":
            total += (
                2 * math.prod(shapes[2] + shapes[1]) // shapes[1][params["dimension_numbers"].rhs_spec[0]]
            )
        total += (params["length"] if name == "scan" else 1) * sum(map(_flops, jaxprs_in_params(params)))
    return total


def _size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.{1 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
