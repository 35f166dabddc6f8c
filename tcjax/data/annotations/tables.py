"""Plain tables of video, start, end and sentence, and tables of durations."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from tcjax.data import fields, files
from tcjax.data.annotations.benchmarks import note_duration
from tcjax.data.annotations.queries import Annotations, Query
from tcjax.data.annotations.spreadsheet import read_sheet, time_reader
from tcjax.data.fields import at, required
from tcjax.errors import InputError
from tcjax.timeline import Span

_HEADINGS = {
    "video": (
        "video",
        "videoid",
        "vid",
        "videoname",
        "videofile",
        "filename",
        "file",
        "clip",
        "clipid",
        "id",
    ),
    "start": ("start", "starttime", "begin", "from"),
    "end": ("end", "endtime", "stop", "stoptime", "to"),
    "sentence": ("sentence", "query", "caption", "description", "text"),
    "duration": ("videoduration", "videolength", "duration", "length"),
    "answer": ("answer", "response", "output", "prediction"),
}


class Row(NamedTuple):
    line: int
    video: str
    sentence: str
    span: Span | None
    duration: float | None
    answer: str | None


def read_rows(content: str) -> list[Row]:
    """The rows of a table of annotations or of predictions."""
    sheet = read_sheet(content, _HEADINGS, ("video", "sentence"), ("video", "start", "end", "sentence"))
    timed = [name for name in ("start", "end") if name in sheet.columns]
    if len(timed) == 1 or (not timed and any(re.search("start|end|time", h, re.I) for h in sheet.others)):
        found = fields.some([*timed, *sheet.others])
        raise InputError(f"expected the columns 'start' and 'end', in seconds or mm:ss; found {found}")
    seconds = time_reader(
        [row.get(name, "") for _, row in sheet.rows for name in ("start", "end", "duration")]
    )
    rows = []
    for line, cells in sheet.rows:
        with at(f"line {line}"):
            labelled = any(cells[name] for name in timed)
            rows.append(
                Row(
                    line,
                    required(cells, "video", fields.video_id),
                    required(cells, "sentence", fields.words),
                    Span(required(cells, "start", seconds), required(cells, "end", seconds))
                    if labelled
                    else None,
                    required(cells, "duration", seconds) if cells.get("duration") else None,
                    cells.get("answer"),
                )
            )
    return rows


def annotations(path: Path, content: str) -> Annotations:
    rows = read_rows(content)
    durations: dict[str, float] = {}
    # A column called "duration" is often the event's, which says nothing about the video.
    if not all(row.span and math.isclose(row.duration or 0, row.span.length, abs_tol=0.11) for row in rows):
        for row in rows:
            with at(f"line {row.line}: 'duration'"):
                note_duration(
                    durations, row.video, None if row.duration is None else fields.positive(row.duration)
                )
    queries = [Query(row.video, row.sentence, (row.span,) if row.span else ()) for row in rows]
    return Annotations(path, "table", queries, durations)


def read_durations(path: str | Path) -> dict[str, float]:
    """Each video's length in seconds, from Charades' CSV or any table of video and duration."""
    content = files.read_text(Path(path))
    durations: dict[str, float] = {}
    with at(path):
        columns = ("video", "duration")
        sheet = read_sheet(content, {name: _HEADINGS[name] for name in columns}, columns, columns)
        seconds = time_reader([cells["duration"] for _, cells in sheet.rows])
        for line, cells in sheet.rows:
            with at(f"line {line}"):
                duration = required(cells, "duration", lambda cell: fields.positive(seconds(cell)))
                note_duration(durations, required(cells, "video", fields.video_id), duration)
        if not durations:
            raise InputError("the table has no rows")
    return durations
