import itertools

import jax
import numpy as np
import pytest

from tcjax import soft_dtw_spans
from tcjax.decoding.candidates import candidate_lengths, candidates
from tcjax.decoding.lattice import Lattice
from tcjax.decoding.order import posteriors
from tcjax.decoding.overlap import ranked_spans
from tcjax.decoding.scores import RowGains, SpanList, SpanTable
from tcjax.decoding.steps import listed_presence, ordered_spans, spans_by_gains


def table(clips, chances):
    log_probs = np.full(candidates(clips).shape[:2], -1e9)
    for (start, end), chance in chances.items():
        log_probs[candidate_lengths(clips).tolist().index(end - start), start] = np.log(chance)
    return SpanTable(log_probs)


def test_every_span_has_a_close_candidate():
    lengths, wanted = candidate_lengths(2000), np.arange(1, 1700)[:, None]
    assert (np.minimum(lengths, wanted) / np.maximum(lengths, wanted)).max(1).min() > 0.92
    assert lengths[: len(candidate_lengths(70))].tolist() == candidate_lengths(70).tolist()


def test_a_lattice_has_every_span_between_cuts_and_stands_for_all_the_rest():
    changes = np.random.default_rng(0).random(1001)
    changes[cuts := [137, 411, 903]] = 9
    lattice = Lattice(changes)
    spans = set(zip(lattice.starts.tolist(), lattice.ends.tolist(), strict=True))
    assert set(itertools.combinations([0, *cuts, 1000], 2)) <= spans
    assert len(spans) < 25 * 1000
    assert np.exp(lattice.log_counts()).sum() == pytest.approx(1000**2 / 2, rel=0.25)
    np.testing.assert_array_equal(
        lattice.sums(np.ones(1000), 3), (lattice.ends + 3).clip(max=1000) - (lattice.starts - 3).clip(0)
    )


def test_agreeing_spans_outvote_a_likelier_one():
    spans, scores = ranked_spans(table(64, {(50, 60): 0.4, (10, 20): 0.2, (11, 21): 0.2, (9, 19): 0.2}), 2)
    assert spans.tolist() == [[10, 20], [50, 60]]
    assert scores[0] > scores[1]


def test_later_spans_are_distinct_and_give_a_brief_event_its_turn():
    chances = {(0, 12): 0.4, (0, 11): 0.1, (30, 42): 0.3, (60, 62): 0.2}
    spans, scores = ranked_spans(table(64, chances), 3)
    assert spans.tolist() == [[0, 12], [60, 62], [30, 42]]
    assert scores[0] >= scores[1] > scores[2] == pytest.approx(0.3, abs=0.01)


def test_order_overrules_a_step_that_alone_would_go_elsewhere():
    steps = [table(40, {(2, 8): 0.4, (30, 36): 0.6}), table(40, {(15, 20): 1}), table(40, {(16, 19): 1})]
    spans, worth = ordered_spans(steps.__getitem__, np.array([3.0, 3, -3]))
    assert spans[:2].tolist() == [[2, 8], [15, 20]]
    assert (worth > 0.5).tolist() == [True, True, False]


@pytest.mark.parametrize("form", [SpanTable, RowGains, SpanList])
@pytest.mark.parametrize("seed", range(3))
def test_the_twin_agrees_with_the_operation(form, seed):
    rng, lengths = np.random.default_rng(seed), candidate_lengths(12)
    gains, skip, gap = rng.normal(-0.5, 1, (4, 12)), rng.normal(size=4), rng.random()
    starts, ends = np.moveaxis(candidates(12), -1, 0)
    sums = np.pad(gains.cumsum(1), [(0, 0), (1, 0)])
    tables = sums[:, ends.clip(max=12)] - sums[:, starts]
    of_spans, of_skips = jax.grad(
        lambda cost, skip: soft_dtw_spans(cost, lengths, skip=skip, gap=gap), (0, 1)
    )(-tables, skip)

    def scores(step):
        if form is SpanList:
            return SpanList(starts[ends <= 12], ends[ends <= 12], tables[step][ends <= 12], 12)
        return form((tables if form is SpanTable else gains)[step])

    found = list(posteriors(scores, skip, gap))
    holds = (starts[..., None] <= np.arange(12)) & (np.arange(12) < ends[..., None])
    np.testing.assert_allclose([step.kept for step in found], 1 - of_skips, atol=1e-4)
    np.testing.assert_allclose([step.coverage for step in found], np.tensordot(of_spans, holds), atol=1e-4)
    for step, expected in zip(found, np.asarray(of_spans), strict=True):
        (first, last), log_weights = step.voters.spans.T, step.voters.log_weights
        np.testing.assert_allclose(np.exp(log_weights), expected[last - first - 1, first], atol=1e-4)


def test_a_skipped_step_takes_only_the_room_between_its_neighbours():
    gains = np.full((5, 12), -4.0)
    gains[0, :3] = gains[2, 3:6] = gains[4, 10:] = 4
    gains[3, 7] = -3
    spans = spans_by_gains(gains, np.full(5, -2.0), 0)
    assert spans.tolist() == [[0, 3], [3, 3], [3, 6], [7, 8], [10, 12]]


def test_steps_that_outnumber_the_rows_share_them():
    spans = spans_by_gains(np.full((3, 1), 5.0), np.full(3, 5.0), 1)
    np.testing.assert_allclose(spans, [[0, 1 / 3], [1 / 3, 2 / 3], [2 / 3, 1]])


def test_long_sums_stay_exact():
    gains = np.full((2, 100_000), -50.0)
    gains[0, 70_000:70_004] = gains[1, 99_998:] = 50
    assert spans_by_gains(gains, np.zeros(2), 1).tolist() == [[70_000, 70_004], [99_998, 100_000]]


def test_doubtful_steps_happen_only_beside_sure_ones():
    assert listed_presence(np.array([-1.0, -0.5, -1.5])).max() < 0.5
    assert (listed_presence(np.array([-1.0, 4, -4])) > 0.5).tolist() == [True, True, False]
