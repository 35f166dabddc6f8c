import numpy as np
import pytest
from scipy import stats

from tcjax.sweeps.estimates import Sample, difference, estimate


def samples(values, rng):
    """From each seed's score on each video, with the same resamples for all seeds."""
    videos = values.shape[1]
    draws = values @ rng.multinomial(videos, np.full(videos, 1 / videos), 400).T / videos
    return {seed: Sample(row.mean(), draws[seed]) for seed, row in enumerate(values)}


def test_with_one_source_of_chance_it_is_students_interval():
    values = np.random.default_rng(0).normal(50, 10, 12)
    wanted = stats.t.ppf(0.975, 11) * stats.sem(values)
    of_seeds = estimate(samples(np.tile(values[:, None], 30), np.random.default_rng(0)), 30)
    of_videos = estimate(samples(values[None], np.random.default_rng(0)), 12)
    assert (of_seeds.margin, of_seeds.spread) == pytest.approx((wanted, values.std(ddof=1)))
    assert (of_videos.margin, of_videos.spread) == (pytest.approx(wanted, rel=0.1), None)


@pytest.mark.parametrize(("of_videos", "of_seeds", "of_both"), [(15, 0.5, 5), (10, 2, 10), (5, 5, 5)])
def test_three_seeds_cover_the_truth_about_95_times_in_100(of_videos, of_seeds, of_both):
    rng, hits = np.random.default_rng(0), []
    for _ in range(300):
        values = (
            rng.normal(0, of_videos, 20) + rng.normal(0, of_seeds, (3, 1)) + rng.normal(0, of_both, (3, 20))
        )
        found = estimate(samples(values, rng), 20)
        hits.append(abs(found.mean) <= found.margin)
    assert 0.89 <= np.mean(hits) <= 0.99


def test_a_difference_cancels_what_the_arms_share_and_uses_their_common_seeds():
    values = np.random.default_rng(0).normal(50, 10, (3, 20))
    ours, theirs = (
        samples(values + 2, np.random.default_rng(1)),
        samples(values[:2], np.random.default_rng(1)),
    )
    gap = difference(ours, theirs, 20)
    assert (gap.mean, gap.margin, list(gap.by_seed)) == (pytest.approx(2), pytest.approx(0, abs=1e-9), [0, 1])
    assert estimate(ours, 20).margin > 2
    assert difference(ours, {}, 20) is None


def test_one_video_gives_no_interval():
    assert estimate({0: Sample(50, np.full(10, 50.0))}, 1).margin is None
