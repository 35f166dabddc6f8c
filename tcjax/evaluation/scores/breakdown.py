"""Scores below the level of a whole file: for groups of queries, and for each query."""

import collections
import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tcjax.data.annotations import Annotations, Query
from tcjax.errors import InputError
from tcjax.evaluation.prediction import Predictions
from tcjax.evaluation.scores import statistics
from tcjax.evaluation.scores.tallies import Tallies, Tally
from tcjax.io import fields
from tcjax.io.fields import Record, quote, some
from tcjax.timeline import iou

Groups = Mapping[str, Sequence[int]]
"""The positions of labelled queries, by the name of their group."""

_THIRDS = ("first third", "middle third", "last third", "several thirds")
_MOST_NUMBERS = 12  # with more values than this, a numeric column is cut at its quartiles
_NAMES = {"miou": "iou", "map": "ap"}


def groups(annotations: Annotations, by: str) -> Groups:
    """By a column of the annotations, the label's `length` or `position`, `duration` or `video`."""
    labelled = {position: query for position, query in enumerate(annotations.queries) if query.windows}
    if any(query.column(by) is not None for query in labelled.values()):
        return _by_cell({position: query.column(by) or "" for position, query in labelled.items()})

    def duration(query: Query) -> float:
        if query.video not in annotations.durations:
            raise InputError(f"{annotations.path}: --by {by} needs the videos' durations; add --durations")
        return annotations.durations[query.video]

    match by.casefold():
        case "video":
            return _by_name({position: query.video for position, query in labelled.items()})
        case "sentence":
            return _by_name({position: query.sentence for position, query in labelled.items()})
        case "length":
            return _by_quartile({p: sum(w.length for w in q.windows) for p, q in labelled.items()}, " s")
        case "duration":
            return _by_quartile({position: duration(query) for position, query in labelled.items()}, " s")
        case "position":
            thirds = {
                p: {int(np.clip(3 * np.mean(window) / duration(q), 0, 2)) for window in q.windows}
                for p, q in labelled.items()
            }
            found = _by_name({p: _THIRDS[min(own) if len(own) == 1 else -1] for p, own in thirds.items()})
            return {name: found[name] for name in _THIRDS if name in found}
    choices = [*_headings(annotations), "length", "position", "duration", "video", "sentence"]
    raise InputError(f"{annotations.path}: there is no column {quote(by)}; choose from {some(choices, 30)}")


def group_scores(tallies: Tallies, members: Sequence[int]) -> dict[str, float]:
    """Leaves out the scores that none of these queries counts towards."""
    chosen = np.asarray(members)
    parts = {name: Tally(earned[chosen], possible[chosen]) for name, (earned, possible) in tallies.items()}
    return statistics.point_scores({name: part for name, part in parts.items() if part.possible.any()})


def query_records(predictions: Predictions, tallies: Tallies) -> Iterator[Record]:
    """Each query with its first span, the label nearest to that, and its scores from 0 to 1."""
    annotations, headings = predictions.annotations, _headings(predictions.annotations)
    shown = {
        _NAMES.get(name, name.removesuffix("/relative")): tally
        for name, tally in tallies.items()
        if not name.startswith(("lengths/", "highlights/", "order/consistency"))
    }
    for position, (query, prediction) in enumerate(
        zip(annotations.queries, predictions.filled(), strict=True)
    ):
        found = next((moment.span for moment in prediction.grounding.moments), None)
        label = query.windows[iou(found or (0, 0), query.windows).argmax()] if query.windows else None
        entry: Record = {"qid": query.id, "video": query.video, "sentence": query.sentence}
        entry["video_duration"] = annotations.durations.get(query.video)
        entry |= zip(
            ("start", "end", "pred_start", "pred_end"),
            (*(label or [None] * 2), *(found or [None] * 2)),
            strict=True,
        )
        for name, (earned, possible) in shown.items():
            entry[name] = (
                round(float(earned[position] / possible[position]), 4) if possible[position] else None
            )
        entry["said"] = prediction.grounding.text
        yield entry | {
            f"{name} (annotations)" if name in entry else name: query.column(name) for name in headings
        }


def _headings(annotations: Annotations) -> list[str]:
    return list(dict.fromkeys(name for query in annotations.queries for name, _ in query.columns))


def _by_cell(cells: Mapping[int, str]) -> Groups:
    with contextlib.suppress(InputError):
        numbers = {position: fields.number(cell) for position, cell in cells.items() if cell}
        blank = _by_name({position: cell for position, cell in cells.items() if not cell})
        if len(set(numbers.values())) > _MOST_NUMBERS:
            return {**_by_quartile(numbers, ""), **blank}
        named = _by_name({position: cells[position] for position in numbers})
        return {**{name: named[name] for name in sorted(named, key=float)}, **blank}
    return _by_name(cells)


def _by_name(names: Mapping[int, str]) -> Groups:
    found = collections.defaultdict(list)
    for position, name in names.items():
        found[name or "(blank)"].append(position)
    return dict(sorted(found.items()))


def _by_quartile(values: Mapping[int, float], unit: str) -> Groups:
    """The cuts are rounded to three digits, and a value on a cut belongs to the group below it."""
    if not values:
        return {}
    cuts = sorted({float(f"{cut:.3g}") for cut in np.percentile(list(values.values()), [25, 50, 75])})
    found = {}
    for low, high in itertools.pairwise([-math.inf, *cuts, math.inf]):
        name = (
            f"up to {high:g}"
            if low < cuts[0]
            else f"over {low:g}"
            if high > cuts[-1]
            else f"{low:g} to {high:g}"
        )
        found[name + unit] = [position for position, value in values.items() if low < round(value, 6) <= high]
    return {name: members for name, members in found.items() if members}
