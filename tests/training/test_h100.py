"""Every task's step, and the operations, through XLA's compiler for H100s. `make test-h100` runs these."""

import functools
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import ad

from tcjax import ops
from tcjax.cli import main
from tcjax.ops.dtw import kernels
from tcjax.training import launch, machines
from tcjax.training.machines import Machine
from tcjax.training.recipe import overridden, read_recipe
from tcjax.training.sharding import Layout, MeshConfig
from tcjax.training.tasks import KINDS

pytest.importorskip("jax_cuda13_plugin")
pytestmark = pytest.mark.slow

BATCH = 2048  # so that activations outweigh the weights, which every card holds whole
WORKSPACE = 32 << 20  # cuBLAS's, on every card


@pytest.fixture(scope="module")
def recipes(lamp_data, tiny_qwen, tmp_path_factory):
    weightless = tmp_path_factory.mktemp("weightless") / "qwen"
    shutil.copytree(tiny_qwen, weightless, ignore=shutil.ignore_patterns("*.safetensors*"))
    lamps = {"data.root": str(lamp_data), "model.text_encoder": "words"}
    own = {
        "open_vocabulary": (lamp_data / "open.toml", lamps | {"model.dtype": "bfloat16"}),
        "closed_set": (lamp_data / "recipe.toml", lamps),
        "alignment": ("tcp", lamps),
        "tuning": (
            "tuning",
            {"model.name": str(weightless), "video.max_pixels": 6272, "data.text_tokens": 32},
        ),
        "generation": ("generation", {"model.layers": 1}),
    }
    return {
        task: overridden(read_recipe(Path(name)), settings | {"train.batch_size": BATCH})
        for task, (name, settings) in own.items()
    }


@pytest.fixture
def marked_extremes(monkeypatch):
    """Leaves a cube root in a program wherever a gradient passes through JAX's own `max` or `min`."""

    def marked(rule, *arguments, **options):
        value, change = rule(*arguments, **options)
        return value, change * jnp.cbrt(value)

    for primitive in (jax.lax.reduce_max_p, jax.lax.reduce_min_p):
        monkeypatch.setitem(
            ad.primitive_jvps, primitive, functools.partial(marked, ad.primitive_jvps[primitive])
        )
    jax.clear_caches()
    assert "cbrt" in jax.jit(jax.grad(lambda x: x.max())).lower(np.ones(2)).as_text()
    yield
    jax.clear_caches()


@pytest.mark.parametrize("task", KINDS)
def test_a_step_compiles_for_one_card_and_for_eight_and_lowers_for_a_tpu(recipes, task, marked_extremes):
    machine = Machine("h100:8")
    step = launch.traced_step(recipes[task], machine.devices)
    assert "cbrt" not in step.lower(lowering_platforms=("tpu",)).as_text()

    one, eight = launch.dry_run(recipes[task], "h100:1"), machine.cost(step)
    assert one.fits
    assert not one.collectives
    assert eight.flops == one.flops > 0
    assert eight.scratch - WORKSPACE < (one.scratch - WORKSPACE) / 6  # from 6.4 to 9 times less
    weights = sum(leaf.size * 4 for leaf in jax.tree.leaves(step.out_info[0].variables["params"]))
    assert 0.4 * weights < eight.collectives["all-reduce"][1] < 1.5 * weights  # some travel in 16 bits
    others = sum(size for name, (_, size) in eight.collectives.items() if name != "all-reduce")
    assert others < 0.02 * one.scratch  # the contrastive losses' negatives


def gradient_cost(function, *shapes, machine="h100:8"):
    target = Machine(machine)
    rows = Layout(MeshConfig(), target.devices).by_example
    arrays = [jax.ShapeDtypeStruct(shape, jnp.float32, sharding=rows) for shape in shapes]
    return target.cost(jax.jit(jax.grad(lambda *given: function(*given).sum())).trace(*arrays))


def routed(query, times, segments):
    owners = (times[:, :128] > 0).astype(int) - 1
    key = query[:, :128]
    return (
        ops.routed_attention(query, key, key, query_times=times, key_segments=owners, segments=segments) ** 2
    )


OPERATIONS = {
    "soft_dtw": (ops.soft_dtw, (64, 512, 512)),
    "band": (lambda cost, n: ops.soft_dtw(cost, lengths=n.astype(int), band=8), (64, 512, 512), (64, 2)),
    "cuda": (functools.partial(ops.soft_dtw, implementation="cuda"), (64, 512, 512)),
    "spans": (ops.soft_dtw_spans, (64, 8, 16, 128)),
    "routed_attention": (routed, (64, 4096, 8, 64), (64, 4096), (64, 1, 2)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_keeps_a_sharded_batch_sharded(name, monkeypatch, tmp_path):
    if name == "cuda":
        if not shutil.which("nvcc"):
            pytest.skip("nvcc is not installed")
        kernels.load("cuda", ["nvcc", "-arch=sm_90", "--compiler-options=-fPIC"], "CUDA", tmp_path)
        monkeypatch.setattr(kernels, "_register", lambda _: None)
        monkeypatch.setattr(jax, "device_count", lambda: 8)  # as on the machine itself
    one, eight = (gradient_cost(*OPERATIONS[name], machine=f"h100:{cards}") for cards in (1, 8))
    assert not eight.collectives
    assert eight.memory < one.memory / 7


def test_all_pairs_move_only_the_second_set():
    cost = gradient_cost(ops.soft_dtw_pairwise, (512, 16, 32), (512, 32, 32))
    assert sum(size for _, size in cost.collectives.values()) < 4 * 4 * 512 * 32 * 32  # 512 MiB of costs stay


def test_flops_and_collectives_count_each_trip_of_a_loop():
    def repeated(x):
        return jax.lax.scan(
            lambda x, _: (x @ jax.lax.with_sharding_constraint(x.T @ x, layout.replicated), None), x, length=5
        )[0]

    target = Machine("a100:2")
    layout = Layout(MeshConfig(), target.devices)
    x = jax.ShapeDtypeStruct((128, 64), jnp.float32, sharding=layout.by_example)
    cost = target.cost(jax.jit(repeated).trace(x))
    assert cost.flops == 5 * 2 * (2 * 64 * 128 * 64)
    assert cost.collectives["all-reduce"] == (5, 5 * 4 * 64 * 64)


def test_the_command_prints_the_cost_trains_nothing_and_fails_if_it_does_not_fit(
    lamp_data, tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(machines.CARDS, "a100", machines.CARDS["a100"]._replace(memory=2**20))
    command = ["train", "tcp", "--data.root", str(lamp_data), "--model.text-encoder", "words"]
    assert main([*command, "--out", str(tmp_path / "run"), "--dry-run", "a100:2"]) == 2
    said = capsys.readouterr()
    for words in ("2 × A100", "of 1.0 MiB", "FLOPs", "all-reduce"):
        assert words in said.out
    assert "does not fit a100:2" in said.err
    assert not list(tmp_path.iterdir())
