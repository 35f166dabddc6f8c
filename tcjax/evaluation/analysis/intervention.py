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

from tcjax.data.annotations import Annotations, Query
from tcjax.data.probes import seeded
from tcjax.evaluation import asking
from tcjax.evaluation.analysis import estimates, measures
from tcjax.evaluation.analysis.estimates import Estimate
from tcjax.evaluation.analysis.samples import Sample
from tcjax.evaluation.analysis.sources import ModelSource
from tcjax.evaluation.prediction import CON_THRESHOLD, Prediction, best_span, is_probed
from tcjax.evaluation.scores import statistics
from tcjax.evaluation.scores.consistency import Consistency
from tcjax.evaluation.scores.tallies import Tallies, grounding_tallies
from tcjax.io.fields import at, quote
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


class _Trial(NamedTuple):
    query: Query
    intervention: Intervention


@dataclasses.dataclass(frozen=True, eq=False)
class _Experiment:
    source: ModelSource
    heads: Bool[np.ndarray, "layers heads"]
    settings: Sequence[Setting]
    seed: int

    def ask(self, video: Video, samples: Sequence[Sample], duration: float | None) -> list[list[Prediction]]:
        """For each sample, its prediction under each setting. As in CON, only a hit is probed."""
        trials = [
            _Trial(sample.query, intervention)
            for sample in samples
            for intervention in self._interventions(sample, sample.query.windows)
        ]
        first = self._ground(video, [(query.sentence, intervention) for query, intervention in trials])
        predictions = [Prediction(grounding) for grounding in first]
        hit = [is_probed(trial.query, found, duration) for trial, found in zip(trials, first, strict=True)]

        probes = [
            [(text, intervention) for text in query.probes.rephrasings] if query.probes and probed else []
            for (query, intervention), probed in zip(trials, hit, strict=True)
        ]
        rephrased = iter(self._ground(video, list(itertools.chain(*probes))))
        for prediction, requests in zip(predictions, probes, strict=True):
            prediction.rephrased = list(itertools.islice(rephrased, len(requests)))

        own = [
            slice(start, start + len(self.settings)) for start in range(0, len(trials), len(self.settings))
        ]
        for sample, part in zip(samples, own, strict=True):
            self._add_shifted(sample, predictions[part], hit[part])
        return [predictions[part] for part in own]

    def _add_shifted(self, sample: Sample, predictions: Sequence[Prediction], hit: Sequence[bool]) -> None:
        query = sample.query
        if query.probes and query.probes.shifted and asking.has_shift(query):
            interventions = itertools.compress(self._interventions(sample, [query.probes.shifted]), hit)
            requests = [(query.sentence, intervention) for intervention in interventions]
            found = self._ground(self.source.shifted(query), requests)
            for prediction, grounding in zip(itertools.compress(predictions, hit), found, strict=True):
                prediction.shifted = grounding

    def _interventions(self, sample: Sample, truth: Sequence[Span]) -> list[Intervention]:
        """One for each setting. A query keeps its random span throughout, as it does its true one."""
        targets = {
            "true": measures.span_target(sample.times, truth),
            "random": measures.span_target(sample.times, _random_span(sample, self.seed)),
        }
        return [Intervention(self.heads, alpha, targets[target]) for target, alpha in self.settings]

    def _ground(self, video: Video, requests: Sequence[tuple[str, Intervention]]) -> list[Grounding]:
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
            intervals[key] if estimates.enough(videos) else None,
            p_values[key],
        )
        for name, key in shown.items()
    }
    moved = estimates.mean(100 * _moved(redirected, plain), videos, seed)
    return Point(*setting, {name: after[key] for name, key in shown.items()}, changes, moved)


def _moved(redirected: Sequence[Prediction], plain: Sequence[Prediction]) -> Float[np.ndarray, " queries"]:
    a, b = (np.array([best_span(p.grounding) for p in side]) for side in (redirected, plain))
    return ((iou(a, b) < CON_THRESHOLD) & (a != b).any(-1)).astype(np.float64)
