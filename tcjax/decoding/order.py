"""Puts steps in order, for every model. `posteriors` is the NumPy twin of `ops.soft_dtw_spans` at γ = 1."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from tcjax.decoding.scores import Edges, SpanScores, Voters, sums_before


class Posterior(NamedTuple):
    """Where a step lies, given that all of them come in order.

    Attributes:
        voters: Its likeliest spans, with their log-probabilities.
        coverage: The probability that its span holds each row.
        kept: The probability that it is not left out.
    """

    voters: Voters
    coverage: Float[np.ndarray, " rows"]
    kept: float


def posteriors(
    scores: Callable[[int], SpanScores], skip: Float[np.ndarray, " steps"], gap: float = 0.0
) -> Iterator[Posterior]:
    """For each step in turn, by the forward-backward algorithm. Memory grows with steps × rows.

    Args:
        scores: Of a step, by its index. Each is asked for twice, so that none need be kept.
        skip: The cost of leaving each step out; finite, so that some placement is always open.
        gap: The cost of each stretch of background.
    """

    def after_background(weights: Edges) -> Edges:
        return np.logaddexp(weights, sums_before(weights) - gap)

    nothing = np.append(0, np.full(scores(0).rows, -np.inf))
    rest, afters = nothing[::-1], []
    for step in reversed(range(len(skip))):
        afters.append(after_background(rest[::-1])[::-1])
        rest = np.logaddexp(scores(step).by_start(afters[-1]), rest - skip[step])

    done = nothing - after_background(rest[::-1])[-1]
    for step, price in enumerate(skip):
        own, before, after = scores(step), after_background(done), afters.pop()
        ending = own.by_end(before)
        starts, ends = np.exp(before + own.by_start(after)), np.exp(ending + after)
        coverage = np.cumsum(starts - ends)[:-1].clip(0, 1).astype(np.float32)
        yield Posterior(own.voters(before, after), coverage, min(starts.sum(), 1))
        done = np.logaddexp(ending, done - price)


def best_path(
    options: Iterable[tuple[Float[np.ndarray, "spans 2"], Float[np.ndarray, " spans"]]],
) -> tuple[Float[np.ndarray, "steps 2"], Float[np.ndarray, " steps"]]:
    """One of each step's spans, in order and without overlap, for the most gain; and the gain of each.

    A step that finds no room gets an empty span where the one before it ends.
    """
    # The paths that no other both beats and ends before: their ends, totals, and last choices.
    ends, totals, lasts = np.array([-np.inf]), np.zeros(1), np.array([[-1, -1]])
    steps = []
    for step, (spans, gains) in enumerate(options):
        before = np.searchsorted(ends, spans[:, 0], side="right") - 1
        steps.append((spans, gains, lasts[before]))
        ends, totals = np.append(ends, spans[:, 1]), np.append(totals, totals[before] + gains + 1e-9)
        lasts = np.vstack([lasts, np.column_stack([np.full(len(spans), step), np.arange(len(spans))])])
        order = np.lexsort((-totals, ends))
        order = order[np.diff(np.maximum.accumulate(totals[order]), prepend=-1) > 0]
        ends, totals, lasts = ends[order], totals[order], lasts[order]

    path, (step, choice) = np.zeros((len(steps), 3)), lasts[-1]
    while step >= 0:
        spans, gains, earlier = steps[step]
        path[step] = *spans[choice], gains[choice]
        step, choice = earlier[choice]
    return np.maximum.accumulate(path[:, :2].ravel()).reshape(-1, 2), path[:, 2]
