"""What a video's frames say of each span: whether it is bounded by cuts, stands out, and shows a sentence.

`weights.py` says what each term counts for. Every one is the same if the video runs backwards.
"""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float

from tcjax.decoding.evidence import Curve
from tcjax.decoding.lattice import Lattice, PerSpan, Terms, weighted
from tcjax.decoding.scores import Edges
from tcjax.models.answering import sigmoid
from tcjax.models.zero_shot import weights

_USUAL_SECONDS, _LEAST_SECONDS = 7.0, 1.0  # of an event within a scene
_CONTEXT_SECONDS, _NEAR_SECONDS = 25.0, 3.0  # on each side of a row, or of an edge
_STEEP = 4.0, 8.0  # logits from one row to the next
_SKETCH_WIDTH = 64
_SPANS_AT_ONCE = 1 << 11


def presence_terms(logits: Any, seconds: float) -> Terms:
    """A longer video has more false matches."""
    return {"constant": 1.0, "peak": logits, "log seconds": np.log(np.clip(seconds, _NEAR_SECONDS, None))}


def presence(logits: Any, seconds: float) -> Any:
    """The log-odds that a sentence happens, from its logit in the best frames."""
    return weighted(weights.SEEN, presence_terms(logits, seconds))


class Frames:
    """A video's rows, and their similarity to one another.

    Attributes:
        rows: At unit length.
        changes: The fall in cosine across each edge between rows; 0 at the two ends.
    """

    def __init__(self, rows: Float[np.ndarray, "rows width"], row_seconds: float) -> None:
        lengths = np.sqrt(np.vecdot(rows, rows))[:, None]
        self.rows = rows if np.allclose(lengths, 1) else rows / lengths.clip(1e-12)
        self.row_seconds, self.seconds = row_seconds, len(rows) * row_seconds
        self.changes: Edges = np.pad(1 - np.vecdot(self.rows[1:], self.rows[:-1]), 1).clip(0)

    def logits(self, direction: Float[np.ndarray, " width"]) -> Curve:
        return (self.rows @ direction).astype(np.float64)

    def odds(self, logits: Curve) -> Curve:
        """As `Evidence.odds`."""
        return presence(self.smoothed(logits), self.seconds)

    def smoothed(self, logits: Curve) -> Curve:
        return self._around(logits, 1.0)

    @functools.cached_property
    def lattice(self) -> Lattice:
        return Lattice(self.changes)

    @functools.cached_property
    def bounds(self) -> Edges:
        """From 0 to 1, how far each edge begins a new scene: nothing just after is like what came before."""
        reach, unlike = max(1, round(_NEAR_SECONDS / self.row_seconds)), np.zeros(len(self.changes))
        for edge in np.flatnonzero(self.changes > 0.1):
            unlike[edge] = (
                1 - (self.rows[max(edge - reach, 0) : edge] @ self.rows[edge : edge + reach].T).max()
            )
        unlike[[0, -1]] = 1
        return np.interp(unlike, [0.1, 0.3], [0, 1])

    @functools.cached_property
    def scene_edges(self) -> np.ndarray:
        return np.flatnonzero(self.bounds > 0.5)

    def scores(self, logits: Curve) -> PerSpan:
        """The log-probability of each span of the lattice, up to a constant."""
        return self._prior + weighted(weights.FRAMES, self.sentence_terms(logits))

    @functools.cached_property
    def _prior(self) -> PerSpan:
        return self.log_counts + weighted(weights.FRAMES, self.video_terms())

    @functools.cached_property
    def log_counts(self) -> PerSpan:
        return self.lattice.log_counts(np.maximum(self.bounds, self._cuts))

    def video_terms(self) -> Terms:
        """Those that need no sentence."""
        spans, cuts = self.lattice, self._cuts
        outer = np.zeros(len(cuts))
        outer[[0, -1]] = 1
        sketch = self._sketch
        novelty = np.square(sketch - self._around(sketch, _CONTEXT_SECONDS)).sum(1)
        return {
            "open ends": spans.at_ends(outer),
            "whole video": spans.lengths == spans.rows,
            "cuts": spans.at_ends(cuts),
            "coherence": self._coherence(),
            "novelty": spans.means(self._against_the_usual(novelty)),
            "motion": spans.means(self._against_the_usual(self._around(self._motion, 1.0))),
        }

    def sentence_terms(self, logits: Curve) -> Terms:
        """Logits tell scenes apart. Within a scene they vary little, and are taken in units of that."""
        spans, smooth = self.lattice, self.smoothed(logits)
        size, mean = spans.lengths * self.row_seconds / _USUAL_SECONDS, spans.means(logits)
        log_size = np.log(size.clip(_LEAST_SECONDS / _USUAL_SECONDS))
        # A span is closed by a new scene, or by a steep fall in the logit. If so, it may have any length.
        rise = np.pad(np.diff(logits), 1)
        up, down = (np.interp(way * rise, _STEEP, [0, 1]) for way in (1, -1))
        closed = np.maximum(self.bounds, up)[spans.starts] * np.maximum(self.bounds, down)[spans.ends]
        long_scene = closed * (1 + np.tanh(2 * (log_size - np.log(2)))) / 2

        shown = np.minimum((logits - 0.6 * smooth.max()) / 2, presence(logits, self.seconds))
        in_video = (logits - logits.mean()) / np.hypot(logits.std(), 0.5)
        before = np.pad(np.maximum.accumulate(smooth), (2, 0), constant_values=-np.inf)
        after = np.pad(np.maximum.accumulate(smooth[::-1])[::-1], (0, 2), constant_values=-np.inf)
        return {
            "odd length": (1 - closed) * np.hypot(log_size, 0.5),
            "ends within a loop": (self._loops * (1 - up))[spans.starts]
            + (self._loops * (1 - down))[spans.ends],
            "long scene": long_scene,
            "long scene that shows it": long_scene * np.tanh((mean - 8) / 5),
            "soft maximum": 2 * np.log(spans.means(np.exp((logits - logits.max()) / 2)).clip(1e-9)),
            "rows that show it": spans.means(np.tanh(shown)).clip(0) * size,
            "rows that lack it": np.log1p(
                spans.sums((smooth.max() / 2 - 2 - logits).clip(0)).clip(0) * self.row_seconds
            ),
            "rise in the video": spans.means(in_video) * np.sqrt(size),
            "better elsewhere": np.tanh((np.maximum(before[spans.starts], after[spans.ends + 1]) - mean) / 2),
        }

    @functools.cached_property
    def _motion(self) -> Curve:
        return np.convolve(self.changes * (1 - self._cuts), [0.5, 0.5], "valid")

    @functools.cached_property
    def _cuts(self) -> Edges:
        """From 0 to 1: a change far above those around it. A repeated frame is no sign of a steady camera."""
        reach = max(1, round(2 * _NEAR_SECONDS / self.row_seconds))

        def nearby(values: Edges) -> Edges:
            return np.convolve(np.pad(values, reach), np.ones(2 * reach + 1), "valid") - values

        usual = nearby(self.changes.clip(max=0.2)) / nearby(1.0 * (self.changes > 1e-5)).clip(1)
        return sigmoid((self.changes - 0.1 - 2 * usual) / 0.04) * (self.changes > 1e-5)

    def _around(self, values: Float[np.ndarray, "rows ..."], seconds: float) -> Float[np.ndarray, "rows ..."]:
        """The mean within `seconds` of each row, in its own scene."""
        rows, reach = np.arange(len(values)), int(seconds / self.row_seconds)
        scene = np.searchsorted(self.scene_edges, rows, "right")
        first = np.maximum(rows - reach, self.scene_edges[scene - 1])
        stop = np.minimum(rows + reach + 1, self.scene_edges[scene])
        running = np.cumulative_sum(values, axis=0, dtype=np.float64, include_initial=True)
        return ((running[stop] - running[first]).T / (stop - first)).T

    def _against_the_usual(self, curve: Curve) -> Curve:
        """Bounded, so that a flicker in a still picture is no event."""
        return np.tanh(curve / (self._around(curve, _CONTEXT_SECONDS) + 0.005) / 2)

    @functools.cached_property
    def _sketch(self) -> Float[np.ndarray, "rows few"]:
        """The rows in fewer dimensions, at about the same distances from each other."""
        if (width := self.rows.shape[1]) <= _SKETCH_WIDTH:
            return self.rows
        return self.rows @ _projection(width)

    @functools.cached_property
    def _loops(self) -> Edges:
        """From 0 to 1, how far the frames beside an edge come again on its other side, as in a still."""
        count, sketch = len(self.rows), self._sketch
        near, far = (
            max(1, round(seconds / self.row_seconds)) for seconds in (_NEAR_SECONDS, _CONTEXT_SECONDS)
        )
        same = 0.001 + 0.2 * self._around(self._motion, _NEAR_SECONDS)
        returns, returned = np.zeros((2, count), bool)
        for lag in range(min(near, count // 2) or 1, min(far + 1, count)):
            step = sketch[lag:] - sketch[:-lag]
            equal = np.vecdot(step, step) / 2 < np.minimum(same[lag:], same[:-lag])
            returns[:-lag] |= equal
            returned[lag:] |= equal
        return np.pad(np.maximum(self._around(returns, 1.0)[:-1], self._around(returned, 1.0)[1:]) ** 2, 1)

    def _coherence(self) -> PerSpan:
        """The mean cosine between two frames of a span."""
        spans, centred = self.lattice, self._sketch - self._sketch.mean(0)
        running = np.cumulative_sum(centred, axis=0, dtype=np.float64, include_initial=True).astype(
            np.float32
        )
        parts = (
            slice(first, first + _SPANS_AT_ONCE) for first in range(0, len(spans.starts), _SPANS_AT_ONCE)
        )
        totals = (running.take(spans.ends[part], 0) - running.take(spans.starts[part], 0) for part in parts)
        squares = np.concatenate([np.vecdot(total, total) for total in totals]) / spans.lengths**2
        return 1 - (spans.means(np.vecdot(centred, centred)) - squares)


@functools.cache
def _projection(width: int) -> Float[np.ndarray, "width few"]:
    signs = np.random.RandomState(0).choice([-1, 1], (width, _SKETCH_WIDTH))  # whose stream never changes
    return (signs / _SKETCH_WIDTH**0.5).astype(np.float32)
