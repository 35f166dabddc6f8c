"""From a distribution over spans to those with the highest expected overlap. Time is in rows."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from tcjax.decoding.scores import SpanScores, Voters
from tcjax.timeline import iou


def ranked_spans(scores: SpanScores, count: int) -> tuple[Int[np.ndarray, "n 2"], Float[np.ndarray, " n"]]:
    """Up to `count` spans and their utilities. Each is best for what those before it leave unexplained."""
    anywhere = np.zeros(scores.rows + 1)
    spans, log_weights = scores.voters(anywhere, anywhere)
    overlaps, weights = iou(spans[:, None], spans), np.exp(log_weights)
    utility, chosen, values = _utility(overlaps), list[int](), list[float]()
    explains = utility.copy()
    for _ in range(count):
        best, value, weights = next_answer(utility, weights, explains)
        if value <= 1e-9:
            break
        chosen.append(best)
        values.append(value)
        utility[overlaps[best] >= 0.7] = 0
    return spans[chosen], np.array(values)


def next_answer(
    utility: Float[Any, "answers truths"],
    weights: Float[Any, " truths"],
    explains: Float[Any, "answers truths"],
) -> tuple[Int[Any, ""], Float[Any, ""], Float[Any, " truths"]]:
    """Minimum Bayes risk, in NumPy or in JAX: the answer with the highest expected utility, and that utility.

    The third result is what is left of each truth's weight, once the answer `explains` a share of it.
    """
    best = (expected := utility @ weights).argmax()
    return best, expected[best], weights * (1 - explains[best])


def expected_utility(voters: Voters) -> Float[np.ndarray, " spans"]:
    """What each span is worth as the answer, if the truth is drawn from the voters."""
    return _utility(iou(voters.spans[:, None], voters.spans)) @ np.exp(voters.log_weights)


def _utility(overlaps: np.ndarray) -> np.ndarray:
    """About the share of the usual thresholds, 0.3 to 0.9, that an IoU passes."""
    return np.interp(overlaps, [0.2, 0.45, 0.55, 1], [0, 0.15, 0.55, 1])
