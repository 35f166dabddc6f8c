"""One model's attention against another's, such as its own before tuning, from an earlier analysis's JSON."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from tcjax.errors import InputError
from tcjax.evaluation.analysis import estimates
from tcjax.evaluation.analysis.estimates import Estimate
from tcjax.evaluation.analysis.samples import PROBED, VERSION, VERSION_KEY
from tcjax.io import fields, files
from tcjax.io.fields import Record, list_of, optional, required
from tcjax.timeline import Span

_Values = dict[tuple[str, Hashable], float]
"""Discriminability, by the video and by what tells its samples apart."""


@dataclasses.dataclass(frozen=True, eq=False)
class Paired:
    """The samples that both analyses have, each under its own model's key heads."""

    ours: Float[np.ndarray, " samples"]
    theirs: Float[np.ndarray, " samples"]
    difference: Estimate

    def to_json(self) -> Record:
        means = {"model": float(self.ours.mean()), "other": float(self.theirs.mean())}
        return {"count": len(self.ours), **means, "difference": vars(self.difference)}


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """The mean attention of the key heads over time, for one query."""

    video: str
    sentence: str
    spans: Sequence[Span]
    discriminability: float
    times: Float[np.ndarray, "times 2"]
    attention: Float[np.ndarray, " times"]


class Comparison(NamedTuple):
    """With the model that is called `name`.

    Attributes:
        pairs: By the names of `Analysis.means`. The differences are ours minus its.
        curves: Ours and its, on the queries that were its examples.
    """

    name: str
    pairs: Mapping[str, Paired]
    curves: Sequence[tuple[Curve, Curve]]


class EarlierAnalysis:
    """What `tcjax analyze --json` wrote."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with files.reading(path) as content:
            entry = files.json_record(content)
            if VERSION_KEY not in entry:
                raise InputError("expected what `tcjax analyze --json` writes")
            files.check_version(entry, VERSION_KEY, VERSION)
            self._values, self._curves = _values(entry), optional(entry, "examples", list_of(_curve)) or ()

    def require_overlap(self, videos: Iterable[str]) -> None:
        if {video for video, _ in self._values["discriminability"]}.isdisjoint(videos):
            raise InputError(f"{self.path}: it analyzes other videos, so there is nothing to compare")

    def against(self, entry: Record, our_curve: Callable[[Curve], Curve | None], seed: int) -> Comparison:
        """`entry` is the JSON of the later analysis."""
        pairs = {}
        for name, ours in _values(entry).items():
            if shared := [key for key in ours if key in self._values[name]]:
                a, b = (np.array([side[key] for key in shared]) for side in (ours, self._values[name]))
                pairs[name] = Paired(a, b, estimates.paired_difference(a, b, [v for v, _ in shared], seed))
        curves = [(own, theirs) for theirs in self._curves if (own := our_curve(theirs))]
        return Comparison(self.path.stem, pairs, curves)


def _values(entry: Record) -> Mapping[str, _Values]:
    def measured(samples: str, name: str) -> _Values:
        found = required(entry, samples, list_of(lambda value: sample(fields.record(value), name)))
        return {key: value for key, value in found if value is not None}

    def sample(record: Record, name: str) -> tuple[tuple[str, Hashable], float | None]:
        identity: Hashable = optional(record, "questions", fields.index) or _query(record)
        return (required(record, "video", fields.text), identity), optional(record, name, fields.number)

    values = {name: measured("samples", name) for name in ("discriminability", *PROBED)}
    return values | {"order_discriminability": measured("order_samples", "discriminability")}


def _query(record: Record) -> tuple[str, tuple[Span, ...]]:
    return required(record, "sentence", fields.text), required(record, "spans", list_of(fields.span))


def _curve(value: Any) -> Curve:
    record = fields.record(value)
    times, attention = (
        required(record, "times", list_of(fields.span)),
        required(record, "attention", list_of(fields.number)),
    )
    if not 0 < len(times) == len(attention):
        raise InputError("expected one value of 'attention' for each of the 'times'")
    video, inside = (
        required(record, "video", fields.text),
        required(record, "discriminability", fields.number),
    )
    return Curve(video, *_query(record), inside, np.array(times), np.array(attention))
