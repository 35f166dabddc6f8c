"""Predictions in plain records: Moment-DETR's, TimeChat's, Time-R1's, Ego4D's and a model's own words."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from tcjax.data.annotations import Query
from tcjax.data.annotations.queries import other_columns
from tcjax.data.annotations.records import ego4d_id
from tcjax.data.annotations.spreadsheet import heading_key
from tcjax.errors import InputError
from tcjax.evaluation.formats import moment_detr, table, values
from tcjax.evaluation.formats.matching import Entry
from tcjax.evaluation.prediction import Prediction
from tcjax.io import fields
from tcjax.io.fields import Record, optional, quote, required
from tcjax.timeline import Grounding, Moment
from tcjax.timeline.answers import grounding_from_text

_VIDEO_KEYS = ("vid", "video", "video_id", "vname", "clip_uid")
_SENTENCE_KEYS = ("query", "sentence")
_PREDICTION_KEYS = ("response", "output", "prediction", "pred", "generated_cap")
_EITHER_KEYS = ("answer", "timestamp")  # beside one of the above, these are the label
_KEY = re.compile(
    r"(?P<video>.+?)>>>(?P<sentence>.+)>>>[\[(]+(?P<start>[^,]+),(?P<end>[^\])]+)[\])]+", re.DOTALL
)


def read_record(entry: Record, named: Sequence[str] = ()) -> Entry:
    """`named` are the keys of the prediction, if the user gave them: start and end, or the answer."""
    prediction = Prediction(_at_keys(entry, named)) if named else _prediction(entry)
    video = next((required(entry, key, fields.video_id) for key in _VIDEO_KEYS if key in entry), "")
    sentence = next((required(entry, key, fields.words) for key in _SENTENCE_KEYS if key in entry), "")
    name = optional(entry, "qid", fields.identifier)
    if "query_idx" in entry and "annotation_uid" in entry:
        name = ego4d_id(entry, required(entry, "query_idx", fields.index))
    if name is None and not (video and sentence):
        raise InputError(f"expected 'vid' and 'query', or 'qid'; found {quote(list(entry))}")
    label = optional(entry, "target", fields.span) if isinstance(entry.get("target"), list) else None
    ranks = {heading_key(key): key for key, value in entry.items() if value not in (None, "")}
    ranked_by = next((ranks[name] for name in (*table.SCORES, "rank") if name in ranks), None)
    score = None
    if ranked_by and isinstance(entry[ranked_by], str | int | float):
        score = required(entry, ranked_by, fields.number) * (-1 if heading_key(ranked_by) == "rank" else 1)
    answers = (
        *named,
        *_PREDICTION_KEYS,
        *_EITHER_KEYS,
        "pred_start",
        "pred_end",
        "output_text",
        ranked_by or "",
    )
    query = Query(video, sentence, (label,) if label else (), name, columns=other_columns(entry, answers))
    return Entry(query, prediction, score)


def keyed_records(results: Record) -> Iterator[tuple[str, Record]]:
    """TimeLens and lmms-eval key each answer by `VIDEO>>>sentence>>>[start, end]`."""
    for key, value in results.items():
        with fields.at(place := f"entry {quote(key)}"):
            if not (parts := _KEY.fullmatch(key)):
                raise InputError("expected a key such as 'ID.mp4>>>sentence>>>[1.0, 5.0]'")
            label = [fields.number(time) for time in parts.group("start", "end")]
        if isinstance(value, dict):
            value = (
                value["timestamps"] if "timestamps" in value else value.get("answers", value.get("answer"))
            )
        video = fields.video_in_path(parts["video"])
        yield place, {"video": video, "sentence": parts["sentence"], "target": label, "prediction": value}


def _prediction(entry: Record) -> Prediction:
    if "pred_relevant_windows" in entry:
        return moment_detr.read_prediction(entry)
    if "predicted_times" in entry:
        return Prediction(Grounding(required(entry, "predicted_times", values.moments)))
    if "tcjax_questions" in entry:
        raise InputError("these are exported questions; score them with --answers")
    if "pred_start" in entry:
        return Prediction(_at_keys(entry, ("pred_start", "pred_end")))
    keys = [key for key in _PREDICTION_KEYS if key in entry] or [key for key in _EITHER_KEYS if key in entry]
    if len(keys) > 1:
        raise table.ambiguous(keys)
    if keys:
        found, words = _at_keys(entry, keys), optional(entry, "output_text", fields.text)
        return Prediction(found if words is None else Grounding(found.moments, text=words))
    if entry.keys() & {"sentences", "relevant_windows", "annotations", "videos"}:
        raise InputError("these are annotations, not predictions")
    raise InputError(
        f"expected 'pred_relevant_windows', 'timestamp' or 'answer', found {quote(list(entry))}; "
        "name another key with --prediction-columns"
    )


def _at_keys(entry: Record, keys: Sequence[str]) -> Grounding:
    if len(keys) == 1:
        return required(entry, keys[0], _grounding)
    if all(required(entry, key, lambda value: value is None) for key in keys):
        return Grounding([])
    return Grounding([Moment(*(required(entry, key, fields.seconds) for key in keys))])


def _grounding(value: Any) -> Grounding:
    """Words, a span, or a list of spans of which, as TimeChat has it, the first counts."""
    if value is None or value == [None, None]:
        return Grounding([])
    if not isinstance(value, list):
        return grounding_from_text(fields.text(value))
    if all(isinstance(item, list) for item in value):
        return Grounding(values.moments(value)[:1])
    return Grounding([values.moment(value)])
