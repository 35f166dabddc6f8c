"""Annotation files of every supported format, recognised by their content."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Mapping
from pathlib import Path

from tcjax.data.annotations import benchmarks, instructions, records, tables
from tcjax.data.annotations.durations import read_durations
from tcjax.data.annotations.queries import Annotations, Probes, Query
from tcjax.data.annotations.spreadsheet import content_of
from tcjax.data.annotations.times import Hints, TimeFormat
from tcjax.errors import InputError
from tcjax.io import fields, files, storage

__all__ = ["Annotations", "Probes", "Query", "read_annotations", "read_durations"]

_CHARADES = re.compile(r"(^|[\r\n])[ \t]*[^\s,;]+([ \t]+-?[\d.,:]+){2}[ \t]*##")


def read_annotations(
    path: str | Path, *, durations: Mapping[str, float] | None = None, time_format: TimeFormat | None = None
) -> Annotations:
    """Reads a benchmark's published annotations, or a table in CSV, TSV or .xlsx.

    Args:
        path: The file, or `FILE#SPLIT` for the queries whose `split` column says so.
        durations: For the videos that the file gives none for. They also help to tell what its times mean.
        time_format: Decides where the times have two readings.
    """
    (file, split), hints = file_and_split(Path(path)), Hints(durations or {}, time_format)
    content = content_of(data := files.read_bytes(file), file)
    with fields.at(file):
        if isinstance(content, str) and files.is_json(content):
            annotations = _from_json(file, content, hints)
        elif isinstance(content, str) and _CHARADES.search(content, endpos=4096):
            annotations = benchmarks.charades(file, content)
        else:
            annotations = tables.annotations(file, content, hints)
        if not annotations.queries:
            raise InputError("the file holds no queries")
        if time_format == "frames" and annotations.format not in ("TACoS", "CON"):
            raise InputError("times in frames need TACoS's form, which gives each video's 'fps'")
    annotations = dataclasses.replace(annotations, sha256=hashlib.sha256(data).hexdigest())
    annotations = annotations.with_durations(hints.durations)
    return annotations.in_split(split) if split else annotations


def file_and_split(path: Path) -> tuple[Path, str]:
    """The two parts of `FILE#SPLIT`. A file that has such a name is taken whole."""
    name, _, split = path.name.rpartition("#")
    with storage.storage_errors(path):
        return (path.with_name(name), split) if name and not storage.located(path).exists() else (path, "")


def _from_json(path: Path, content: str, hints: Hints) -> Annotations:
    rest = files.objects(files.json_records(content))
    place, first = next(rest, ("", {}))
    if isinstance(listed := first.get("annotations"), list) and listed:  # as COCO has it
        rest = files.objects((f"annotation {number}", item) for number, item in enumerate(listed, 1))
        place, first = next(rest)
    entries = itertools.chain([(place, first)], rest)
    if "QA" in first:
        return instructions.annotations(path, entries)
    if first.keys() >= {"meta", "prediction"} or first.keys() >= {"pred", "target"}:
        raise InputError("these are predictions, not annotations")
    if not first or any(isinstance(entry, dict) and "sentences" in entry for entry in first.values()):
        return benchmarks.activitynet(path, entries, hints)
    if all(isinstance(entry, dict) and "queries" in entry for entry in first.values()):
        return benchmarks.timelens_bench(path, entries)
    if first.keys() >= {"video_path", "events"}:
        return records.timelens(path, entries)
    if "vid" in first or "query" in first:
        return benchmarks.moment_detr(path, entries)
    if isinstance(first.get("videos"), list):
        return records.ego4d(path, first)
    for name, keys in records.FORMATS.items():
        if first.keys() >= {keys.video, keys.sentence, keys.span}:
            return records.flat(path, name, entries)
    raise InputError(
        f"{place}: not a format that tcjax reads: expected videos with 'sentences' and 'timestamps', or "
        "records with 'vid' and 'query', with 'video', 'sentence' and 'timestamp', or with 'video' and 'QA'; "
        f"found {fields.some(list(first), limit=6)}"
    )
