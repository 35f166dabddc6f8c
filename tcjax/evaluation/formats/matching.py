"""Finds the prediction that belongs to each query."""

import collections
import logging
import re
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from tcjax.data.annotations import Annotations, Query
from tcjax.data.events import sentence_key
from tcjax.errors import InputError
from tcjax.evaluation.prediction import Prediction
from tcjax.io import fields
from tcjax.io.fields import quote
from tcjax.timeline import Grounding, Moment

_SYSTEM = re.compile(r"(?:system|model|method|run|checkpoint|experiment|seed)(?:[\W_]?(?:name|id))?", re.I)

_logger = logging.getLogger(__name__)


class Entry(NamedTuple):
    """A prediction with what its file says about its query; the video or the sentence may be blank."""

    query: Query
    prediction: Prediction
    score: float | None = None


def _loosely(query: Query) -> Hashable:
    return query.video.replace("\\", "/").rpartition("/")[2], sentence_key(query.sentence)


# From the surest to the loosest. Entries with the same key go to their queries in file order.
_KEYS: tuple[Callable[[Query], Hashable], ...] = (
    lambda query: query.id is not None and (str(query.id), query.video, query.sentence),
    lambda query: query.windows and (query.video, query.sentence, query.windows),
    lambda query: (query.video, query.sentence),
    _loosely,
    lambda query: query.id is not None and (str(query.id), query.video),
)


def match(entries: Sequence[Entry], annotations: Annotations, path: Path) -> list[Prediction | None]:
    """The prediction for each query of `annotations`, or None."""
    queries, complete = annotations.queries, _completer(annotations)
    entries = ranked([entry._replace(query=complete(entry.query)) for entry in entries], queries)
    left = {index: entry.query for index, entry in enumerate(entries)}
    matched: list[Prediction | None] = [None] * len(queries)
    for key in _KEYS:
        waiting = collections.defaultdict(list)
        for index in reversed(left):
            if value := key(left[index]):
                waiting[value].append(index)
        for position, query in enumerate(queries if waiting else ()):
            if matched[position] is None and (candidates := waiting.get(key(query))):
                del left[index := candidates.pop()]
                matched[position] = entries[index].prediction

    if left:
        example = _describe(next(iter(left.values())))
        if len(left) == len(entries):
            raise InputError(
                f"{path}: no prediction belongs to a query of {annotations.path}; "
                f"the first is for {example}, and the first query is {_describe(queries[0])}"
            )
        _logger.warning(
            "%s: %d of %d predictions are repeats or belong to no query of %s, and are not scored; "
            "the first is %s",
            *(path, len(left), len(entries), annotations.path, example),
        )
    return matched


def ranked(entries: Sequence[Entry], queries: Sequence[Query] | None = None) -> Sequence[Entry]:
    """Joins the scored entries of one query into a ranking, if any query has several.

    A sentence that `queries` repeats gets the ranking each time, unless ids or labels tell its entries apart.
    """
    if all(entry.score is None for entry in entries):
        return entries
    groups = collections.defaultdict(list)
    for entry in entries:
        groups[_loosely(entry.query), entry.query.id, entry.query.windows].append(entry)
    asked = collections.Counter(map(_loosely, queries or ()))
    copies = {key: 1 if key[1] is not None or key[2] else max(asked[key[0]], 1) for key in groups}
    joined = []
    for key, group in groups.items():
        # Entries with their labels are a query's own, where the annotations repeat that query as often.
        are_repeats = key[2] and key[1] is None and len(group) <= asked[key[0]]
        joined += group if are_repeats or len(group) == copies[key] == 1 else [_joined(group)] * copies[key]
    return joined


def check_one_system(entries: Sequence[Entry]) -> None:
    """Refuses a file with a column under whose values the same queries are answered again."""
    answered: dict[str, dict[str, set[Hashable]]] = collections.defaultdict(
        lambda: collections.defaultdict(set)
    )
    keys = [(_loosely(query), query.id, query.windows) for query, *_ in entries]
    for key, entry in zip(keys, entries, strict=True) if len(set(keys)) < len(keys) else ():
        for heading, cell in entry.query.columns:
            answered[heading][cell].add(key)
    for heading, by_value in answered.items():
        first, *others = by_value.values()
        is_named = _SYSTEM.fullmatch(heading) and any(first & other for other in others)
        if is_named or (others and len(first) > 1 and all(first == other for other in others)):
            raise InputError(
                f"the column {quote(heading)} shows several answers to each query, by "
                f"{fields.some(list(by_value))}; give each system a file of its own and use --compare, "
                "or rank the answers by a column 'score'"
            )


def _joined(group: Sequence[Entry]) -> Entry:
    scored = ((-fields.MAX_MAGNITUDE if entry.score is None else entry.score, entry) for entry in group)
    best_first = sorted(scored, key=lambda pair: -pair[0])
    moments = [
        Moment(*m.span, score) for score, entry in best_first for m in entry.prediction.grounding.moments
    ]
    best = best_first[0][1]
    return Entry(best.query, Prediction(Grounding(moments, text=best.prediction.grounding.text)))


def _completer(annotations: Annotations) -> Callable[[Query], Query]:
    """Finds the video of an entry that gives only an id.

    Time-R1 numbers the queries itself, as `charades_17`, and repeats their labels. If the file is in another
    order, any query with that very label will do, since it gets the same score.
    """
    queries = annotations.queries
    videos = {str(query.id): query.video for query in queries if query.id is not None}
    free: dict[Hashable, dict[int, Query]] = collections.defaultdict(dict)
    for position, query in enumerate(queries):
        free[query.windows][position] = query

    def complete(claim: Query) -> Query:
        if claim.video:
            return claim
        if str(claim.id) not in videos and claim.windows and (same := free.get(claim.windows)):
            number = re.search(r"\d{1,9}$", str(claim.id))
            return same.pop(int(number[0]) if number and int(number[0]) in same else next(iter(same)))
        return Query(videos.get(str(claim.id), ""), claim.sentence, id=claim.id)

    return complete


def _describe(query: Query) -> str:
    return f"{quote(query.sentence or query.id)} in video {quote(query.video)}"
