"""From the scores of a list of steps to their spans, and to the probability that each of them happens."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from tcjax.decoding.order import best_path, posteriors
from tcjax.decoding.overlap import expected_utility
from tcjax.decoding.scores import RowGains, SpanScores
from tcjax.timeline import Grounding

Spans = Float[np.ndarray, "steps 2"]

_LISTED = 0.9  # the share of a list's steps that happen, in a video that the list is about
# With gains, leaving a step out costs its log-odds less the discount, up to a cap. Without the cap, a step
# that happens somewhere in the video would be kept even where its place in the order does not show it.
_DISCOUNT, _MOST_SKIP_COST = 0.5, -1.0


def ordered_spans(
    scores: Callable[[int], SpanScores], skip: Float[np.ndarray, " steps"], gap: float = 0.0
) -> tuple[Spans, Float[np.ndarray, " steps"]]:
    """The spans, in rows, with the highest expected utility given their order; and the utility of each.

    A step that is likely left out gets only the room between its neighbours, which may be none. The arguments
    are those of `posteriors`.
    """
    return best_path(
        (step.voters.spans, expected_utility(step.voters)) for step in posteriors(scores, skip, gap)
    )


def spans_by_gains(gains: Float[np.ndarray, "steps rows"], log_odds: ArrayLike, gap: float) -> Spans:
    """The same from the log-odds that each row shows each step. If steps outnumber rows, rows are divided.

    Args:
        log_odds: That each step happens anywhere in the video.
    """
    parts, skip = -(-len(gains) // gains.shape[1]), np.subtract(log_odds, _DISCOUNT)
    if parts == 1:  # otherwise steps share rows, and none can be asked for a place of its own
        skip = np.minimum(skip, _MOST_SKIP_COST)
    spans, _ = ordered_spans(lambda step: RowGains(np.repeat(gains[step], parts)), skip, gap)
    return spans / parts


def in_order(groundings: Sequence[Grounding]) -> list[Grounding]:
    """An alignment for a model that gives only spans.

    It keeps the most steps whose best spans follow one another, and two that overlap meet halfway.
    The others lose their spans, as steps that were not found in their place.
    """
    best = {step: grounding.moments[0] for step, grounding in enumerate(groundings) if grounding.present}
    middles = {step: (start + end) / 2 for step, (start, end, _) in best.items() if start < end}
    _, gains = best_path((np.array([[middle, middle + 1e-6]]), np.ones(1)) for middle in middles.values())
    kept = {step: best[step] for step, gain in zip(middles, gains, strict=True) if gain}
    for first, second in itertools.pairwise(list(kept)):
        if best[second].start < best[first].end:
            edge = min(max((best[second].start + best[first].end) / 2, middles[first]), middles[second])
            kept[first], kept[second] = kept[first]._replace(end=edge), kept[second]._replace(start=edge)
    return [
        dataclasses.replace(own, moments=[kept[step]] if step in kept else [])
        for step, own in enumerate(groundings)
    ]


def rows_of(spans: Spans) -> list[slice]:
    """The rows that each span touches; none for an empty one."""
    return [slice(int(start), int(np.ceil(end)) if end > start else 0) for start, end in spans]


def listed_presence(
    log_odds: Float[np.ndarray, " steps"], share: float = _LISTED
) -> Float[np.ndarray, " steps"]:
    """The probability that each step happens, from the log-odds of each in its own place.

    The list is about this video, and then most of its steps happen, or it is not, and none does. So steps
    that are plainly there speak for a doubtful one, and a list of doubtful ones is not found.
    """
    happening = np.log(share) + log_odds
    either = np.logaddexp(happening, np.log1p(-share))
    return np.exp(happening - either - np.logaddexp(0, -either.sum()))
