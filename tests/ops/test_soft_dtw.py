import functools
import math
import shutil
import sys
from fractions import Fraction
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

from tcjax.ops import soft_dtw, soft_dtw_alignment
from tcjax.ops.dtw import kernels, layout, scan

CPP = pytest.param("cpp", marks=pytest.mark.slow)
each_implementation = pytest.mark.parametrize("implementation", ["scan", CPP, "cuda"], indirect=True)


@pytest.fixture(scope="module")
def kernels_on_cpu(tmp_path_factory):
    """The kernels' own source, on CPU threads. Strips are short, so that small matrices have several."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("this needs g++ on Linux")
    headers = Path(__file__).with_name("cuda_on_cpu")
    compiler = [
        "g++",
        "-fPIC",
        "-pthread",
        "-w",
        "-DSTRIP_ROWS=3",
        "-DREPORT_CHUNKS=2",
        f"-I{headers}",
        "-xc++",
    ]
    kernels.load("cuda", compiler, "cpu", tmp_path_factory.mktemp("kernels"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            kernels, "_register", lambda using, real=kernels._register: using == "cuda" or real(using)
        )
        yield


@pytest.fixture(scope="module")
def implementation(request):
    if request.param == "cuda":
        request.getfixturevalue("kernels_on_cpu")
    return request.param


def paths(n, m):
    """Every monotone path from (0, 0) to (n - 1, m - 1)."""
    if (n, m) == (1, 1):
        return [[(0, 0)]]
    before = [(a, b) for a, b in [(n - 1, m - 1), (n - 1, m), (n, m - 1)] if a and b]
    return [[*path, (n - 1, m - 1)] for a, b in before for path in paths(a, b)]


def brute_force(cost, gamma):
    routes = paths(*cost.shape)
    scores = np.array([-sum(float(cost[cell]) for cell in route) / gamma for route in routes])
    total = np.logaddexp.reduce(scores)
    alignment = np.zeros(cost.shape)
    for route, score in zip(routes, scores, strict=True):
        alignment[*zip(*route, strict=True)] += np.exp(score - total)
    return -gamma * total, alignment


def close_outside_band(cost, band):
    """The band's definition, in exact arithmetic."""
    n, m = cost.shape
    if n < m:
        return close_outside_band(cost.T, band).T
    slope = Fraction(m - 1, max(n - 1, 1))
    outside = [[abs(j - i * slope) > max(band, 0.5) for j in range(m)] for i in range(n)]
    return np.where(outside, np.inf, cost)


def padded(matrices, shape, fill=np.nan):
    batch = np.full((len(matrices), *shape), fill, np.float32)
    for slot, matrix in zip(batch, matrices, strict=True):
        slot[: matrix.shape[0], : matrix.shape[1]] = matrix
    return batch, np.array([matrix.shape for matrix in matrices])


@functools.partial(jax.jit, static_argnames=("band", "implementation"))
def _value_and_gradient(cost, traced, band=None, implementation=None):
    function = functools.partial(soft_dtw, **traced, band=band, implementation=implementation)
    value, pull = jax.vjp(function, cost)
    return value, pull(jnp.ones_like(value))[0]


def value_and_gradient(cost, **options):
    traced = {name: options.pop(name) for name in ("gamma", "lengths") if name in options}
    return jax.device_get(_value_and_gradient(cost, traced, **options))


class CheckValues(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_closed_forms(self):
        value = self.variant(lambda cost: soft_dtw(cost, gamma=0.5))
        assert_allclose(value(jnp.zeros((4, 4))), -0.5 * math.log(63), atol=1e-6)
        assert_allclose(value(2 - 2 * jnp.eye(4)), -0.054606, atol=1e-6)
        assert_allclose(value(jnp.full((1, 1), 3.25)), 3.25, rtol=1e-6)

    @chex.variants(with_jit=True, without_jit=True)
    def test_alignment_of_a_flat_square_counts_paths(self):
        alignment = self.variant(soft_dtw_alignment)(jnp.zeros((2, 2)))
        assert_allclose(alignment, [[1, 1 / 3], [1 / 3, 1]], rtol=1e-6)


@each_implementation
@given(st.integers(1, 5), st.integers(1, 6), st.floats(0.05, 10), st.integers(0, 2**32 - 1))
def test_matches_the_sum_over_all_paths(implementation, n, m, gamma, seed):
    cost = np.random.default_rng(seed).normal(size=(n, m)).astype(np.float32)
    batch, lengths = padded([cost], (5, 6))
    options = {"gamma": gamma, "lengths": lengths, "implementation": implementation}
    value, alignment = brute_force(cost, gamma)
    assert_allclose(soft_dtw(batch, **options), [value], rtol=1e-5, atol=1e-5)
    assert_allclose(soft_dtw_alignment(batch, **options), padded([alignment], (5, 6), 0)[0], atol=2e-5)


@given(st.floats(0.01, 5), st.floats(0.1, 10), st.integers(0, 2**32 - 1))
def test_properties(gamma, scale, seed):
    cost = np.random.default_rng(seed).random((9, 14), np.float32)
    value = soft_dtw(cost, gamma=gamma)
    assert_allclose(soft_dtw(cost[::-1, ::-1], gamma=gamma), value, rtol=1e-5, atol=1e-5)
    assert_allclose(soft_dtw(scale * cost, gamma=scale * gamma) / scale, value, rtol=1e-5, atol=1e-5)
    assert soft_dtw(cost, gamma=2 * gamma) <= value + 1e-5
    alignment = soft_dtw_alignment(cost, gamma=gamma)
    assert_allclose([alignment[0, 0], alignment[-1, -1]], 1, atol=1e-5)
    assert min(alignment.sum(0).min(), alignment.sum(1).min()) >= 1 - 1e-5


@pytest.mark.parametrize("shape", [(1, 1, 9), (1, 70, 23), (6, 260, 300)])
@pytest.mark.filterwarnings("ignore:overflow encountered")  # tslearn divides its stand-in for ∞
def test_matches_tslearn(rng, shape):
    metrics = pytest.importorskip("tslearn.metrics")
    cost = rng.random(shape, np.float32)
    values, gradients = value_and_gradient(cost, gamma=0.5)
    reference = metrics.SoftDTW(cost[-1].astype(float), gamma=0.5)
    assert_allclose(values[-1], reference.compute(), rtol=1e-5)
    assert_allclose(gradients[-1], reference.grad(), atol=5e-5)


def test_derivatives_match_finite_differences(rng):
    """Both modes, to second order, in the cost and in γ."""
    with jax.enable_x64():
        lengths = np.array([[5, 4], [3, 2]])
        function = jax.jit(lambda cost, gamma: soft_dtw(cost, gamma=gamma, lengths=lengths, band=1))
        check_grads(function, (rng.random((2, 5, 4)), np.array(0.7)), order=2)


@each_implementation
def test_the_gradient_in_gamma_is_minus_the_entropy_however_small_gamma_is(rng, implementation):
    slope = jax.jit(jax.grad(lambda gamma, cost: soft_dtw(cost, gamma=gamma, implementation=implementation)))
    cost, gammas = 4 * rng.random((60, 20), np.float32), [1e-7, 1e-5, 1e-3, 0.1, 1.0]
    with jax.enable_x64():
        value = jax.jit(lambda gamma: soft_dtw(cost.astype(float), gamma=gamma))
        expected = [(float(value(1.01 * g)) - float(value(0.99 * g))) / (0.02 * g) for g in gammas]
    found = np.array([slope(gamma, cost) for gamma in gammas])
    assert (found <= 0).all()
    assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
    paths_through_zeros = sum(math.comb(59, k) * math.comb(19, k) * 2**k for k in range(20))
    assert_allclose(slope(1e-5, 0 * cost), -math.log(paths_through_zeros), rtol=1e-5)


def test_float64_keeps_its_precision(rng):
    cost = rng.normal(size=(5, 6))
    with jax.enable_x64():
        chex.assert_trees_all_close(value_and_gradient(cost, gamma=0.3), brute_force(cost, 0.3), rtol=1e-12)


def test_second_derivatives_ignore_padding_and_closed_cells(rng):
    cost = rng.random((3, 4), np.float32)
    cost[0, 2] = np.inf
    batch, lengths = padded([cost], (4, 5))
    hessian = jax.jit(jax.hessian(lambda cost: soft_dtw(cost, lengths=lengths).sum()))(batch)[0, :, :, 0]
    step = np.zeros((3, 4))
    step[1, 1] = 1e-4
    slope = (brute_force(cost + step, 1)[1] - brute_force(cost - step, 1)[1]) / 2e-4
    assert_allclose(hessian[1, 1], padded([slope], (4, 5), 0)[0][0], atol=1e-5)
    assert np.isfinite(jax.grad(lambda gamma: soft_dtw(batch, gamma=gamma, lengths=lengths).sum())(1.0))


@each_implementation
def test_padding_with_nan_changes_nothing(rng, implementation):
    matrices = [rng.random(shape, np.float32) for shape in [(1, 1), (3, 2), (8, 5)]]
    batch, lengths = padded(matrices, (8, 5))
    values, gradients = value_and_gradient(batch, gamma=0.5, lengths=lengths, implementation=implementation)
    expected, alignments = zip(*(brute_force(matrix, 0.5) for matrix in matrices), strict=True)
    assert_allclose(values, expected, rtol=1e-5)
    assert_allclose(gradients, padded(alignments, (8, 5), 0)[0], atol=1e-5)
    assert_array_equal(gradients[np.isnan(batch)], 0)


def test_chained_matrices_do_not_touch(rng):
    cost = rng.random((128, 64, 66), np.float32)
    lengths = rng.integers(1, (65, 67), (128, 2))
    lengths[:8] = (64, 66)
    assert layout.choose(cost.shape, jnp.asarray(lengths), None).chain > 1
    cost[1, -1, -1], cost[2, 5, 7], cost[5, 0, 0] = np.nan, np.nan, np.inf
    values, gradients = value_and_gradient(cost, lengths=lengths)

    alone = jax.vmap(_value_and_gradient)(cost, {"lengths": lengths})
    assert_array_equal(np.flatnonzero(~np.isfinite(values)), [1, 2, 5])
    assert_allclose(values, alone[0], rtol=1e-6)
    assert_allclose(gradients, alone[1], atol=1e-6)


@each_implementation
def test_infinite_costs_close_cells_and_nan_is_not_lost(implementation):
    cost = np.ones((3, 3, 3), np.float32)
    cost[0] = np.where(np.eye(3), 1, np.inf)
    cost[1, 1] = np.inf
    cost[2, 0, 2] = np.nan
    values, gradients = value_and_gradient(cost, implementation=implementation)
    assert_allclose(values, [3, np.inf, np.nan], rtol=1e-6)
    assert_allclose(gradients, [np.eye(3), np.zeros((3, 3)), np.full((3, 3), np.nan)], atol=1e-6)


@each_implementation
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_extreme_scales_stay_finite_and_conserve_probability(rng, implementation, dtype):
    flat = np.full((40, 50), 1e4)  # every comparison is a tie, which rounding must not turn into extra mass
    cost = jnp.asarray([1e4 * rng.random((40, 50)), flat, 0 * flat], dtype)
    for gamma in (0.001, 0.1, 10):
        values, gradients = value_and_gradient(cost, gamma=gamma, implementation=implementation)
        assert values.dtype == np.float32
        assert gradients.dtype == dtype
        assert np.isfinite(values).all()
        assert_allclose(values[1], 50 * float(cost[1, 0, 0]), rtol=1e-3)
        assert_allclose(gradients[:, 0, 0].astype(float), 1, atol=1e-4)
        assert 0 <= gradients.astype(float).min() <= gradients.astype(float).max() <= 1 + 1e-4


@pytest.mark.parametrize(
    ("shape", "band", "implementation"),
    [
        ((15, 12), 1, "scan"),
        ((15, 12), 9, "scan"),
        ((30, 30), 0, "scan"),
        ((25, 90), 3, "scan"),
        ((25, 90), 3, "cuda"),
    ],
    indirect=["implementation"],
)
def test_band_closes_the_cells_far_from_the_slanted_line(rng, shape, band, implementation):
    cost = rng.random((2, *shape), np.float32)
    values, gradients = value_and_gradient(cost, band=band, implementation=implementation)
    expected = value_and_gradient(np.stack([close_outside_band(matrix, band) for matrix in cost]))
    assert np.isfinite(values).all()
    chex.assert_trees_all_close((values, gradients), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("band", "implementation"),
    [(0, "scan"), (2, "scan"), (7, "scan"), (2, "cuda")],
    indirect=["implementation"],
)
def test_band_follows_each_example_of_a_batch(rng, band, implementation):
    shapes = [(1, 1), (1, 48), (40, 1), (40, 48), (40, 3), (2, 48), (15, 12), *rng.integers(1, 41, (24, 2))]
    matrices = [rng.random(tuple(shape), np.float32) for shape in shapes]
    batch, lengths = padded(matrices, (40, 48))
    closed, _ = padded([close_outside_band(matrix, band) for matrix in matrices], (40, 48))
    values, gradients = value_and_gradient(batch, lengths=lengths, band=band, implementation=implementation)
    assert np.isfinite(values).all()
    chex.assert_trees_all_close((values, gradients), value_and_gradient(closed, lengths=lengths), atol=1e-5)


@pytest.mark.parametrize("ragged", [False, True])
def test_band_cuts_scratch_memory_in_proportion(ragged):
    def scratch(band):
        def function(cost, lengths):
            return soft_dtw(cost, lengths=lengths if ragged else None, band=band)

        shapes = jax.ShapeDtypeStruct((4, 1024, 1024), jnp.float32), jax.ShapeDtypeStruct((4, 2), jnp.int32)
        return jax.jit(function).lower(*shapes).compile().memory_analysis().temp_size_in_bytes

    assert 2.5 * scratch(8) < scratch(32) < scratch(None) / 4


@pytest.mark.parametrize("implementation", [CPP, "cuda"], indirect=True)
def test_kernel_matches_the_scan_under_vmap_and_in_float64(rng, implementation):
    def function(cost, using):
        return soft_dtw(cost, gamma=0.5, lengths=(32, 45), implementation=using).sum()

    with jax.enable_x64():
        cost, mapped = rng.random((2, 2, 34, 50)), jax.vmap(jax.value_and_grad(function), (0, None))
        found, expected = (
            jax.jit(mapped, static_argnums=1)(cost, using) for using in (implementation, "scan")
        )
        chex.assert_trees_all_close(found, expected, rtol=1e-10, atol=1e-10)


def test_program_does_not_grow_with_length():
    def size(n):
        gradient = jax.jit(jax.grad(lambda cost: soft_dtw(cost).sum()))
        return gradient.lower(jax.ShapeDtypeStruct((1, n, n), jnp.float32)).as_text().count("\n")

    assert size(4096) == size(16)


@pytest.mark.parametrize("form", [np.array, list])
def test_a_tuple_of_lengths_is_rows_then_columns_even_in_a_batch_of_two(rng, form):
    cost, each = rng.random((2, 5, 5), np.float32), np.array([[5, 2], [3, 4]])
    expected, pair = soft_dtw(cost, lengths=each), (form([5, 3]), form([2, 4]))
    assert_array_equal(soft_dtw(cost, lengths=pair), expected)
    assert_array_equal(soft_dtw(cost, lengths=((5, 2), (3, 4))), expected)
    assert_allclose(jax.jit(lambda pair: soft_dtw(cost, lengths=pair))(pair), expected, rtol=1e-6)
    assert_allclose(
        soft_dtw(cost, lengths=pair, normalize=True), np.asarray(expected) / each.sum(1), rtol=1e-6
    )
    assert_allclose(soft_dtw(cost, normalize=True), soft_dtw(cost) / 10, rtol=1e-6)


def test_leading_axes_broadcast_lengths_and_may_be_empty(rng):
    cost = rng.random((2, 3, 5, 6), np.float32)
    assert_allclose(soft_dtw(cost, lengths=(4, 2)), soft_dtw(cost[..., :4, :2]), rtol=1e-6)
    assert soft_dtw(cost[:0]).shape == (0, 3)
    assert soft_dtw_alignment(cost[:0]).shape == (0, 3, 5, 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 0}, "gamma must be positive and finite, got 0"),
        ({"gamma": math.nan}, "gamma must be positive"),
        ({"gamma": np.ones(2)}, "gamma must be a scalar"),
        ({"lengths": [[3, 4], [0, 4]]}, r"between 1 and \(3, 4\), but lengths\[1, 0\] is 0"),
        ({"lengths": [[3, 5], [3, 4]]}, r"lengths\[0, 1\] is 5"),
        ({"lengths": np.ones((2, 2))}, "lengths must be integers"),
        ({"lengths": np.ones((2, 1), int)}, r"lengths must have shape \(2, 2\)"),
        ({"band": -1}, "band must be None or a static integer"),
        ({"band": 0.5}, "band must be None or a static integer"),
        ({"implementation": "triton"}, "implementation must be"),
    ],
)
@pytest.mark.usefixtures("unchecked")
def test_bad_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        soft_dtw(jnp.zeros((2, 3, 4)), **options)


def test_bad_traced_arguments_give_nan():
    @jax.jit
    def run(gamma, lengths):
        value, pull = jax.vjp(lambda cost: soft_dtw(cost, gamma=gamma, lengths=lengths), jnp.ones((3, 3, 4)))
        return jnp.isnan(value), jnp.isnan(pull(jnp.ones(3))[0]).any((1, 2))

    lengths = jnp.array([[3, 4], [0, 4], [3, 5]])
    assert_array_equal(run(1.0, lengths), [[False, True, True]] * 2)
    assert np.all(run(-1.0, lengths))


@pytest.mark.parametrize("band", [None, 1])
def test_the_tables_of_an_accelerator_give_what_the_shared_one_does(rng, monkeypatch, band):
    scores, lengths = -rng.random((3, 40, 44), np.float32), np.array([[40, 44], [9, 30], [35, 20]])

    def swept():
        value, _, visits = jax.jit(lambda *given: scan.sweep(*given, band))(scores, lengths)
        return np.append(value, visits)

    shared = swept()
    monkeypatch.setattr(scan, "on_one_cpu", lambda _: False)
    assert_allclose(swept(), shared, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 150, 200), (5, 70, 71), (37, 20, 9)])
def test_the_cpp_kernel_matches_the_scan_over_several_strips_and_groups(rng, shape):
    cost = rng.random(shape, np.float32)
    lengths = np.vstack([shape[1:], rng.integers(1, shape[1:], (shape[0] - 1, 2))])
    for function in (soft_dtw, soft_dtw_alignment):
        found, expected = (function(cost, lengths=lengths, implementation=name) for name in ("cpp", "scan"))
        assert_allclose(found, expected, rtol=1e-5, atol=1e-4)
