"""The attention probes of TCAS (Li et al., arXiv 2510.08138), on plain arrays from any framework.

`weights` is always the attention of one event's tokens on the video, summed within each timestamp and not
renormalised, and `times` gives each timestamp's start and end in seconds. Leading axes, usually layers and
heads, are kept.
"""

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

_FLOOR = 1e-9  # of a probability, so that attention that underflowed to 0 leaves a divergence finite


def by_timestamp(
    rows: Float[ArrayLike, "*heads tokens keys"], timestamps: Int[ArrayLike, " keys"]
) -> Float[np.ndarray, "*heads tokens times"]:
    """`weights` from whole rows of attention. `timestamps` numbers each key's frame, and is -1 for text."""
    numbers = np.asarray(timestamps)
    return np.asarray(rows, np.float32) @ (numbers[:, None] == np.arange(numbers.max() + 1))


def cross_modal_scores(weights: Float[ArrayLike, "*heads tokens times"]) -> Float[np.ndarray, "*heads"]:
    """The share of a token's attention that lands on the video, as a mean over the tokens."""
    return np.asarray(weights).sum(-1, dtype=np.float64).mean(-1)


def key_heads(scores: Float[ArrayLike, "*heads"], count: int = 32) -> Bool[np.ndarray, "*heads"]:
    """True for the `count` heads with the highest cross-modal scores; for all, if there are fewer."""
    if count < 1:
        raise ValueError(f"count must be at least 1, got {count}")
    ranks = np.argsort(np.argsort(-np.asarray(scores), axis=None, kind="stable"))
    return ranks.reshape(np.shape(scores)) < count


def over_time(weights: Float[ArrayLike, "*heads tokens times"]) -> Float[np.ndarray, "*heads times"]:
    """Where all the tokens together look, as a distribution; NaN for a head that ignores the video."""
    totals = np.asarray(weights).sum(-2, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        return totals / totals.sum(-1, keepdims=True)


def coverage(
    times: Float[ArrayLike, "times 2"], spans: Float[ArrayLike, "*spans 2"]
) -> Float[np.ndarray, " times"]:
    """How much of each timestamp lies within one span, or within any of several. An instant is in or out."""
    starts, ends = np.asarray(times, np.float64).T
    ordered = np.array(sorted(np.reshape(spans, (-1, 2)).tolist()))
    # Each span begins where the earlier ones have ended, so that no stretch counts twice.
    reached = np.maximum.accumulate(np.append(-np.inf, ordered[:-1, 1]))
    low, high = np.maximum(ordered[:, 0], reached)[:, None], ordered[:, 1:]
    seconds = (np.minimum(ends, high) - np.maximum(starts, low)).clip(0).sum(0)
    instants = ((low <= starts) & (starts <= high)).any(0).astype(np.float64)
    return np.divide(seconds, ends - starts, out=instants, where=ends > starts)


def discriminability(
    weights: Float[ArrayLike, "*heads tokens times"],
    times: Float[ArrayLike, "times 2"],
    spans: Float[ArrayLike, "*spans 2"],
) -> Float[np.ndarray, "*heads"]:
    """Attention within the true span, or spans, over attention on the whole video.

    Even attention gets `coverage(times, spans).mean()`. A query's value is the mean over the key heads.
    """
    return over_time(weights) @ coverage(times, spans)


def order_discriminability(
    first: Float[ArrayLike, "*heads tokens times"], second: Float[ArrayLike, "*heads other_tokens times"]
) -> Float[np.ndarray, "*heads"]:
    """The EOJ form, which needs no span: KL(P‖Q) + KL(Q‖P) of two events' attention over time, in nats."""
    p, q = (np.maximum(over_time(weights), _FLOOR) for weights in (first, second))
    return ((p - q) * np.log(p / q)).sum(-1)


def sample_consistency(
    original: Float[ArrayLike, "*queries"], probes: Float[ArrayLike, "*queries probes"]
) -> Float[np.ndarray, "*queries"]:
    """The IoU of the original answer, times the mean IoU of the rephrased (or shifted) ones."""
    return np.asarray(original, np.float64) * np.asarray(probes, np.float64).mean(-1)


def span_target(
    times: Float[ArrayLike, "times 2"], spans: Float[ArrayLike, "*spans 2"]
) -> Float[np.ndarray, " times"]:
    """Attention spread evenly over the timestamps in `spans`; on the nearest one, if there is none."""
    shares = coverage(times, spans)
    if not shares.any():
        shares[np.abs(np.asarray(times).mean(-1) - np.reshape(spans, (-1, 2))[0].mean()).argmin()] = 1
    return shares / shares.sum()


def redirect(
    weights: Float[ArrayLike, "*heads tokens times"],
    heads: Bool[ArrayLike, "*heads"],
    alpha: float,
    target: Float[ArrayLike, " times"],
) -> Float[np.ndarray, "*heads tokens times"]:
    """The intervention: in `heads`, each row moves the share `alpha` of its total to `target`."""
    rows, share = np.asarray(weights), alpha * np.asarray(heads)[..., None, None]
    return (1 - share) * rows + share * rows.sum(-1, keepdims=True) * np.asarray(target)
