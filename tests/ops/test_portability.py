"""The operations away from this process: alone, on other platforms, and over several devices."""

import os
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from tcjax import ops
from tcjax.ops.dtw import kernels


def shaped(*shape, dtype=jnp.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def python(program, **environment):
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_loads_neither_flax_nor_the_data_stack():
    loaded = python("import sys, tcjax; tcjax.soft_dtw; print(*sys.modules)").split()
    heavy = {
        "flax",
        "optax",
        "orbax",
        "chex",
        "grain",
        "tensorflow_datasets",
        "tensorflow",
        "av",
        "torch",
        "tyro",
    }
    assert "tcjax.ops" in loaded
    assert not heavy & {name.partition(".")[0] for name in loaded}
    assert "jax.experimental.pallas" not in loaded


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_default_paths_lower_for_accelerators(platform):
    def loss(x, lengths, query, key, times, owners, segments):
        full, banded = (ops.soft_dtw_divergence(x, x[::-1], lengths=lengths, band=band) for band in (None, 4))
        routed = ops.routed_attention(
            query, key, key, query_times=times, key_segments=owners, segments=segments
        )
        others = (
            ops.bridge_loss(x, x[::-1]).sum() + ops.info_nce_loss(x[0], x[1]).sum() + ops.tcas_loss(key).sum()
        )
        return (full + banded).sum() + routed.astype(jnp.float32).sum() + others

    sequences = shaped(64, 512, 64), shaped(64, 2, dtype=jnp.int32)
    arrays = (shaped(1, n, 12, 128, dtype=jnp.bfloat16) for n in (32760, 512))
    routing = shaped(1, 32760), shaped(1, 512, dtype=jnp.int32), shaped(1, 4, 2)
    gradient = jax.jit(jax.grad(loss, (0, 2, 3)))
    exported = jax.export.export(gradient, platforms=[platform])(*sequences, *arrays, *routing)
    assert exported.platforms == (platform,)
    assert "stablehlo.while" in exported.mlir_module()


@pytest.mark.parametrize("band", [None, 16])
def test_kernel_lowers_for_cuda_as_two_launches(band, monkeypatch):
    monkeypatch.setattr(kernels, "_register", lambda _: None)
    gradient = jax.grad(lambda cost, n: ops.soft_dtw(cost, lengths=n, band=band, implementation="cuda").sum())
    traced = jax.jit(gradient).trace(shaped(64, 1500, 1300), shaped(64, 2, dtype=jnp.int32))
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert program.count("custom_call @tcjax_dtw") == 2
    assert "stablehlo.while" not in program


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="there is a GPU")
def test_without_a_gpu_the_kernel_is_refused():
    with pytest.raises(ValueError, match="needs an NVIDIA GPU, but JAX runs on"):
        ops.soft_dtw(jnp.ones((3, 11)), implementation="cuda")


@pytest.mark.reference
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_kernels_compile_for_an_h100_once(monkeypatch, tmp_path):
    registered, built = [], []
    monkeypatch.setattr(jax.ffi, "register_ffi_target", lambda name, *_, **__: registered.append(name))
    for _ in range(2):
        kernels.load("cuda", ["nvcc", "-arch=sm_90", "--compiler-options=-fPIC"], "CUDA", tmp_path)
        built.append([(file, file.stat().st_ino) for file in tmp_path.iterdir()])
    assert registered == 2 * ["tcjax_dtw_forward_cuda", "tcjax_dtw_backward_cuda"]
    assert len(built[0]) == 1
    assert built[0] == built[1]


SHARDED = """
import jax, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from tcjax import ops

def loss(x):
    cost = ops.squared_distances(x[:, :5, 0], x[:, :, 1])
    routing = dict(query_times=x[..., 0, 0], key_segments=np.zeros((4, 6), int), segments=[[[0, 0.5]]] * 4)
    warped = ops.soft_dtw(cost, lengths=[[5, 6], [2, 3], [5, 1], [4, 6]]).sum()
    return warped + (ops.routed_attention(x, x, x, **routing) ** 2).sum()

x = np.random.default_rng(0).random((4, 6, 2, 3), np.float32)
mesh = jax.make_mesh((2,), ("data",), axis_types=(AxisType.Auto,))
gradient = jax.jit(jax.grad(loss))
sharded = jax.device_put(x, NamedSharding(mesh, PartitionSpec("data")))
gradient_of_parts = gradient.lower(sharded).compile()
assert "all-gather" not in gradient_of_parts.as_text()
print(np.abs(np.asarray(gradient_of_parts(sharded)) - np.asarray(gradient(x))).max())
"""


def test_a_batch_sharded_over_two_devices_stays_so_and_gives_the_same_gradient():
    assert float(python(SHARDED, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")) < 1e-5
