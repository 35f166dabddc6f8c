"""Prediction files: reading every supported format by its content, and writing ours."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tcjax.data import fields, files
from tcjax.data.annotations import Annotations, Query, benchmarks, tables
from tcjax.data.fields import Record, at, optional, quote, required
from tcjax.errors import InputError
from tcjax.evaluation.formats import con, moment_detr, values
from tcjax.evaluation.formats.matching import Entry, match
from tcjax.evaluation.prediction import Prediction, best_span, grounding_from_text
from tcjax.timeline import Grounding, Moment, parse_span

__all__: list[str] = []

VERSION_KEY, VERSION = "tcjax_predictions", 1

_VIDEO_KEYS = ("vid", "video", "video_id")
_SENTENCE_KEYS = ("query", "sentence")
_ANSWER_KEYS = ("answer", "response", "output", "prediction", "pred", "generated_cap", "text")

_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class _Contents:
    """What has been read of a prediction file."""

    entries: list[Entry] = dataclasses.field(default_factory=list)
    durations: dict[str, float] = dataclasses.field(default_factory=dict)
    format: str = "predictions"
    synthetic: bool = False
    trained_on: set[str] = dataclasses.field(default_factory=set)


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """A prediction, or None, for each query of `annotations`.

    Attributes:
        trained_on: The videos that the model is known to have trained on.
    """

    annotations: Annotations
    items: Sequence[Prediction | None]
    trained_on: frozenset[str] = frozenset()


def read_predictions(path: Path, annotations: Annotations | None) -> Predictions:
    """Reads a file and matches it to `annotations` or, without them, to the labels that it repeats."""
    contents = _read(path)
    if annotations is not None:
        items = match(contents.entries, annotations, path)
        annotations = dataclasses.replace(annotations, synthetic=annotations.synthetic or contents.synthetic)
        return Predictions(annotations, items, frozenset(contents.trained_on))
    queries, items = [query for query, _ in contents.entries], [item for _, item in contents.entries]
    if not any(query.windows for query in queries):
        raise InputError(
            f"{path}: these predictions carry no labels; name the annotations with --annotations"
        )
    own = Annotations(path, contents.format, queries, contents.durations, contents.synthetic)
    return Predictions(own, items, frozenset(contents.trained_on))


def write_predictions(path: Path, predictions: Predictions) -> None:
    """Writes Moment-DETR's format for Moment-DETR annotations, and CON's for all others."""
    annotations = predictions.annotations
    write = moment_detr.write if annotations.format == "Moment-DETR" else con.write

    def records() -> Iterator[Record]:
        for query, prediction in zip(annotations.queries, predictions.items, strict=True):
            flags = {"synthetic": annotations.synthetic, "trained_on": query.video in predictions.trained_on}
            marks = {VERSION_KEY: VERSION} | {name: True for name, raised in flags.items() if raised}
            # A query that got no prediction keeps its line, and so its place in the denominator.
            yield write(
                query, prediction or Prediction(Grounding([])), annotations.durations.get(query.video), marks
            )

    files.write_text(path, files.json_lines(records()))


def _read(path: Path) -> _Contents:
    content, contents = files.read_text(path), _Contents()
    with at(path):
        if files.is_json(content):
            for place, value in _records(content):
                with at(place):
                    _add(contents, fields.record(value))
        else:
            contents.entries = list(_table_entries(content))
        if not contents.entries:
            raise InputError("the file holds no predictions")
    if misread := [item.grounding for _, item in contents.entries if _disagrees(item.grounding)]:
        _logger.warning(
            "%s: in %d answers the stored span, which is the one scored, is not what the words say; "
            "the first is %s for %s. Remove 't' to score the words",
            *(path, len(misread), list(best_span(misread[0])), quote(misread[0].text)),
        )
    return contents


def _records(content: str) -> Iterator[tuple[str, Any]]:
    """The file's records, including those that TimeChat keeps as the values of one object."""
    for place, value in files.json_records(content):
        if (
            isinstance(value, dict)
            and "meta" not in value
            and all(isinstance(v, dict) for v in value.values())
        ):
            yield from ((f"entry {quote(key)}", entry) for key, entry in value.items())
        else:
            yield place, value


def _add(contents: _Contents, entry: Record) -> None:
    meta = optional(entry, "meta", fields.record) or entry
    if VERSION_KEY in meta:
        files.check_version(meta, VERSION_KEY, VERSION)
    if "meta" in entry:
        prediction = con.read_prediction(entry)
        with at("'meta'"):
            query = con.read_query(meta, prediction)
        if query.probes:
            contents.format = "CON" if "consistency_annotations" in meta else "CON predictions"
    elif "relevant_windows" in entry and "pred_relevant_windows" in entry:
        query, prediction = benchmarks.moment_detr_query(entry), moment_detr.read_prediction(entry)
        contents.format = "Moment-DETR"
    else:
        prediction, query = _loose_prediction(entry), _loose_query(entry)
    if query.windows:
        benchmarks.note_duration(contents.durations, query.video, optional(meta, "duration", fields.positive))
    contents.synthetic |= bool(optional(meta, "synthetic", fields.flag))
    if optional(meta, "trained_on", fields.flag):
        contents.trained_on.add(query.video)
    contents.entries.append((query, prediction))


def _loose_prediction(entry: Record) -> Prediction:
    if "pred_relevant_windows" in entry:
        return moment_detr.read_prediction(entry)
    if "tcjax_questions" in entry:
        raise InputError("these are exported questions; score them with --answers")
    if "sentences" in entry or "relevant_windows" in entry:
        raise InputError("these are annotations, not predictions")
    answers = [key for key in _ANSWER_KEYS if key in entry]
    # TimeChat has a list of spans. A lone [start, end] beside an answer is often the label, so it is unused.
    if isinstance(spans := entry.get("timestamp"), list) and all(isinstance(span, list) for span in spans):
        return Prediction(Grounding(required(entry, "timestamp", values.moments)[:1]))
    if not answers:
        if "timestamp" in entry:
            return Prediction(Grounding([required(entry, "timestamp", values.moment)]))
        raise InputError(
            f"expected 'pred_relevant_windows', 'timestamp' or 'answer', found {quote(list(entry))}"
        )
    if len(answers) > 1 and "generated_cap" not in answers:
        raise InputError(f"either of {fields.some(answers)} could be the model's answer; keep one")
    return Prediction(grounding_from_text(optional(entry, answers[0], fields.text) or ""))


def _loose_query(entry: Record) -> Query:
    video = next((required(entry, key, fields.video_id) for key in _VIDEO_KEYS if key in entry), "")
    sentence = next((required(entry, key, fields.words) for key in _SENTENCE_KEYS if key in entry), "")
    query = Query(video, sentence, id=optional(entry, "qid", fields.identifier))
    if query.id is None and not (video and sentence):
        raise InputError(
            f"expected 'vid' and 'query', or 'qid', to find the query by; found {quote(list(entry))}"
        )
    return query


def _table_entries(content: str) -> Iterator[Entry]:
    for row in tables.read_rows(content):
        moments = [Moment(*row.span)] if row.span else []
        grounding = Grounding(moments) if row.answer is None else grounding_from_text(row.answer)
        yield Query(row.video, row.sentence), Prediction(grounding)


def _disagrees(grounding: Grounding) -> bool:
    said, stored = grounding.text and parse_span(grounding.text), best_span(grounding)
    return bool(said and max(abs(said.start - stored.start), abs(said.end - stored.end)) > 1)
