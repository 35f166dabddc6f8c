"""A page with a video, and on its timeline what a model said about it."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image

from tcjax.report.document import Table
from tcjax.report.pages import render
from tcjax.report.preview import picture_url, preview
from tcjax.timeline import Grounding, Span, Video
from tcjax.timeline.clock import format_clock

_COLUMNS = 1000  # of a curve or the matrix
_HEAT = np.array([(17, 24, 48), (40, 70, 160), (45, 170, 190), (190, 240, 170)])
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MOST_TICKS, _MOST_NUMBERS = 9, 12  # that fit along the ruler, and down the matrix


@dataclasses.dataclass(frozen=True)
class Lane:
    """A sentence with its answer. `status` is shown beside it, such as "seems absent"."""

    sentence: str
    grounding: Grounding
    status: str = ""


def video_page(
    video: Video,
    model: str,
    lanes: Sequence[Lane],
    window: Span | None = None,
    *,
    aligned: bool = False,
    ranking: Table | None = None,
) -> str:
    """The page, which holds no more of the video than `window`.

    Lanes that are `aligned` steps also get their matrix, if the model has relevance curves.
    """
    steps = [lane.grounding for lane in lanes]
    return render(
        "video.html",
        title=video.path.name if video.path else video.id,
        heading=f"{format_clock(video.duration)} long, answered by {model}",
        tables=[ranking] if ranking else [],
        notes=[],
        video=video,
        preview=preview(video.path, window) if video.path else None,
        matrix=_matrix(video, steps) if aligned and all(s.relevance is not None for s in steps) else None,
        ticks=_ticks(video.duration),
        lanes=lanes,
        aligned=aligned,
        columns=_COLUMNS,
        outline=_outline,
    )


def _ticks(duration: float) -> list[tuple[float, str]]:
    """Each tick's place, as a share of the ruler, and its label. The last leaves room for that."""
    step = next((step for step in _TICK_SECONDS if duration / step <= _MOST_TICKS), duration / 6)
    times = np.arange(0, duration * 0.96, step).tolist()
    return [(time / duration, format_clock(time).removesuffix(".0" if step >= 1 else "")) for time in times]


def _columns(video: Video, relevance: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " columns"]:
    """The curve at even times. A column has the highest of its rows, so that a brief event stays in sight."""
    seconds = video.clip_seconds or video.duration / len(relevance)
    rows = (np.arange(_COLUMNS) * video.duration / _COLUMNS / seconds).astype(int)
    return np.maximum.reduceat(np.clip(relevance, 0, 1), rows.clip(0, len(relevance) - 1))


def _outline(video: Video, relevance: Float[np.ndarray, " rows"]) -> str:
    """The curve as the points of a polygon, which closes outside a drawing that is 100 high."""
    heights = np.round(96 - 88 * _columns(video, relevance)).astype(int).tolist()
    points: list[str] = []
    column = 0
    for height, run in itertools.groupby(heights):
        width = len(list(run))
        inset = min(width / 2, _COLUMNS * (video.clip_seconds or 0) / video.duration / 2)  # to a row's middle
        points += dict.fromkeys(f"{x:.1f},{height}" for x in (column + inset, column + width - inset))
        column += width
    return f"-9,110 -9,{heights[0]} {' '.join(points)} {_COLUMNS + 9},{heights[-1]} {_COLUMNS + 9},110"


def _matrix(video: Video, steps: Sequence[Grounding]) -> dict[str, object]:
    """The steps' curves as one picture, the alignment path as SVG coordinates, and the rows' labels."""
    values = np.stack([_columns(video, np.asarray(step.relevance)) for step in steps])
    colours = np.stack([np.interp(values, np.linspace(0, 1, len(_HEAT)), channel) for channel in _HEAT.T], -1)
    runs = [
        [f"{time / video.duration * _COLUMNS:.1f},{row + 0.5}" for time in step.moments[0].span]
        for row, step in enumerate(steps)
        if step.present
    ]
    every = math.ceil(len(steps) / _MOST_NUMBERS)
    return {
        "heat": picture_url(Image.fromarray(colours.astype(np.uint8)), "png"),
        "jumps": " ".join(itertools.chain(*runs)),
        "runs": " ".join(f"M{start} L{end}" for start, end in runs),
        "numbers": ["" if row % every else row + 1 for row in range(len(steps))],
    }
