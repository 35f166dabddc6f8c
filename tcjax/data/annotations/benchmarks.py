"""The formats that the field's benchmarks are published in."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tcjax.data import fields
from tcjax.data.annotations.queries import Annotations, Probes, Query
from tcjax.data.fields import Record, at, list_of, optional, quote, required
from tcjax.errors import InputError
from tcjax.timeline import Span

_CHARADES_LINE = re.compile(r"\s*(\S+)\s+(\S+)\s+([^\s#]+)\s*##(.*)")
MAX_WINDOWS = 1_000

_sentences = list_of(fields.words)
_spans = list_of(fields.span)


def note_duration(durations: dict[str, float], video: str, seconds: float | None) -> None:
    """Records a video's duration, for formats that repeat it. Repeats may differ only by rounding."""
    if seconds is not None and abs(durations.setdefault(video, seconds) - seconds) > 0.1:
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


def activitynet(path: Path, records: Iterable[tuple[str, Any]]) -> Annotations:
    """One object with an entry for each video. TACoS counts in frames; CON adds probes."""
    queries: list[Query] = []
    durations: dict[str, float] = {}
    name, synthetic = "ActivityNet Captions", False
    for key, value in _entries(records):
        with at(f"video {quote(key)}"):
            video, entry = fields.video_id(key), fields.record(value)
            sentences = required(entry, "sentences", _sentences)
            spans = _per_sentence(entry, "timestamps", _spans)
            duration = optional(entry, "duration", fields.positive)
            if "num_frames" in entry or "fps" in entry:
                name, fps = "TACoS", _frame_rate(entry)
                spans = [span and Span(span.start / fps, span.end / fps) for span in spans]
                duration = required(entry, "num_frames", fields.positive) / fps
            note_duration(durations, video, duration)
            synthetic |= bool(optional(entry, "synthetic", fields.flag))
            texts = _per_sentence(entry, "consistency_annotations", list_of(probe_texts))
            shifts = _per_sentence(entry, "shifted_timestamps", list_of(_shift))
            for sentence, span, text, shift in zip(sentences, spans, texts, shifts, strict=True):
                probes = Probes(**(text or {}), shifted=shift) if text or shift else None
                queries.append(Query(video, sentence, (span,) if span else (), probes=probes))
    name = "CON" if any(query.probes for query in queries) else name
    return Annotations(path, name, queries, durations, synthetic)


def moment_detr(path: Path, records: Iterable[tuple[str, Any]]) -> Annotations:
    """One record for each query, with any number of windows and, optionally, saliency."""
    queries = []
    durations: dict[str, float] = {}
    synthetic = False
    for place, value in records:
        with at(place):
            entry = fields.record(value)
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
    )


def _entries(records: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The entries of the file's object, or of each of its objects if several files were joined."""
    for place, value in records:
        with at(place):
            videos = fields.record(value)
        yield from videos.items()


def _per_sentence(entry: Record, key: str, parse: Any) -> list[Any]:
    """The list under `key`, which has an item for each sentence; None for each if it is absent or empty."""
    count = len(entry["sentences"])
    items = optional(entry, key, parse) or [None] * count
    if len(items) != count:
        raise InputError(f"'sentences' has {count} items but {key!r} has {len(items)}")
    return list(items)


def _frame_rate(entry: Record) -> float:
    if "num_frames" not in entry:
        raise InputError(
            "'fps' without 'num_frames' leaves open whether the timestamps are frames or seconds; "
            "add 'num_frames' for frames, or remove 'fps' for seconds"
        )
    if (fps := required(entry, "fps", fields.positive)) < 1e-6:
        raise InputError(f"'fps': {fps:g} is not a frame rate")
    return fps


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
    if len({len(clip) for clip in ratings}) > 1 or not 0 < len(ratings[0]) <= 100:
        raise InputError("'saliency_scores': every clip needs the same number of ratings, from 1 to 100")
    return tuple(zip(clips, ratings, strict=True))
