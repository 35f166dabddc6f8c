"""Scores, their intervals and paired differences. Queries of one video are alike, so videos are resampled."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from tcjax.evaluation.consistency import with_absolute
from tcjax.evaluation.tallies import Tallies

RESAMPLES = 1000

Draws = dict[str, Float[np.ndarray, " draws"]]


def point_scores(tallies: Tallies) -> dict[str, float]:
    """Percentages to two decimals; 0 where nothing was possible. As in CON, absolutes use rounded factors."""
    rounded = {
        name: np.array([round(float(earned.sum() / possible.sum()) * 100, 2) if possible.any() else 0.0])
        for name, (earned, possible) in tallies.items()
    }
    return {name: round(value.item(), 2) for name, value in with_absolute(rounded).items()}


def resample(tallies: Tallies, videos: Sequence[str], seed: int) -> Draws:
    """Each score under `RESAMPLES` draws of the videos. The same videos and seed give the same draws."""
    counted = np.any([tally.possible > 0 for tally in tallies.values()], axis=0)
    numbers = {
        video: number for number, video in enumerate(sorted({videos[i] for i in counted.nonzero()[0]}))
    }
    groups, count = np.array([numbers.get(video, 0) for video in videos]), len(numbers)
    sums = np.array([np.bincount(groups, part, count) for tally in tallies.values() for part in tally])
    generator = np.random.default_rng(seed)
    weights = (np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    totals = np.array([sums @ weight.astype(np.float64) for weight in weights]).T
    earned, possible = totals[0::2], totals[1::2]
    scores = 100 * np.divide(earned, possible, out=np.full_like(earned, np.nan), where=possible > 0)
    return with_absolute(dict(zip(tallies, scores, strict=True)))


def intervals(draws: Draws) -> dict[str, tuple[float, float]]:
    """The central 95% of each score's draws, among those in which it was defined."""
    bounds = {name: np.percentile(values, [2.5, 97.5]) for name, values in _defined(draws).items()}
    return {name: (round(float(low), 2), round(float(high), 2)) for name, (low, high) in bounds.items()}


def p_values(differences: Draws) -> dict[str, float]:
    """Two-sided: twice the share of draws on the rarer side of zero."""
    rarer = {
        name: (min((values <= 0).sum(), (values >= 0).sum()) + 1) / (len(values) + 1)
        for name, values in _defined(differences).items()
    }
    return {name: round(min(1.0, 2 * float(share)), 3) for name, share in rarer.items()}


def _defined(draws: Draws) -> Draws:
    return {name: values[kept] for name, values in draws.items() if (kept := ~np.isnan(values)).any()}
