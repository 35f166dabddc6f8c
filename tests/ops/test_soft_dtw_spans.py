import functools
import itertools

import chex
import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.special import logsumexp

from tcjax import soft_dtw_spans

STEPS, LENGTHS, CLIPS = 3, (1, 2, 4), 6


def placements(steps, clips, start=0):
    """Every way to give steps spans in order: a length's index and a start for each, or None."""
    if not steps:
        yield ()
        return
    yield from ((None, *rest) for rest in placements(steps - 1, clips, start))
    for (index, length), first in itertools.product(enumerate(LENGTHS), range(start, clips)):
        if first + length <= clips:
            yield from (((index, first), *rest) for rest in placements(steps - 1, clips, first + length))


def enumerated(cost, skip, gamma, gap, steps, clips):
    """The value, and each span's and each skip's probability."""
    paths, totals = list(placements(steps, clips)), []
    for path in paths:
        edges = [0, *(e for i, first in filter(None, path) for e in (first, first + LENGTHS[i])), clips]
        gaps = sum(end > start for start, end in zip(edges[::2], edges[1::2], strict=True))
        totals.append(gap * gaps + sum(cost[n][span] if span else skip[n] for n, span in enumerate(path)))
    value = -gamma * logsumexp(-np.array(totals, float) / gamma)
    of_spans, of_skips = np.zeros(cost.shape), np.zeros(skip.shape)
    for path, total in zip(paths, totals, strict=True):
        for step, span in enumerate(path):
            (of_spans if span else of_skips)[(step, *(span or ()))] += np.exp((value - total) / gamma)
    return value, (of_spans, of_skips)


@jax.jit
@functools.partial(jax.value_and_grad, argnums=(0, 1))
def with_gradient(cost, skip, gamma, gap, sizes):
    return soft_dtw_spans(cost, LENGTHS, gamma=gamma, skip=skip, gap=gap, lengths=sizes)


@hypothesis.given(
    seed=st.integers(0, 1000),
    gamma=st.sampled_from([0.05, 1.0, 7.0]),
    gap=st.sampled_from([0.0, 1.5]),
    steps=st.integers(0, STEPS),
    clips=st.integers(1, CLIPS),
)
def test_it_agrees_with_listing_every_placement_whatever_the_padding_holds(seed, gamma, gap, steps, clips):
    rng = np.random.default_rng(seed)
    cost, skip = (
        2 * rng.standard_normal((STEPS, len(LENGTHS), CLIPS), np.float32),
        rng.random(STEPS, np.float32),
    )
    cost[steps:] = cost[..., clips:] = skip[steps:] = np.nan
    found = with_gradient(cost, skip, gamma, gap, np.array([steps, clips]))
    chex.assert_trees_all_close(found, enumerated(cost, skip, gamma, gap, steps, clips), atol=2e-4, rtol=1e-4)


class Variants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_a_batch_is_its_examples(self):
        cost = np.random.default_rng(0).standard_normal((2, STEPS, len(LENGTHS), CLIPS), np.float32)
        sizes = np.array([[3, 6], [2, 4]])
        found = self.variant(lambda cost, sizes: soft_dtw_spans(cost, LENGTHS, skip=1.0, lengths=sizes))(
            cost, sizes
        )
        expected = [
            enumerated(own, np.ones(STEPS), 1, 0, *size)[0] for own, size in zip(cost, sizes, strict=True)
        ]
        chex.assert_trees_all_close(found, np.array(expected), atol=1e-4)


def test_costs_that_are_formed_in_the_scan_give_the_same_in_far_less_memory(rng):
    lengths = np.arange(1, 65)

    def table(row):
        return row[None] * jnp.sqrt(lengths.astype("f"))[:, None]

    inside = jax.jit(jax.grad(lambda rows: soft_dtw_spans(rows, lengths, skip=3.0, cost_fn=table)))
    before = jax.jit(jax.grad(lambda rows: soft_dtw_spans(jax.vmap(table)(rows), lengths, skip=3.0)))
    rows = rng.standard_normal((100, 200), np.float32)
    programs = [function.lower(rows).compile() for function in (inside, before)]
    chex.assert_trees_all_close(*(program(rows) for program in programs), atol=1e-3)
    small, large = (program.memory_analysis().temp_size_in_bytes for program in programs)
    assert 5 * small < large


def test_with_no_open_placement_it_is_infinite_and_its_gradient_zero():
    value, gradient = jax.value_and_grad(soft_dtw_spans)(np.zeros((3, 1, 2), np.float32))
    assert (value, np.abs(gradient).max()) == (np.inf, 0)


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"span_lengths": [1, 0]}, "2 positive integers"),
        ({"gamma": 0}, "gamma"),
        ({"skip": [1, 2]}, "skip must have shape"),
        ({"lengths": (4, 5)}, "lengths must lie between"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        soft_dtw_spans(np.zeros((3, 2, 5), np.float32), **options)
