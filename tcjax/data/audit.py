"""Finds what is wrong with a data set, all at once, before any compute is spent on it."""

import collections
import contextlib
import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tcjax.data import data_folder
from tcjax.data.annotations import Annotations, Query, read_annotations, read_durations
from tcjax.data.annotations.queries import TEST, TRAIN, VALIDATION, tiny_labels
from tcjax.data.annotations.times import TimeFormat
from tcjax.data.events import sentence_key
from tcjax.data.features import Features
from tcjax.errors import InputError
from tcjax.io.fields import quote, some

_FEATURE_NAMES = ("features", "features.h5", "features.hdf5")
_SLACK_ROWS, _SLACK_SHARE = 2, 0.1  # a rule of thumb: extractors drop or pad a few rows at the end


@dataclasses.dataclass(frozen=True)
class Finding:
    """One kind of fault in one place, with every case of it.

    Attributes:
        kind: A stable name for the fault.
        fatal: Whether it stops training or evaluation.
    """

    kind: str
    place: str
    fatal: bool
    message: str
    cases: Sequence[str]


class Audit(NamedTuple):
    """What was read, the findings with the fatal ones first, and the files of a split in another format."""

    splits: Sequence[Annotations]
    features: Features | None
    findings: Sequence[Finding]
    unread: Sequence[Path]


def audit(
    paths: Sequence[str | Path],
    *,
    features: Sequence[str | Path] | None = None,
    clip_seconds: float | None = None,
    durations: Sequence[str | Path] = (),
    time_format: TimeFormat | None = None,
) -> Audit:
    """Checks annotations, and their features if there are any.

    Args:
        paths: Annotation files, or folders of them.
        features: As for `Features`. By default, `features` in such a folder.
        clip_seconds: The time that a row of them covers.
        durations: Files that give the videos' durations, beside any in such a folder.
        time_format: Decides where the times have two readings.
    """
    folders = [path for path in map(Path, paths) if path.is_dir()]
    files = [file for path in map(Path, paths) for file in _annotation_files(path, durations)]
    known = data_folder.stated_durations([file for f in folders for file in data_folder.duration_files(f)])
    known |= read_durations(*durations, time_format=time_format)
    splits, findings = list[Annotations](), []
    for file in files:
        try:
            whole = read_annotations(file, durations=known, time_format=time_format)
            splits += [whole.in_split(name) for name in whole.splits] or [whole]
        except InputError as error:
            findings.append(Finding("unreadable", str(file), True, "unreadable annotations", [str(error)]))
    beside = [folder / name for folder in folders for name in _FEATURE_NAMES if (folder / name).exists()]
    sets = [Path(path) for path in features or beside[:1]]
    rows = Features(sets, clip_seconds=clip_seconds) if sets else None
    findings += _shared_videos(splits)
    for annotations in splits:
        lengths = dict(annotations.durations)
        findings += _feature_faults(annotations, rows, lengths) if rows else ()
        findings += _label_faults(annotations, lengths)
    findings = sorted((finding for finding in findings if finding.cases), key=lambda own: not own.fatal)
    unread = [file for f in folders for file in data_folder.of_other_kinds(f) if file not in files + sets]
    return Audit(splits, rows, findings, unread)


def _annotation_files(path: Path, durations: Sequence[str | Path]) -> list[Path]:
    if not path.is_dir():
        return [path]
    taken = {Path(file).resolve() for file in durations}
    if found := [
        f for f in data_folder.annotation_files(path) if f.resolve() not in taken and not _is_report(f)
    ]:
        return found
    others = [file.name for file in data_folder.of_other_kinds(path)]
    raise InputError(
        f"{path}: no annotation files ({', '.join(data_folder.SUFFIXES)}) in this folder"
        + (f". Not read, because of the suffix: {some(others)}" if others else "")
    )


def _is_report(path: Path) -> bool:
    """Whether `tcjax check --json` wrote this file."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return bool(re.match(rb'\{\s*"findings": \[', file.read(100)))
    return False


def _feature_faults(
    annotations: Annotations, features: Features, durations: dict[str, float]
) -> list[Finding]:
    """Also adds to `durations` those that only the features give."""
    videos = list(annotations.by_video())
    missing = features.missing(videos)
    unusable, rates = [], {}
    for video_id in sorted(set(videos) - set(missing)):
        try:
            video = features.video(video_id, durations.get(video_id))
        except InputError as error:
            unusable.append(str(error))
        else:
            durations[video_id], rates[video_id] = video.duration, video.row_seconds
    place = str(annotations.path)
    return [
        Finding("missing_features", place, True, "videos without features", list(map(quote, missing))),
        Finding("bad_features", place, True, "videos with unusable features", unusable),
        Finding(
            "uneven_rates", place, False, "videos with an unusual rate of rows", _odd_rates(rates, durations)
        ),
    ]


def _odd_rates(rates: Mapping[str, float], durations: Mapping[str, float]) -> list[str]:
    """With no stated rate, a truncated file shows as a video whose rate is unlike the others'."""
    rows = {video: round(durations[video] / rate) for video, rate in rates.items()}
    if len(set(rows.values())) <= 1:  # a fixed number of rows for every video is a common design
        return []
    usual = statistics.median(rates.values())
    return [
        f"{quote(video)}: {count:,} rows for {durations[video]:g} s, where most have one for {usual:.3g} s"
        for video, count in rows.items()
        if rates[video] != usual
        and abs(count - durations[video] / usual) > _SLACK_ROWS + _SLACK_SHARE * count
    ]


def _label_faults(annotations: Annotations, durations: Mapping[str, float]) -> list[Finding]:
    queries, place = annotations.queries, str(annotations.path)
    repeats = collections.Counter(
        (query.video, sentence_key(query.sentence), query.windows) for query in queries
    )
    ids = collections.Counter(query.id for query in queries if query.id is not None)
    faults = {
        ("reversed", "spans that are reversed or empty"): [_describe(q) for q in queries if q.is_reversed],
        ("overrunning", "spans that run outside the video"): [
            _describe(query, durations.get(query.video))
            for query in queries
            if query.overruns(durations.get(query.video))
        ],
        ("tiny", "spans too short to be in seconds"): [
            _describe(query, durations.get(query.video)) for query in tiny_labels(queries, durations)
        ],
        ("unlabelled", "queries without a span"): [
            _describe(query) for query in queries if not query.windows
        ],
        ("duplicates", "queries that appear more than once"): [
            f"{_describe(Query(*key))}, {count} times" for key, count in repeats.items() if count > 1
        ],
        ("duplicate_ids", "ids that several queries share"): [
            quote(name) for name, n in ids.items() if n > 1
        ],
    }
    return [Finding(kind, place, False, message, cases) for (kind, message), cases in faults.items()]


def _shared_videos(splits: Sequence[Annotations]) -> Iterator[Finding]:
    videos = {split.path: {query.video for query in split.queries} for split in splits}
    for first, second in itertools.combinations(videos, 2):
        if not _same_split(first, second):
            shared = [quote(video) for video in sorted(videos[first] & videos[second])]
            yield Finding("shared_videos", f"{first} and {second}", False, "videos in both files", shared)


def _same_split(first: Path, second: Path) -> bool:
    """`con_test.json` holds the probes for `test.json`, and `val_2.json` other words for `val_1.json`."""
    ours, theirs = (data_folder.words(path) & {TRAIN, VALIDATION, TEST} for path in (first, second))
    return (
        bool(ours and ours == theirs)
        or first.stem == f"con_{second.stem}"
        or second.stem == f"con_{first.stem}"
    )


def _describe(query: Query, duration: float | None = None) -> str:
    spans = "".join(f" [{start:g}, {end:g}]" for start, end in query.windows)
    return f"{quote(query.video)}{spans}{f' of {duration:g} s' if duration else ''}: {quote(query.sentence)}"
