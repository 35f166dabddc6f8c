"""Candidate spans that begin and end where a video changes, and sums along them. Time is in rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from tcjax.decoding.scores import Edges, SpanList

Terms = Mapping[str, Any]
"""The named features of a log-linear model. Each is an array, or a number that stands for a constant one."""
PerSpan = Float[np.ndarray, " spans"]

_CELLS = 16  # in the longest span of each level, so a span's ends are within an eighth of its length


def weighted(weights: Mapping[str, float], terms: Terms) -> Any:
    return sum(weights[name] * term for name, term in terms.items())


class Lattice:
    """Every short span, and longer ones on ever fewer edges: about 24 spans for each row.

    Each level keeps the greater change of every two edges, so a cut stays an edge at every level.

    Attributes:
        levels: A span's ends each stand for `2 ** level` edges.
    """

    def __init__(self, changes: Edges) -> None:
        self.rows = len(changes) - 1
        levels = [np.arange(self.rows + 1)]
        while len(inner := levels[-1][1:-1]) >= _CELLS:
            pairs = np.pad(inner, (0, len(inner) % 2), "edge").reshape(-1, 2)
            levels.append(np.r_[0, pairs[np.arange(len(pairs)), changes[pairs].argmax(1)], self.rows])
        found = [
            (edges[:-cells] * (self.rows + 1) + edges[cells:], level)
            for level, edges in enumerate(levels)
            for cells in range(_CELLS // 2 if level else 1, _CELLS + 1)
        ]
        keys, firsts = np.unique(np.concatenate([keys for keys, _ in found]), return_index=True)
        self.levels = np.concatenate([np.full(len(keys), level) for keys, level in found])[firsts]
        self.starts, self.ends = np.divmod(keys, self.rows + 1)
        self.lengths: PerSpan = (self.ends - self.starts).astype(np.float32)

    def sums(self, curve: Float[np.ndarray, " rows"], margin: int = 0) -> PerSpan:
        """Within each span, and `margin` rows on either side."""
        running = np.pad(np.append(0, np.cumsum(curve, dtype=np.float64)), margin, "edge")
        return (running[2 * margin :][self.ends] - running[self.starts]).astype(np.float32)

    def means(self, curve: Float[np.ndarray, " rows"]) -> PerSpan:
        return self.sums(curve) / self.lengths

    def at_ends(self, values: Edges) -> PerSpan:
        return values[self.starts] + values[self.ends]

    def log_counts(self, exact: Edges | None = None) -> PerSpan:
        """Of the spans that each stands for. An edge that is `exact`, as a cut is, stands for itself."""
        return np.log(2) * self.levels * (2 if exact is None else self.at_ends(1 - exact))

    def distribution(self, scores: PerSpan) -> SpanList:
        scores = scores.astype(np.float64) - scores.max()
        return SpanList(self.starts, self.ends, scores - np.log(np.exp(scores).sum()), self.rows)
