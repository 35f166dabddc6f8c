"""From predictions to a result: scores, intervals, baselines, and an account of all that was irregular."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from tcjax.data.annotations import Annotations
from tcjax.data.annotations.queries import tiny_labels
from tcjax.evaluation.formats.con import WITHOUT_PROBE_TEXTS
from tcjax.evaluation.prediction import CON_THRESHOLD, Prediction, Predictions, is_probed
from tcjax.evaluation.scores import baselines, breakdown, statistics
from tcjax.evaluation.scores.baselines import ConstantSpan
from tcjax.evaluation.scores.consistency import Consistency
from tcjax.evaluation.scores.plausibility import implausible
from tcjax.evaluation.scores.tallies import Tallies, grounding_tallies, order_tallies
from tcjax.io.fields import Record, some
from tcjax.timeline.replies import CUT_OFF, FAILED

Scores = Mapping[str, float]
"""Percentages by name, in which `/` stands for nesting."""
Intervals = Mapping[str, tuple[float, float]]

COUNTS = {
    "trained_videos": "Videos that the model trained on, which inflate its scores",
    "missing": "Queries with no prediction, counted as misses",
    "missing_probes": "Probes that the predictions lack, counted as misses",
    "failed": "Requests that failed, counted as misses",
    "cut_off": "Replies that met the token limit, counted as misses",
    "empty": "Empty answers, counted as misses",
    "reversed_predictions": "Predictions that end before they start, counted as misses",
    "outside_predictions": "Predictions past the video's end, or twice as long as it, scored as written",
    "fractional_predictions": "Predictions that lie within 0 to 1, scored as seconds",
    "exact_predictions": "Predictions that equal their labels exactly",
    "unlabelled": "Queries with no label, not scored",
    "overrunning": "Labels that run outside the video, scored as written",
    "reversed": "Labels that are reversed or empty, which nothing can hit",
    "tiny": "Labels that cover a thousandth of their video, or only its very start, scored as written",
    "no_choice_other_videos": "Clips with too few wrong captions in other videos, not scored on those",
    "no_choice_same_video": "Clips with too few wrong captions in their own video, not scored on those",
    "unparsed": "Unparsed answers, counted as misses",
}
"""What a result counts, with the rule that was applied to it."""
HINTS = {
    "failed": "--save-predictions keeps each cause",
    "cut_off": "raise --max-new-tokens",
    "reversed_predictions": "are start and end swapped, or is the second number a length?",
    "outside_predictions": "are they in frames, milliseconds or percent?",
    "fractional_predictions": "are they shares of the duration?",
    "exact_predictions": "were the labels read as the predictions? See --prediction-columns",
    "tiny": "are they in seconds, and not in minutes or shares of the duration?",
}

_logger = logging.getLogger(__name__)


class Unparsed(NamedTuple):
    """An answer with no span, or no verdict, in it."""

    video: str
    sentence: str
    probe: str
    answer: str


@dataclasses.dataclass(frozen=True)
class Comparison:
    """A second model on the same queries. Differences are the first model's scores minus these."""

    scores: Scores
    differences: Scores
    intervals: Intervals
    p_values: Scores
    counts: Mapping[str, int]

    def to_json(self) -> Record:
        return {name: _nested(part) for name, part in vars(self).items()}


class Group(NamedTuple):
    """Some of the queries, with the model's scores on them, and those of the `others`."""

    queries: int
    scores: Scores
    others: Mapping[str, Scores]

    def to_json(self) -> Record:
        others = {name: _nested(scores) for name, scores in self.others.items()}
        return {"queries": self.queries, **_nested(self.scores)} | ({"compared": others} if others else {})


@dataclasses.dataclass(frozen=True)
class Result:
    """All that an evaluation reports. Without labels, it has no scores."""

    queries: int
    videos: int
    synthetic: bool
    counts: Mapping[str, int]
    unparsed: Sequence[Unparsed]
    scores: Scores = dataclasses.field(default_factory=dict)
    intervals: Intervals = dataclasses.field(default_factory=dict)
    con_details: Mapping[str, Scores] = dataclasses.field(default_factory=dict)
    baselines: Mapping[str, Scores] = dataclasses.field(default_factory=dict)
    constant: ConstantSpan | None = None
    comparisons: Mapping[str, Comparison] = dataclasses.field(default_factory=dict)
    breakdowns: Mapping[str, Mapping[str, Group]] = dataclasses.field(default_factory=dict)
    iou_threshold: float = CON_THRESHOLD

    def joined(self, other: "Result") -> Self:
        """With the scores of other tasks on the same annotations."""
        names = {**self.baselines, **other.baselines}
        return dataclasses.replace(
            self,
            counts={**other.counts, **self.counts},
            scores={**self.scores, **other.scores},
            intervals={**self.intervals, **other.intervals},
            baselines={n: {**self.baselines.get(n, {}), **other.baselines.get(n, {})} for n in names},
        )

    def to_json(self) -> Record:
        result = {"queries": self.queries, "videos": self.videos, "synthetic": self.synthetic}
        entry: Record = result | _nested(self.scores)
        if self.con_details:
            entry["con"]["details"], entry["iou_threshold"] = self.con_details, self.iou_threshold
        if self.scores:
            entry["intervals"] = _nested(self.intervals)
            entry["baselines"] = {name: _nested(scores) for name, scores in self.baselines.items()}
        if self.constant:
            entry["baselines"]["constant"]["shares" if self.constant.relative else "seconds"] = (
                self.constant.span
            )
        if self.comparisons:
            entry["comparisons"] = {name: other.to_json() for name, other in self.comparisons.items()}
        for by, groups in self.breakdowns.items():
            entry.setdefault("breakdown", {})[by] = {name: group.to_json() for name, group in groups.items()}
        return entry | {
            "counts": dict(self.counts),
            "unparsed": [answer._asdict() for answer in self.unparsed],
        }


def score(
    predictions: Predictions,
    *,
    seed: int = 0,
    others: Mapping[str, Predictions] | None = None,
    by: Sequence[str] = (),
) -> Result:
    """Scores `predictions`, against `others` for the same annotations and `by` groups of queries."""
    annotations, others = predictions.annotations, others or {}
    scored = [query for query in annotations.queries if query.windows]
    counts, unparsed = _account(predictions)
    synthetic = annotations.synthetic or any(other.annotations.synthetic for other in others.values())
    result = Result(len(scored), len({query.video for query in scored}), synthetic, counts, unparsed)
    if not scored:
        return result
    warn_of_training_videos({query.video for query in scored}, predictions.trained_on)

    threshold = predictions.iou_threshold
    tallies, consistency = tallies_of(annotations, predictions.filled(), threshold)
    scores = statistics.point_scores(tallies)
    videos = [query.video for query in annotations.queries]
    draws = statistics.resample(tallies, videos, seed)
    constant = baselines.fit_constant_span(annotations)
    theirs = {name: tallies_of(annotations, other.filled(), threshold) for name, other in others.items()}

    def group(members: Sequence[int]) -> Group:
        compared = {name: breakdown.group_scores(own, members) for name, (own, _) in theirs.items()}
        return Group(len(members), breakdown.group_scores(tallies, members), compared)

    return dataclasses.replace(
        result,
        counts=counts | {"missing_probes": consistency.unanswered if consistency else 0},
        scores=scores,
        intervals=statistics.intervals(draws),
        con_details=consistency.details() if consistency else {},
        baselines=_baselines(annotations, constant, scores, threshold),
        iou_threshold=threshold,
        constant=constant,
        comparisons={name: _compare(tallies, draws, others[name], *theirs[name], seed) for name in others},
        breakdowns={
            column: {name: group(members) for name, members in breakdown.groups(annotations, column).items()}
            for column in by
        },
    )


def warn_of_training_videos(scored: set[str], trained_on: frozenset[str]) -> None:
    if seen := sorted(scored & trained_on):
        _logger.warning(
            "the model trained on %d of the %d videos that it is scored on, so its scores are inflated: %s",
            *(len(seen), len(scored), some(seen, limit=3)),
        )


def label_counts(annotations: Annotations) -> dict[str, int]:
    """Those of `COUNTS` that concern the labels alone."""
    queries, durations = annotations.queries, annotations.durations
    return {
        "unlabelled": sum(not query.windows for query in queries),
        "reversed": sum(query.is_reversed for query in queries),
        "overrunning": sum(query.overruns(durations.get(query.video)) for query in queries),
        "tiny": len(tiny_labels(queries, durations)),
    }


def tallies_of(
    annotations: Annotations, items: Sequence[Prediction], threshold: float = CON_THRESHOLD
) -> tuple[Tallies, Consistency | None]:
    tallies = grounding_tallies(annotations, [prediction.grounding for prediction in items])
    has_probes = any(query.probes for query in annotations.queries)
    consistency = Consistency.of(annotations, items, threshold) if has_probes else None
    if consistency:
        tallies |= consistency.tallies()
    if any(prediction.order for prediction in items):
        tallies |= order_tallies(annotations, items)
    return tallies, consistency


def _baselines(
    annotations: Annotations, constant: ConstantSpan, scores: Scores, threshold: float
) -> dict[str, Scores]:
    # Others' prediction files show shifts only where their model passed, and never the probes' own words.
    complete = annotations.format != WITHOUT_PROBE_TEXTS
    shown = [name for name in scores if complete or "shifted" not in name]
    found, order = dict[str, Scores](), "order/accuracy" in scores
    for kind, span in baselines.blind_spans(constant).items():
        blind = baselines.constant_predictions(annotations, span, order=order, threshold=threshold)
        fixed = statistics.point_scores(tallies_of(annotations, blind, threshold)[0])
        found[kind] = {name: fixed[name] for name in shown if name in fixed}
    if complete and scores.keys() & {"con/holistic/relative", "con/compositional/relative"}:
        found["text_only"] = baselines.text_only_scores(annotations)
    return found


def _compare(
    ours: Tallies,
    draws: statistics.Draws,
    other: Predictions,
    tallies: Tallies,
    consistency: Consistency | None,
    seed: int,
) -> Comparison:
    videos = [query.video for query in other.annotations.queries]
    scores, theirs = statistics.point_scores(ours), statistics.point_scores(tallies)
    their_draws = statistics.resample(tallies, videos, seed)
    shared = [name for name in scores if name in theirs]
    differences = {name: draws[name] - their_draws[name] for name in shared}
    return Comparison(
        scores=theirs,
        differences={name: round(scores[name] - theirs[name], 2) for name in shared},
        intervals=statistics.intervals(differences),
        p_values=statistics.p_values(ours, tallies, videos, seed),
        counts=_account(other)[0] | {"missing_probes": consistency.unanswered if consistency else 0},
    )


def _account(predictions: Predictions) -> tuple[dict[str, int], list[Unparsed]]:
    """The counts of all that is irregular, and the unparsed answers."""
    annotations, unparsed = predictions.annotations, []
    counts = {name: 0 for name in COUNTS if "choice" not in name}
    counts |= label_counts(annotations) | implausible(predictions)
    for query, prediction in zip(annotations.queries, predictions.items, strict=True):
        duration = annotations.durations.get(query.video)
        if prediction is None:
            counts["missing"] += bool(query.windows)
            continue
        for reply in prediction.lost_replies():
            counts["failed" if reply.startswith(FAILED) else "cut_off"] += 1
        probed = is_probed(query, prediction.grounding, duration, predictions.iou_threshold)
        for probe, text in _failures(prediction, probed=probed):
            if text is None:
                counts["empty"] += 1
            elif not text.startswith((FAILED, CUT_OFF)):
                unparsed.append(Unparsed(query.video, query.sentence, probe, text))
    trained = {query.video for query in annotations.queries if query.windows} & predictions.trained_on
    return counts | {"unparsed": len(unparsed), "trained_videos": len(trained)}, unparsed


def _failures(prediction: Prediction, *, probed: bool) -> Iterator[tuple[str, str | None]]:
    """The probe and the words, if any, of each scored answer that has no span or no verdict."""
    groundings = [("ground", prediction.grounding)]
    verdicts = [("order", verdict) for verdict in prediction.order]
    if probed:
        groundings += [("rephrased", grounding) for grounding in prediction.rephrased]
        groundings += [("shifted", prediction.shifted)] if prediction.shifted else []
        verdicts += [(check.task, a.verdict) for check, answers in prediction.checks.items() for a in answers]
    yield from ((probe, grounding.text) for probe, grounding in groundings if not grounding.moments)
    yield from ((probe, verdict.text) for probe, verdict in verdicts if verdict.yes is None)


def _nested(flat: Mapping[str, Any]) -> Record:
    root: Record = {}
    for name, value in flat.items():
        *parents, leaf = name.split("/")
        branch = root
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return root
