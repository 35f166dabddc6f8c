"""From a video's rows to its seconds, for every model."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from tcjax.timeline import Grounding, Moment, Video


def in_seconds(video: Video, rows: ArrayLike) -> np.ndarray:
    """Times that are counted in rows. None lies outside the video, whose last row may not be full."""
    return np.clip(np.asarray(rows, np.float64) * video.row_seconds, 0, video.duration)


def to_seconds(times: ArrayLike, video: Video, rows: int) -> np.ndarray:
    """The same, where parts of a row are parts of the time that it covers. It needs no features."""
    edges = np.minimum(np.arange(rows + 1) * (video.clip_seconds or video.duration / rows), video.duration)
    return np.interp(np.asarray(times, np.float64), np.arange(rows + 1), edges)


def row_edges(video: Video, stride: int = 1) -> Float[np.ndarray, " edges"]:
    """The times between every `stride` rows, with the start and the end."""
    rows = len(np.asarray(video.features))
    return in_seconds(video, np.append(np.arange(0, rows, stride), rows))


def moments(video: Video, spans: Float[np.ndarray, "n 2"], scores: Float[np.ndarray, " n"]) -> list[Moment]:
    """From spans in rows, less any that lies wholly past the video's end."""
    pairs = zip(in_seconds(video, spans).tolist(), scores.tolist(), strict=True)
    return [Moment(start, end, score) for (start, end), score in pairs if end > start]


def aligned(
    video: Video,
    spans: Float[np.ndarray, "steps 2"],
    scores: Sequence[float] | np.ndarray,
    relevance: Sequence[Float[np.ndarray, " rows"]],
    chances: Float[np.ndarray, " steps"],
) -> list[Grounding]:
    """One moment for each step, from its span in rows. A step with an empty one does not happen."""
    seconds = to_seconds(spans, video, len(np.asarray(video.features))).tolist()
    return [
        Grounding([Moment(start, end, float(score))], curve, probability=float(chance * (end > start)))
        for (start, end), score, curve, chance in zip(seconds, scores, relevance, chances, strict=True)
    ]
