import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

from tcjax.ops import bin_attention, bridge_loss, info_nce_loss, tcas_loss, tcas_rows
from tcjax.ops.extremes import largest

seeds = st.integers(0, 2**32 - 1)


class CheckValues(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_bridge(self):
        """Midway between 0 and 2 the mean is 1 and the variance ½, so d(z) = (z - 1)²."""
        sequence = jnp.array([[0, 1.5, 2], [0, 1, 2], [0, 1, 2]])[..., None]
        negatives = jnp.array([[9, 1, 9], [9, 1.25, 9], [9, 3, 9]])[..., None]
        assert_allclose(self.variant(bridge_loss)(sequence, negatives), [0.45, 0.1375, 0], atol=1e-6)

    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_info_nce(self):
        loss = self.variant(info_nce_loss)(jnp.eye(3), jnp.eye(3), temperature=0.5)
        assert_allclose(loss, math.log(1 + 2 * math.exp(-2)), rtol=1e-6)

    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_tcas(self):
        attention = jnp.array([[0.3, 0.25, 0.15, 0.1], [0.5, 0.2, 0.1, 0.05]])[:, None, None]
        assert_allclose(self.variant(tcas_loss)(attention), [0.1, 0], atol=1e-6)


@jax.jit
def bridge_with_gradients(points, negatives, times, mask):
    return jax.value_and_grad(bridge_loss, (0, 1))(points, negatives, times=times, mask=mask)


@given(st.integers(0, 6), seeds)
def test_bridge_follows_its_definition_and_ignores_padding(count, seed):
    rng = np.random.default_rng(seed)
    (z, negatives), t = rng.normal(size=(2, 6, 3)), np.cumsum(0.1 + rng.random(6))
    hinges, last = [], count - 1
    for j in range(1, last):
        alpha = (t[j] - t[0]) / (t[last] - t[0])
        mean, variance = (1 - alpha) * z[0] + alpha * z[last], alpha * (t[last] - t[j])
        own, other = (np.sum((point - mean) ** 2) / (2 * variance) for point in (z[j], negatives[j]))
        hinges.append(max(0, own - other + 0.2))

    z[count:], negatives[count:], t[count:] = np.nan, np.nan, np.nan
    loss, gradients = bridge_with_gradients(z, negatives, t, np.arange(6) < count)
    assert_allclose(loss, np.mean(hinges or [0]), rtol=1e-4, atol=1e-5)
    chex.assert_tree_all_finite(gradients)
    assert_array_equal(np.array(gradients)[:, count:], 0)


def test_bridge_does_not_reward_collapse():
    assert_allclose(bridge_loss(jnp.ones((4, 3)), jnp.ones((4, 3))), 0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": np.array([0, 2, 2, 3])}, "times must increase"),
        ({"mask": np.array([True, False, True, True])}, "mask has a gap"),
    ],
)
def test_bridge_out_of_order_raises_or_if_traced_gives_nan(options, message):
    points = jnp.ones((4, 3))
    with pytest.raises(ValueError, match=message):
        bridge_loss(points, points, **options)
    assert np.isnan(jax.jit(bridge_loss)(points, points, **options))


@jax.jit
def info_nce_with_gradients(x, y, mask, positives):
    loss, pull = jax.vjp(
        lambda x, y: info_nce_loss(x, y, temperature=0.3, mask=mask, positives=positives), x, y
    )
    return loss, pull(jnp.ones_like(loss))


@given(seeds)
def test_info_nce_follows_its_definition_and_ignores_padding(seed):
    rng = np.random.default_rng(seed)
    (x, y), mask, positives = rng.normal(size=(2, 6, 3)), rng.random(6) < 0.7, rng.random((6, 6)) < 0.3
    logits, expected = x @ y.T / 0.3, np.zeros(6)
    for i in np.flatnonzero(mask):
        for scores, matches in [(logits[i], positives[i]), (logits[:, i], positives[:, i])]:
            others = mask & ~matches & (np.arange(6) != i)
            expected[i] += math.log1p(np.exp(scores[others] - scores[i]).sum()) / 2

    x[~mask], y[~mask] = np.nan, np.nan
    loss, gradients = info_nce_with_gradients(x, y, mask, positives)
    assert_allclose(loss, expected, rtol=1e-4, atol=1e-5)
    chex.assert_tree_all_finite(gradients)
    assert_array_equal(np.array(gradients)[:, ~mask], 0)


@jax.jit
def tcas_with_gradient(attention, token_mask, time_mask):
    def first(attention):
        loss, share = tcas_rows(attention, top_heads=2, token_mask=token_mask, time_mask=time_mask)
        return loss[0], share[0]

    return jax.value_and_grad(first, has_aux=True)(attention)


@given(st.integers(0, 4), st.integers(2, 6), seeds)
def test_tcas_follows_its_definition_and_ignores_padding(tokens, times, seed):
    attention = np.full((1, 5, 4, 6), np.nan)
    valid = attention[0, :, :tokens, :times]
    valid[:] = 0.12 * np.random.default_rng(seed).random(valid.shape)
    rows = valid[np.argsort(-valid.sum((1, 2)))[:2]].reshape(-1, times)
    hinges = [max(0, 0.2 + a[a <= a.mean()].max() - a[a > a.mean()].min()) for a in rows if a.max() > 0.1]

    masks = np.arange(4)[None] < tokens, np.arange(6)[None] < times
    (loss, share), gradient = tcas_with_gradient(attention, *masks)
    assert_allclose(loss, np.mean(hinges or [0]), atol=1e-6)
    assert_allclose(share, len(hinges) / max(len(rows), 1), atol=1e-6)
    assert_array_equal(gradient[np.isnan(attention)], 0)
    assert np.count_nonzero(gradient) == 2 * len(hinges)


@pytest.mark.parametrize("row", [[0.25] * 4, [0.11] * 7, [0.3] * 3, [0.9], [0.001] * 300 + [0.05]])
def test_tcas_keeps_no_row_that_is_flat_or_faint(row):
    attention = jnp.array(row)[None, None, None]
    assert_array_equal(jax.jit(tcas_rows)(attention), 0)


def test_tcas_takes_any_leading_dimensions(rng):
    attention, mask = 0.3 * rng.random((2, 3, 5, 4, 6)), rng.random((2, 3, 4)) < 0.8

    def loss(attention, mask):
        return tcas_loss(attention, top_heads=2, token_mask=mask)

    expected = loss(attention.reshape(6, 5, 4, 6), mask.reshape(6, 4)).reshape(2, 3)
    assert_allclose(loss(attention, mask), expected, rtol=1e-6)
    assert_allclose(jax.vmap(jax.vmap(loss))(attention, mask), expected, rtol=1e-6)


def test_bins_sum_repeated_times_in_any_order(rng):
    attention, times, order = rng.random((2, 3, 24)), np.arange(24) // 2 * 1.5 + 7, rng.permutation(24)
    binned = bin_attention(attention[..., order], times[order], bins=4)
    assert_allclose(binned, attention.reshape(2, 3, 4, 6).sum(-1), rtol=1e-5)


def test_bins_keep_even_attention_even_and_ignore_padding():
    counts = np.array([0, 1, 3, 11, 13])
    mask = np.arange(13) < counts[:, None]
    attention, times = np.where(mask, 0.05, np.nan)[:, None, None], np.where(mask, np.arange(13), np.nan)
    binned, pull = jax.vjp(lambda a: bin_attention(a, times, bins=4, clip_mask=mask), attention)
    assert_allclose(binned[:, 0, 0], np.tile(0.05 * counts[:, None] / 4, 4), rtol=1e-5)
    assert_allclose(pull(jnp.ones_like(binned))[0][:, 0, 0], mask, rtol=1e-5)


def test_tcas_does_not_hide_a_nan():
    assert np.isnan(tcas_loss(jnp.array([0.5, jnp.nan, 0.1, 0.1])[None, None, None]))


@pytest.mark.parametrize(
    ("loss", "shapes"),
    [(bridge_loss, [(2, 5, 3)] * 2), (info_nce_loss, [(4, 3)] * 2), (tcas_loss, [(2, 3, 4, 5)])],
)
def test_losses_match_finite_differences_map_and_widen(rng, loss, shapes):
    arrays, loss = [0.3 * rng.random(shape) for shape in shapes], jax.jit(loss)
    with jax.enable_x64():
        check_grads(loss, arrays, order=1, eps=1e-7)
    assert_allclose(jax.vmap(loss)(*(x[None] for x in arrays))[0], loss(*arrays), rtol=1e-5)
    assert jax.eval_shape(loss, *(jnp.asarray(x, jnp.bfloat16) for x in arrays)).dtype == jnp.float32


@pytest.mark.parametrize(
    ("loss", "shapes", "options", "message"),
    [
        (bridge_loss, [(4, 3), (5, 3)], {}, "must share a shape"),
        (bridge_loss, [(4, 3), (4, 3)], {"times": np.arange(5)}, "times must have shape"),
        (info_nce_loss, [(4, 3), (5, 3)], {}, "must share a shape"),
        (info_nce_loss, [(4, 3), (4, 3)], {"temperature": 0}, "temperature must be positive"),
        (bin_attention, [(2, 3, 4, 5), (3, 5)], {"bins": 2}, r"clip_times must have shape \(2, 5\)"),
        (bin_attention, [(3, 4, 5), (5,)], {"bins": 0}, "bins must be at least 1"),
        (tcas_rows, [(3, 4)], {}, "heads, tokens, times"),
        (tcas_rows, [(1, 2, 3, 4)], {"top_heads": 0}, "top_heads must be at least 1"),
        (tcas_rows, [(1, 2, 3, 4)], {"time_mask": np.ones((1, 3), bool)}, "time_mask must have shape"),
    ],
)
@pytest.mark.usefixtures("unchecked")
def test_bad_arguments_raise(loss, shapes, options, message):
    with pytest.raises(ValueError, match=message):
        loss(*map(jnp.zeros, shapes), **options)


def test_largest_is_the_maximum_and_its_gradient_goes_to_one_entry():
    x = np.array([[1, 3, 3], [np.nan, 2, 1], [-9, -8, -7], [1, 2, 3]], np.float32)
    where = jnp.array([[1, 1, 1], [0, 1, 1], [1, 1, 1], [0, 0, 0]], bool)
    values, pull_back = jax.vjp(jax.jit(lambda x: largest(x, where=where, least=-5.0)), x)
    assert values.tolist() == [3, 2, -5, -5]
    assert pull_back(np.ones(4, np.float32))[0].tolist() == [[0, 1, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]]
