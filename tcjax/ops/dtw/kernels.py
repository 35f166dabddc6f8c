"""The forward and backward sweeps as native kernels, one call each, where a scan takes a step per diagonal.

They are in `sweeps.cu` for NVIDIA GPUs and `sweeps.cc` for CPUs, and are compiled on first use, into tcjax's
cache folder. XLA's FFI is a stable interface, so the one source serves every version of JAX.
"""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array

from tcjax.ops.dtw.layout import Lengths, Scores, Swept, closed_outside

Language = Literal["cpp", "cuda"]

_CHUNK = 4  # the cells that the CUDA kernels read at once
_CPP = "-O3", "-march=native", "-fopenmp-simd", "-fno-trapping-math", "-fPIC"


def sweep(scores: Scores, lengths: Lengths | None, band: int | None, using: Language) -> Swept:
    """A band is a mask here, and saves no work."""
    _register(using)
    batch, n, m = scores.shape
    lengths = jnp.broadcast_to(jnp.array([[n, m]]) if lengths is None else lengths, (batch, 2))
    scores = closed_outside(band, scores, lengths)
    scores = jnp.pad(scores, ((0, 0), (0, 0), (0, -m % _CHUNK)), constant_values=-jnp.inf)

    def launch(name: str, matrices: Scores, *others: Array, in_place: bool = False) -> Scores:
        """Each device runs the kernel on its own part of a sharded batch."""
        given = [matrices, jnp.zeros((batch, n), jnp.int32)] if using == "cuda" else [matrices]
        call = jax.ffi.ffi_call(
            f"tcjax_dtw_{name}_{using}",
            [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in given],
            input_output_aliases={index: index for index in range(0 if in_place else 1, len(given))},
            vmap_method="broadcast_all",
        )
        with set_xla_metadata(num_batch_dims="1"):
            result, *_ = call(*given, *others)
        if jax.device_count() == 1:
            return result
        # XLA carries a sharding into a custom call, but not out. This step, which changes no value, does.
        return jnp.where(jnp.isnan(matrices[:, :1, :1]), jnp.nan, result)

    totals = launch("forward", scores, in_place=True)
    visits = launch("backward", totals, lengths.astype(jnp.int32))
    last = jax.vmap(lambda own, sizes: own[sizes[0] - 1, sizes[1] - 1])(totals, lengths)
    return Swept(last, totals[..., :m], visits[..., :m])


@functools.cache
def _register(using: Language) -> None:
    if using == "cuda" and (backend := jax.default_backend()) != "gpu":
        raise ValueError(f"implementation='cuda' needs an NVIDIA GPU, but JAX runs on {backend}")
    if not shutil.which(name := "nvcc" if using == "cuda" else "c++"):
        raise ValueError(f"implementation={using!r} compiles its kernels, and needs {name} on PATH")
    cache = os.environ.get("TCJAX_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tcjax")
    folder = Path(cache, "kernels").expanduser()
    if using == "cpp":
        load(using, [name, *_CPP], "cpu", folder)
    else:
        architecture = "sm_" + jax.local_devices()[0].compute_capability.replace(".", "")
        load(using, [name, f"-arch={architecture}", "-O3", "--compiler-options=-fPIC"], "CUDA", folder)


def load(using: Language, compiler: Sequence[str], platform: str, folder: Path) -> None:
    """Registers the kernels for the platform. This command compiles them, unless `folder` has its result."""
    source = Path(__file__).with_name("sweeps.cu" if using == "cuda" else "sweeps.cc")
    command = [*compiler, "-std=c++17", "-shared", "-I", jax.ffi.include_dir()]
    # A C++ compiler's macros name its version and the CPU's instructions, since hosts may share the folder.
    question = ["--version"] if using == "cuda" else ["-dM", "-E", "-xc++", os.devnull]
    toolchain = sorted(subprocess.run([*compiler, *question], capture_output=True).stdout.splitlines())
    inputs = ascii((command, toolchain, jax.__version__, source.read_bytes()))
    built = folder / f"sweeps-{hashlib.sha256(inputs.encode()).hexdigest()[:24]}.so"
    if not built.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as own:  # other processes may be compiling too
            draft = Path(own, built.name)
            done = subprocess.run([*command, "-o", draft, source], capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"the soft-DTW kernels did not compile:\n{done.stderr}")
            draft.replace(built)
    library = ctypes.CDLL(str(built))
    for name in (f"tcjax_dtw_forward_{using}", f"tcjax_dtw_backward_{using}"):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), platform=platform)
        jax.ffi.register_ffi_target_as_batch_partitionable(name)
