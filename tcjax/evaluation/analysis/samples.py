"""Goes through the videos once. Attention is too large to keep, so each head leaves a few numbers."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from tcjax.data.annotations import Annotations, Probes, Query
from tcjax.data.probes import order_questions
from tcjax.errors import InputError
from tcjax.evaluation.analysis import measures
from tcjax.evaluation.analysis.sources import Source
from tcjax.evaluation.asking import has_shift
from tcjax.evaluation.prediction import Prediction, best_span, clipped, is_probed
from tcjax.io.fields import at, quote
from tcjax.timeline import Attention, Span, iou

VERSION_KEY, VERSION = "tcjax_analysis", 1
PROBED = ("rephrased_discriminability", "shifted_discriminability")

Track = Callable[[Sequence[str], str], Iterable[str]]
"""Wraps the videos of the named stage, to show progress."""

COUNTS = {
    "missing": "Queries whose video is missing, left out",
    "unlabelled": "Queries with no label, or a reversed one, left out",
    "no_attention": "Queries with no attention on the video, left out",
    "uncovered": "Queries whose true span no timestamp overlaps, left out",
    "no_prediction": "Queries with no prediction, left out of the correlations",
    "no_span": "Answers that are empty, were cut off or could not be parsed, counted as misses",
}
"""What an analysis counts, with the rule that was applied to it."""


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """One query. What was not measured is NaN.

    Attributes:
        chance: The discriminability of attention that is spread evenly.
        probed: By the names in `PROBED`: that of its rephrasings, and that on the shifted video.
        iou: Of the model's answer with the truth.
        found: Whether that passes CON's first step.
        rephrased: The sample consistency under rephrasing.
        shifted: The sample consistency under a shift.
    """

    query: Query
    prediction: Prediction | None
    times: Float[np.ndarray, "times 2"]
    scores: Float[np.ndarray, "layers heads"]
    discriminability: Float[np.ndarray, "layers heads"]
    chance: float
    probed: Mapping[str, Float[np.ndarray, "layers heads"]]
    iou: float = math.nan
    found: bool = False
    rephrased: float = math.nan
    shifted: float = math.nan


@dataclasses.dataclass(frozen=True, eq=False)
class OrderSample:
    """One video's event-order questions: their events' mean divergence, and the share answered rightly."""

    video: str
    questions: int
    discriminability: Float[np.ndarray, "layers heads"]
    consistency: float


class Samples:
    """The samples of some videos, and an account of the queries that gave none."""

    def __init__(self, source: Source, annotations: Annotations, videos: Iterable[str]) -> None:
        self.queries: list[Sample] = []
        self.orders: list[OrderSample] = []
        self.counts = dict.fromkeys(COUNTS, 0)
        self._heads: tuple[int, ...] | None = None
        by_video = annotations.by_video()
        for video in videos:
            self._add_video(source, video, by_video[video], annotations.durations.get(video))
        if not self.queries:
            reasons = "; ".join(f"{COUNTS[name].lower()}: {n:,}" for name, n in self.counts.items() if n)
            raise InputError(f"{annotations.path}: nothing is left to analyze: {reasons}")

    def _add_video(
        self, source: Source, video: str, queries: Sequence[Query], duration: float | None
    ) -> None:
        sentences = [text for q in queries for text in (q.sentence, *(q.probes or Probes()).rephrasings)]
        sentences = list(dict.fromkeys(sentences))
        attention = dict(zip(sentences, source.attention(video, sentences), strict=True))
        predictions = source.predictions(video, queries)
        for query, prediction in zip(queries, predictions, strict=True):
            probes, shifted = (
                query.probes or Probes(),
                source.shifted_attention(query) if has_shift(query) else None,
            )
            with at(f"video {quote(video)}: {quote(query.sentence)}"):
                rephrased = self._inside([attention[text] for text in probes.rephrasings], query.windows)
                found = rephrased, self._inside([shifted], [probes.shifted] if probes.shifted else [])
                probed = {name: own for name, own in zip(PROBED, found, strict=True) if own is not None}
                self._add_query(query, prediction, attention[query.sentence], probed, duration)
        self._add_order(source, video, queries, predictions)

    def _inside(
        self, attentions: Sequence[Attention | None], spans: Sequence[Span]
    ) -> Float[np.ndarray, "layers heads"] | None:
        """The mean discriminability of those that are there."""
        self._check_heads(*(known := list(filter(None, attentions))))
        if not (known and spans):
            return None
        return defined_mean([measures.discriminability(own.weights, own.times, spans) for own in known], 0)

    def _add_query(
        self,
        query: Query,
        prediction: Prediction | None,
        attention: Attention | None,
        probed: Mapping[str, Float[np.ndarray, "layers heads"]],
        duration: float | None,
    ) -> None:
        if not query.windows or query.is_reversed:
            self.counts["unlabelled"] += 1
        elif attention is None or not attention.weights.any():
            self.counts["no_attention"] += 1
        elif not (chance := float(measures.coverage(attention.times, query.windows).mean())):
            self.counts["uncovered"] += 1
        else:
            self._check_heads(attention)
            scores = measures.cross_modal_scores(attention.weights)
            inside = measures.discriminability(attention.weights, attention.times, query.windows)
            sample = Sample(query, prediction, attention.times, scores, inside, chance, probed)
            self.queries.append(_with_outcome(sample, prediction, duration) if prediction else sample)
            self.counts["no_prediction"] += prediction is None
            self.counts["no_span"] += prediction is not None and not prediction.grounding.moments

    def _add_order(
        self, source: Source, video: str, queries: Sequence[Query], predictions: Sequence[Prediction | None]
    ) -> None:
        divergences, right = [], []
        for answers, prediction in zip(order_questions(queries), predictions, strict=True):
            pairs = source.order_attention(video, list(answers)) if answers else []
            verdicts = prediction.order if prediction else ()
            for index, (pair, yes) in enumerate(zip(pairs, answers.values(), strict=True)):
                if pair:
                    with at(f"video {quote(video)}: an event-order question"):
                        divergences.append(self._divergence(*pair))
                    right += [verdicts[index].yes == yes] if index < len(verdicts) else []
        if divergences:
            accuracy = float(np.mean(right)) if right else math.nan
            self.orders.append(OrderSample(video, len(divergences), defined_mean(divergences, 0), accuracy))

    def _divergence(self, first: Attention, second: Attention) -> Float[np.ndarray, "layers heads"]:
        self._check_heads(first, second)
        if not np.array_equal(first.times, second.times):
            raise InputError("its two events attend to different timestamps")
        return measures.order_discriminability(first.weights, second.weights)

    def _check_heads(self, *attentions: Attention) -> None:
        for attention in attentions:
            self._heads = self._heads or attention.weights.shape[:2]
            if (heads := attention.weights.shape[:2]) != self._heads:
                raise InputError(f"the attention has (layers, heads) = {heads}, after {self._heads} so far")


def defined_mean(values: Sequence[np.ndarray] | np.ndarray, axis: int) -> np.ndarray:
    """The mean without the NaNs, which stand for heads that ignored the video."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.isfinite(values).sum(axis)


def _with_outcome(sample: Sample, prediction: Prediction, duration: float | None) -> Sample:
    query, span = sample.query, best_span(prediction.grounding)
    original = float(iou(span, [clipped(window, duration) for window in query.windows]).max())
    moved_to = query.probes and query.probes.shifted

    def consistency(answers: Sequence[Span], expected: Span) -> float:
        return float(measures.sample_consistency(original, iou(answers, expected))) if answers else math.nan

    return dataclasses.replace(
        sample,
        iou=original,
        found=is_probed(query, prediction.grounding, duration),
        rephrased=consistency([best_span(grounding) for grounding in prediction.rephrased], span),
        shifted=consistency([best_span(prediction.shifted)], moved_to)
        if prediction.shifted and moved_to
        else math.nan,
    )
