"""The forms in which a model scores a sentence's spans. Time is in rows, and scores are log-weights."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tcjax.decoding.candidates import candidate_lengths

Edges = Float[np.ndarray, " rows+1"]

_VOTERS = 384  # the likeliest spans, which stand for a distribution


class Voters(NamedTuple):
    spans: Int[np.ndarray, "spans 2"]
    log_weights: Float[np.ndarray, " spans"]


class SpanTable(NamedTuple):
    """A score for each of the `candidates`. Those that end after the video are not read."""

    table: Float[np.ndarray, "lengths rows"]

    @property
    def rows(self) -> int:
        return self.table.shape[1]

    def by_start(self, after: Edges) -> Edges:
        """For each edge, the log-sum over the spans that start there, each with `after` at its end."""
        return np.append(_log_sum(self._with_ends(after)), -np.inf)

    def by_end(self, before: Edges) -> Edges:
        """The same for the spans that end there, each with `before` at its start."""
        ending = np.full((len(self.table), self.rows + 1), -np.inf)
        for row, scores, length in zip(ending, self.table, candidate_lengths(self.rows), strict=True):
            row[length:] = scores[: self.rows + 1 - length] + before[:-length]
        return _log_sum(ending)

    def voters(self, before: Edges, after: Edges) -> Voters:
        weights = (self._with_ends(after) + before[:-1]).ravel()
        lengths, starts = np.divmod(top := _top(weights, _VOTERS), self.rows)
        return Voters(np.column_stack([starts, starts + candidate_lengths(self.rows)[lengths]]), weights[top])

    def _with_ends(self, after: Edges) -> Float[np.ndarray, "lengths rows"]:
        padded = np.append(after, np.full(self.rows, -np.inf))
        ends = np.lib.stride_tricks.sliding_window_view(padded, self.rows)
        return self.table + ends[candidate_lengths(self.rows)]


class RowGains(NamedTuple):
    """A span of any length scores the sum of its rows' gains, so each sum over spans is a running one."""

    gains: Float[np.ndarray, " rows"]

    @property
    def rows(self) -> int:
        return len(self.gains)

    def by_start(self, after: Edges) -> Edges:
        return sums_before((after + self._running)[::-1])[::-1] - self._running

    def by_end(self, before: Edges) -> Edges:
        return sums_before(before - self._running) + self._running

    def voters(self, before: Edges, after: Edges) -> Voters:
        """The spans between the likeliest starts and the likeliest ends."""
        marginals = before + self.by_start(after), self.by_end(before) + after
        starts, ends = np.meshgrid(*(_top(marginal, round(_VOTERS**0.5)) for marginal in marginals))
        spans = np.column_stack([starts[starts < ends], ends[starts < ends]])
        return Voters(spans, (before - self._running)[spans[:, 0]] + (after + self._running)[spans[:, 1]])

    @property
    def _running(self) -> Edges:
        return np.append(0, np.cumsum(self.gains, dtype=np.float64))


class SpanList(NamedTuple):
    """A score for each of any spans."""

    starts: Int[np.ndarray, " spans"]
    ends: Int[np.ndarray, " spans"]
    log_weights: Float[np.ndarray, " spans"]
    rows: int

    def by_start(self, after: Edges) -> Edges:
        return self._by_edge(self.starts, self.log_weights + after[self.ends])

    def by_end(self, before: Edges) -> Edges:
        return self._by_edge(self.ends, self.log_weights + before[self.starts])

    def voters(self, before: Edges, after: Edges) -> Voters:
        return self._voters(before[self.starts] + self.log_weights + after[self.ends])

    def likeliest(self) -> Voters:
        """With weights against the best."""
        return self._voters(self.log_weights - self.log_weights.max())

    def only(self, kept: Bool[np.ndarray, " spans"]) -> "SpanList":
        return SpanList(self.starts[kept], self.ends[kept], self.log_weights[kept], self.rows)

    def _voters(self, weights: Float[np.ndarray, " spans"]) -> Voters:
        top = _top(weights, _VOTERS)
        return Voters(np.column_stack([self.starts[top], self.ends[top]]), weights[top])

    def _by_edge(self, edges: Int[np.ndarray, " spans"], weights: Float[np.ndarray, " spans"]) -> Edges:
        np.maximum.at(top := np.full(self.rows + 1, -1e300), edges, weights)
        with np.errstate(divide="ignore"):
            return top + np.log(np.bincount(edges, np.exp(weights - top[edges]), len(top)))


SpanScores = SpanTable | RowGains | SpanList


def sums_before(weights: Edges) -> Edges:
    """For each edge, the log-sum over the earlier ones."""
    return np.append(-np.inf, np.logaddexp.accumulate(weights[:-1]))


def _log_sum(weights: Float[np.ndarray, "terms edges"]) -> Float[np.ndarray, " edges"]:
    top = weights.max(0).clip(-1e300)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp((weights - top).clip(-200).astype(np.float32)).sum(0))


def _top(weights: Float[np.ndarray, " all"], count: int) -> Int[np.ndarray, " top"]:
    top = np.argpartition(-weights, min(count, len(weights) - 1))[:count]
    return np.sort(top[np.isfinite(weights[top])])
