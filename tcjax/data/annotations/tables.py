"""Plain tables of video, start, end and sentence."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tcjax.data.annotations import times
from tcjax.data.annotations.benchmarks import note_duration
from tcjax.data.annotations.queries import Annotations, Query, check_splits
from tcjax.data.annotations.spreadsheet import Content, Headings, Sheet, heading_key, read_sheets
from tcjax.data.annotations.times import Hints
from tcjax.errors import InputError
from tcjax.io import fields
from tcjax.io.fields import at, quote, required
from tcjax.timeline import Span

_PATHS = ("videopath", "filepath", "path")
_TRUTH = ("gt", "true", "gold", "label", "target", "groundtruth")


def edge_spellings(edge: str, words: Sequence[str]) -> tuple[str, ...]:
    """Such as `gt_start`, `start_gt` and `gt_start_time`."""
    return tuple(form for word in words for form in (word + edge, edge + word, f"{word}{edge}time"))


HEADINGS: Headings = {
    "video": (
        *("video", "videoid", "vid", "videoname", "videofile", "filename", "file", "clip", "clipid"),
        *(*_PATHS, "clipuid", "videouid", "youtubeid", "ytid", "recording", "recordingid", "id"),
    ),
    "start": (
        *("start", "starttime", "begin", "from", "begintime", "starttimestamp", "timestart", "onset", "in"),
        *edge_spellings("start", _TRUTH),
    ),
    "end": (
        *("end", "endtime", "stop", "stoptime", "to", "endtimestamp", "stoptimestamp", "timeend", "finish"),
        *("offset", "out", *edge_spellings("end", _TRUTH)),
    ),
    "sentence": (
        *("sentence", "query", "caption", "description", "text", "narration", "question"),
        *("label", "annotation", "action", "event", "activity", "instruction", "step"),
    ),
    "duration": ("videoduration", "videolength", "duration", "length"),
}

_LOST = re.compile(r"#(NAME\?|REF!|VALUE!|N/A|DIV/0!|NUM!|NULL!|ERROR!|SPILL!)|Err:5\d\d|\d[.,]\d+E\+\d\d+")
_ROUNDING = 1.0  # seconds


def annotations(path: Path, content: Content, hints: Hints) -> Annotations:
    """In a workbook of several tables, a sheet's name is its rows' `split`."""
    queries: list[Query] = []
    durations: dict[str, float] = {}
    for sheet in query_sheets(content):
        with sheet.place():
            _check_times_were_found(sheet)
            queries += (own := read_queries(sheet, seconds := time_reader(sheet, hints)))
            note_durations(durations, sheet, own, seconds)
    return Annotations(path, "table", queries, durations)


def query_sheets(content: Content, headings: Headings = HEADINGS) -> list[Sheet]:
    return read_sheets(content, headings, ("video", "sentence"), ("video", "start", "end", "sentence"))


def time_reader(sheet: Sheet, hints: Hints, more: Sequence[int] = ()) -> Callable[[str], float]:
    """A parser for the sheet's start, end and duration, and for the columns at the places `more`."""
    places = [*(sheet.places[name] for name in ("start", "end", "duration") if name in sheet.places), *more]
    texts = [cell for place in places for cell in sheet.column(place)]
    seconds = times.time_reader(texts, minutes_first=hints.time_format == "mm:ss")
    if hints.time_format not in ("mm:ss", "hh:mm:ss") and any(map(times.is_whole_minutes, texts)):

        def duration(cells: Sequence[str]) -> float | None:
            stated = cells[sheet.places["duration"]] if "duration" in sheet.places else ""
            with contextlib.suppress(InputError):
                if known := hints.durations.get(video_reader(sheet)(cells[sheet.places["video"]])):
                    return known
                return None if times.is_whole_minutes(stated) else seconds(stated)
            return None

        times.check_hours([(line, row[place], duration(row)) for line, row in sheet.rows for place in places])
    return seconds


def read_queries(sheet: Sheet, seconds: Callable[[str], float], *, labelled: bool = True) -> list[Query]:
    """A query for each row, with the columns that were not recognised."""
    _check_not_row_numbers(sheet)
    video, others = video_reader(sheet), sheet.others
    split = [("split", sheet.name)] if sheet.name and "split" not in map(heading_key, others) else []
    queries = []
    for line, row in sheet.rows:
        cells = {name: row[place] for name, place in sheet.places.items()}
        with at(f"line {line}"):
            span = read_span(cells, "start", "end", seconds) if labelled else None
            name = required(cells, "video", video)
            sentence = required(cells, "sentence", lambda cell: fields.words(_intact(cell)))
        columns = (*((heading, row[place]) for heading, place in others.items()), *split)
        queries.append(
            Query(name, sentence, (span,) if span else (), cells.get("qid") or None, columns=columns)
        )
    check_splits(queries, [f"line {line}" for line, _ in sheet.rows])
    return queries


def read_span(cells: fields.Record, start: str, end: str, seconds: Callable[[str], float]) -> Span | None:
    if not (cells.get(start) or cells.get(end)):
        return None
    return Span(required(cells, start, seconds), required(cells, end, seconds))


def note_durations(
    durations: dict[str, float], sheet: Sheet, queries: Sequence[Query], seconds: Callable[[str], float]
) -> None:
    """A column called "duration" is often the event's, which says nothing about the video."""
    if (place := sheet.places.get("duration")) is None:
        return
    stated = []
    for (line, row), query in zip(sheet.rows, queries, strict=True):
        with at(f"line {line}: 'duration'"):
            stated += [(line, query, seconds(row[place]))] if row[place] else []
    spans = [(query.windows[0], length) for _, query, length in stated if query.windows]
    of_event = sum(abs(length - span.length) <= _ROUNDING for span, length in spans)
    of_video = sum(span.end <= length + _ROUNDING for span, length in spans)
    if "video" not in heading_key(sheet.header[place]) and of_event >= max(of_video, (len(spans) + 1) / 2):
        return
    for line, query, length in stated:
        with at(f"line {line}: 'duration'"):
            note_duration(durations, query.video, fields.positive(length))


def video_reader(sheet: Sheet) -> Callable[[str], str]:
    is_path = heading_key(sheet.header[sheet.places["video"]]) in _PATHS
    return lambda cell: (fields.video_in_path if is_path else fields.video_id)(_intact(cell))


def _intact(cell: str) -> str:
    if _LOST.fullmatch(cell):
        raise InputError(
            f"{quote(cell)} is what a spreadsheet leaves of text that it takes for a formula or a number; "
            "import the column as text"
        )
    return cell


def _check_not_row_numbers(sheet: Sheet) -> None:
    place = sheet.places["video"]
    if heading_key(sheet.header[place]) != "id":
        return
    ids, others = sheet.column(place), list(sheet.others)
    numbers = all(map(str.isdecimal, ids)) and (len(ids) > 1 or others)
    names_videos = any(re.search("video|movie|media|url", heading, re.I) for heading in others)
    if len(set(ids)) == len(ids) > 0 and (numbers or names_videos):
        raise InputError(
            f"no column 'video': {quote(sheet.header[place])} seems to name the rows; "
            "call the column of the videos 'video'" + (f", of {fields.some(others)}" if others else "")
        )


def _check_times_were_found(sheet: Sheet) -> None:
    """A table may lack labels, but not because their headings were not understood."""
    timed = [name for name in ("start", "end") if name in sheet.places]
    named = any(re.search("start|end(?!er)|time", heading, re.I) for heading in sheet.others)
    if len(timed) == 1 or (not timed and (named or any(_look_like_spans(sheet)))):
        found = fields.some([*(sheet.header[sheet.places[name]] for name in timed), *sheet.others])
        raise InputError(f"expected the columns 'start' and 'end', in seconds or mm:ss; found {found}")


def _look_like_spans(sheet: Sheet) -> Iterator[bool]:
    """For each of the other columns, and each pair of neighbours among them, whether it holds spans."""
    columns = [sheet.column(place)[:100] for place in sheet.others.values()]
    for cells in columns:
        yield all(re.fullmatch(r"[\[(]*[\d.:]+s? ?(, ?|[-–]|to) ?[\d.:]+s?[\])]*", cell) for cell in cells)
    for starts, ends in itertools.pairwise(columns):
        seconds = times.time_reader([*starts, *ends])
        with contextlib.suppress(InputError):
            rising = sum(seconds(a) < seconds(b) for a, b in zip(starts, ends, strict=True) if a or b)
            yield 2 * rising > len(starts)
