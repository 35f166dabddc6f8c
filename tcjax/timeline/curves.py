"""Values along a video's rows, and their means over stretches of time.

Stretches are given in rows, where row `i` covers `i` to `i + 1`, and may begin or end within one.
"""

import math

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from tcjax.timeline.video import Video


def means_between(
    rows: Float[np.ndarray, "rows width"], starts: ArrayLike, ends: ArrayLike
) -> Float[np.ndarray, "stretches width"]:
    """The mean of each stretch, none of which may be empty. A row counts as far as it is covered."""
    sums = np.cumsum(rows, axis=0, dtype=np.float64)

    def up_to(times: ArrayLike) -> np.ndarray:
        row = np.minimum(np.floor(times).astype(int), len(rows) - 1)
        return sums[row] - (row + 1 - np.asarray(times))[:, None] * rows[row]

    return ((up_to(ends) - up_to(starts)) / np.subtract(ends, starts)[:, None]).astype(np.float32)


def in_segments(rows: Float[np.ndarray, "rows width"], count: int) -> Float[np.ndarray, "count width"]:
    """The means of `count` equal parts, however many rows there are."""
    edges = np.linspace(0, len(rows), count + 1)
    return means_between(rows, edges[:-1], edges[1:])


def span_mean(curves: Float[np.ndarray, "curves rows"], video: Video, start: float, end: float) -> np.ndarray:
    """Each curve's mean from `start` to `end`, in seconds. An empty span has the value of its row."""
    rows = curves.shape[1]
    first, last = np.divide([start, end], video.clip_seconds or video.duration / rows).clip(0, rows)
    within = curves[:, min(int(first), rows - 1) : max(math.ceil(last), int(first) + 1)]
    if within.shape[1] == 1:
        return within[:, 0]
    return means_between(within.T, [first % 1], [last - int(first)])[0]
