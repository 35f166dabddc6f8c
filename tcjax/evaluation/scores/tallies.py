"""Every score as a ratio of two sums over queries, so that one resampling gives intervals for all."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from tcjax.data.annotations import Annotations
from tcjax.data.annotations.queries import SALIENCY_SECONDS
from tcjax.data.probes import order_questions
from tcjax.evaluation.prediction import Prediction
from tcjax.evaluation.scores import metrics
from tcjax.io.fields import MAX_ITEMS
from tcjax.timeline import Grounding

THRESHOLDS = (0.3, 0.5, 0.7)
LENGTH_BUCKETS = {"short": (0, 10), "middle": (10, 30), "long": (30, 150)}
SALIENCY_LEVELS = {"fair": 2, "good": 3, "very_good": 4}


class Tally(NamedTuple):
    """What each query earned, and what it could have earned."""

    earned: Float[np.ndarray, " queries"]
    possible: Float[np.ndarray, " queries"]


Tallies = dict[str, Tally]
"""By the score's name, in which `/` stands for nesting."""


def mean_of(values: ArrayLike, counted: ArrayLike) -> Tally:
    """The mean of `values` over the queries that are `counted`."""
    weights = np.asarray(counted, np.float64)
    return Tally(np.asarray(values, np.float64) * weights, weights)


def grounding_tallies(annotations: Annotations, groundings: Sequence[Grounding]) -> Tallies:
    """R1 and mIoU; R5 for rankings; and QVHighlights' scores for Moment-DETR annotations."""
    rankings = [grounding.moments for grounding in groundings]
    truths = [query.windows for query in annotations.queries]
    labelled = np.array([bool(windows) for windows in truths])
    ious = metrics.best_ious(rankings, truths, depth=5)
    # Ego4D's own scorer wants an IoU above the threshold, and its mIoU is the mean of the first three spans'.
    is_ego4d = annotations.format == "Ego4D NLQ"
    passes, given = np.greater if is_ego4d else np.greater_equal, np.clip([*map(len, rankings)], 1, 3)
    tallies = {
        f"r1@{threshold}": mean_of(passes(ious[:, 0], threshold), labelled) for threshold in THRESHOLDS
    }
    tallies["miou"] = mean_of(ious[:, :3].sum(1) / given if is_ego4d else ious[:, 0], labelled)
    if any(len(ranking) > 1 for ranking in rankings):
        tallies |= {
            f"r5@{threshold}": mean_of(passes(ious.max(axis=1), threshold), labelled)
            for threshold in THRESHOLDS
        }
    if annotations.format == "Moment-DETR":
        tallies |= _detection_tallies(rankings, truths)
        if any(q.saliency for q in annotations.queries) and any(g.relevance is not None for g in groundings):
            tallies |= _highlight_tallies(annotations, groundings)
    return tallies


def order_tallies(annotations: Annotations, predictions: Sequence[Prediction]) -> Tallies:
    """Event-order accuracy over all questions, and consistency: the mean over videos of their accuracy."""
    right, asked, share = np.zeros((3, len(predictions)))
    for positions, answers in order_answers(annotations):
        for position, truths in zip(positions, answers, strict=True):
            verdicts = predictions[position].order
            right[position] = sum(verdict.yes == yes for verdict, yes in zip(verdicts, truths, strict=False))
            asked[position] = len(truths)
        share[positions] = 1 / max(asked[positions].sum(), 1)
    return {"order/accuracy": Tally(right, asked), "order/consistency": Tally(right * share, asked * share)}


def order_answers(annotations: Annotations) -> Iterator[tuple[list[int], list[list[bool]]]]:
    """For each video, the positions of its queries and the right answers to their event-order questions."""
    groups = collections.defaultdict(list)
    for position, query in enumerate(annotations.queries):
        groups[query.video].append(position)
    for positions in groups.values():
        questions = order_questions([annotations.queries[position] for position in positions])
        yield positions, [list(answers.values()) for answers in questions]


def _detection_tallies(rankings: metrics.Rankings, truths: metrics.Truths) -> Tallies:
    precisions, labelled = metrics.average_precisions(rankings, truths), [bool(windows) for windows in truths]
    by_threshold = dict(zip(metrics.MAP_THRESHOLDS.tolist(), precisions.T, strict=True))
    tallies = {"map": mean_of(precisions.mean(axis=1), labelled)}
    tallies |= {f"map@{threshold}": mean_of(by_threshold[threshold], labelled) for threshold in (0.5, 0.75)}
    for name, (low, high) in LENGTH_BUCKETS.items():
        kept = [[window for window in windows if low < window.length <= high] for windows in truths]
        if any(counted := [bool(windows) for windows in kept]):
            first = metrics.best_ious(rankings, kept, depth=1)[:, 0]
            tallies[f"lengths/{name}/map"] = mean_of(
                metrics.average_precisions(rankings, kept).mean(1), counted
            )
            tallies |= {f"lengths/{name}/r1@{t}": mean_of(first >= t, counted) for t in (0.5, 0.7)}
    return tallies


def _highlight_tallies(annotations: Annotations, groundings: Sequence[Grounding]) -> Tallies:
    levels = np.array(list(SALIENCY_LEVELS.values()))
    hits, precisions = np.zeros((2, len(groundings), len(levels)))
    for position, (query, grounding) in enumerate(zip(annotations.queries, groundings, strict=True)):
        if query.saliency and grounding.relevance is not None:
            duration = annotations.durations.get(query.video, len(grounding.relevance) * SALIENCY_SECONDS)
            ratings, clips = dict(query.saliency), min(int(duration / SALIENCY_SECONDS), MAX_ITEMS)
            positive = np.array(list(ratings.values())) >= levels[:, None, None]
            hits[position], precisions[position] = metrics.highlight_scores(
                grounding.relevance, positive, np.array(list(ratings)), clips
            )
    rated = [bool(query.saliency) for query in annotations.queries]
    tallies = {"hit@1": mean_of(hits[:, -1], rated)}
    for level, name in enumerate(SALIENCY_LEVELS):
        tallies[f"highlights/{name}/hit@1"] = mean_of(hits[:, level], rated)
        tallies[f"highlights/{name}/map"] = mean_of(precisions[:, level], rated)
    return tallies
