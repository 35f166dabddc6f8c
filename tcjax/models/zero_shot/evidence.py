"""How much each frame shows of a sentence, how similar the frames are, and where the cuts are.

Evidence is in SigLIP's logits. The constants were chosen on the tuning data of the accuracy benchmarks.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

Curve = Float[np.ndarray, " rows"]

# Evidence is smoothed by an edge-preserving filter, whose weights fall by a factor of e over each of these.
_COSINE_BANDWIDTH, _SECONDS_BANDWIDTH = 0.2, 2.0
_TEMPERATURE = 0.7  # of the soft maximum over a row's neighbours
_SAMPLED_ROWS = 256

# The log-odds of presence, by logistic regression on true and absent sentences in natural and joined videos.
_PER_PEAK, _PER_LOG_DIVERSITY, _INTERCEPT = 0.41, -0.42, -3.6

# A cut is a fall in cosine well above the mean of those around it.
_LEAST_CUT, _CUT_PER_MEAN, _CUT_RADIUS = 0.1, 2.5, 6

# A step's gains. A row is background if its evidence falls further below the peak's than is allowed.
_ALLOWED_FALL, _FALL_PER_PEAK, _FALL_PER_DISTANCE, _FALL_RAMP = 0.6, 0.14, 6.3, 3.0
_PRIOR_FALL, _PRIOR_COSINE = 20.0, 0.2  # of the background, where a video has little
_PER_SIMILARITY = 120.0  # logits for each unit of cosine with the peak's frames
_LEAST_GAIN, _MOST_GAIN = -4.0, 5.0  # so that no single frame ends a span or joins two


class Evidence(NamedTuple):
    """For one sentence: each row's own evidence, the mean around it, and the soft maximum up to its own."""

    own: Curve
    mean: Curve
    peak: Curve


def presence(peak: Any, diversity: float) -> Any:
    """The log-odds that a sentence happens. A varied video has more false matches."""
    return _PER_PEAK * peak + _PER_LOG_DIVERSITY * np.log(diversity) + _INTERCEPT


class Frames:
    """A video's rows, and their similarity to one another.

    Attributes:
        rows: At unit length.
        changes: The fall in cosine across each edge between rows; 0 at the two ends.
    """

    def __init__(self, rows: Float[np.ndarray, "rows width"], row_seconds: float) -> None:
        lengths = np.sqrt(np.vecdot(rows, rows))[:, None]
        self.rows = rows if np.allclose(lengths, 1) else rows / lengths.clip(1e-12)
        self.row_seconds = row_seconds
        self.changes = np.pad(1 - np.vecdot(self.rows[1:], self.rows[:-1]), 1).clip(0)
        count, reach = len(rows), min(int(4 * _SECONDS_BANDWIDTH / row_seconds), len(rows) - 1, 64)
        around = np.arange(count)[:, None] + np.arange(-reach, reach + 1)
        self._neighbours = around.clip(0, count - 1)
        path = np.cumsum(
            self.changes[:-1] / _COSINE_BANDWIDTH + row_seconds / _SECONDS_BANDWIDTH, dtype=np.float64
        )
        weights = np.exp(-np.abs(path[self._neighbours] - path[:, None])) * (around == self._neighbours)
        self._weights = weights / weights.sum(1, keepdims=True)

    def evidence(self, direction: Float[np.ndarray, " width"]) -> Evidence:
        own = (self.rows @ direction).astype(np.float64)
        around = own[self._neighbours]
        best = np.where(self._weights > 0, around, -np.inf).max(1)
        shares = self._weights * np.exp((around - best[:, None]).clip(max=0) / _TEMPERATURE)
        peak = best + _TEMPERATURE * np.log(shares.sum(1))
        return Evidence(own, (self._weights * around).sum(1), np.minimum(peak, own))

    def log_odds(self, peak: float | Curve) -> Any:
        """That the sentence happens where it has this much evidence."""
        return presence(peak, self.diversity)

    @functools.cached_property
    def cuts(self) -> Bool[np.ndarray, " rows+1"]:
        nearby = np.convolve(np.pad(self.changes, _CUT_RADIUS), np.ones(2 * _CUT_RADIUS + 1), "valid")
        return self.changes > _LEAST_CUT + _CUT_PER_MEAN * (nearby - self.changes) / (2 * _CUT_RADIUS)

    @functools.cached_property
    def diversity(self) -> float:
        """The effective number of distinct frames: similar rows count as one, however long they last."""
        rows = self.rows[:: -(-len(self.rows) // _SAMPLED_ROWS)]
        kernel = np.exp((rows @ rows.T - 1) / _COSINE_BANDWIDTH)
        return float(np.sum(1 / kernel.sum(1).clip(1)))

    def similarity(self, seed: int) -> Curve:
        """Each row's cosine with the frames around `seed`."""
        centroid = self._weights[seed].astype(np.float32) @ self.rows[self._neighbours[seed]]
        return self.rows @ centroid / max(np.linalg.norm(centroid), 1e-12)

    def gains(self, evidence: Curve, seed: int) -> Curve:
        """How much nearer each row is to the event at `seed` than to the background.

        The background is the rows whose evidence falls well below the seed's. Where those are few, a prior
        of low evidence and low similarity stands in, so an event that fills the video is found whole.
        """
        cosines, fall = self.similarity(seed), evidence[seed] - evidence
        distances = np.sqrt((1 - cosines).clip(0))
        allowed = _ALLOWED_FALL + _FALL_PER_PEAK * evidence[seed] + _FALL_PER_DISTANCE * distances
        observed, prior = np.clip(0.5 + (fall - allowed) / _FALL_RAMP, 0, 1), max(0.5, len(fall) / 200)
        background = np.append(observed, prior / (1 + (observed.sum() / (10 * prior)) ** 2))
        usual_fall = np.average(np.append(fall, _PRIOR_FALL), weights=background)
        usual_cosine = np.average(np.append(cosines, _PRIOR_COSINE), weights=background)
        by_evidence = 0.75 * usual_fall - 2 - fall
        by_similarity = cosines - (2 * usual_cosine + 1) / 3
        return np.clip(by_evidence + _PER_SIMILARITY * by_similarity, _LEAST_GAIN, _MOST_GAIN)


def step_gains(evidence: Evidence) -> Curve:
    """For alignment, the log-odds that a row shows the step rather than background.

    The two meet between the step's peak and its usual evidence, and never where a frame shows nothing of it.
    """
    level = max(0.4 * (evidence.peak.max() + np.median(evidence.mean)) - 0.7, 2.2)
    return 0.6 * np.maximum(evidence.mean - level, -2.0)
