"""Files with a record for each query that follow no benchmark's form: TimeChat's, Time-R1's and Ego4D's."""

import collections
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tcjax.data.annotations.benchmarks import note_duration
from tcjax.data.annotations.queries import Annotations, Query, other_columns
from tcjax.errors import InputError
from tcjax.io import fields
from tcjax.io.fields import Record, Records, at, list_of, optional, required
from tcjax.timeline import Span, parse_span

_records = list_of(fields.record)

_logger = logging.getLogger(__name__)


class _Keys(NamedTuple):
    """What a format calls the parts of a query. The clip is the file from `cut` to `cut_end`."""

    video: str
    sentence: str
    span: str
    id: str = "qid"
    cut: str = "video_start"
    cut_end: str = "video_end"


FORMATS = {
    "TimeChat": _Keys("image_id", "caption", "timestamp", id="id"),
    "Time-R1": _Keys("video", "sentence", "timestamp"),
    "TVGBench": _Keys("path", "question", "answer", cut="start", cut_end="end"),
}


def flat(path: Path, name: str, records: Records) -> Annotations:
    """A file that is cut into clips in several ways gives a video for each, called `ID_START`."""
    keys, found = FORMATS[name], []
    stretches = collections.defaultdict(set)
    for place, entry in records:
        with at(place):
            video = required(entry, keys.video, fields.video_in_path)
            start, end = (optional(entry, key, fields.number) for key in (keys.cut, keys.cut_end))
            stretches[video].add(cut := Span(start or 0, end or math.inf))
            found.append((place, entry, video, cut))
    queries, cuts = [], dict[str, tuple[str, Span]]()
    durations: dict[str, float] = {}
    for place, entry, source, cut in found:
        with at(place):
            video = f"{source}_{cut.start:.1f}" if cut.start and len(stretches[source]) > 1 else source
            if cut != (0, math.inf) and cuts.setdefault(video, (source, cut)) != (source, cut):
                cuts[video := f"{source}_{cut.start:.1f}_{cut.end:.1f}"] = source, cut
            stated = optional(entry, "duration", fields.positive)
            note_duration(
                durations, video, fields.positive(round(cut.length, 6)) if cut.end < math.inf else stated
            )
            span, sentence = optional(entry, keys.span, _span), required(entry, keys.sentence, fields.words)
            own_id = optional(entry, keys.id, fields.identifier)
            columns = other_columns(entry, (*keys, "duration"))
            queries.append(Query(video, sentence, (span,) if span else (), own_id, columns=columns))
    return Annotations(path, name, queries, durations, cuts=cuts)


def timelens(path: Path, records: Records) -> Annotations:
    """TimeLens-100K, with a record for each video and its `events`."""
    queries: list[Query] = []
    durations: dict[str, float] = {}
    for place, entry in records:
        with at(place):
            video = required(entry, "video_path", fields.video_in_path)
            note_duration(durations, video, optional(entry, "duration", fields.positive))
            for number, event in enumerate(required(entry, "events", _records), 1):
                with at(f"event {number}"):
                    sentence, windows = required(event, "query", fields.words), required(event, "span", spans)
                columns = other_columns(entry, ("video_path", "duration"))
                queries.append(Query(video, sentence, windows, columns=columns))
    return Annotations(path, "TimeLens", queries, durations)


def spans(value: Any) -> tuple[Span, ...]:
    """One `[start, end]`, or a list of them."""
    several = isinstance(value, list) and all(isinstance(item, list) for item in value)
    return list_of(fields.span)(value) if several else (fields.span(value),)


def ego4d(path: Path, entry: Record) -> Annotations:
    """Natural-language queries. As in the benchmark, a clip is the video, and times count from its start."""
    queries: list[Query] = []
    blank = 0
    durations: dict[str, float] = {}
    for number, source in enumerate(required(entry, "videos", _records), 1):
        with at(f"video {number}"):
            for clip in required(source, "clips", _records):
                video = required(clip, "clip_uid", fields.video_id)
                with at(f"clip {fields.quote(video)}"):
                    extent = _ego4d_span(clip, "video") or _ego4d_span(clip, "clip")
                    note_duration(durations, video, extent and fields.positive(round(extent.length, 6)))
                    own = list(_ego4d_queries(video, clip))
                queries += filter(None, own)
                blank += own.count(None)
    if blank:
        _logger.warning("%s: %d queries have no text and are left out", path, blank)
    return Annotations(path, "Ego4D NLQ", queries, durations)


def ego4d_id(annotation: Record, index: int) -> str:
    return f"{required(annotation, 'annotation_uid', fields.identifier)}_{index}"


def _ego4d_queries(video: str, clip: Record) -> Iterator[Query | None]:
    for annotation in required(clip, "annotations", _records):
        for index, entry in enumerate(required(annotation, "language_queries", _records)):
            with at(f"query {index + 1}"):
                sentence = (optional(entry, "query", fields.text) or "").strip()
                span = _ego4d_span(entry, "clip")
                if not span and (whole := _ego4d_span(entry, "video")):
                    begins = required(clip, "video_start_sec", fields.number)
                    span = Span(whole.start - begins, whole.end - begins)
                name = ego4d_id(annotation, index) if "annotation_uid" in annotation else None
                known = [key for key in entry if re.search("^query$|_sec|_frame", key)]
                windows, columns = (span,) if span else (), other_columns(entry, known)
            yield Query(video, fields.words(sentence), windows, name, columns=columns) if sentence else None


def _ego4d_span(entry: Record, clock: str) -> Span | None:
    if (start := optional(entry, f"{clock}_start_sec", fields.number)) is None:
        return None
    return Span(start, required(entry, f"{clock}_end_sec", fields.number))


def _span(value: Any) -> Span:
    """`[start, end]`, or TVGBench's `"13.4-28.1"`."""
    if not isinstance(value, str):
        return fields.span(value)
    if span := parse_span(fields.text(value)):
        return span
    raise InputError(f"expected a span such as '13.4-28.1', found {fields.quote(value)}")
