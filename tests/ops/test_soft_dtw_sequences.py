import math
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

from tcjax.ops import soft_dtw, soft_dtw_divergence, soft_dtw_pairwise, squared_distances


def shaped(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def test_squared_distances_broadcast_and_are_never_negative(rng):
    x, y = rng.normal(size=(2, 1, 5, 7)), rng.normal(size=(3, 4, 7))
    expected = ((x[..., :, None, :] - y[..., None, :, :]) ** 2).sum(-1)
    assert_allclose(squared_distances(x, y), expected, rtol=1e-5)
    assert squared_distances(x + 100, x + 100).min() >= 0


@pytest.mark.parametrize("rows", [5, 512], ids=["short", "long"])
def test_squared_distances_have_the_right_derivatives(rng, rows):
    with jax.enable_x64():
        check_grads(
            jax.jit(squared_distances), (rng.normal(size=(2, rows, 3)), rng.normal(size=(4, 3))), order=2
        )


class Divergence(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_of_a_sequence_with_itself_is_a_flat_zero(self):
        x = np.random.default_rng(0).random((12, 3), np.float32)
        value, gradients = self.variant(jax.value_and_grad(soft_dtw_divergence, (0, 1)))(x, x)
        assert_allclose(value, 0, atol=1e-6)
        assert_allclose(gradients, 0, atol=1e-5)


@pytest.mark.filterwarnings("ignore:overflow encountered")  # tslearn divides its stand-in for ∞
def test_divergence_of_99_against_100_steps_matches_tslearn(rng):
    metrics = pytest.importorskip("tslearn.metrics")
    x, y = rng.normal(size=(99, 3)), rng.normal(size=(100, 3))
    cross, own_x, own_y = (metrics.soft_dtw(a, b, gamma=0.5) for a, b in [(x, y), (x, x), (y, y)])
    assert_allclose(soft_dtw_divergence(x, y, gamma=0.5), cross - (own_x + own_y) / 2, rtol=1e-5)


def test_divergence_ignores_nan_padding(rng):
    x, y = rng.random((2, 7, 3), np.float32)
    function = jax.jit(
        jax.value_and_grad(lambda x, y, n: soft_dtw_divergence(x, y, lengths=n, band=1), (0, 1))
    )
    value, (dx, dy) = function(x[:4], y[:4], None)
    x[4:], y[4:] = np.nan, np.nan
    padded_value, gradients = function(x, y, jnp.array([4, 4]))
    assert_allclose(padded_value, value, rtol=1e-5)
    assert_allclose(np.array(gradients)[:, :4], [dx, dy], atol=1e-5)
    assert_array_equal(np.array(gradients)[:, 4:], 0)


def test_divergence_builds_no_array_of_all_differences():
    gradient = jax.jit(jax.grad(lambda x, y: soft_dtw_divergence(x, y).sum(), (0, 1)))
    program = gradient.lower(shaped(2, 1025, 512), shaped(2, 1025, 512)).as_text()
    sizes = [math.prod(map(int, shape.split("x"))) for shape in re.findall(r"tensor<([\dx]+)xf32>", program)]
    assert 2 * 1025**2 <= max(sizes) < 8 * 1025**2


def test_pairwise_matches_one_pair_at_a_time_across_tiles(rng):
    x, y = rng.random((23, 40, 3), np.float32), rng.random((31, 50, 3), np.float32)
    x_lengths, y_lengths = rng.integers(1, 41, 23), rng.integers(1, 51, 31)
    lengths = np.stack(np.meshgrid(x_lengths, y_lengths, indexing="ij"), axis=-1)
    weights = rng.random((23, 31), np.float32)

    def direct(x):
        return soft_dtw(squared_distances(x[:, None], y[None]), gamma=0.5, lengths=lengths)

    def tiled(x):
        x = jnp.where(np.arange(40)[None, :, None] < x_lengths[:, None, None], x, jnp.nan)
        return soft_dtw_pairwise(x, y, gamma=0.5, x_lengths=x_lengths, y_lengths=y_lengths)

    def with_gradient(function, x):
        values, pull = jax.vjp(function, x)
        return values, pull(weights)

    run = jax.jit(with_gradient, static_argnums=0)
    chex.assert_trees_all_close(run(tiled, x), run(direct, x), rtol=1e-4, atol=1e-3)


def test_pairwise_scratch_memory_does_not_grow_with_the_pairs():
    program = jax.jit(soft_dtw_pairwise).lower(shaped(1000, 8, 64), shaped(1000, 32, 64)).compile()
    every_cost = 1000 * 1000 * 8 * 32 * 4
    assert program.memory_analysis().temp_size_in_bytes < every_cost / 20


@pytest.mark.parametrize(
    ("function", "shapes", "options", "message"),
    [
        (squared_distances, [(3, 2), (3, 4)], {}, r"got \(3, 2\) and \(3, 4\)"),
        (soft_dtw_divergence, [(3, 2), (5, 2)], {"lengths": (4, 5)}, r"lengths\[0\] is 4"),
        (soft_dtw_pairwise, [(3, 2), (5, 2)], {}, r"\[a, n, d\] and \[b, m, d\]"),
        (soft_dtw_pairwise, [(2, 3, 2), (1, 5, 2)], {"y_lengths": [6]}, r"y_lengths\[0\] is 6"),
        (soft_dtw_pairwise, [(2, 3, 2), (1, 5, 2)], {"gamma": -1}, "gamma must be positive"),
    ],
)
@pytest.mark.usefixtures("unchecked")
def test_bad_arguments_raise(function, shapes, options, message):
    with pytest.raises(ValueError, match=message):
        function(*map(jnp.zeros, shapes), **options)


def test_normalizing_divides_by_both_lengths(rng):
    x, y = rng.random((2, 4, 3), np.float32), rng.random((2, 3, 3), np.float32)
    nx, ny = np.array([4, 2]), np.array([3, 1])

    @jax.jit
    def ratios():
        divergence = [soft_dtw_divergence(x, y, lengths=(nx, ny), normalize=on) for on in (False, True)]
        pairwise = [soft_dtw_pairwise(x, y, x_lengths=nx, normalize=on) for on in (False, True)]
        return jnp.divide(*divergence), jnp.divide(*pairwise)

    divergence, pairwise = ratios()
    assert_allclose(divergence, [7, 3], rtol=1e-5)
    assert_allclose(pairwise, [[7, 7], [5, 5]], rtol=1e-5)
