"""The CON scores, computed as the official scorer computes them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float

from tcjax.data.annotations import Annotations, Probes
from tcjax.evaluation.prediction import CON_THRESHOLD, Check, Prediction, best_span, con_iou, is_probed
from tcjax.evaluation.tallies import THRESHOLDS, Tallies, Tally

PROBES = ("rephrased", "shifted", "shifted_disjoint", "holistic", "compositional")


@dataclasses.dataclass
class _Trials:
    """The probes of one kind: whose each is, its IoU or its correctness, and whether its sentence is true."""

    positions: list[int] = dataclasses.field(default_factory=list)
    values: list[float] = dataclasses.field(default_factory=list)
    truths: list[bool] = dataclasses.field(default_factory=list)
    unanswered: int = 0

    def add(self, position: int, values: Sequence[float], expected: int, true: bool = True) -> None:
        """Adds a query's results. Those that are expected but absent are misses."""
        absent = max(expected - len(values), 0)
        self.unanswered += absent
        self.positions += [position] * expected
        self.values += [*values[:expected], *[0.0] * absent]
        self.truths += [true] * expected


@dataclasses.dataclass(frozen=True)
class Consistency:
    """The outcome of every probe, by kind; `ground` is the first step."""

    queries: int
    trials: Mapping[str, _Trials]

    @classmethod
    def of(cls, annotations: Annotations, predictions: Sequence[Prediction]) -> Self:
        """Kinds that the annotations lack, or that were due but never answered, are left out."""
        trials = {kind: _Trials() for kind in ("ground", *PROBES)}
        annotated = {"ground"}
        for position, (query, prediction) in enumerate(zip(annotations.queries, predictions, strict=True)):
            if not query.windows:
                continue
            truth, span, probes = query.windows[0], best_span(prediction.grounding), query.probes or Probes()
            trials["ground"].add(position, [con_iou(span, truth)], 1)
            shifts = ["shifted"] if probes.shifted else []
            if probes.shifted and (probes.shifted.start >= truth.end or probes.shifted.end <= truth.start):
                shifts.append("shifted_disjoint")
            expected = {check: count for check in Check if (count := len(check.texts(query)))}
            annotated.update(
                shifts, (check.task for check in expected), ["rephrased"] * bool(probes.rephrasings)
            )
            if not is_probed(query, prediction.grounding, annotations.durations.get(query.video)):
                continue
            ious = [con_iou(span, best_span(grounding)) for grounding in prediction.rephrased]
            trials["rephrased"].add(position, ious, len(probes.rephrasings))
            if probes.shifted:
                ious = [con_iou(best_span(prediction.shifted), probes.shifted)] if prediction.shifted else []
                for kind in shifts:
                    trials[kind].add(position, ious, 1)
            for check, count in expected.items():
                right = [answer.is_right(check.true) for answer in prediction.checks.get(check, ())]
                trials[check.task].add(position, right, count, check.true)
        kept = {
            kind: found
            for kind, found in trials.items()
            if kind in annotated and not 0 < found.unanswered == len(found.values)
        }
        if not trials["shifted_disjoint"].values:
            kept.pop("shifted_disjoint", None)
        return cls(len(predictions), kept)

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
