"""The forward and backward sweeps as CUDA kernels, one launch each, where a scan launches per diagonal.

They are in `sweeps.cu`, which nvcc compiles on first use, into tcjax's cache folder. XLA's FFI is a stable
interface, so the one source serves every version of JAX.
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

import jax
import jax.numpy as jnp
from jax.experimental.shard_alike import shard_alike
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array

from tcjax.ops.dtw.layout import Lengths, Scores, Swept, closed_outside

_SOURCE = Path(__file__).with_name("sweeps.cu")
_FORWARD, _BACKWARD = "tcjax_dtw_forward", "tcjax_dtw_backward"
_CHUNK = 4  # the cells that the kernels read at once


def sweep(scores: Scores, lengths: Lengths | None, band: int | None) -> Swept:
    """A band is a mask here, and saves no work."""
    _register()
    batch, n, m = scores.shape
    lengths = jnp.broadcast_to(jnp.array([[n, m]]) if lengths is None else lengths, (batch, 2))
    scores = closed_outside(band, scores, lengths)
    scores = jnp.pad(scores, ((0, 0), (0, 0), (0, -m % _CHUNK)), constant_values=-jnp.inf)

    totals = _launch(_FORWARD, scores, in_place=True)
    visits = _launch(_BACKWARD, totals, lengths.astype(jnp.int32))
    last = jax.vmap(lambda own, sizes: own[sizes[0] - 1, sizes[1] - 1])(totals, lengths)
    return Swept(last, totals[..., :m], visits[..., :m])


def _launch(name: str, matrices: Scores, *others: Array, in_place: bool = False) -> Scores:
    """Each device runs the kernel on its own part of a sharded batch."""
    progress = jnp.zeros(matrices.shape[:2], jnp.int32)
    given = progress, matrices
    call = jax.ffi.ffi_call(
        name,
        [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in given],
        input_output_aliases={0: 0, 1: 1} if in_place else {0: 0},
        vmap_method="broadcast_all",
    )
    with set_xla_metadata(num_batch_dims="1"):
        progress, result = call(*given, *others)
    return shard_alike(result, matrices)[0]


@functools.cache
def _register() -> None:
    if jax.default_backend() != "gpu":
        raise ValueError(
            f"implementation='cuda' needs an NVIDIA GPU, but JAX runs on {jax.default_backend()}"
        )
    if (nvcc := shutil.which("nvcc")) is None:
        raise ValueError(
            "implementation='cuda' compiles its kernels, and needs the CUDA toolkit's nvcc on PATH"
        )
    architecture = "sm_" + jax.local_devices()[0].compute_capability.replace(".", "")
    cache = os.environ.get("TCJAX_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tcjax")
    compiler = [nvcc, f"-arch={architecture}", "-O3", "--compiler-options=-fPIC"]
    load(compiler, "CUDA", Path(cache, "kernels").expanduser())


def load(compiler: Sequence[str], platform: str, folder: Path) -> None:
    """Registers the kernels for the platform. This command compiles them, unless `folder` has its result."""
    command = [*compiler, "-std=c++17", "-shared", "-I", jax.ffi.include_dir()]
    release = subprocess.run([compiler[0], "--version"], capture_output=True).stdout
    inputs = ascii((command, release, jax.__version__, _SOURCE.read_bytes()))
    built = folder / f"sweeps-{hashlib.sha256(inputs.encode()).hexdigest()[:24]}.so"
    if not built.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as own:  # other processes may be compiling too
            draft = Path(own, built.name)
            done = subprocess.run([*command, "-o", draft, _SOURCE], capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"the soft-DTW kernels did not compile:\n{done.stderr}")
            draft.replace(built)
    library = ctypes.CDLL(str(built))
    for name in (_FORWARD, _BACKWARD):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), platform=platform)
        jax.ffi.register_ffi_target_as_batch_partitionable(name)
