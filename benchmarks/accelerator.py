"""Checks every accelerator path on a GPU host, times it beside its peers, and trains in bfloat16.

It runs from a checkout, and needs the data stack only with --data-root. A step that fails is reported and the
rest still run; the exit status is then 1. Without a GPU, --rehearse runs the same code on small shapes, less
the CUDA kernels and cuDNN.

    python benchmarks/accelerator.py [STEP ...] [--data-root COOKING] [--rehearse]
"""

import argparse
import functools
import importlib
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need the card too

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.measure import compare, compiled, difference, hardware
from benchmarks.speed import routed_attention as attention
from benchmarks.speed import soft_dtw as dtw
from tcjax import ops


def _sweeps(rehearse: bool) -> list[str]:
    return ["scan"] if rehearse else ["cuda", "scan"]


def check_soft_dtw(rehearse: bool) -> None:
    """Both implementations against the scan on the CPU, again and again: a race need not show at once."""
    rng = np.random.default_rng(0)
    cases = [((9, 7, 5), None), ((6, 90, 70), 3)]
    if not rehearse:
        cases += [((33, 300, 280), None), ((3, 1100, 2500), None), ((3, 1100, 2500), 40)]
    for shape, band in cases:
        lengths = np.stack([rng.integers(1, size + 1, shape[0]) for size in shape[1:]], axis=-1)
        lengths[0] = shape[1:]
        _, i, j = np.indices(shape, sparse=True)
        inside = (i < lengths[:, :1, None]) & (j < lengths[:, 1:, None])
        cost = np.where(inside, rng.random(shape, np.float32), np.nan)

        def program(implementation: str, band: int | None = band) -> Callable[..., jax.Array]:
            value = functools.partial(dtw.from_cost, band=band, implementation=implementation)
            return jax.jit(dtw.with_gradient(value, 1))

        expected = program("scan")(*jax.device_put((cost, lengths), jax.devices("cpu")[0]))
        for implementation in _sweeps(rehearse):
            run = program(implementation)
            gap = np.max([difference(run(cost, lengths), expected) for _ in range(5)])
            print(f"{shape}, band {band}, {implementation}: differs from the CPU by {gap:.0e}", flush=True)
            if not gap < 2e-3:
                raise AssertionError(f"{implementation} is wrong at {shape}, band {band}")


def time_soft_dtw(rehearse: bool) -> None:
    for shape in [(4, 32, 32)] if rehearse else [(64, 512, 512), (8, 4096, 4096), (4096, 8, 32)]:
        x, y = dtw.sequences(*shape)
        cost, names = ops.squared_distances(x, y), _sweeps(rehearse)

        def total(cost: jax.Array, name: str) -> jax.Array:
            return dtw.from_cost(cost, implementation=name).sum()

        contenders = {name: compiled(jax.grad(functools.partial(total, name=name)), cost) for name in names}
        if theirs := dtw.with_ddtw(cost):
            contenders["dDTW"] = theirs
        compare(f"Soft-DTW of {shape}: the gradient in the cost", contenders, tolerance=2e-2)

        if max(shape[1:]) <= 1024 and (theirs := dtw.with_pysdtw(x, y)):  # its kernel takes no longer ones
            ours = dtw.with_gradient(functools.partial(dtw.from_sequences, implementation=names[0]), 2)
            contenders = {names[0]: compiled(ours, x, y), "pysdtw": theirs}
            compare(f"Soft-DTW of {shape}: the gradient in both sequences", contenders, tolerance=5e-2)


def time_attention(rehearse: bool, implementation: str) -> None:
    """Against a dense bias in float32 for the result, and against unrouted fused attention for the time."""
    arrays, cotangent, routing = attention.inputs(4 if rehearse else 1560, jnp.bfloat16)
    routed = functools.partial(attention.routed, implementation=implementation)
    unrouted = functools.partial(attention.biased, implementation="xla" if rehearse else "cudnn")
    title = f"Attention of {arrays[0].shape[1]} queries in bfloat16"

    both = compiled(attention.with_gradient(routed), arrays, routing, cotangent)
    wide, wide_cotangent = jax.tree.map(lambda x: x.astype(jnp.float32), (arrays, cotangent))
    with jax.default_matmul_precision("highest"):
        reference = jax.jit(attention.with_gradient(attention.biased))
        gap = difference(both.run(), reference(wide, attention.dense_bias(routing), wide_cotangent))
    print(f"{implementation}: differs from a dense bias in float32 by {gap:.0e}")
    if not gap < 3e-2:
        raise AssertionError(f"routed attention is wrong with {implementation}")

    bias = attention.dense_bias(routing).astype(jnp.bfloat16)
    forward = {
        "unrouted": compiled(unrouted, arrays, None),
        f"routed, {implementation}": compiled(routed, arrays, routing),
        "a dense bias": compiled(unrouted, arrays, bias),
    }
    compare(f"{title}: forward", forward)
    backward = {
        "unrouted": compiled(attention.with_gradient(unrouted), arrays, None, cotangent),
        f"routed, {implementation}": both,
        "a dense bias": compiled(attention.with_gradient(unrouted), arrays, bias, cotangent),
    }
    compare(f"{title}: forward and backward", backward)


def time_checkpoint(rehearse: bool) -> None:
    from tcjax.training.checkpoints import Checkpoints
    from tcjax.training.step import Stepper, TrainConfig

    weights = np.random.default_rng(0).random((64 if rehearse else 16_384, 4096), np.float32)
    state = Stepper(lambda *_: (0, {}), TrainConfig()).start({"params": {"kernel": weights}})
    with tempfile.TemporaryDirectory() as folder, Checkpoints(Path(folder)) as checkpoints:
        jax.block_until_ready(state)
        start = time.perf_counter()
        checkpoints.save(state)
        waited = time.perf_counter() - start
        checkpoints.wait()
        size, written = sum(leaf.nbytes for leaf in jax.tree.leaves(state)), time.perf_counter() - start
    print(
        f"A state of {size / 1e6:,.0f} MB: training waits {waited:.2f} s of the {written:.2f} s to write it"
    )


def _later(module: str, function: str, *arguments: object) -> Callable[[], None]:
    """Imported when its turn comes, so that a missing package fails only the steps that need it."""
    return lambda: getattr(importlib.import_module(f"benchmarks.{module}"), function)(*arguments)


def _steps(rehearse: bool, data_root: Path | None) -> dict[str, Callable[[], None]]:
    data = ["--data-root", str(data_root)] if data_root else []
    kernels = ["xla"] if rehearse else ["xla", "cudnn"]
    networks = "decoding", "tuning", "video_tower", "image_tower", "generator"
    return {
        "dtw_parity": functools.partial(check_soft_dtw, rehearse),
        "dtw": functools.partial(time_soft_dtw, rehearse),
        **{f"routing_{name}": functools.partial(time_attention, rehearse, name) for name in kernels},
        **{name: _later("speed.networks", name, rehearse) for name in networks},
        "checkpoint": functools.partial(time_checkpoint, rehearse),
        **({"input": _later("speed.input_pipeline", "main", data)} if data else {}),
        "training": _later("speed.training_step", "main", ["--dtype", "bfloat16", "--quick", *data]),
    }


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("steps", nargs="*", metavar="STEP", help="all of them by default")
    parser.add_argument("--data-root", type=Path, help="the cooking set; without it, events are planted")
    parser.add_argument("--rehearse", action="store_true", help="small shapes, for a machine without a GPU")
    options = parser.parse_args(argv)
    steps = _steps(options.rehearse, options.data_root)
    if unknown := set(options.steps) - set(steps):
        parser.error(f"no such step: {', '.join(sorted(unknown))}; the steps are {', '.join(steps)}")
    if jax.default_backend() != "gpu" and not options.rehearse:
        parser.error("JAX finds no GPU; --rehearse runs without one")
    print(hardware())

    verdicts = {}
    for name in options.steps or steps:
        print(f"\n## {name}\n", flush=True)
        start, verdict = time.perf_counter(), "passed"
        try:
            steps[name]()
        except Exception:
            traceback.print_exc()
            verdict = "FAILED"
        verdicts[name] = verdict, time.perf_counter() - start

    print("\n## Summary\n")
    for name, (verdict, seconds) in verdicts.items():
        print(f"{verdict}  {name} ({seconds:.0f} s)")
    return int(any(verdict == "FAILED" for verdict, _ in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
