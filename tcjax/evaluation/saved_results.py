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
    entries = [_read(path) for _, path in named]
    # An earlier release recorded only the file's digest, for which a later result may know the queries'.
    digests = {file: queries for _, file, queries in entries if queries}
    for (name, path), (entry, file, queries) in zip(named, entries, strict=True):
        with fields.at(path):
            for result in _results(entry, name, queries or digests.get(file, file)):
                first, kept = results.setdefault((result.system, result.benchmark), (path, result))
                if any(result.scores.get(key, value) != value for key, value in kept.scores.items()):
                    raise InputError(
                        f"{first} has other scores for {quote(result.system)} on these annotations; "
                        "name the systems, as in NAME=FILE"
                    )
                kept.scores.update(result.scores)
    return [result for _, result in results.values()]


def benchmark_names(results: Sequence[SavedResult]) -> dict[tuple[str, float], str]:
    """A heading for each. Two files of one name that differ in their queries are numbered."""
    benchmarks = {result.benchmark: (result.official or "", result.file) for result in results}
    try:
        names = distinct_names(list(benchmarks.values()))
    except InputError:
        names = [name or f"{Path(file).name} ({n})" for n, (name, file) in enumerate(benchmarks.values(), 1)]
    return dict(zip(benchmarks, names, strict=True))


def _read(path: Path) -> tuple[Record, str, str | None]:
    """The result, its annotations' digest with any split, and that of their queries."""
    content = files.read_text(path)
    with fields.at(path):
        entry = fields.record(next(files.json_values(content))[1])
        if VERSION_KEY not in (origin := optional(entry, "provenance", fields.record) or {}):
            raise InputError("expected what `tcjax eval --json` writes")
        files.check_version(origin, VERSION_KEY, VERSION)
        labels = required(origin, "annotations", fields.record)
        file = required(labels, "sha256", fields.text) + (optional(labels, "split", fields.text) or "")
        return entry, file, optional(labels, "queries", fields.text)


def _results(entry: Record, name: str, queries: str) -> Iterator[SavedResult]:
    labels, scores = entry["provenance"]["annotations"], dict(_numbers(entry))
    official, threshold = BENCHMARKS.get(queries), scores.get("iou_threshold", CON_THRESHOLD)
    file = required(labels, "file", fields.text) + f"#{labels.get('split')}" * ("split" in labels)
    file += f", probed from IoU {threshold:g}" * (threshold != CON_THRESHOLD)
    file += ", synthetic" * bool(entry.get("synthetic")) + ", model-labelled" * ("probe_model" in labels)
    where = (official or queries, threshold), official if threshold == CON_THRESHOLD else None, file
    model = required(entry["provenance"], "model", fields.record)
    yield SavedResult(name or required(model, "name", fields.text), *where, scores)
    for other in (others := optional(entry, "comparisons", fields.record) or {}):
        own = required(others, other, fields.record)
        theirs = required(own, "scores", fields.record) | {"counts": own.get("counts")}
        yield SavedResult(other, *where, dict(_numbers(theirs)))


def _numbers(entry: Record, prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in entry.items():
        if type(value) in (int, float):
            yield prefix + key, value
        elif isinstance(value, dict) and (key in ("con", "order", "counts") or prefix == "con/"):
            yield from _numbers(value, f"{prefix}{key}/")
