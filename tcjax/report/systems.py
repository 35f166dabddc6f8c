"""The tables for a paper: several systems side by side, and their scores on groups of queries."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tcjax.errors import InputError
from tcjax.evaluation.published import PUBLISHED
from tcjax.evaluation.saved_results import SavedResult, benchmark_names
from tcjax.evaluation.scores.scoring import COUNTS, Comparison, Group, Result, Scores
from tcjax.evaluation.scores.tallies import THRESHOLDS
from tcjax.report.document import Document, Table

BASELINES = {
    "constant": "Constant span",
    "whole_video": "Whole video",
    "text_only": "Text only",
    "chance": "Chance",
    "any_alike": "Any alike",
    "equal_parts": "Equal parts",
}
SPANS = {**{f"R1@{threshold}": f"r1@{threshold}" for threshold in THRESHOLDS}, "mIoU": "miou"}

_HEADLINE = {
    **SPANS,
    **{"mAP": "map", "Hit@1": "hit@1"},
    "Ground": "con/ground",
    **{"R-Ground": "con/rephrased/absolute", "S-Ground": "con/shifted/absolute"},
    **{"H-Verify": "con/holistic/absolute", "C-Verify": "con/compositional/absolute"},
    "EOJ": "order/accuracy",
}
_SIGNIFICANT = 0.05
_CAVEATS = ("trained_videos", "missing", "missing_probes", "failed", "cut_off", "unparsed")


def systems_table(result: Result, model: str, suffix: str = "") -> Table:
    """The systems, then the blind baselines, then each paired test against `model`."""
    systems = {model: result.scores, **{name: other.scores for name, other in result.comparisons.items()}}
    columns = _columns(list(systems.values()))
    best = [max(scores.get(name, -1) for scores in systems.values()) for name in columns.values()]
    rows = [(name, *_cells(scores, columns)) for name, scores in systems.items()]
    bold = {
        (row, place)
        for row, scores in enumerate(systems.values())
        for place, name in enumerate(columns.values(), 1)
        if scores.get(name) == best[place - 1]
    }
    blind = [(BASELINES[name], *_cells(scores, columns)) for name, scores in result.baselines.items()]
    blind = [row for row in blind if any(row[1:])]
    tests = [(f"{model} − {name}", *_tests(other, columns)) for name, other in result.comparisons.items()]
    title = (
        f"Grounding{suffix}, with the best system in bold"
        + (" and CON scores as absolute (relative)" if "con/ground" in result.scores else "")
        + f". Differences are paired by video, with the p of a permutation test; * marks p < {_SIGNIFICANT}"
    )
    rules = (len(rows), len(rows) + len(blind))
    return Table(title, ("System", *columns), [*rows, *blind, *tests], bold=frozenset(bold), rules=rules)


def paper_document(results: Sequence[SavedResult], *, published: bool = False) -> Document:
    """Systems by benchmarks. Only measured scores compete for bold, and `published` ones stand below them."""
    names, sources = benchmark_names(results), list[str]()
    measured: dict[str, dict[str, Scores]] = {result.system: {} for result in results}
    for result in results:
        measured[result.system][names[result.benchmark]] = result.scores
    cited: dict[str, dict[str, Scores]] = {}
    for benchmark in dict.fromkeys(result.official for result in results if published):
        for row in PUBLISHED.get(benchmark or "", ()):
            sources += [row.source] * (row.source not in sources)
            label = f"{row.system} (published [{sources.index(row.source) + 1}])"
            cited.setdefault(label, {})[str(benchmark)] = row.scores
    if published and not cited:
        raise InputError(
            f"--published: tcjax has such rows for {', '.join(PUBLISHED)}, and no result is on it"
        )

    columns = {}
    for benchmark in names.values():
        own = _columns([scores[benchmark] for scores in measured.values() if benchmark in scores])
        columns[benchmark] = {k: v for k, v in own.items() if k not in SPANS or "R-Ground" not in own}
    if not (places := [(benchmark, *pair) for benchmark, own in columns.items() for pair in own.items()]):
        raise InputError("these results hold no grounding scores")
    rows = [
        (
            system,
            *(cell for b, own in columns.items() for cell in _cells(scores.get(b, {}), own, style=".1f")),
        )
        for system, scores in (measured | cited).items()
    ]
    values = np.array(
        [[scores.get(b, {}).get(name, -1) for b, _, name in places] for scores in measured.values()]
    )
    best = np.argwhere((values == values.max(0)) & ((values >= 0).sum(0) > 1)) + 1
    header = ("", *(benchmark * (label == next(iter(columns[benchmark]))) for benchmark, label, _ in places))
    title = "Scores in percent" + ", with CON's as absolute (relative)" * any(
        "/" in name for *_, name in places
    )
    title += "".join(f". [{number}] {source}" for number, source in enumerate(sources, 1))
    table = Table(
        title,
        header,
        [("System", *(label for _, label, _ in places)), *rows],
        bold=frozenset((row, column) for row, column in best.tolist()),
        rules=(1, 1 + len(measured)),
    )
    notes = [
        f"{result.system} on {names[result.benchmark]}: {COUNTS[name]}: {count:,.0f}"
        for result in results
        for name in _CAVEATS
        if (count := result.scores.get(f"counts/{name}"))
    ]
    notes += ["Published rows come from summaries of the papers; check them before you cite."] * bool(cited)
    return Document(", ".join(names.values()), [table], notes)


def breakdown_table(by: str, groups: Mapping[str, Group], model: str, suffix: str = "") -> Table:
    """With several systems, a group has a row for each."""
    columns = _columns([group.scores for group in groups.values()])
    several = any(group.others for group in groups.values())
    rows = [
        (name, *[system] * several, f"{group.queries:,}", *_cells(scores, columns, relative=False))
        for name, group in groups.items()
        for system, scores in {model: group.scores, **group.others}.items()
    ]
    return Table(
        f"By {by}{suffix}", (by, *["System"] * several, "Queries", *columns), rows, labels=1 + several
    )


def _columns(scored: Sequence[Scores]) -> dict[str, str]:
    return {label: name for label, name in _HEADLINE.items() if any(name in scores for scores in scored)}


def _cells(
    scores: Scores, columns: Mapping[str, str], *, relative: bool = True, style: str = ".2f"
) -> Iterator[str]:
    for name in columns.values():
        share = scores.get(name.replace("absolute", "relative")) if relative and "absolute" in name else None
        parts = (
            f"{scores[name]:{style}}" if name in scores else "",
            "" if share is None else f"({share:.1f})",
        )
        yield " ".join(parts).strip()


def _tests(other: Comparison, columns: Mapping[str, str]) -> Iterator[str]:
    for name in columns.values():
        if (p := other.p_values.get(name)) is None:
            yield ""
        else:
            yield f"{other.differences[name]:+.2f}{'*' * (p < _SIGNIFICANT)} (p={p:.3f})"
