"""An evaluation's result as tables and notes."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

from tcjax.evaluation.prediction import CON_THRESHOLD, Predictions
from tcjax.evaluation.scores.scoring import COUNTS, HINTS, Intervals, Result, Scores
from tcjax.evaluation.scores.tallies import LENGTH_BUCKETS, SALIENCY_LEVELS, THRESHOLDS
from tcjax.evaluation.systems import Standings
from tcjax.evaluation.tasks.retrieval import DEPTHS
from tcjax.io.fields import quote
from tcjax.report.document import Document, Table
from tcjax.report.systems import BASELINES, SPANS, breakdown_table, systems_table

Column = Callable[[str], str]
"""From a score's name to the text of its cell, which is empty if there is no such score."""

_LISTED = 5

# Each table's rows, as a label and the score's name. A CON probe's name stands for its two scores.
_TABLES = {
    "Grounding": {
        **SPANS,
        **{f"R5@{threshold}": f"r5@{threshold}" for threshold in THRESHOLDS},
    },
    "Moment retrieval": {
        **{"mAP": "map", "mAP@0.5": "map@0.5", "mAP@0.75": "map@0.75"},
        **{f"mAP, {name}": f"lengths/{name}/map" for name in LENGTH_BUCKETS},
    },
    "Highlight detection": {
        f"{label}, {level.replace('_', ' ')}": f"highlights/{level}/{name}"
        for level in reversed(SALIENCY_LEVELS)
        for label, name in (("Hit@1", "hit@1"), ("mAP", "map"))
    },
    "Consistency (CON), absolute (relative)": {
        "Ground": "con/ground",
        "R-Ground": "con/rephrased",
        "S-Ground": "con/shifted",
        "S-disjoint": "con/shifted_disjoint",
        "H-Verify": "con/holistic",
        "C-Verify": "con/compositional",
    },
    "Event order (EOJ)": {"Accuracy": "order/accuracy", "Consistency": "order/consistency"},
}
_TASK_TABLES = {
    "Paragraph-to-video retrieval": {
        **{f"R@{depth}": f"retrieval/r@{depth}" for depth in DEPTHS},
        **{"Median rank": "retrieval/median_rank", "Alike@1": "retrieval/alike@1"},
    },
    "Moments from the similarity curve": {label: f"moments/{name}" for label, name in SPANS.items()},
    "Step alignment": {label: f"alignment/{name}" for label, name in SPANS.items()},
    "Five-way multiple choice, with wrong captions from": {
        "Other videos": "choice/other_videos",
        "The same video": "choice/same_video",
    },
}


def standings_document(standings: Standings, *, wide: bool = False) -> Document:
    """`wide` gives each model a row, as papers do; otherwise each score has one, which fits a terminal."""
    result, data, model = standings.result, standings.data, standings.name
    if standings.first.predictions and not (result.scores or wide):
        return _prediction_document(standings.first.predictions)
    kind = " of synthetic data" if result.synthetic else ""
    heading = f"{model} on {data}: {result.queries:,} queries in {result.videos:,} videos{kind}"
    columns = [
        (model if wide or result.comparisons else "Model", _scores(result.scores)),
        ("95% interval", _intervals(result.intervals)),
    ]
    columns += [(BASELINES[name], _scores(scores, ".1f")) for name, scores in result.baselines.items()]
    suffix = ", on synthetic data" if result.synthetic else ""
    as_one = wide and result.comparisons
    kinds = _TASK_TABLES if as_one else _TABLES | _TASK_TABLES
    tables = [_table(title + suffix, rows, columns) for title, rows in kinds.items()]
    tables = [table.transposed() if wide else table for table in tables if table.rows]
    if as_one:
        heading = heading.removeprefix(f"{model} on ")
        tables.insert(0, systems_table(result, model, suffix))
    else:
        tables += [_comparison(model, name, suffix, result) for name in result.comparisons]
    tables += [breakdown_table(by, groups, model, suffix) for by, groups in result.breakdowns.items()]
    return Document(heading, tables, [*standings.caveats(), *_notes(result, model)])


def _prediction_document(predictions: Predictions) -> Document:
    """The best span of each query, for annotations that have no labels to score against."""
    annotations, rows = predictions.annotations, []
    for query, prediction in zip(annotations.queries, predictions.filled(), strict=True):
        moments = prediction.grounding.moments
        times = [f"{time:.2f}" for time in moments[0].span] if moments else ["", ""]
        rows.append((query.video, query.sentence, *times))
    table = Table("Predictions, in seconds", ("Video", "Sentence", "Start", "End"), rows, labels=2)
    notes = ["Write them to a file with --save-predictions."]
    return Document(f"{annotations.path} has no labels, so there are no scores", [table], notes)


def _column(cells: Mapping[str, str]) -> Column:
    def cell(name: str) -> str:
        if relative := cells.get(f"{name}/relative"):
            return f"{cells.get(f'{name}/absolute', '')} ({relative})".lstrip()
        return cells.get(name, "")

    return cell


def _scores(scores: Scores, style: str = ".2f") -> Column:
    return _column({name: format(value, style) for name, value in scores.items()})


def _intervals(intervals: Intervals) -> Column:
    return _column({name: f"{low:.1f}–{high:.1f}" for name, (low, high) in intervals.items()})


def _table(title: str, rows: Mapping[str, str], columns: Sequence[tuple[str, Column]]) -> Table:
    """Leaves out the rows that the first column has nothing for, and the columns that are then empty."""
    _, first = columns[0]
    names = {label: name for label, name in rows.items() if first(name)}
    kept = [(heading, column) for heading, column in columns if any(map(column, names.values()))]
    cells = [(label, *(column(name) for _, column in kept)) for label, name in names.items()]
    return Table(title, ("", *(heading for heading, _ in kept)), cells)


def _comparison(model: str, other: str, suffix: str, result: Result) -> Table:
    comparison = result.comparisons[other]
    rows: dict[str, str] = {}
    for group, labels in _TABLES.items():
        for label, name in labels.items():
            prefix = "EOJ " if "EOJ" in group else ""
            rows |= {
                prefix + label: name,
                f"{label}, abs.": f"{name}/absolute",
                f"{label}, rel.": f"{name}/relative",
            }

    def plain(values: Mapping[str, object], template: str) -> Column:
        cells = {name: template.format(values[name]) for name in comparison.differences if name in values}
        return lambda name: cells.get(name, "")

    columns = [
        (model, plain(result.scores, "{:.2f}")),
        (other, plain(comparison.scores, "{:.2f}")),
        ("Difference", plain(comparison.differences, "{:+.2f}")),
        ("95% interval", plain(comparison.intervals, "{0[0]:+.2f} to {0[1]:+.2f}")),
        ("p", plain(comparison.p_values, "{:.3f}")),
    ]
    table = _table(f"Paired comparison with {other}{suffix}", rows, columns)
    leads = (comparison.differences[rows[label]] for label, *_ in table.rows)
    better = frozenset((row, 1 if lead > 0 else 2) for row, lead in enumerate(leads) if lead)
    return dataclasses.replace(table, bold=better)


def _notes(result: Result, model: str) -> Iterator[str]:
    if result.constant:
        (start, end), relative = result.constant
        where = f"{start:.0%} to {end:.0%} of each video" if relative else f"{start:g} to {end:g} s"
        affirms = ", affirming everything" if {"con/ground", "order/accuracy"} & result.scores.keys() else ""
        yield f"Constant span is blind: always {where}{affirms}."
    if "whole_video" in result.baselines:
        yield "Whole video is blind: always from the start to the end."
    if "text_only" in result.baselines:
        yield "Text only is blind: it judges each probe by its words alone."
    if "equal_parts" in result.baselines:
        yield "Equal parts is blind: it divides the video evenly among its steps."
    if "any_alike" in result.baselines:
        yield "Videos that share half of their sentences are alike, and Alike@1 accepts any of them."
        yield "Any alike is a perfect model of the topic alone: it ranks those videos first, at random."
    if len(result.con_details) > 1:
        yield "R-Ground rewords the sentence, and S-Ground moves the event."
        yield "H-Verify asks whether the event happens in the model's span, and C-Verify about its parts."
    if "con/shifted_disjoint/relative" in result.scores:
        yield "S-disjoint is S-Ground on the shifts that do not overlap the original."
    if (ground := result.scores.get("con/ground")) is not None:
        if ground != result.scores["r1@0.5"]:
            yield "Ground differs from R1@0.5 because CON rounds IoU to two decimals."
        if (threshold := result.iou_threshold) != CON_THRESHOLD:
            yield f"Probes count from an IoU of {threshold:g}. Ground, and what passes a probe, stay at 0.5."
        elif not ground:
            yield "No query passed Ground, so no probe was asked."
        elif len(result.con_details) == 1:
            yield "The predictions answer none of the probes, so only Ground is scored."
    shared = ("unlabelled", "overrunning", "reversed", "tiny")
    own = [name for name in COUNTS if name not in shared]
    yield from _count_notes(result.counts, shared)
    for other, comparison in result.comparisons.items():
        yield from (f"{other}: {note}" for note in _count_notes(comparison.counts, own))
    yield from (f"{model}: " * bool(result.comparisons) + note for note in _count_notes(result.counts, own))
    for answer in result.unparsed[:_LISTED]:
        yield f"  {quote(answer.answer)} ({answer.probe}, video {quote(answer.video)})"
    if len(result.unparsed) > _LISTED:
        yield "  --json lists them all."


def _count_notes(counts: Mapping[str, int], names: Sequence[str]) -> Iterator[str]:
    for name in filter(counts.get, names):
        yield f"{COUNTS[name]}: {counts[name]:,}" + (f" ({HINTS[name]})" if name in HINTS else "")
