"""The CON scores, computed as the official scorer computes them."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float

from tcjax.data.annotations import Annotations, Probes, Query
from tcjax.evaluation.prediction import CON_THRESHOLD, Prediction, best_span, check_texts, con_iou, is_probed
from tcjax.evaluation.scores.tallies import THRESHOLDS, Tallies, Tally

_KINDS = ("ground", "rephrased", "shifted", "shifted_disjoint", "holistic", "compositional")


@dataclasses.dataclass
class _Trials:
    """The probes of one kind: whose each is, its IoU or its correctness, and whether its sentence is true."""

    positions: list[int] = dataclasses.field(default_factory=list)
    values: list[float] = dataclasses.field(default_factory=list)
    truths: list[bool] = dataclasses.field(default_factory=list)
    unanswered: int = 0

    def add(self, position: int, values: Sequence[float], expected: int, true: bool = True) -> None:
        """Adds a query's results. Those that are expected but absent are misses."""
        self.values += values[:expected]
        if (absent := expected - len(values)) > 0:
            self.values += [0.0] * absent
            self.unanswered += absent
        self.positions += [position] * expected
        self.truths += [true] * expected


@dataclasses.dataclass(frozen=True)
class Consistency:
    """The outcome of every probe, by kind; `ground` is the first step."""

    queries: int
    trials: Mapping[str, _Trials]

    @classmethod
    def of(
        cls, annotations: Annotations, predictions: Sequence[Prediction], threshold: float = CON_THRESHOLD
    ) -> Self:
        """Kinds that the annotations lack, or that were due but never answered, are left out.

        As in the official scorer, `threshold` chooses whose probes count, and an answer always passes at 0.5.
        """
        trials = collections.defaultdict(_Trials, {kind: _Trials() for kind in _annotated_kinds(annotations)})
        for position, (query, prediction) in enumerate(zip(annotations.queries, predictions, strict=True)):
            if query.windows:
                trials["ground"].add(
                    position, [con_iou(best_span(prediction.grounding), query.windows[0])], 1
                )
            if is_probed(query, prediction.grounding, annotations.durations.get(query.video), threshold):
                _add_probes(trials, position, query, prediction)
        answered = {kind for kind, found in trials.items() if not 0 < found.unanswered == len(found.values)}
        return cls(len(predictions), {kind: trials[kind] for kind in _KINDS if kind in answered})

    @property
    def unanswered(self) -> int:
        return sum(found.unanswered for kind, found in self.trials.items() if kind != "shifted_disjoint")

    def tallies(self) -> Tallies:
        """Ground, and the relative score of each kind of probe."""
        tallies = {}
        for kind, found in self.trials.items():
            positions, passed = np.array(found.positions, int), np.array(found.values) >= CON_THRESHOLD
            earned, possible = (
                np.bincount(positions, w, self.queries) for w in (passed, np.ones(len(passed)))
            )
            tallies["con/ground" if kind == "ground" else f"con/{kind}/relative"] = Tally(earned, possible)
        return tallies

    def details(self) -> dict[str, dict[str, float]]:
        """The rest of the official report: other thresholds, and the confusion matrices."""
        return {
            kind: _confusion(found) if kind in ("holistic", "compositional") else _recalls(found.values)
            for kind, found in self.trials.items()
        }


def _annotated_kinds(annotations: Annotations) -> list[str]:
    """The kinds that are reported even if no query passes, as the official scorer reports them."""
    probes = [query.probes for query in annotations.queries if query.probes]
    present = {
        "rephrased": any(p.rephrasings for p in probes),
        "shifted": any(p.shifted for p in probes),
        "holistic": any(p.rephrasings or p.misaligned for p in probes),
        "compositional": any(p.true_questions or p.false_questions for p in probes),
    }
    return [kind for kind in present if present[kind]]


def _add_probes(trials: Mapping[str, _Trials], position: int, query: Query, prediction: Prediction) -> None:
    truth, span, probes = query.windows[0], best_span(prediction.grounding), query.probes or Probes()
    if probes.rephrasings:
        ious = [con_iou(span, best_span(grounding)) for grounding in prediction.rephrased]
        trials["rephrased"].add(position, ious, len(probes.rephrasings))
    if target := probes.shifted:
        ious = [con_iou(best_span(prediction.shifted), target)] if prediction.shifted else []
        trials["shifted"].add(position, ious, 1)
        if target.start >= truth.end or target.end <= truth.start:
            trials["shifted_disjoint"].add(position, ious, 1)
    for check, texts in check_texts(query).items():
        true = check.true
        right = [answer.is_right(true) for answer in prediction.checks.get(check, ())]
        trials[check.task].add(position, right, len(texts), true)


def with_absolute(
    scores: Mapping[str, Float[np.ndarray, " draws"]],
) -> dict[str, Float[np.ndarray, " draws"]]:
    """Adds absolute = relative × Ground / 100 before each relative score."""
    result = {}
    for name, value in scores.items():
        if name.endswith("/relative"):
            ground = scores["con/ground"]
            result[name.replace("relative", "absolute")] = np.where(ground > 0, value * ground / 100, 0)
        result[name] = value
    return result


def _percent(part: float, whole: float, decimals: int = 2) -> float:
    return round(part / whole * 100, decimals) if whole else 0.0


def _recalls(ious: Sequence[float]) -> dict[str, float]:
    recalls = {f"r1@{t}": _percent(sum(value >= t for value in ious), len(ious)) for t in THRESHOLDS}
    return {"count": len(ious), **recalls, "miou": _percent(sum(ious), len(ious), decimals=3)}


def _confusion(found: _Trials) -> dict[str, float]:
    right, true = np.array(found.values, bool), np.array(found.truths, bool)
    tp, fp, fn, tn = (
        int(cell.sum()) for cell in (right & true, ~right & ~true, ~right & true, right & ~true)
    )
    return {
        **{"count": len(right), "tp": tp, "fp": fp, "fn": fn, "tn": tn},
        "precision": _percent(tp, tp + fp),
        "recall": _percent(tp, tp + fn),
        "f1": _percent(2 * tp, 2 * tp + fp + fn),
        "auc": _percent(
            tp * (tn + fp) + tn * (tp + fn), 2 * (tp + fn) * (tn + fp)
        ),  # the mean of both recalls
    }
