"""From a sentence's evidence to every occurrence of it, and from a list's to its steps. Time is in rows."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from tcjax.decoding.lattice import Terms, weighted
from tcjax.decoding.overlap import expected_utility
from tcjax.decoding.scores import SpanList
from tcjax.decoding.steps import Spans, listed_presence, ordered_spans, rows_of

Curve = Float[np.ndarray, " rows"]

_MOMENTS = 10
_PATIENCE = 3  # unlikely spans in a row, after which no further occurrence is looked for

# For steps, chosen on joined tuning clips.
_IN_A_LIST = 2.2  # the log-odds that a step is worth a place, before any evidence
_GAP_COST = 2.0  # of each stretch between steps, which more often adjoin
_LISTED = 0.8
_PER_LOG_STEPS = 0.4  # the others leave a step little room for a false match
_FLATTENING, _FLAT_SHARE = 0.25, 0.2
_REMEMBERED = 32  # steps whose scores are kept for the second pass


class Evidence(NamedTuple):
    """Where a sentence happens, and whether it does.

    Attributes:
        spans: The log-probability of each span, if it happens.
        odds: For each row, the log-odds that it happens, were this row the best. The greatest counts.
    """

    spans: SpanList
    odds: Curve


def disjoint_spans(scores: SpanList) -> Iterator[slice]:
    """Each has the highest expected overlap among the spans that those before it leave."""
    while len(scores.log_weights):
        voters = scores.likeliest()
        start, end = voters.spans[expected_utility(voters).argmax()].tolist()
        yield slice(start, end)
        scores = scores.only((scores.ends <= start) | (scores.starts >= end))


def recurrence_terms(odds: Curve, span: slice, earlier: Sequence[slice]) -> Terms:
    """What makes a further span an occurrence: it is as likely as the best, and the event stops between."""
    peak = odds[span].max()
    before = max((other.stop for other in earlier if other.stop <= span.start), default=None)
    after = min((other.start for other in earlier if other.start >= span.stop), default=None)
    gaps = [odds[before : span.start]] * (before is not None) + [odds[span.stop : after]] * (
        after is not None
    )
    dip = peak - max(gap.min(initial=peak) for gap in gaps)
    return {"constant": 1.0, "presence": peak, "shortfall": odds.max() - peak, "dip": np.log(0.25 + dip)}


def ranked_occurrences(
    evidence: Evidence, weights: Mapping[str, float]
) -> tuple[Spans, Float[np.ndarray, " n"]]:
    """Disjoint spans with their log-odds, best first: all that are likely, and others up to ten."""
    spans = disjoint_spans(evidence.spans)
    found, odds = [next(spans)], [evidence.odds.max()]
    likely = found.copy()
    for span in spans:
        again = weighted(weights, recurrence_terms(evidence.odds, span, likely))
        found.append(span)
        odds.append(min(again, evidence.odds[span].max()))
        likely += [span] * (odds[-1] > 0).item()
        if len(found) >= _MOMENTS and max(odds[-_PATIENCE:]) <= 0:
            break
    order = np.argsort(np.negative(odds), kind="stable")[: max(_MOMENTS, len(likely))]
    return np.array([(span.start, span.stop) for span in found])[order], np.array(odds)[order]


def placed_steps(
    spans: Callable[[int], SpanList], odds: Float[np.ndarray, "steps rows"]
) -> tuple[Spans, Float[np.ndarray, " steps"], Float[np.ndarray, " steps"]]:
    """A span for each step, in order; its log-odds there; and its probability, given the other steps.

    `spans` and `odds` are as in `Evidence`. Of n steps that fall anywhere, one arrangement in n! is in order,
    so each that is kept earns log(n / e).
    """
    log_count = np.log(len(odds))
    skip = odds.max(1).astype(np.float64) + _IN_A_LIST + max(log_count - 1, 0)
    tempered = functools.lru_cache(_REMEMBERED)(lambda step: _tempered(spans(step)))
    found, _ = ordered_spans(tempered, skip, _GAP_COST)
    within = np.array(
        [own[rows].max(initial=-np.inf) for own, rows in zip(odds, rows_of(found), strict=True)], float
    )
    return found, within, listed_presence(within + _PER_LOG_STEPS * min(log_count, 2), _LISTED)


def _tempered(spans: SpanList) -> SpanList:
    """Mixed with a flatter form of themselves, so that steps can share a scene that each would fill alone."""
    flat = spans.log_weights * _FLATTENING
    flat += np.log(_FLAT_SHARE / np.exp(flat).sum())
    mixed = np.logaddexp(spans.log_weights + np.log1p(-_FLAT_SHARE), flat)
    # Background before and after all the steps is no gap between them, so covering it must save nothing.
    return spans._replace(
        log_weights=mixed - _GAP_COST * (1 * (spans.starts == 0) + (spans.ends == spans.rows))
    )
