"""Blind baselines: what can be scored without looking at the video."""

import collections
import itertools
import math
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tcjax.data.annotations import Annotations, Query
from tcjax.data.events import sentence_key
from tcjax.evaluation.prediction import CON_THRESHOLD, Answer, Prediction, check_texts, is_probed
from tcjax.timeline import Grounding, Moment, Span, Verdict, iou

_GRID = np.linspace(0, 1, 21)
_FOLDS = 5
_SAMPLE = 5_000
"""The baselines are fitted on at most about this many queries, spread evenly through the file."""


class ConstantSpan(NamedTuple):
    """One span for every query: in shares of each video's duration if `relative`, else in seconds."""

    span: Span
    relative: bool


def fit_constant_span(annotations: Annotations) -> ConstantSpan:
    """The span on a grid with the best R1@0.5 on these same annotations, so its score is optimistic."""
    queries = _sample([query for query in annotations.queries if query.windows])
    relative = all(query.video in annotations.durations for query in annotations.queries)
    scales = [
        annotations.durations[query.video] if relative else 1 for query in queries for _ in query.windows
    ]
    windows = np.array([window for query in queries for window in query.windows]) / np.array(scales)[:, None]
    firsts = np.cumsum([0] + [len(query.windows) for query in queries[:-1]])
    edges = _GRID if relative else np.linspace(0, np.percentile(windows[:, 1], 95), 2 * len(_GRID) - 1)
    candidates = [Span(*pair) for pair in itertools.combinations(edges.round(2).tolist(), 2)]
    best = max(candidates, key=lambda span: (np.maximum.reduceat(iou(span, windows), firsts) >= 0.5).sum())
    return ConstantSpan(best, relative)


def blind_spans(fitted: ConstantSpan) -> dict[str, ConstantSpan]:
    """The fitted span and, where the durations are known, the whole video."""
    whole = {"whole_video": ConstantSpan(Span(0.0, 1.0), relative=True)} if fitted.relative else {}
    return {"constant": fitted, **whole}


def constant_predictions(
    annotations: Annotations, constant: ConstantSpan, *, order: bool, threshold: float = CON_THRESHOLD
) -> list[Prediction]:
    """The answers of a model that always gives that span, and affirms whatever it is asked."""
    yes, predictions = Verdict(True), []
    affirmed = Answer(yes)
    for query in annotations.queries:
        scale = annotations.durations[query.video] if constant.relative else 1
        grounding = Grounding([Moment(constant.span.start * scale, constant.span.end * scale)])
        prediction = Prediction(grounding, order=(yes,) * 8 if order else ())
        if query.probes and is_probed(query, grounding, annotations.durations.get(query.video), threshold):
            prediction.rephrased, prediction.shifted = [grounding] * len(query.probes.rephrasings), grounding
            prediction.checks = {
                check: [affirmed] * len(texts) for check, texts in check_texts(query).items()
            }
        predictions.append(prediction)
    return predictions


def text_only_scores(annotations: Annotations) -> dict[str, float]:
    """How often a probe's words alone give away whether it is true, in percent.

    A naive Bayes classifier is cross-validated on the probes. All probes of one sentence share a fold, so
    sentences that recur in several videos cannot be memorised.
    """
    scores = {}
    for task in ("holistic", "compositional"):
        folds: list[list[tuple[set[str], bool]]] = [[] for _ in range(_FOLDS)]
        for query in _sample(annotations.queries):
            fold = folds[zlib.crc32(ascii(sentence_key(query.sentence)).encode()) % _FOLDS]
            for check, texts in check_texts(query).items():
                if check.task == task:
                    fold += [(set(re.findall(r"\w+", text.casefold())), check.true) for text in texts]
        if total := sum(map(len, folds)):
            right = sum(_right([x for f in folds if f is not held for x in f], held) for held in folds)
            scores[f"con/{task}/relative"] = round(100 * right / total, 2)
    return scores


def majority_scores(annotations: Annotations) -> dict[str, float]:
    """What always giving the commoner answer scores on the probes of `text_only_scores`."""
    counts = collections.Counter(
        check
        for query in _sample(annotations.queries)
        for check, texts in check_texts(query).items()
        for _ in texts
    )
    scores = {}
    for task in dict.fromkeys(check.task for check in counts):
        sides = [
            sum(n for check, n in counts.items() if (check.task, check.true) == (task, side))
            for side in (0, 1)
        ]
        scores[f"con/{task}/relative"] = round(100 * max(sides) / sum(sides), 2)
    return scores


def _right(known: Sequence[tuple[set[str], bool]], held: Sequence[tuple[set[str], bool]]) -> int:
    """How many of `held` a classifier fitted on `known` gets right."""
    counts = {
        side: collections.Counter(w for words, true in known if true == side for w in words)
        for side in (0, 1)
    }
    vocabulary = counts[0].keys() | counts[1].keys()
    totals = [counts[side].total() + len(vocabulary) for side in (0, 1)]
    odds = {
        w: math.log((counts[1][w] + 1) * totals[0] / ((counts[0][w] + 1) * totals[1])) for w in vocabulary
    }
    trues = sum(true for _, true in known)
    prior = math.log((trues + 1) / (len(known) - trues + 1))
    return sum((prior + math.fsum(odds.get(w, 0) for w in words) >= 0) == true for words, true in held)


def _sample(queries: Sequence[Query]) -> Sequence[Query]:
    return queries[:: math.ceil(len(queries) / _SAMPLE)]
