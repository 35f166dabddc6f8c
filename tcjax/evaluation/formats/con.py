"""The official CON prediction format. Ours adds keys only where the official scorer ignores them."""

import functools
from collections.abc import Sequence
from typing import Any

from tcjax.data.annotations import Probes, Query
from tcjax.data.annotations.benchmarks import probe_record, probe_texts
from tcjax.errors import InputError
from tcjax.evaluation.formats import values
from tcjax.evaluation.prediction import (
    CHECKS,
    FALSE_PART,
    MISALIGNED,
    REPHRASED,
    TRUE_PART,
    Answer,
    Check,
    Prediction,
    best_span,
    check_texts,
    clipped,
    con_iou,
)
from tcjax.io import fields
from tcjax.io.fields import Record, list_of, optional, quote, required
from tcjax.timeline import Grounding, Moment, Question, Span, parse_span
from tcjax.timeline.answers import grounding_from_text
from tcjax.timeline.prompts import Prompts

WITHOUT_PROBE_TEXTS = "CON predictions"
"""The format of annotations rebuilt from others' predictions, which show only the probes that were asked."""


def read_prediction(entry: Record) -> Prediction:
    first = required(entry, "prediction", fields.record)
    with fields.at("'prediction'"):
        grounding = required(first, "pred_moment" if "pred_moment" in first else "qa", _grounding)
        relevance = optional(first, "relevance", values.relevance)
        order = optional(first, "order", list_of(values.verdict)) or ()
    checks = {}
    for task in ("holistic", "compositional"):
        groups = optional(entry, task, fields.record) or {}
        with fields.at(repr(task)):
            for group in groups:
                if (check := Check(task, group)) not in CHECKS:
                    raise InputError(f"unknown kind of probe {quote(group)}")
                checks[check] = required(groups, group, _answers)
    return Prediction(
        grounding if relevance is None else Grounding(grounding.moments, relevance, grounding.text),
        optional(entry, "rephrased", _rephrased) or (),
        optional(entry, "shifted", lambda value: required(fields.record(value), "qa", _grounding)),
        checks,
        order,
    )


def read_query(meta: Record, prediction: Prediction) -> Query:
    """The query as far as the record shows it. Others' files give the number of probes, not their text."""
    shifted = optional(meta, "shifted_timestamp", fields.span)
    texts = optional(meta, "consistency_annotations", probe_texts)
    if texts is None and (prediction.rephrased or prediction.checks):
        counts = {check: len(prediction.checks.get(check, ())) for check in CHECKS}
        texts = {
            "rephrasings": ("",) * max(len(prediction.rephrased), counts[REPHRASED]),
            "misaligned": ("",) * counts[MISALIGNED],
            "true_questions": ("",) * counts[TRUE_PART],
            "false_questions": ("",) * counts[FALSE_PART],
        }
    truth = optional(meta, "timestamp", fields.span)
    return Query(
        required(meta, "vid", fields.video_id),
        required(meta, "sentence", fields.words),
        (truth,) if truth else (),
        probes=Probes(**(texts or {}), shifted=shifted) if texts or shifted else None,
    )


def write(
    query: Query,
    prediction: Prediction,
    duration: float | None,
    marks: Record,
    prompts: Prompts | None = None,
) -> Record:
    """The record of one query; `marks` are our own additions to its `meta`."""
    truth, probes = next(iter(query.windows), None), query.probes or Probes()
    span, exchange = best_span(prediction.grounding), functools.partial(_exchange, prompts or Prompts())
    meta = {"vid": query.video, "sentence": query.sentence, "timestamp": truth, "duration": duration, **marks}
    if query.probes:
        meta |= {"shifted_timestamp": probes.shifted, "consistency_annotations": probe_record(probes)}
    first: Record = {
        "qa": exchange(query.sentence, prediction.grounding),
        "iou": con_iou(span, clipped(truth, duration)) if truth else None,
    }
    if prediction.grounding.relevance is not None:
        first["relevance"] = prediction.grounding.relevance.tolist()
    if prediction.order:
        first["order"] = [values.verdict_text(verdict) for verdict in prediction.order]
    entry: Record = {"meta": meta, "prediction": first}
    if prediction.rephrased:
        entry["rephrased"] = {
            "pred_moments": list(map(exchange, probes.rephrasings, prediction.rephrased)),
            "ious": [con_iou(span, best_span(grounding)) for grounding in prediction.rephrased],
        }
    for check, answers in prediction.checks.items():
        entry.setdefault(check.task, {})[check.group] = _written_answers(check, query, span, answers, prompts)
    if prediction.shifted and probes.shifted:
        entry["shifted"] = {
            "qa": exchange(query.sentence, prediction.shifted),
            "iou": con_iou(best_span(prediction.shifted), probes.shifted),
        }
    return entry


def _exchange(prompts: Prompts, sentence: str, grounding: Grounding) -> Record:
    span = best_span(grounding)
    words = f"{span.start:.2f} - {span.end:.2f} seconds" if grounding.moments else None
    entry = {
        "q": prompts.to_ground(sentence).text,
        "a": words if grounding.text is None else grounding.text,
        "t": span,
    }
    return entry | {"moments": grounding.moments}


def _written_answers(
    check: Check, query: Query, span: Span, answers: Sequence[Answer], prompts: Prompts | None
) -> list[Record]:
    def worded(question: Question) -> str:
        return (prompts.to_verify(question) if prompts else question).text

    return [
        {
            "c": "neg" if negated else "pos",
            "q": worded(check.question(text, span, negated)),
            "a": values.verdict_text(verdict),
        }
        for text, (verdict, negated) in zip(check_texts(query)[check], answers, strict=True)
    ]


def _grounding(value: Any) -> Grounding:
    entry = fields.record(value)
    text = optional(entry, "a", fields.text)
    if (span := optional(entry, "t", fields.span)) is None:
        return grounding_from_text(required(entry, "a", fields.text))
    moments = optional(entry, "moments", values.moments)
    if moments and moments[0].span == span:  # an edited `t` goes before our own ranking
        return Grounding(moments, text=text)
    unread = span == (0, 0) and parse_span(text or "") != span  # how the official code marks it
    return Grounding([] if unread else [Moment(*span)], text=text)


def _rephrased(value: Any) -> Sequence[Grounding]:
    return required(fields.record(value), "pred_moments", _groundings)


def _answer(value: Any) -> Answer:
    entry = fields.record(value)
    polarity, words = entry.get("c"), entry.get("a")
    if polarity not in ("pos", "neg"):
        raise InputError(f"'c': expected 'pos' or 'neg', found {quote(polarity)}")
    if isinstance(words, str):
        return _worded_answer(words, polarity == "neg")
    return Answer(required(entry, "a", values.verdict), polarity == "neg")


@functools.lru_cache(maxsize=1024)  # most answers are one of a few words
def _worded_answer(words: str, negated: bool) -> Answer:
    return Answer(values.verdict(words), negated)


_answers, _groundings = list_of(_answer), list_of(_grounding)
