"""Annotation files of every supported format, recognised by their content."""

import itertools
from pathlib import Path

from tcjax.data import files
from tcjax.data.annotations import benchmarks
from tcjax.data.annotations.queries import Annotations, Probes, Query
from tcjax.data.annotations.tables import read_durations
from tcjax.data.fields import at
from tcjax.errors import InputError

__all__ = ["Annotations", "Probes", "Query", "read_annotations", "read_durations"]


def read_annotations(path: str | Path) -> Annotations:
    """Reads Charades-STA, ActivityNet Captions, TACoS, Moment-DETR, CON, TimeIT, VTune, CSV or TSV."""
    path = Path(path)
    content = files.read_text(path)
    with at(path):
        annotations = (
            _from_json(path, content) if files.is_json(content) else benchmarks.charades(path, content)
        )
        if not annotations.queries:
            raise InputError("the file holds no queries")
    return annotations


def _from_json(path: Path, content: str) -> Annotations:
    records = files.json_records(content)
    place, first = next(records, ("", {}))
    if isinstance(first, dict) and "vid" in first:
        return benchmarks.moment_detr(path, itertools.chain([(place, first)], records))
    return benchmarks.activitynet(path, first)
