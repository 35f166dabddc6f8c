"""From the similarity of each frame to a sentence, to spans and probabilities.

Evidence is in SigLIP's logits. The constants were chosen on the tuning clips of `benchmarks/zero_shot.py`.
Nothing here looks for cuts: frames count together as far as they look alike and lie close in time.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Curve = Float[np.ndarray, " rows"]

_LOOK_WIDTH = 0.2  # the fall in cosine, and
_NEAR_SECONDS = 2.0  # the time, over which a neighbour's weight falls by a factor of e
_PEAK_SOFTNESS = 0.7  # a neighbourhood is nearly as good as its best frame
_SAMPLED_ROWS = 1024

# The log-odds of presence, by logistic regression on true and absent captions in videos of 1 to 20 clips.
_PER_EVIDENCE, _PER_LOG_LOOKS, _INTERCEPT = 0.53, -1.24, -3.1

_RESEMBLANCE = 120.0  # the evidence that a whole unit of cosine to the peak's frames is worth
_LEAST_GAIN, _MOST_GAIN = -4.0, 5.0  # so that no single frame ends a span or joins two


class Evidence(NamedTuple):
    """For one sentence, the mean evidence around each row, and its soft maximum up to the row's own."""

    mean: Curve
    peak: Curve


class Looks:
    """A video's rows, and how much they resemble one another."""

    def __init__(self, rows: Float[np.ndarray, "rows width"], row_seconds: float) -> None:
        self._rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
        self._row_seconds = row_seconds
        count, reach = len(rows), min(int(4 * _NEAR_SECONDS / row_seconds), len(rows) - 1, 64)
        self._neighbours = np.clip(np.arange(count)[:, None] + np.arange(-reach, reach + 1), 0, count - 1)
        weights = np.zeros(self._neighbours.shape)
        for step in range(reach + 1):
            cosines = np.einsum("rw,rw->r", self._rows[step:], self._rows[: count - step])
            alike = np.exp((cosines - 1) / _LOOK_WIDTH - step * row_seconds / _NEAR_SECONDS)
            weights[: count - step, reach + step] = weights[step:, reach - step] = alike
        self._weights = weights / weights.sum(1, keepdims=True)

    def evidence(self, direction: Float[np.ndarray, " width"]) -> Evidence:
        own = (self._rows @ direction).astype(np.float64)
        around = own[self._neighbours]
        best = np.where(self._weights > 0, around, -np.inf).max(1)
        shares = self._weights * np.exp((around - best[:, None]).clip(max=0) / _PEAK_SOFTNESS)
        peak = best + _PEAK_SOFTNESS * np.log(shares.sum(1))
        return Evidence((self._weights * around).sum(1), np.minimum(peak, own))

    def log_odds(self, peak: float | Curve) -> Curve:
        """That a sentence with this evidence happens. More to see makes a false match likelier."""
        return _PER_EVIDENCE * np.asarray(peak) + _PER_LOG_LOOKS * np.log(self._count) + _INTERCEPT

    def spans(self, evidence: Evidence) -> Iterator[tuple[int, int, float]]:
        """Disjoint runs of rows with their log-odds, best first. Each grows from the highest peak left."""
        free = np.ones(len(self._rows), bool)
        while free.any():
            seed = int(np.argmax(np.where(free, evidence.peak, -np.inf)))
            gains = np.where(free, self.gains(evidence.mean, seed), -np.inf)
            start, end = seed - _reach(gains[:seed][::-1]), seed + 1 + _reach(gains[seed + 1 :])
            free[start:end] = False
            yield start, end, float(self.log_odds(evidence.peak[seed]))

    def gains(self, evidence: Curve, seed: int) -> Curve:
        """How much nearer each row is to the event at `seed` than to the background, in evidence and looks.

        The background is the rows whose evidence falls well below the seed's. Where those are few, an
        imagined row that is unlike it in both stands in, so an event that fills the video is found whole.
        """
        near = np.exp(-2 * self._row_seconds * np.abs(self._neighbours[seed] - seed)) * (
            self._weights[seed] > 0
        )
        look = near.astype(np.float32) @ self._rows[self._neighbours[seed]]
        cosines, fall = self._rows @ look / max(np.linalg.norm(look), 1e-12), evidence[seed] - evidence
        allowed = 0.6 + 0.14 * evidence[seed] + 6.3 * np.sqrt((1 - cosines).clip(0))
        real, imagined = np.clip(0.5 + (fall - allowed) / 3, 0, 1), max(0.5, len(fall) / 200)
        background = np.append(real, imagined / (1 + (real.sum() / (10 * imagined)) ** 2))
        usual_fall = np.average(np.append(fall, 20), weights=background)
        usual_cosine = np.average(np.append(cosines, 0.2), weights=background)
        by_evidence = 0.75 * usual_fall - 2 - fall
        by_looks = cosines - (2 * usual_cosine + 1) / 3
        return np.clip(by_evidence + _RESEMBLANCE * by_looks, _LEAST_GAIN, _MOST_GAIN)

    @functools.cached_property
    def _count(self) -> float:
        """The number of different looks: rows that look the same count as one, however long they last."""
        rows = self._rows[:: -(-len(self._rows) // _SAMPLED_ROWS)]
        alike = np.exp((rows @ rows.T - 1) / _LOOK_WIDTH)
        return float(np.sum(1 / alike.sum(1).clip(1)))


def step_gains(evidence: Evidence) -> Curve:
    """For alignment, the log-odds that a row shows the step rather than background.

    The two meet between the step's peak and its usual evidence, and never where a frame shows nothing of it.
    """
    level = max(0.4 * (evidence.peak.max() + np.median(evidence.mean)) - 1.5, 1.0)
    return 0.6 * np.maximum(evidence.mean - level, -2.0)


def _reach(gains: Curve) -> int:
    """How many of these rows, from the first, have the largest sum."""
    return int(np.argmax(np.append(0, np.cumsum(gains))))
