"""Predictions that carry no labels: Moment-DETR's, TimeChat's, and a model's own words."""

from collections.abc import Iterator
from typing import Any

from tcjax.data import fields
from tcjax.data.annotations import Query, tables
from tcjax.data.fields import Record, optional, quote, required
from tcjax.errors import InputError
from tcjax.evaluation.formats import moment_detr, values
from tcjax.evaluation.formats.matching import Entry
from tcjax.evaluation.prediction import Prediction, grounding_from_text
from tcjax.timeline import Grounding, Moment

_VIDEO_KEYS = ("vid", "video", "video_id", "vname")
_SENTENCE_KEYS = ("query", "sentence")
_ANSWER_KEYS = ("answer", "response", "output", "prediction", "pred", "generated_cap")


def read_record(entry: Record) -> Entry:
    prediction = _prediction(entry)
    video = next((required(entry, key, fields.video_id) for key in _VIDEO_KEYS if key in entry), "")
    sentence = next((required(entry, key, fields.words) for key in _SENTENCE_KEYS if key in entry), "")
    query = Query(video, sentence, id=optional(entry, "qid", fields.identifier))
    if query.id is None and not (video and sentence):
        raise InputError(f"expected 'vid' and 'query', or 'qid'; found {quote(list(entry))}")
    return query, prediction


def read_table(content: str) -> Iterator[Entry]:
    """An answer goes before `start` and `end`, which beside it are likely to be the label."""
    for row in tables.read_rows(content):
        moments = [Moment(*row.span)] if row.span else []
        grounding = Grounding(moments) if row.answer is None else grounding_from_text(row.answer)
        yield Query(row.video, row.sentence), Prediction(grounding)


def _prediction(entry: Record) -> Prediction:
    if "pred_relevant_windows" in entry:
        return moment_detr.read_prediction(entry)
    if "tcjax_questions" in entry:
        raise InputError("these are exported questions; score them with --answers")
    keys = [key for key in (*_ANSWER_KEYS, "timestamp") if key in entry]
    if len(keys) > 1:
        raise InputError(f"any of {fields.some(keys)} could be the model's answer; keep one")
    if keys:
        return Prediction(required(entry, keys[0], _grounding))
    if "sentences" in entry or "relevant_windows" in entry:
        raise InputError("these are annotations, not predictions")
    raise InputError(f"expected 'pred_relevant_windows', 'timestamp' or 'answer', found {quote(list(entry))}")


def _grounding(value: Any) -> Grounding:
    """Words, a span, or a list of spans of which, as TimeChat has it, the first counts."""
    if value is None:
        return Grounding([])
    if not isinstance(value, list):
        return grounding_from_text(fields.text(value))
    if all(isinstance(item, list) for item in value):
        return Grounding(values.moments(value)[:1])
    return Grounding([values.moment(value)])
