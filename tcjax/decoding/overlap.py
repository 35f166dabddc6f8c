"""From a distribution over spans to those with the highest expected overlap. Time is in rows."""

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
    while len(chosen) < count and (expected := utility @ weights).max() > 1e-9:
        chosen.append(best := int(expected.argmax()))
        values.append(expected[best])
        weights = weights * (1 - utility[best])
        utility[overlaps[best] >= 0.7] = 0
    return spans[chosen], np.array(values)


def expected_utility(voters: Voters) -> Float[np.ndarray, " spans"]:
    """What each span is worth as the answer, if the truth is drawn from the voters."""
    return _utility(iou(voters.spans[:, None], voters.spans)) @ np.exp(voters.log_weights)


def _utility(overlaps: np.ndarray) -> np.ndarray:
    """About the share of the usual thresholds, 0.3 to 0.9, that an IoU passes."""
    return np.interp(overlaps, [0.2, 0.45, 0.55, 1], [0, 0.15, 0.55, 1])
