"""Annotation files of every supported format, recognised by their content."""

import itertools
import re
from pathlib import Path

from tcjax.data import fields, files
from tcjax.data.annotations import benchmarks, instructions, tables
from tcjax.data.annotations.queries import Annotations, Probes, Query
from tcjax.data.annotations.tables import read_durations
from tcjax.errors import InputError

__all__ = ["Annotations", "Probes", "Query", "read_annotations", "read_durations"]

_CHARADES = re.compile(r"(^|[\r\n])[ \t]*[^\s,;]+([ \t]+-?[\d.,:]+){2}[ \t]*##")


def read_annotations(path: str | Path) -> Annotations:
    """Reads Charades-STA, ActivityNet Captions, TACoS, Moment-DETR, CON, TimeIT, VTune, CSV or TSV."""
    path = Path(path)
    content = files.read_text(path)
    with fields.at(path):
        if files.is_json(content):
            annotations = _from_json(path, content)
        elif _CHARADES.search(content, endpos=4096):
            annotations = benchmarks.charades(path, content)
        else:
            annotations = tables.annotations(path, content)
        if not annotations.queries:
            raise InputError("the file holds no queries")
    return annotations


def _from_json(path: Path, content: str) -> Annotations:
    rest = files.json_records(content)
    place, value = next(rest, ("", {}))
    with fields.at(place):
        first = fields.record(value)
    records = itertools.chain([(place, first)], rest)
    if "QA" in first:
        return instructions.annotations(path, records)
    if "meta" in first and "prediction" in first:
        raise InputError("these are predictions, not annotations")
    if not first or any(isinstance(entry, dict) and "sentences" in entry for entry in first.values()):
        return benchmarks.activitynet(path, records)
    if "vid" in first or "query" in first:
        return benchmarks.moment_detr(path, records)
    raise InputError(
        f"{place}: not a format that tcjax reads: expected videos with 'sentences' and 'timestamps', "
        "records with 'vid' and 'query', or records with 'video' and 'QA'; "
        f"found {fields.some(list(first), limit=6)}"
    )
