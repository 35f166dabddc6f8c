"""The queries on which a model does worst, with every answer that it gave about them."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tcjax.data.annotations import Probes, Query
from tcjax.evaluation.prediction import (
    CON_THRESHOLD,
    Prediction,
    Predictions,
    best_span,
    check_texts,
    con_iou,
    is_probed,
)
from tcjax.timeline import Grounding, Span, iou


class Outcome(NamedTuple):
    """One answer. A grounding has the `target` that it is scored against; a verification, what was `said`."""

    probe: str
    text: str
    passed: bool
    found: Span | None = None
    target: Span | None = None
    said: str = ""


class Example(NamedTuple):
    """A query with the answers about it, of which the first is its plain grounding."""

    query: Query
    outcomes: Sequence[Outcome]

    @property
    def failures(self) -> int:
        return sum(not outcome.passed for outcome in self.outcomes[1:])


def least_consistent(predictions: Predictions, count: int) -> list[Example]:
    """Of the queries that were found, those that failed the largest share of their probes."""
    durations, threshold = predictions.annotations.durations, predictions.iou_threshold
    probed = (
        Example(query, [_grounded(query, prediction)._replace(passed=True), *_probes(query, prediction)])
        for query, prediction in zip(predictions.annotations.queries, predictions.filled(), strict=True)
        if query.probes and is_probed(query, prediction.grounding, durations.get(query.video), threshold)
    )
    failing = (example for example in probed if example.failures)
    return heapq.nlargest(count, failing, key=lambda example: example.failures / (len(example.outcomes) - 1))


def worst_grounded(predictions: Predictions, count: int) -> list[Example]:
    """The misses that lie furthest from their labels, after those with no span at all."""

    def signed_iou(example: Example) -> float:
        found, target = example.outcomes[0].found, example.outcomes[0].target
        if found is None or target is None:
            return -1.0
        hull = max(*found, *target) - min(*found, *target)
        return (min(found.end, target.end) - max(found.start, target.start)) / (hull or 1)

    pairs = zip(predictions.annotations.queries, predictions.filled(), strict=True)
    labelled = (
        Example(query, [_grounded(query, prediction)]) for query, prediction in pairs if query.windows
    )
    return heapq.nsmallest(count, (e for e in labelled if not e.outcomes[0].passed), key=signed_iou)


def _grounded(query: Query, prediction: Prediction) -> Outcome:
    nearest = query.windows[int(iou(best_span(prediction.grounding), query.windows).argmax())]
    return _located("Ground", query.sentence, prediction.grounding, nearest)


def _located(probe: str, text: str, grounding: Grounding | None, target: Span) -> Outcome:
    passed = con_iou(best_span(grounding), target) >= CON_THRESHOLD
    if grounding and grounding.moments:
        return Outcome(probe, text, passed, best_span(grounding), target)
    return Outcome(probe, text, passed, None, target, (grounding and grounding.text) or "no span")


def _probes(query: Query, prediction: Prediction) -> Iterator[Outcome]:
    """Those that were answered."""
    probes, span = query.probes or Probes(), best_span(prediction.grounding)
    for text, grounding in zip(probes.rephrasings, prediction.rephrased, strict=False):
        yield _located("R-Ground", text, grounding, span)
    if probes.shifted and prediction.shifted:
        yield _located("S-Ground", query.sentence, prediction.shifted, probes.shifted)
    for check, texts in check_texts(query).items():
        for text, answer in zip(texts, prediction.checks.get(check, ()), strict=False):
            said = {True: "yes", False: "no", None: "nothing clear"}[answer.verdict.yes]
            said = f"asked if it is absent, said {said}" if answer.negated else f"said {said}"
            probe = "H-Verify" if check.task == "holistic" else "C-Verify"
            yield Outcome(probe, text, answer.is_right(check.true), said=said)
