import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tcjax.ops import routing_penalty


class CheckValues(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_a_segment_of_seven_frames(self):
        penalty = self.variant(routing_penalty)(jnp.arange(9), jnp.array([[0, 7]]))
        assert_allclose(penalty[:, 0], [2.3026, 0.5756, 0, 0, 0, 0, 0.5756, 2.3026, 5.1808], atol=1e-4)


@given(st.floats(-50, 50), st.floats(0.5, 40), st.floats(0.001, 0.9), st.floats(0.25, 30))
def test_prior_is_one_in_the_middle_and_epsilon_at_the_ends(start, length, epsilon, decay):
    end = start + length
    times = [start - 1, start, (start + end) / 2, end, end + 1]
    penalty = routing_penalty(times, [(start, end)], epsilon=epsilon, decay=decay)[:, 0]
    assert_allclose(np.exp(-penalty[1:4]), [epsilon, 1, epsilon], rtol=2e-3)
    assert_allclose(penalty[0], penalty[4], rtol=2e-3)
    assert penalty[0] > penalty[1]


def test_sigma_sets_the_width_directly():
    assert_allclose(routing_penalty([5.0, 6.0, 8.0], [(0, 7)], sigma=0.5)[:, 0], [0, 2, 18])
    assert_allclose(routing_penalty([7.0, 8.0], [(0, 7)], sigma=0.5, decay=0)[:, 0], [0, 2])


def test_leading_axes_broadcast():
    times, segments = np.arange(5.0), np.array([[[0, 2], [2, 4]], [[1, 3], [0, 4]]])
    assert_array_equal(routing_penalty(times, segments), [routing_penalty(times, own) for own in segments])


def test_more_prompts_than_frames_leaves_each_prompt_local():
    """A segment that holds no frame is penalised at every frame; it never turns global."""
    edges = np.linspace(0, 2, 6)
    penalty = routing_penalty([0.5, 1.5], np.stack([edges[:-1], edges[1:]], axis=-1))
    assert (penalty[:, [0, 2, 4]] > math.log(10)).all()


@pytest.mark.parametrize(
    ("segments", "options", "message"),
    [
        ([(0, 5), (5, 5)], {}, r"segments\[1\] is \(5, 5\), but must be finite and end after it starts"),
        ([(7, 3)], {}, r"segments\[0\] is \(7, 3\)"),
        ([(0, math.inf)], {}, "must be finite"),
        ([0, 7], {}, r"segments must have shape \[..., s, 2\]"),
        ([(0, 7)], {"epsilon": 1}, "epsilon must be positive and below 1"),
        ([(0, 7)], {"decay": 0}, "decay must be positive"),
        ([(0, 7)], {"sigma": 0}, "sigma must be positive"),
    ],
)
@pytest.mark.usefixtures("unchecked")
def test_bad_arguments_raise(segments, options, message):
    with pytest.raises(ValueError, match=message):
        routing_penalty(jnp.arange(4), segments, **options)


@pytest.mark.parametrize("sigma", [None, 1.0])
def test_bad_traced_segments_give_nan(sigma):
    segments = jnp.array([[0, 5], [5, 5], [7, 3]])
    penalty = jax.jit(routing_penalty)(jnp.arange(9), segments, sigma=sigma)
    assert_array_equal(np.isnan(penalty), [[False, True, True]] * 9)
