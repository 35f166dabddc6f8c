"""Soft-DTW beside pysdtw, ott-jax and tslearn; then the band, the all-pairs form, compile time and spans.

python -m benchmarks.speed.soft_dtw [peers] [parts] [band] [pairwise] [length] [spans] [--keep-memory]
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.measure import Contender, compare, compiled, hardware, on_torch, peer, torch_device
from tcjax import ops
from tcjax.decoding.candidates import candidate_lengths, candidates
from tcjax.decoding.order import posteriors
from tcjax.decoding.scores import SpanTable
from tcjax.models.grounder.heads import within
from tcjax.runtime import keep_freed_memory

GAMMA, WIDTH = 0.5, 64
SHAPES = [(4096, 8, 32), (128, 64, 64), (32, 256, 256), (4, 1024, 1024)]


def sequences(batch: int, n: int, m: int) -> list[jax.Array]:
    """Two batches of sequences of unit vectors."""
    draws = [np.random.default_rng(seed).normal(size=(batch, t, WIDTH)) for seed, t in enumerate((n, m))]
    return [jnp.asarray(z / np.linalg.norm(z, axis=-1, keepdims=True), jnp.float32) for z in draws]


def with_gradient(function: Callable[..., jax.Array], count: int) -> Callable[..., Any]:
    """The values, and the gradient of their sum in the first `count` arguments."""

    def run(*arguments: jax.Array) -> Any:
        values, pull = jax.vjp(lambda *first: function(*first, *arguments[count:]), *arguments[:count])
        return values, pull(jnp.ones_like(values))

    return run


def from_sequences(x: jax.Array, y: jax.Array, **options: Any) -> jax.Array:
    return ops.soft_dtw(ops.squared_distances(x, y), gamma=GAMMA, **options)


def from_cost(cost: jax.Array, lengths: jax.Array | None = None, **options: Any) -> jax.Array:
    return ops.soft_dtw(cost, gamma=GAMMA, lengths=lengths, **options)


def with_pysdtw(x: jax.Array, y: jax.Array) -> Contender | None:
    if (pysdtw := peer("pysdtw")) is None or (torch := peer("torch")) is None:
        return None
    pair = [torch.tensor(np.asarray(z), requires_grad=True, device=torch_device()) for z in (x, y)]
    loss = pysdtw.SoftDTW(GAMMA, use_cuda=torch_device() == "cuda")

    def run(torch: Any) -> Any:
        values = loss(*pair)
        return values.detach(), torch.autograd.grad(values.sum(), pair)

    return on_torch(run)


def with_ddtw(cost: jax.Array) -> Contender | None:
    """The gradient in the cost. dDTW returns the mean over the batch."""
    if (ddtw := peer("ddtw")) is None or (torch := peer("torch")) is None:
        return None
    given = torch.tensor(np.asarray(cost), requires_grad=True, device=torch_device())
    loss = ddtw.SDTW(gamma=GAMMA, normalization="none")
    return on_torch(lambda torch: torch.autograd.grad(len(given) * loss(C=given), given))


def with_ott(x: jax.Array, y: jax.Array) -> Contender | None:
    if (costs := peer("ott.geometry.costs")) is None:
        return None
    return compiled(with_gradient(jax.vmap(costs.SoftDTW(GAMMA)), 2), x, y)


def with_tslearn(x: jax.Array, y: jax.Array) -> Contender | None:
    """tslearn runs the recursion, a pair at a time in float64. NumPy does the distances, quicker than it."""
    if (metrics := peer("tslearn.metrics")) is None:
        return None
    a, b = np.asarray(x, float), np.asarray(y, float)

    def run() -> Any:
        costs = (a * a).sum(-1)[:, :, None] + (b * b).sum(-1)[:, None] - 2 * a @ b.mT
        pairs = (metrics.SoftDTW(cost, gamma=GAMMA) for cost in costs)
        values, alignment = map(
            np.array, zip(*((pair.compute(), pair.grad()) for pair in pairs), strict=True)
        )
        sides = [(alignment, a, b), (alignment.mT, b, a)]
        return values, [
            2 * (weights.sum(-1, keepdims=True) * own - weights @ other) for weights, own, other in sides
        ]

    return Contender(run)


def peers() -> None:
    for shape in SHAPES:
        x, y = sequences(*shape)
        contenders = {
            f"tcjax, {name}": compiled(
                with_gradient(functools.partial(from_sequences, implementation=name), 2), x, y
            )
            for name in ("cpp", "scan")
        }
        for name, contender in {"pysdtw": with_pysdtw, "ott-jax": with_ott, "tslearn": with_tslearn}.items():
            if own := contender(x, y):
                contenders[name] = own
        compare(f"{_name(shape)}: the values, and the gradient in both sequences", contenders, tolerance=2e-2)


def parts() -> None:
    for shape in SHAPES:
        x, y = sequences(*shape)
        cost = ops.squared_distances(x, y)
        contenders = {
            "from sequences, gradient in both": compiled(with_gradient(from_sequences, 2), x, y),
            "from sequences, gradient in the first": compiled(with_gradient(from_sequences, 1), x, y),
            "from the cost, with gradient": compiled(with_gradient(from_cost, 1), cost),
            "from the cost, value only": compiled(from_cost, cost),
            "writing two gradient-sized arrays": compiled(lambda x, y: (x + x, y + y), x, y),
        }
        compare(f"{_name(shape)}: where the time goes", contenders)


def band() -> None:
    cost = ops.squared_distances(*sequences(*SHAPES[-1]))
    lengths = jnp.array([[1024, 1024], [1000, 700], [600, 1024], [900, 950]])
    for title, sizes in {"without lengths": None, "with lengths": lengths}.items():
        contenders = {}
        for width in (None, 128, 32, 8):
            value = functools.partial(from_cost, band=width)
            contenders[f"band {width}, value only"] = compiled(value, cost, sizes)
            contenders[f"band {width}, with gradient"] = compiled(with_gradient(value, 1), cost, sizes)
        compare(f"{_name(SHAPES[-1])} from the cost, {title}", contenders)


def pairwise() -> None:
    function = functools.partial(ops.soft_dtw_pairwise, gamma=GAMMA)
    contenders = {f"{count} × {count}": compiled(function, *sequences(count, 8, 32)) for count in (250, 1000)}
    compare("All pairs of sequences of 8 and 32 steps", contenders)


def length() -> None:
    function = with_gradient(from_cost, 1)
    contenders = {f"{n} × {n}": compiled(function, jnp.ones((1, n, n))) for n in (16, 256, 4096)}
    compare("One matrix, with gradient: compile time against length", contenders)


def spans() -> None:
    """Each step's coverage of the clips, where a span scores the sum of its clips' gains."""

    def cost(gains: jax.Array) -> jax.Array:
        lengths = candidate_lengths(gains.shape[1])
        return ops.soft_dtw_spans(gains, lengths, skip=8.0, cost_fn=lambda own: -within(own[None])[0])

    def twin(gains: np.ndarray) -> np.ndarray:
        sums, ends = (
            np.pad(gains.cumsum(1), [(0, 0), (1, 0)]),
            candidates(gains.shape[1])[..., 1].clip(max=gains.shape[1]),
        )
        steps = posteriors(
            lambda step: SpanTable(sums[step, ends] - sums[step, :-1]), np.full(len(gains), 8.0)
        )
        return np.array([step.coverage for step in steps])

    for shape in ((16, 256), (2000, 5400)):  # the latter is three hours at a row every two seconds
        gains = np.random.default_rng(0).normal(-1, 1, shape).astype(np.float32)
        contenders = {"tcjax": compiled(jax.grad(lambda gains: -cost(gains)), gains)}
        if gains.size < 1e6:  # it would take minutes
            contenders["its NumPy twin"] = Contender(functools.partial(twin, gains.astype(float)))
        compare(f"{_name(shape)} steps × clips: the coverage", contenders, tolerance=5e-2)


def _name(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))


def main(argv: list[str] | None = None) -> None:
    sections = {section.__name__: section for section in (peers, parts, band, pairwise, length, spans)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help="all of them by default")
    parser.add_argument("--keep-memory", action="store_true", help="stop glibc unmapping freed memory")
    options = parser.parse_args(argv)
    chosen = options.sections or list(sections)
    if unknown := set(chosen) - set(sections):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    if options.keep_memory:
        keep_freed_memory()
    print(hardware())
    for name in chosen:
        sections[name]()


if __name__ == "__main__":
    main()
