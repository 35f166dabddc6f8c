"""Reads back what `tcjax eval --json` wrote, as scores by benchmark and system."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from tcjax.errors import InputError
from tcjax.evaluation.prediction import CON_THRESHOLD
from tcjax.evaluation.published import BENCHMARKS
from tcjax.evaluation.systems import VERSION, VERSION_KEY, distinct_names
from tcjax.io import fields, files
from tcjax.io.fields import Record, optional, quote, required


@dataclasses.dataclass(frozen=True)
class SavedResult:
    """One system on one benchmark.

    Attributes:
        benchmark: Equal for results that may share a column.
        official: The name of the CON benchmark that it is, if it was scored by the papers' protocol.
        file: The annotations' path, with any split or other setting that tells them apart.
        scores: By their names, in which `/` stands for nesting. Those of `counts` are among them.
    """

    system: str
    benchmark: tuple[str, float]
    official: str | None
    file: str
    scores: dict[str, float]


def read_results(named: Sequence[tuple[str, Path]]) -> list[SavedResult]:
    """Each path has a name for its first system, or "" to keep the saved one."""
    results: dict[tuple[str, object], tuple[Path, SavedResult]] = {}
    for name, path in named:
        content = files.read_text(path)
        with fields.at(path):
            for result in _results(fields.record(next(files.json_values(content))[1]), name):
                first, kept = results.setdefault((result.system, result.benchmark), (path, result))
                if any(result.scores.get(key, value) != value for key, value in kept.scores.items()):
                    raise InputError(
                        f"{first} has other scores for {quote(result.system)} on these annotations; "
                        "name the systems, as in NAME=FILE"
                    )
    return [result for _, result in results.values()]


def benchmark_names(results: Sequence[SavedResult]) -> dict[tuple[str, float], str]:
    """A heading for each. Two files of one name that differ in their queries are numbered."""
    benchmarks = {result.benchmark: (result.official or "", result.file) for result in results}
    try:
        names = distinct_names(list(benchmarks.values()))
    except InputError:
        names = [name or f"{Path(file).name} ({n})" for n, (name, file) in enumerate(benchmarks.values(), 1)]
    return dict(zip(benchmarks, names, strict=True))


def _results(entry: Record, name: str) -> Iterator[SavedResult]:
    if VERSION_KEY not in (origin := optional(entry, "provenance", fields.record) or {}):
        raise InputError("expected what `tcjax eval --json` writes")
    files.check_version(origin, VERSION_KEY, VERSION)
    labels, scores = required(origin, "annotations", fields.record), dict(_numbers(entry))
    split, threshold = optional(labels, "split", fields.text), scores.get("iou_threshold", CON_THRESHOLD)
    queries = optional(labels, "queries", fields.text) or required(labels, "sha256", fields.text) + (
        split or ""
    )
    official = BENCHMARKS.get(queries)
    file = required(labels, "file", fields.text) + f"#{split}" * bool(split)
    file += f", probed from IoU {threshold:g}" * (threshold != CON_THRESHOLD)
    file += ", synthetic" * bool(entry.get("synthetic")) + ", model-labelled" * ("probe_model" in labels)
    where = (official or queries, threshold), official if threshold == CON_THRESHOLD else None, file
    yield SavedResult(
        name or required(required(origin, "model", fields.record), "name", fields.text), *where, scores
    )
    for other in (others := optional(entry, "comparisons", fields.record) or {}):
        own = required(others, other, fields.record)
        yield SavedResult(
            other,
            *where,
            dict(_numbers(required(own, "scores", fields.record) | {"counts": own.get("counts")})),
        )


def _numbers(entry: Record, prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in entry.items():
        if type(value) in (int, float):
            yield prefix + key, value
        elif isinstance(value, dict) and (key in ("con", "order", "counts") or prefix == "con/"):
            yield from _numbers(value, f"{prefix}{key}/")
