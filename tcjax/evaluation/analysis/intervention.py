"""The intervention sweep: an oracle experiment, which deliberately shows the model the true span.

It tells whether the answers depend on where the key heads look. Its figures are never a model's scores: this
is the only caller of `ground_redirected`, and its answers reach neither the scorer nor a prediction file.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from tcjax.data.annotations import Annotations
from tcjax.data.fields import at, quote
from tcjax.data.probes import seeded
from tcjax.evaluation import asking, statistics
from tcjax.evaluation.analysis import estimates, measures
from tcjax.evaluation.analysis.estimates import Estimate
from tcjax.evaluation.analysis.samples import Sample
from tcjax.evaluation.analysis.sources import ModelSource, shifted_video
from tcjax.evaluation.consistency import Consistency
from tcjax.evaluation.prediction import CON_THRESHOLD, Prediction, best_span, is_probed
from tcjax.evaluation.tallies import Tallies, grounding_tallies
from tcjax.timeline import Grounding, Intervention, Span, Video, iou

ALPHAS = (0.1, 0.2, 0.4, 0.6, 0.8, 1.0)

_SCORES = {
    "miou": "miou",
    "r1@0.5": "r1@0.5",
    "rephrased": "con/rephrased/absolute",
    "shifted": "con/shifted/absolute",
}


class Setting(NamedTuple):
    """Where attention is sent: to the true span, or to one as long that is placed at random."""

    target: Literal["true", "random"]
    alpha: float


@dataclasses.dataclass(frozen=True)
class Point:
    """The answers under one setting. All figures are percentages, and CON's are the absolute ones.

    Attributes:
        changes: The scores minus those without an intervention, on the same queries.
        moved: The answers that have an IoU under 0.5 with the one given without an intervention.
    """

    target: str
    alpha: float
    scores: Mapping[str, float]
    changes: Mapping[str, Estimate]
    moved: Estimate


@dataclasses.dataclass(frozen=True)
class Sweep:
    """`plain` holds the scores without an intervention."""

    plain: Mapping[str, float]
    points: Sequence[Point]


def sweep(
    source: ModelSource,
    annotations: Annotations,
    samples: Sequence[Sample],
    heads: Bool[np.ndarray, "layers heads"],
    videos: Iterable[str],
    *,
    alphas: Sequence[float],
    seed: int,
) -> Sweep:
    """Runs the grounding steps of CON's protocol under every setting. `videos` follows the samples' order."""
    settings = [Setting("true", alpha) for alpha in alphas] + [Setting("random", alpha) for alpha in alphas]
    experiment = _Experiment(source, heads, settings, seed)
    by_video = {video: list(group) for video, group in itertools.groupby(samples, lambda s: s.query.video)}
    answers: list[list[Prediction]] = []
    for video in videos:
        answers += experiment.ask(source.video(video), by_video[video], annotations.durations.get(video))

    asked = dataclasses.replace(annotations, queries=[sample.query for sample in samples])
    plain = [sample.prediction or Prediction(Grounding(())) for sample in samples]
    points = [
        _point(setting, asked, redirected, plain, seed)
        for setting, redirected in zip(settings, zip(*answers, strict=True), strict=True)
    ]
    scores = statistics.point_scores(_tallies(asked, plain))
    return Sweep({name: scores[key] for name, key in _SCORES.items() if key in scores}, points)


class _Request(NamedTuple):
    sentence: str
    intervention: Intervention


@dataclasses.dataclass(frozen=True, eq=False)
class _Experiment:
    source: ModelSource
    heads: Bool[np.ndarray, "layers heads"]
    settings: Sequence[Setting]
    seed: int

    def ask(self, video: Video, samples: Sequence[Sample], duration: float | None) -> list[list[Prediction]]:
        """For each sample, its prediction under each setting. The shifted copies of the video come last."""
        answers = [self._ask_in_place(video, sample, duration) for sample in samples]
        for sample, predictions in zip(samples, answers, strict=True):
            query = sample.query
            if query.probes and query.probes.shifted and (moved := shifted_video(video, query)):
                interventions = self._interventions(sample, [query.probes.shifted])
                probed = [i for i, p in enumerate(predictions) if is_probed(query, p.grounding, duration)]
                found = self._ground(moved, [_Request(query.sentence, interventions[i]) for i in probed])
                for index, grounding in zip(probed, found, strict=True):
                    predictions[index].shifted = grounding
        return answers

    def _ask_in_place(self, video: Video, sample: Sample, duration: float | None) -> list[Prediction]:
        query, interventions = sample.query, self._interventions(sample, sample.query.windows)
        first = self._ground(video, [_Request(query.sentence, each) for each in interventions])
        rephrasings = query.probes.rephrasings if query.probes else ()
        probes = [
            [_Request(text, each) for text in rephrasings] if is_probed(query, grounding, duration) else []
            for each, grounding in zip(interventions, first, strict=True)
        ]
        found = iter(self._ground(video, list(itertools.chain(*probes))))
        return [
            Prediction(grounding, list(itertools.islice(found, len(requests))))
            for grounding, requests in zip(first, probes, strict=True)
        ]

    def _interventions(self, sample: Sample, truth: Sequence[Span]) -> list[Intervention]:
        """One for each setting. A query keeps its random span throughout, as it does its true one."""
        targets = {
            "true": measures.span_target(sample.times, truth),
            "random": measures.span_target(sample.times, _random_span(sample, self.seed)),
        }
        return [Intervention(self.heads, alpha, targets[target]) for target, alpha in self.settings]

    def _ground(self, video: Video, requests: Sequence[_Request]) -> list[Grounding]:
        if not requests:
            return []
        sentences, interventions = map(list, zip(*requests, strict=True))
        results = self.source.model.ground_redirected(video, sentences, interventions)
        with at(f"video {quote(video.id)}: the model's `ground_redirected`"):
            asking.check_results(results, Grounding, len(requests))
            return [Grounding(asking.plain_moments(result)[:1]) for result in results]


def _random_span(sample: Sample, seed: int) -> Span:
    """As long as the truth, so that the control is as sharp as the oracle, but anywhere in the video."""
    first, last = sample.times.min(), sample.times.max()
    length = min(sum(window.length for window in sample.query.windows), last - first)
    start = seeded(seed, sample.query).uniform(first, last - length)
    return Span(start, start + length)


def _tallies(annotations: Annotations, predictions: Sequence[Prediction]) -> Tallies:
    tallies = grounding_tallies(annotations, [prediction.grounding for prediction in predictions])
    tallies |= Consistency.of(annotations, predictions).tallies()
    kept = ("miou", "r1@0.5", "con/ground", "con/rephrased/relative", "con/shifted/relative")
    return {name: tallies[name] for name in kept if name in tallies}


def _point(
    setting: Setting,
    annotations: Annotations,
    redirected: Sequence[Prediction],
    plain: Sequence[Prediction],
    seed: int,
) -> Point:
    videos = [query.video for query in annotations.queries]
    ours, theirs = _tallies(annotations, redirected), _tallies(annotations, plain)
    after, before = statistics.point_scores(ours), statistics.point_scores(theirs)
    draws, plain_draws = (statistics.resample(side, videos, seed) for side in (ours, theirs))
    intervals = statistics.intervals({key: draws[key] - plain_draws[key] for key in draws})
    p_values = statistics.p_values(ours, theirs, videos, seed)
    shown = {name: key for name, key in _SCORES.items() if key in after}
    changes = {
        name: Estimate(
            round(after[key] - before[key], 2),
            intervals[key] if len(set(videos)) > 1 else None,
            p_values[key],
        )
        for name, key in shown.items()
    }
    moved = estimates.mean(100 * _moved(redirected, plain), videos, seed)
    return Point(*setting, {name: after[key] for name, key in shown.items()}, changes, moved)


def _moved(redirected: Sequence[Prediction], plain: Sequence[Prediction]) -> Float[np.ndarray, " queries"]:
    a, b = (np.array([best_span(p.grounding) for p in side]) for side in (redirected, plain))
    return ((iou(a, b) < CON_THRESHOLD) & (a != b).any(-1)).astype(np.float64)
