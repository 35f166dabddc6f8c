import itertools

import numpy as np
import pytest

from tcjax.models.ordering import place_steps


def paths(steps, rows, start=0):
    """Every way to give steps ordered runs of rows, with None for a dropped step."""
    if not steps:
        yield ()
        return
    yield from ((None, *rest) for rest in paths(steps - 1, rows, start))
    for span in itertools.combinations(range(start, rows + 1), 2):
        yield from ((span, *rest) for rest in paths(steps - 1, rows, span[1]))


def log_weight(path, gains, drop_costs, gap_cost):
    edges = [0, *itertools.chain(*filter(None, path)), gains.shape[1]]
    gaps = sum(end > start for start, end in zip(edges[::2], edges[1::2], strict=True))
    terms = (gains[step, slice(*span)].sum() if span else -drop_costs[step] for step, span in enumerate(path))
    return sum(terms) - gap_cost * gaps


@pytest.mark.parametrize("seed", range(6))
def test_it_agrees_with_listing_every_path(seed):
    rng = np.random.default_rng(seed)
    gains, drop_costs, gap_cost = rng.normal(-1, 2, (3, 6)), rng.normal(-2, 1, 3), rng.random()
    weights = {path: np.exp(log_weight(path, gains, drop_costs, gap_cost)) for path in paths(3, 6)}
    chances = [sum(w for path, w in weights.items() if path[k]) / sum(weights.values()) for k in range(3)]

    spans, kept = place_steps(gains, drop_costs, gap_cost)
    np.testing.assert_allclose(kept, chances)
    likely = (kept > 0.5).tolist()
    best = max((path for path in weights if [bool(span) for span in path] == likely), key=weights.get)
    assert spans[likely].tolist() == [list(span) for span in best if span]
    assert np.all(np.diff(spans.ravel()) >= 0)


def test_a_dropped_step_takes_only_the_room_between_its_neighbours():
    gains = np.full((5, 12), -4.0)
    gains[0, :3] = gains[2, 3:6] = gains[4, 10:] = 4
    gains[3, 7] = -3
    spans, kept = place_steps(gains, np.full(5, -2.0), 0)
    assert spans.tolist() == [[0, 3], [3, 3], [3, 6], [7, 8], [10, 12]]
    assert (kept > 0.5).tolist() == [True, False, True, False, True]


def test_steps_that_outnumber_the_rows_share_them():
    spans, kept = place_steps(np.full((3, 1), 5.0), np.full(3, np.inf), 1)
    np.testing.assert_allclose(spans, [[0, 1 / 3], [1 / 3, 2 / 3], [2 / 3, 1]])
    np.testing.assert_allclose(kept, 1)


def test_long_sums_stay_exact():
    gains = np.full((2, 100_000), -50.0)
    gains[0, 70_000:70_004] = gains[1, 99_998:] = 50
    spans, kept = place_steps(gains, np.zeros(2), 1)
    assert spans.tolist() == [[70_000, 70_004], [99_998, 100_000]]
    np.testing.assert_allclose(kept, 1, rtol=1e-6)
