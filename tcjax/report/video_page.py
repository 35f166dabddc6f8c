"""A page with a video, and on its timeline what a model said about it."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image

from tcjax.report import markup
from tcjax.report.document import Table
from tcjax.report.markup import Markup, tag
from tcjax.report.preview import picture_url, preview
from tcjax.report.spans import clock, during
from tcjax.timeline import Grounding, Moment, Video

_COLUMNS = 1000  # of a curve or the matrix
_HEAT = np.array([(17, 24, 48), (40, 70, 160), (45, 170, 190), (190, 240, 170)])
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)


@dataclasses.dataclass(frozen=True)
class Lane:
    """A sentence with its answer. `status` is shown beside it, such as "seems absent"."""

    sentence: str
    grounding: Grounding
    status: str = ""


def video_page(
    video: Video, model: str, lanes: Sequence[Lane], *, aligned: bool = False, ranking: Table | None = None
) -> str:
    """The page. Lanes that are `aligned` steps also get their matrix, if the model has relevance curves."""
    shown = preview(video.path) if video.path else None
    panels = []
    if shown:
        player = tag("video", src=shown.video, controls="", playsinline="", preload="auto")
        panels.append(tag("section", player, shown.note and tag("p", shown.note), class_="player"))
    if aligned and all(lane.grounding.relevance is not None for lane in lanes):
        panels.append(_matrix(video, [lane.grounding for lane in lanes]))
    hint = "Click a span to go there. Tab and Enter do the same; K plays or pauses, and J and L skip 5 s."
    timeline = markup.section(
        "Timeline",
        _ruler(video.duration, shown.stills if shown else []),
        (_lane(video, lane, number if aligned else None) for number, lane in enumerate(lanes, 1)),
        tag("p", hint if shown else "The model was given features, so there is no video to show."),
    )
    return markup.page(
        video.path.name if video.path else video.id,
        f"{clock(video.duration)} long, answered by {model}",
        tag("div", panels, class_="panels") if panels else None,
        timeline,
        markup.table(ranking) if ranking else None,
        script=bool(shown),
    )


def _ruler(duration: float, stills: Sequence[str]) -> Markup:
    step = next((step for step in _TICK_SECONDS if duration / step <= 9), duration / 6)
    ticks = (
        tag("span", clock(time).removesuffix(".0" if step >= 1 else ""), style=f"left:{time / duration:.3%}")
        for time in np.arange(0, duration * 0.96, step).tolist()
    )
    film = None
    if stills:
        slider = tag("input", type="range", max=duration, step="any", value=0, aria_label="Position")
        film = tag("div", (tag("img", src=still, alt="") for still in stills), slider, class_="film track")
    now = tag("div", clock(0) if stills else None, id="now")
    return tag("div", now, tag("div", tag("div", ticks, class_="ticks"), film), class_="lane")


def _lane(video: Video, lane: Lane, number: int | None) -> Markup:
    grounding = lane.grounding
    facts = [during(moment.span) for moment in grounding.moments[:1] if grounding.present or number is None]
    facts += [] if grounding.probability is None else [f"{grounding.probability:.0%}"]
    label = [
        tag("div", f"{number}. " if number else None, tag("bdi", lane.sentence), class_="sentence"),
        tag("small", " · ".join(facts), tag("em", lane.status) if lane.status else None),
        tag("small", tag("q", grounding.text)) if grounding.text is not None else None,
    ]
    spans = [
        _span(moment, rank, lane.sentence, video.duration)
        for rank, moment in enumerate(grounding.moments)
        if moment.end > moment.start
    ]
    track = tag("div", _curve(video, grounding.relevance), spans, class_="track")
    return tag("div", tag("div", label), track, class_="lane" if grounding.present else "lane absent")


def _span(moment: Moment, rank: int, sentence: str, duration: float) -> Markup:
    what = f"{during(moment.span)}, score {moment.score:.2f}"
    return tag(
        "button",
        class_="span other" if rank else "span",
        style=markup.placed(moment.span, duration),
        data_start=moment.start,
        data_end=moment.end,
        title=what,
        aria_label=f"{sentence}: {'alternative, ' if rank else ''}{what}",
    )


def _columns(video: Video, relevance: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " columns"]:
    """The curve at even times. A column has the highest of its rows, so that a brief event stays in sight."""
    seconds = video.clip_seconds or video.duration / len(relevance)
    rows = (np.arange(_COLUMNS) * video.duration / _COLUMNS / seconds).astype(int)
    return np.maximum.reduceat(np.clip(relevance, 0, 1), rows.clip(0, len(relevance) - 1))


def _curve(video: Video, relevance: Float[np.ndarray, " rows"] | None) -> Markup | None:
    if relevance is None:
        return None
    heights = np.round(96 - 88 * _columns(video, relevance)).astype(int).tolist()
    points: list[str] = []
    column = 0
    for height, run in itertools.groupby(heights):
        width = len(list(run))
        inset = min(width / 2, _COLUMNS * (video.clip_seconds or 0) / video.duration / 2)  # to a row's middle
        points += dict.fromkeys(f"{x:.1f},{height}" for x in (column + inset, column + width - inset))
        column += width
    outline = f"-9,110 -9,{heights[0]} {' '.join(points)} {_COLUMNS + 9},{heights[-1]} {_COLUMNS + 9},110"
    return _drawing(tag("polygon", points=outline), 100, "The similarity over time", "curve")


def _matrix(video: Video, steps: Sequence[Grounding]) -> Markup:
    values = np.stack([_columns(video, np.asarray(step.relevance)) for step in steps])
    colours = np.stack([np.interp(values, np.linspace(0, 1, len(_HEAT)), channel) for channel in _HEAT.T], -1)
    heat = tag("img", src=picture_url(Image.fromarray(colours.astype(np.uint8)), "png"), alt="")
    runs = [
        [f"{time / video.duration * _COLUMNS:.1f},{row + 0.5}" for time in step.moments[0].span]
        for row, step in enumerate(steps)
        if step.present
    ]
    path = [
        tag("polyline", points=" ".join(itertools.chain(*runs)), class_="jumps"),
        tag("path", d=" ".join(f"M{start} L{end}" for start, end in runs), class_="runs"),
    ]
    every = -(-len(steps) // 12)
    numbers = (tag("span", None if row % every else str(row + 1)) for row in range(len(steps)))
    drawing = _drawing(path, len(steps), "Each step's similarity over time, with the path", "path")
    return markup.section(
        "Alignment",
        tag("div", tag("div", numbers, class_="numbers"), tag("div", heat, drawing, class_="track")),
        tag("p", "Steps run down and time across; brighter is more similar. The line is the path."),
        class_="matrix",
    )


def _drawing(content: markup.Content, height: int, label: str, kind: str) -> Markup:
    box = {"viewBox": f"0 0 {_COLUMNS} {height}", "preserveAspectRatio": "none"}
    return tag("svg", content, **box, role="img", aria_label=label, class_=kind)
