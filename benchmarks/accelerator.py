"""Checks and times every path on a GPU host, and ends with a short bfloat16 training run.

It runs from a checkout, without the data stack. A check that fails is reported and the rest still run; the
exit status is then 1. Without a GPU, --rehearse runs the same code on small shapes, with the kernel
interpreted and without cuDNN.

    python benchmarks/accelerator.py [--rehearse]
"""

import argparse
import functools
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

import jax
import jax.numpy as jnp
import numpy as np
import routed_attention as attention
import soft_dtw as dtw
from measure import compare, compiled, difference, hardware

from tcjax import ops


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
        for implementation in ("scan", "pallas"):
            run = program(implementation)
            gap = np.max([difference(run(cost, lengths), expected) for _ in range(5)])
            print(f"{shape}, band {band}, {implementation}: differs from the CPU by {gap:.0e}", flush=True)
            if not gap < 2e-3:
                raise AssertionError(f"{implementation} is wrong at {shape}, band {band}")


def time_soft_dtw(rehearse: bool) -> None:
    for shape in [(4, 32, 32)] if rehearse else [(64, 512, 512), (4096, 8, 32), (4, 1024, 1024)]:
        cost = ops.squared_distances(*dtw.sequences(*shape))
        contenders = {
            name: compiled(
                dtw.with_gradient(functools.partial(dtw.from_cost, implementation=name), 1),
                cost,
            )
            for name in ("scan", "pallas")
        }
        compare(f"Soft-DTW of {shape} from the cost, with gradient", contenders, tolerance=2e-3)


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

    forward = {
        "unrouted": compiled(unrouted, arrays, None),
        f"routed, {implementation}": compiled(routed, arrays, routing),
    }
    compare(f"{title}: forward", forward)
    plain = compiled(attention.with_gradient(unrouted), arrays, None, cotangent)
    compare(
        f"{title}: forward and backward",
        {"unrouted": plain, f"routed, {implementation}": both},
    )


def train() -> None:
    import training_step  # here, so that the operations are checked even if the model cannot be imported

    training_step.main(["--dtype", "bfloat16", "--quick"])


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rehearse", action="store_true", help="small shapes, for a machine without a GPU")
    rehearse = parser.parse_args(argv).rehearse
    if jax.default_backend() != "gpu" and not rehearse:
        parser.error("JAX finds no GPU; --rehearse runs without one")
    print(hardware())

    steps = {
        "soft-DTW is right": functools.partial(check_soft_dtw, rehearse),
        "soft-DTW's speed": functools.partial(time_soft_dtw, rehearse),
        **{
            f"routed attention with {name}": functools.partial(time_attention, rehearse, name)
            for name in (["xla"] if rehearse else ["xla", "cudnn"])
        },
        "training in bfloat16": train,
    }
    verdicts = {}
    for name, step in steps.items():
        print(f"\n## {name}\n", flush=True)
        start, verdict = time.perf_counter(), "passed"
        try:
            step()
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
