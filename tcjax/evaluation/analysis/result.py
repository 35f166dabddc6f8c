"""From samples to findings: the key heads, their discriminability, and what it predicts."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float

from tcjax.data.annotations import Annotations, Query
from tcjax.evaluation.analysis import estimates, measures
from tcjax.evaluation.analysis.comparison import Comparison, Curve, EarlierAnalysis
from tcjax.evaluation.analysis.estimates import Correlation, Estimate
from tcjax.evaluation.analysis.intervention import Sweep
from tcjax.evaluation.analysis.samples import (
    PROBED,
    VERSION,
    VERSION_KEY,
    OrderSample,
    Sample,
    Samples,
    defined_mean,
)
from tcjax.evaluation.analysis.sources import Source
from tcjax.evaluation.prediction import best_span
from tcjax.io.fields import Record
from tcjax.timeline import Span

_PERCENTILES = (90, 50, 10)


@dataclasses.dataclass(frozen=True, eq=False)
class Heads:
    """Each head's means over the queries, and whether it is a key head."""

    scores: Float[np.ndarray, "layers heads"]
    discriminability: Float[np.ndarray, "layers heads"]
    key: Bool[np.ndarray, "layers heads"]

    @classmethod
    def of(cls, samples: Sequence[Sample], count: int) -> Self:
        scores = np.mean([sample.scores for sample in samples], axis=0)
        inside = defined_mean([sample.discriminability for sample in samples], 0)
        return cls(scores, inside, measures.key_heads(scores, count))

    def ranked(self) -> list[tuple[int, int]]:
        """The layer and the number of each key head, the highest score first."""
        places = [(int(layer), int(head)) for layer, head in np.argwhere(self.key)]
        return sorted(places, key=lambda place: -self.scores[place])

    def pooled(self, samples: Sequence[Sample] | Sequence[OrderSample]) -> Float[np.ndarray, " samples"]:
        """Each sample's discriminability, which is the mean over the key heads."""
        return np.array([defined_mean(sample.discriminability[self.key], 0) for sample in samples])

    def probed(self, sample: Sample) -> dict[str, float]:
        """The same for its probes, where the key heads attend to the video."""
        means = {name: float(defined_mean(own[self.key], 0)) for name, own in sample.probed.items()}
        return {name: value for name, value in means.items() if math.isfinite(value)}

    def share_of_all(self, sample: Sample) -> float:
        """Discriminability under the other denominator: all of a token's attention, that on text included."""
        return float(np.nan_to_num(sample.discriminability * sample.scores)[self.key].mean())


@dataclasses.dataclass(frozen=True, eq=False)
class Relation:
    """Discriminability against one outcome.

    Attributes:
        found: Which of the points are queries that pass CON's first step; all, for the videos of EOJ.
        overall: Over all the points. None if only the queries that were found have this outcome.
        among_found: Over those alone, which leaves out that discriminability may merely predict a hit.
    """

    discriminability: Float[np.ndarray, " points"]
    outcome: Float[np.ndarray, " points"]
    found: Bool[np.ndarray, " points"]
    overall: Correlation | None
    among_found: Correlation | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Example:
    """The query at one percentile of discriminability, with the key heads' attention, ranked as they are."""

    percentile: int
    query: Query
    answer: Span | None
    discriminability: float
    times: Float[np.ndarray, "times 2"]
    curves: Float[np.ndarray, "key_heads times"]

    @classmethod
    def of(cls, sample: Sample, heads: Heads, source: Source, percentile: int = 0) -> Self:
        query, prediction = sample.query, sample.prediction
        [attention] = source.attention(query.video, [query.sentence])
        assert attention is not None
        curves = np.array([measures.over_time(attention.weights[place]) for place in heads.ranked()])
        answer = best_span(prediction.grounding) if prediction and prediction.grounding.moments else None
        return cls(percentile, query, answer, float(heads.pooled([sample])[0]), attention.times, curves)

    @property
    def mean(self) -> Curve:
        query, curve = self.query, defined_mean(self.curves, 0)
        return Curve(query.video, query.sentence, query.windows, self.discriminability, self.times, curve)


@dataclasses.dataclass(frozen=True, eq=False)
class Analysis:
    """All that `tcjax analyze` reports.

    Attributes:
        means: Of `discriminability`, any that is `PROBED`, its `chance` level, `share_of_all` and any
            `order_discriminability`.
        relations: With the outcomes `iou`, `rephrased`, `shifted` and `order`, as far as they are known.
        intervention: The oracle experiment, which is no score of the model.
    """

    samples: Sequence[Sample]
    orders: Sequence[OrderSample]
    counts: Mapping[str, int]
    synthetic: bool
    heads: Heads
    means: Mapping[str, Estimate]
    relations: Mapping[str, Relation]
    examples: Sequence[Example]
    intervention: Sweep | None = None
    comparison: Comparison | None = None

    @classmethod
    def of(
        cls, samples: Samples, source: Source, annotations: Annotations, top_heads: int, seed: int
    ) -> Self:
        heads = Heads.of(samples.queries, top_heads)
        queries = [
            sample for sample in samples.queries if np.isfinite(sample.discriminability[heads.key]).any()
        ]
        orders = [
            sample for sample in samples.orders if np.isfinite(sample.discriminability[heads.key]).any()
        ]
        blind = len(samples.queries) - len(queries)
        counts = samples.counts | {"no_attention": samples.counts["no_attention"] + blind}

        values, videos = heads.pooled(queries), [sample.query.video for sample in queries]
        means = {"discriminability": estimates.mean(values, videos, seed)}
        probed = list(zip(map(heads.probed, queries), videos, strict=True))
        for name in PROBED:
            if known := [(own[name], video) for own, video in probed if name in own]:
                means[name] = estimates.mean(
                    [value for value, _ in known], [video for _, video in known], seed
                )
        means |= {
            "chance": estimates.mean([sample.chance for sample in queries], videos, seed),
            "share_of_all": estimates.mean([heads.share_of_all(sample) for sample in queries], videos, seed),
        }
        relations = dict(_query_relations(queries, values, seed))
        if orders:
            divergences = heads.pooled(orders)
            means["order_discriminability"] = estimates.mean(divergences, [o.video for o in orders], seed)
            relations |= _order_relations(orders, divergences, seed)
        examples = list(_examples(queries, values, heads, source))
        return cls(queries, orders, counts, annotations.synthetic, heads, means, relations, examples)

    def compared(self, earlier: EarlierAnalysis, source: Source, seed: int) -> Self:
        samples = {(own.query.video, own.query.sentence, own.query.windows): own for own in self.samples}

        def our_curve(theirs: Curve) -> Curve | None:
            sample = samples.get((theirs.video, theirs.sentence, tuple(theirs.spans)))
            return Example.of(sample, self.heads, source).mean if sample else None

        return dataclasses.replace(self, comparison=earlier.against(self.to_json(), our_curve, seed))

    @property
    def videos(self) -> list[str]:
        return list(dict.fromkeys(sample.query.video for sample in self.samples))

    def to_json(self) -> Record:
        heads = self.heads
        entry = {
            VERSION_KEY: VERSION,
            "queries": len(self.samples),
            "videos": len(self.videos),
            "synthetic": self.synthetic,
            **self.means,
            "correlations": {
                name: {"all": relation.overall, "found": relation.among_found}
                for name, relation in self.relations.items()
            },
            "heads": {
                "key": heads.ranked(),
                "scores": heads.scores,
                "discriminability": heads.discriminability,
            },
            "oracle_intervention": self.intervention,
            "counts": self.counts,
            "samples": [_sample_record(sample, heads) for sample in self.samples],
            "examples": [example.mean for example in self.examples],
            "order_samples": [
                {**vars(sample), "discriminability": value}
                for sample, value in zip(self.orders, heads.pooled(self.orders), strict=True)
            ],
        }
        if self.comparison and self.comparison.pairs:
            entry["comparison"] = {name: pair.to_json() for name, pair in self.comparison.pairs.items()}
        return plain(entry)


def plain(value: Any) -> Any:
    """`value` in JSON's types, with null for NaN."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _sample_record(sample: Sample, heads: Heads) -> Record:
    query = sample.query
    measured = {name: getattr(sample, name) for name in ("chance", "iou", "found", "rephrased", "shifted")}
    labels = {"video": query.video, "sentence": query.sentence, "spans": query.windows}
    return labels | {"discriminability": heads.pooled([sample])[0]} | heads.probed(sample) | measured


def _query_relations(
    samples: Sequence[Sample], values: Float[np.ndarray, " samples"], seed: int
) -> Iterator[tuple[str, Relation]]:
    videos = np.array([sample.query.video for sample in samples], object)
    chance, found = np.array([sample.chance for sample in samples]), np.array([s.found for s in samples])

    def correlation(outcome: np.ndarray, kept: np.ndarray) -> Correlation:
        # A long event draws more attention and is easier to hit, which alone would make r positive.
        return estimates.correlation(
            values[kept], outcome[kept], videos[kept].tolist(), given=chance[kept], seed=seed
        )

    for name in ("iou", "rephrased", "shifted"):
        outcome = np.array([getattr(sample, name) for sample in samples])
        if not (known := np.isfinite(outcome)).any():
            continue
        misses_count = name == "iou" or (known & ~found).any()
        overall = correlation(outcome, known) if misses_count else None
        among_found = None if name == "iou" else correlation(outcome, known & found)
        yield name, Relation(values[known], outcome[known], found[known], overall, among_found)


def _order_relations(
    samples: Sequence[OrderSample], values: Float[np.ndarray, " samples"], seed: int
) -> dict[str, Relation]:
    outcome = np.array([sample.consistency for sample in samples])
    if not (known := np.isfinite(outcome)).any():
        return {}
    overall = estimates.correlation(values[known], outcome[known], seed=seed)
    return {"order": Relation(values[known], outcome[known], known[known], overall)}


def _examples(
    samples: Sequence[Sample], values: Float[np.ndarray, " samples"], heads: Heads, source: Source
) -> Iterator[Example]:
    """Chosen by rank, so that the pictures are typical and not the prettiest."""
    order = np.argsort(values, kind="stable")
    chosen = {
        int(order[round(percentile / 100 * (len(order) - 1))]): percentile for percentile in _PERCENTILES
    }
    return (Example.of(samples[index], heads, source, percentile) for index, percentile in chosen.items())
