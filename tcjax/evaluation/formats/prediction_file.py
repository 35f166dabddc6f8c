"""A prediction file of any format, and the file that we write."""

import dataclasses
import functools
import hashlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tcjax.data.annotations import Annotations, Query, benchmarks
from tcjax.data.annotations.spreadsheet import content_of
from tcjax.data.annotations.times import Hints
from tcjax.errors import InputError
from tcjax.evaluation.formats import con, loose, moment_detr, table
from tcjax.evaluation.formats.matching import Entry, check_one_system, match, ranked
from tcjax.evaluation.prediction import Predictions, best_span
from tcjax.io import fields, files
from tcjax.io.fields import Record, at, optional, quote
from tcjax.timeline import Grounding, parse_span
from tcjax.timeline.replies import final_answer

VERSION_KEY, VERSION = "tcjax_predictions", 1

_logger = logging.getLogger(__name__)


class PredictionFile:
    """The contents of a file, whose format is recognised record by record."""

    def __init__(self, path: Path, columns: Sequence[str] = (), hints: Hints | None = None) -> None:
        """`columns` hold the predictions, if the file has them: start and end, or the answer."""
        self.path = path
        self._columns, self.has_columns = columns, False
        self._entries: list[Entry] = []
        self._durations: dict[str, float] = {}
        self._format = "predictions"
        self._synthetic, self._probe_writer = False, ""
        self._trained_on: set[str] = set()
        self._misread: list[Grounding] = []
        data = files.read_bytes(path)
        self.sha256, content = hashlib.sha256(data).hexdigest(), content_of(data, path)
        del data
        with at(path):
            if isinstance(content, str) and files.is_json(content):
                for place, value in _records(content):
                    with at(place):
                        self._add(fields.record(value))
            else:
                for sheet in table.sheets(content):
                    self.has_columns |= bool(table.named_places(sheet, columns))
                    self._entries += table.read_table(sheet, columns, hints or Hints(), self._durations)
            if not self._entries:
                raise InputError("the file holds no predictions")
            check_one_system(self._entries)
        if self._misread:
            first = self._misread[0]
            _logger.warning(
                "%s: in %d answers the stored span, which is scored, is not what the words say, "
                "as in %s for %s; to score the words, remove CON's 't' or add "
                "--prediction-columns output_text",
                *(path, len(self._misread), list(best_span(first)), quote(first.text)),
            )

    def against(self, annotations: Annotations | None, split: str | None = None) -> Predictions:
        """The predictions matched to `annotations` or, without them, to the file's own labels in `split`."""
        if annotations is not None:
            items = match(self._entries, annotations, self.path)
            annotations = dataclasses.replace(annotations, synthetic=annotations.synthetic or self._synthetic)
            return Predictions(annotations, items, frozenset(self._trained_on))
        entries = ranked(self._entries)
        queries = [_named(entry.query) for entry in entries]
        if not any(query.windows for query in queries):
            raise InputError(f"{self.path}: these predictions carry no labels; give them with --annotations")
        if not all(entry.query.video for entry in entries):
            _logger.warning(
                "%s: it names no videos, so the intervals are too narrow; add --annotations", self.path
            )
        marks = self._synthetic, self._probe_writer, self.sha256
        own = Annotations(self.path, self._format, queries, self._durations, *marks)
        answers = {id(query): entry.prediction for query, entry in zip(queries, entries, strict=True)}
        own = own.to_score(split)
        return Predictions(own, [answers[id(query)] for query in own.queries], frozenset(self._trained_on))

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
            found = Entry(query, prediction)
        elif "relevant_windows" in entry and "pred_relevant_windows" in entry:
            found = Entry(benchmarks.moment_detr_query(entry), moment_detr.read_prediction(entry))
            self._format = "Moment-DETR"
        else:
            named = self._columns if entry.keys() >= set(self._columns) else ()
            self.has_columns |= bool(named)
            found = loose.read_record(entry, named)
        query, grounding = found.query, found.prediction.grounding
        if (is_con or "output_text" in entry) and VERSION_KEY not in meta and _words_disagree(grounding):
            self._misread.append(grounding)
        if query.windows:
            duration = optional(meta, "duration", fields.positive)
            benchmarks.note_duration(self._durations, _named(query).video, duration)
        self._synthetic |= bool(optional(meta, "synthetic", fields.flag))
        self._probe_writer = benchmarks.probe_writer(meta) or self._probe_writer
        if optional(meta, "trained_on", fields.flag):
            self._trained_on.add(query.video)
        self._entries.append(found)


def write_predictions(path: Path, predictions: Predictions) -> None:
    """Writes Moment-DETR's format for Moment-DETR annotations, and CON's for all others."""
    files.write_text(path, files.json_lines(_written_records(predictions)))


def _written_records(predictions: Predictions) -> Iterator[Record]:
    annotations = predictions.annotations
    as_asked = functools.partial(con.write, prompts=predictions.prompts)
    write = moment_detr.write if annotations.format == "Moment-DETR" else as_asked
    # A query that got no prediction keeps its line, and so its place in the denominator.
    for query, prediction in zip(annotations.queries, predictions.filled(), strict=True):
        flags = {"synthetic": annotations.synthetic, "trained_on": query.video in predictions.trained_on}
        marks = {VERSION_KEY: VERSION} | {name: True for name, raised in flags.items() if raised}
        marks |= benchmarks.writer_mark(annotations)
        yield write(query, prediction, annotations.durations.get(query.video), marks)


def _records(content: str) -> Iterator[tuple[str, Any]]:
    """The file's records, including Ego4D's `results`, and those that TimeChat keeps in one object by id."""
    for place, value in files.json_records(content):
        if not isinstance(value, dict) or "meta" in value:
            yield place, value
        elif isinstance(results := value.get("results"), list):
            yield from ((f"result {number}", entry) for number, entry in enumerate(results, 1))
        elif any(">>>" in key for key in value):
            yield from loose.keyed_records(value)
        elif all(isinstance(item, dict) for item in value.values()):
            for key, entry in value.items():
                yield f"entry {quote(key)}", ({"qid": key} if key.isdecimal() else {}) | entry
        else:
            yield place, value


def _named(query: Query) -> Query:
    """A query that is known by its id alone counts as a video of its own."""
    if query.video and query.sentence:
        return query
    return dataclasses.replace(
        query, video=query.video or str(query.id), sentence=query.sentence or str(query.id)
    )


def _words_disagree(grounding: Grounding) -> bool:
    """Whether the words give another span than the stored one, or none after all their reasoning."""
    if not grounding.text:
        return False
    said, stored = parse_span(grounding.text), best_span(grounding)
    if said is None:
        return bool(grounding.moments) and not final_answer(grounding.text).strip()
    return max(abs(said.start - stored.start), abs(said.end - stored.end)) > 1
