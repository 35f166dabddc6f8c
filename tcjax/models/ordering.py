"""Soft-DTW that may drop rows and steps, after Drop-DTW (Dvornik et al., NeurIPS 2021).

A path gives each step one run of rows, or drops it, and keeps the steps in order; the other rows are
background. Its log-weight is the sum of the gains that it collects, less what it pays for drops and for
stretches of background. Each step is one cumulative sum over time, so NumPy needs no compilation for it.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Gains = Float[np.ndarray, "steps rows"]
Edges = Float[np.ndarray, "steps+1 rows+1"]


class Placement(NamedTuple):
    """Each step's span, in rows, and the probability over all paths that the step is kept."""

    spans: Float[np.ndarray, "steps 2"]
    kept: Float[np.ndarray, " steps"]


def place_steps(gains: Gains, drop_costs: Float[np.ndarray, " steps"], gap_cost: float) -> Placement:
    """Puts the steps on the rows, in order and without overlap.

    The steps that are more likely kept than not take their best path. The others get the best of the room
    that this leaves between their neighbours, which may be none. If steps outnumber rows, rows are divided.

    Args:
        gains: The log-odds that a row belongs to a step rather than to the background.
        drop_costs: What a path pays to leave a step out; infinity keeps it.
        gap_cost: What a path pays for each stretch of background, whatever its length.
    """
    parts = -(-len(gains) // gains.shape[1])
    gains = np.repeat(np.asarray(gains, np.float64) / parts, parts, axis=1)
    kept = _chances_kept(gains, drop_costs, gap_cost)
    likely = kept > 0.5
    spans = np.zeros((len(gains), 2))
    spans[likely] = _best_path(gains[likely], gap_cost)
    for is_likely, group in itertools.groupby(range(len(gains)), likely.__getitem__):
        if not is_likely:
            steps = list(group)
            start = int(spans[steps[0] - 1, 1]) if steps[0] else 0
            end = int(spans[steps[-1] + 1, 0]) if steps[-1] + 1 < len(gains) else gains.shape[1]
            fits = end - start >= len(steps)
            spans[steps] = start + (_best_path(gains[steps, start:end], gap_cost) if fits else 0)
    return Placement(spans / parts, kept)


def _sweep(gains: Gains, drop_costs: np.ndarray, gap_cost: float, add: np.ufunc) -> tuple[Edges, Edges]:
    """Log-weights of the paths through the first `k` steps and `t` rows, summed with `add`.

    Returns:
        `closed[k, t]` for those that are empty or end with a step's last row, and `ready[k, t]` for all.
    """
    closed, ready = np.full((2, len(gains) + 1, gains.shape[1] + 1), -np.inf)
    closed[0, 0] = 0
    for step in range(len(gains) + 1):
        if step:
            closed[step] = add(
                _kept(ready[step - 1], gains[step - 1], add), closed[step - 1] - drop_costs[step - 1]
            )
        ready[step] = add(closed[step], _before(closed[step], add) - gap_cost)
    return closed, ready


def _kept(ready: np.ndarray, gains: np.ndarray, add: np.ufunc) -> np.ndarray:
    """For each edge, the paths that enter a step at an earlier one and leave it there."""
    collected = _running(gains)
    return collected + _before(ready - collected, add)


def _running(gains: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(gains))


def _before(values: np.ndarray, add: np.ufunc) -> np.ndarray:
    return np.append(-np.inf, add.accumulate(values[:-1]))


def _chances_kept(gains: Gains, drop_costs: np.ndarray, gap_cost: float) -> Float[np.ndarray, " steps"]:
    _, ahead = _sweep(gains, drop_costs, gap_cost, np.logaddexp)
    behind = _sweep(gains[::-1, ::-1], drop_costs[::-1], gap_cost, np.logaddexp)[1][::-1, ::-1]
    through = [_kept(ahead[k], gains[k], np.logaddexp) + behind[k + 1] for k in range(len(gains))]
    return np.exp(np.logaddexp.reduce(through, axis=1) - ahead[-1, -1]).clip(0, 1)


def _best_path(gains: Gains, gap_cost: float) -> Int[np.ndarray, "steps 2"]:
    """The spans of the best path that drops no step."""
    closed, ready = _sweep(gains, np.full(len(gains), np.inf), gap_cost, np.maximum)
    spans, start = np.zeros((len(gains), 2), int), gains.shape[1]
    for step in reversed(range(len(gains))):
        end = np.argmax(closed[step + 1, : start + 1] - gap_cost * (np.arange(start + 1) < start))
        start = np.argmax((ready[step] - _running(gains[step]))[:end])
        spans[step] = start, end
    return spans
