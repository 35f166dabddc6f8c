"""Soft-DTW between ordered sentences and a video, from any model's relevance curves.

A cell costs 4 (1 - relevance). For the dual encoder that is TCP's squared distance between unit vectors.
"""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from tcjax import ops
from tcjax.decoding.seconds import to_seconds
from tcjax.timeline import Video
from tcjax.timeline.curves import in_segments

GAMMA = 0.5  # as in training
_SEGMENTS, _SENTENCES = 64, 32  # sizes are multiples of these, so that compilations are few

Curves = Float[np.ndarray, "sentences rows"]


def paragraph_costs(curves: Curves, paragraphs: Sequence[Sequence[int]]) -> Float[np.ndarray, " paragraphs"]:
    """What each paragraph, given as indices of curves, costs on this video.

    A longer video has longer paths, and more of them. So all are first pooled to one number of segments.
    """
    lengths = [len(paragraph) for paragraph in paragraphs]
    costs = _costs(curves, max(lengths))
    index = np.zeros((len(paragraphs), max(lengths)), int)
    for row, paragraph in zip(index, paragraphs, strict=True):
        row[: len(paragraph)] = paragraph
    sizes = np.array([(length, costs.shape[1]) for length in lengths])
    return np.asarray(ops.soft_dtw(costs[index], gamma=GAMMA, lengths=sizes))


def step_edges(curves: Curves, video: Video) -> Float[np.ndarray, " edges"]:
    """The times between the steps, which fill the video. Each gets the time that it is expected to hold."""
    costs = _costs(curves, len(curves))
    padded = np.pad(costs, [(0, -len(costs) % _SENTENCES), (0, 0)])
    alignment = ops.soft_dtw_alignment(padded, gamma=GAMMA, lengths=np.array(costs.shape))
    visits = np.asarray(alignment, np.float64)[: len(costs)]
    shares = (visits / visits.sum(0)).mean(1)
    return to_seconds(np.append(0, np.cumsum(shares)) * curves.shape[1], video, curves.shape[1])


def _costs(curves: Curves, steps: int) -> Float[np.ndarray, "sentences segments"]:
    """There are at least two segments for each step."""
    return 4 * (1 - in_segments(curves.T, _SEGMENTS * math.ceil(2 * steps / _SEGMENTS)).T)
