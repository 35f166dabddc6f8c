"""A prediction file of any format, and the file that we write."""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tcjax.data import fields, files
from tcjax.data.annotations import Annotations, benchmarks
from tcjax.data.fields import Record, at, optional, quote
from tcjax.errors import InputError
from tcjax.evaluation.formats import con, loose, moment_detr
from tcjax.evaluation.formats.matching import Entry, match
from tcjax.evaluation.prediction import Predictions, best_span
from tcjax.timeline import Grounding, parse_span

VERSION_KEY, VERSION = "tcjax_predictions", 1

_logger = logging.getLogger(__name__)


class PredictionFile:
    """The contents of a file, whose format is recognised record by record."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries: list[Entry] = []
        self._durations: dict[str, float] = {}
        self._format = "predictions"
        self._synthetic = False
        self._trained_on: set[str] = set()
        self._misread: list[Grounding] = []
        content = files.read_text(path)
        with at(path):
            if files.is_json(content):
                for place, value in _records(content):
                    with at(place):
                        self._add(fields.record(value))
            else:
                self._entries += loose.read_table(content)
            if not self._entries:
                raise InputError("the file holds no predictions")
        if self._misread:
            first = self._misread[0]
            _logger.warning(
                "%s: in %d answers the span 't', which is scored, is not what the words say, "
                "as in %s for %s; remove 't' to score the words",
                *(path, len(self._misread), list(best_span(first)), quote(first.text)),
            )

    def against(self, annotations: Annotations | None) -> Predictions:
        """The predictions matched to `annotations` or, without them, to the labels that the file repeats."""
        if annotations is not None:
            items = match(self._entries, annotations, self.path)
            annotations = dataclasses.replace(annotations, synthetic=annotations.synthetic or self._synthetic)
            return Predictions(annotations, items, frozenset(self._trained_on))
        queries, items = [query for query, _ in self._entries], [item for _, item in self._entries]
        if not any(query.windows for query in queries):
            raise InputError(f"{self.path}: these predictions carry no labels; give them with --annotations")
        own = Annotations(self.path, self._format, queries, self._durations, self._synthetic)
        return Predictions(own, items, frozenset(self._trained_on))

    def _add(self, entry: Record) -> None:
        is_con = "meta" in entry and isinstance(entry.get("prediction", {}), dict)
        meta = fields.required(entry, "meta", fields.record) if is_con else entry
        if VERSION_KEY in meta:
            files.check_version(meta, VERSION_KEY, VERSION)
        if is_con:
            prediction = con.read_prediction(entry)
            with at("'meta'"):
                query = con.read_query(meta, prediction)
            if query.probes:
                self._format = "CON" if "consistency_annotations" in meta else con.WITHOUT_PROBE_TEXTS
            if VERSION_KEY not in meta and _words_disagree(prediction.grounding):
                self._misread.append(prediction.grounding)
        elif "relevant_windows" in entry and "pred_relevant_windows" in entry:
            query, prediction = benchmarks.moment_detr_query(entry), moment_detr.read_prediction(entry)
            self._format = "Moment-DETR"
        else:
            query, prediction = loose.read_record(entry)
        if query.windows:
            benchmarks.note_duration(
                self._durations, query.video, optional(meta, "duration", fields.positive)
            )
        self._synthetic |= bool(optional(meta, "synthetic", fields.flag))
        if optional(meta, "trained_on", fields.flag):
            self._trained_on.add(query.video)
        self._entries.append((query, prediction))


def write_predictions(path: Path, predictions: Predictions) -> None:
    """Writes Moment-DETR's format for Moment-DETR annotations, and CON's for all others."""
    files.write_text(path, files.json_lines(_written_records(predictions)))


def _written_records(predictions: Predictions) -> Iterator[Record]:
    annotations = predictions.annotations
    write = moment_detr.write if annotations.format == "Moment-DETR" else con.write
    # A query that got no prediction keeps its line, and so its place in the denominator.
    for query, prediction in zip(annotations.queries, predictions.filled(), strict=True):
        flags = {"synthetic": annotations.synthetic, "trained_on": query.video in predictions.trained_on}
        marks = {VERSION_KEY: VERSION} | {name: True for name, raised in flags.items() if raised}
        yield write(query, prediction, annotations.durations.get(query.video), marks)


def _records(content: str) -> Iterator[tuple[str, Any]]:
    """The file's records, including those that TimeChat keeps as the values of one object."""
    for place, value in files.json_records(content):
        of_objects = isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())
        if of_objects and "meta" not in value:
            yield from ((f"entry {quote(key)}", entry) for key, entry in value.items())
        else:
            yield place, value


def _words_disagree(grounding: Grounding) -> bool:
    said, stored = grounding.text and parse_span(grounding.text), best_span(grounding)
    return bool(said and max(abs(said.start - stored.start), abs(said.end - stored.end)) > 1)
