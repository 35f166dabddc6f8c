"""From a distribution over spans to those with the highest expected overlap. Time is in rows."""

import numpy as np
from jaxtyping import Float, Int

from tcjax.decoding.scores import SpanScores, Voters
from tcjax.timeline import iou

_SAME_SPAN = 0.8  # the IoU from which a span only repeats an earlier answer


def ranked_spans(scores: SpanScores, count: int) -> tuple[Int[np.ndarray, "n 2"], Float[np.ndarray, " n"]]:
    """Up to `count` spans, and what each adds to the expected utility of the best among those before it.

    After the first, a span's weight falls with the root of its length, or brief events would go unlisted.
    """
    anywhere = np.zeros(scores.rows + 1)
    spans, log_weights = scores.voters(anywhere, anywhere)
    overlaps, weights, lengths = iou(spans[:, None], spans), np.exp(log_weights), np.diff(spans)[:, 0]
    gains, chosen, values = _utility(overlaps), list[int](), list[float]()
    while len(chosen) < count and (expected := gains @ weights).max() > 1e-9:
        chosen.append(best := expected.argmax())
        values.append(expected[best])
        weights = np.exp(log_weights) * np.sqrt(lengths[chosen[0]] / lengths)
        gains = (gains - gains[best]).clip(0) * (overlaps[best] < _SAME_SPAN)[:, None]
    return spans[chosen], np.minimum.accumulate(values)


def expected_utility(voters: Voters) -> Float[np.ndarray, " spans"]:
    """What each span is worth as the answer, if the truth is drawn from the voters."""
    return _utility(iou(voters.spans[:, None], voters.spans)) @ np.exp(voters.log_weights)


def _utility(overlaps: np.ndarray) -> np.ndarray:
    """About the share of the usual thresholds, 0.3 to 0.9, that an IoU passes."""
    return np.interp(overlaps, [0.2, 0.45, 0.55, 1], [0, 0.15, 0.55, 1])
