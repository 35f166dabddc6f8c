"""The formats that the field's benchmarks are published in."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tcjax.data.annotations.queries import Annotations, Columns, Probes, Query, other_columns
from tcjax.data.annotations.times import Hints, undecided
from tcjax.errors import InputError
from tcjax.io import fields
from tcjax.io.fields import Record, Records, at, list_of, optional, quote, required
from tcjax.timeline import Span

_CHARADES_LINE = re.compile(r"\s*(\S+)\s+(\S+)\s+([^\s#]+)\s*##(.*)")
MAX_WINDOWS = 1_000
_MAX_RATINGS = 100  # of one clip; QVHighlights has three
_DURATION_TOLERANCE = 0.1  # seconds: what rounding to one decimal can do to a repeated duration

# Rules of thumb for telling frames from seconds. Read as seconds, frame numbers overrun many times over.
_OVERRUN_FACTOR, _OVERRUN_SECONDS = 1.1, 2  # a span that ends later than this overruns its video
_OVERRUN_ONE_IN = 10  # if more spans than this overrun, they are not in seconds

_sentences = list_of(fields.words)
_spans = list_of(fields.span)
_KNOWN = {"vid", "qid", "query", "sentences", "duration", "fps", "num_frames"}
_KNOWN |= {"synthetic", "probe_labels", "probe_model"}  # the marks that tcjax adds


class _Video(NamedTuple):
    key: str
    entry: Record
    sentences: Sequence[str]
    spans: Sequence[Span | None]
    duration: float | None
    fps: float | None


def note_duration(durations: dict[str, float], video: str, seconds: float | None) -> None:
    """Records a video's duration, for formats that repeat it. Repeats may differ only by rounding."""
    if seconds is not None and abs(durations.setdefault(video, seconds) - seconds) > _DURATION_TOLERANCE:
        raise InputError(f"video {quote(video)} lasts {seconds:g} s here but {durations[video]:g} s earlier")


def charades(path: Path, content: str) -> Annotations:
    """Lines of `VIDEO START END##sentence`."""
    queries = []
    for count, line in enumerate(re.split(r"\r\n?|\n", content), 1):
        if not line.strip():
            continue
        with at(f"line {count}"):
            if not (match := _CHARADES_LINE.match(line)):
                raise InputError(f"expected 'VIDEO START END##sentence', found {quote(line)}")
            video, start, end, sentence = match.groups()
            queries.append(
                Query(fields.video_id(video), fields.words(sentence), (fields.span([start, end]),))
            )
    return Annotations(path, "Charades-STA", queries, {})


def activitynet(path: Path, records: Records, hints: Hints) -> Annotations:
    """One object with an entry for each video. TACoS counts in frames; CON adds probes."""
    videos = []
    for key, value in _entries(records):
        with at(f"video {quote(key)}"):
            videos.append(_video(key, fields.record(value), hints))
    in_frames = _count_in_frames([video for video in videos if video.fps], hints)
    queries: list[Query] = []
    durations: dict[str, float] = {}
    synthetic, writer = False, ""
    for key, entry, sentences, spans, duration, fps in videos:
        with at(f"video {quote(key)}"):
            video, scale = fields.video_id(key), fps if fps and in_frames else 1
            note_duration(durations, video, duration)
            synthetic |= bool(optional(entry, "synthetic", fields.flag))
            writer = probe_writer(entry) or writer
            texts = _per_sentence(entry, "consistency_annotations", list_of(probe_texts))
            shifts = _per_sentence(entry, "shifted_timestamps", list_of(_shift))
            for index, (sentence, span) in enumerate(zip(sentences, spans, strict=True)):
                text, shift = texts[index], shifts[index]
                probes = Probes(**(text or {}), shifted=shift) if text or shift else None
                windows = (Span(span.start / scale, span.end / scale),) if span else ()
                queries.append(Query(video, sentence, windows, probes=probes, columns=_columns(entry, index)))
    name = (
        "CON" if any(query.probes for query in queries) else "TACoS" if in_frames else "ActivityNet Captions"
    )
    return Annotations(path, name, queries, durations, synthetic, writer)


def timelens_bench(path: Path, records: Records) -> Annotations:
    """One object with an entry for each video, of `queries` and `spans`."""
    queries: list[Query] = []
    durations: dict[str, float] = {}
    for key, value in _entries(records):
        with at(f"video {quote(key)}"):
            video, entry = fields.video_id(key), fields.record(value)
            note_duration(durations, video, optional(entry, "duration", fields.positive))
            sentences, spans = required(entry, "queries", _sentences), required(entry, "spans", _spans)
            if len(sentences) != len(spans):
                raise InputError(f"'queries' has {len(sentences)} items but 'spans' has {len(spans)}")
            queries += (Query(video, text, (span,)) for text, span in zip(sentences, spans, strict=True))
    return Annotations(path, "TimeLens", queries, durations)


def probe_writer(entry: Record) -> str:
    """Who wrote the probes, from the mark that `writer_mark` makes."""
    return optional(entry, "probe_model", fields.words) or ""


def writer_mark(annotations: Annotations) -> Record:
    writer = annotations.probe_writer
    return {"probe_labels": "model-labelled", "probe_model": writer} if writer else {}


def moment_detr(path: Path, records: Records) -> Annotations:
    """One record for each query, with any number of windows and, optionally, saliency."""
    queries = []
    durations: dict[str, float] = {}
    synthetic = False
    for place, entry in records:
        with at(place):
            if entry.keys() & {"pred_relevant_windows", "timestamp"} and "relevant_windows" not in entry:
                raise InputError(
                    "these look like predictions; annotations keep their spans in 'relevant_windows'"
                )
            query = moment_detr_query(entry)
            note_duration(durations, query.video, optional(entry, "duration", fields.positive))
            synthetic |= bool(optional(entry, "synthetic", fields.flag))
            queries.append(query)
    return Annotations(path, "Moment-DETR", queries, durations, synthetic)


def moment_detr_query(entry: Record) -> Query:
    return Query(
        video=required(entry, "vid", fields.video_id),
        sentence=required(entry, "query", fields.words),
        windows=optional(entry, "relevant_windows", _windows) or (),
        id=optional(entry, "qid", fields.identifier),
        saliency=_saliency(entry),
        columns=other_columns(entry, _KNOWN),
    )


def _entries(records: Records) -> Iterator[tuple[str, Any]]:
    """The entries of the file's object, or of each of its objects if several files were joined."""
    return (entry for _, videos in records for entry in videos.items())


def _per_sentence(entry: Record, key: str, parse: Any) -> list[Any]:
    """The list under `key`, which has an item for each sentence; None for each if it is absent or empty."""
    count = len(entry["sentences"])
    items = optional(entry, key, parse) or [None] * count
    if len(items) != count:
        raise InputError(f"'sentences' has {count} items but {key!r} has {len(items)}")
    return list(items)


def _video(key: str, entry: Record, hints: Hints) -> _Video:
    sentences = required(entry, "sentences", _sentences)
    spans = _per_sentence(entry, "timestamps", _spans)
    duration, fps = optional(entry, "duration", fields.positive), optional(entry, "fps", fields.positive)
    if fps and fps < 1e-6:
        raise InputError(f"'fps': {fps:g} is not a frame rate")
    if not duration and (frames := optional(entry, "num_frames", fields.positive)):
        duration = frames / required(entry, "fps", fields.positive)
    duration = duration or (hints.durations.get(fields.video_id(key)) if fps else None)
    return _Video(key, entry, sentences, spans, duration, fps)


def _count_in_frames(videos: Sequence[_Video], hints: Hints) -> bool:
    """Whether the timestamps of videos that state their `fps` are frames. Files of both kinds state it."""
    if not videos or hints.time_format in ("seconds", "frames"):
        return bool(videos) and hints.time_format == "frames"
    spans = [(span, video) for video in videos for span in video.spans if span]
    whole = all(time.is_integer() for span, _ in spans for time in span)
    late = [
        span.end > _OVERRUN_FACTOR * video.duration + _OVERRUN_SECONDS
        for span, video in spans
        if video.duration
    ]
    if whole != (_OVERRUN_ONE_IN * sum(late) <= len(late)):  # only one reading fits
        return whole
    # Otherwise a publisher's own form decides: seconds beside a duration, or TACoS's .avi files.
    if all("duration" in video.entry for video in videos):
        return False
    if all("num_frames" in video.entry and (video.key.endswith(".avi") or not spans) for video in videos):
        return True
    reason = f"video {quote(videos[0].key)}: 'fps' leaves open whether the timestamps are frames or seconds"
    raise undecided(reason, "frames", "seconds")


def _columns(entry: Record, index: int) -> Columns:
    """The video's own values, and this sentence's item of any list that has one for each."""
    count = len(entry["sentences"])
    own = {
        key: item[index] if type(item) is list and len(item) == count else item for key, item in entry.items()
    }
    return other_columns(own, _KNOWN)


def probe_texts(value: Any) -> dict[str, Any]:
    """An item of `consistency_annotations`, as arguments for `Probes`."""
    entry = fields.record(value)
    questions = optional(entry, "C", fields.record) or {}
    return {
        "rephrasings": optional(entry, "A", _sentences) or (),
        "misaligned": optional(entry, "M", _sentences) or (),
        "true_questions": optional(questions, "Y", _sentences) or (),
        "false_questions": optional(questions, "N", _sentences) or (),
    }


def probe_record(probes: Probes) -> Record:
    """The inverse of `probe_texts`."""
    questions = {"Y": probes.true_questions, "N": probes.false_questions}
    return {"A": probes.rephrasings, "M": probes.misaligned, "C": questions}


def _shift(value: Any) -> Span | None:
    return None if value is None else fields.span(value)


def _windows(value: Any) -> tuple[Span, ...]:
    if len(windows := _spans(value)) > MAX_WINDOWS:
        raise InputError(f"{len(windows):,} windows are over the limit of {MAX_WINDOWS:,}")
    return windows


def _saliency(entry: Record) -> tuple[tuple[int, tuple[float, ...]], ...]:
    ratings = optional(entry, "saliency_scores", list_of(list_of(fields.number)))
    if not ratings:
        return ()
    clips = required(entry, "relevant_clip_ids", list_of(fields.index))
    if len(clips) != len(ratings):
        raise InputError(
            f"'relevant_clip_ids' has {len(clips)} items but 'saliency_scores' has {len(ratings)}"
        )
    if max(clips) >= fields.MAX_ITEMS:
        raise InputError(
            f"'relevant_clip_ids': clip {max(clips):,} is over the limit of {fields.MAX_ITEMS:,}"
        )
    if len({len(clip) for clip in ratings}) > 1 or not 0 < len(ratings[0]) <= _MAX_RATINGS:
        raise InputError(
            f"'saliency_scores': every clip needs the same number of ratings, from 1 to {_MAX_RATINGS}"
        )
    return tuple(zip(clips, ratings, strict=True))
