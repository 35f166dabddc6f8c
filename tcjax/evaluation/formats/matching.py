"""Finds the prediction that belongs to each query."""

import collections
import logging
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from tcjax.data.annotations import Annotations, Query
from tcjax.data.fields import quote
from tcjax.data.probes import sentence_key
from tcjax.errors import InputError
from tcjax.evaluation.prediction import Prediction

Entry = tuple[Query, Prediction]
"""A prediction with what its file says about its query; the video or the sentence may be blank."""

_logger = logging.getLogger(__name__)

# From the surest to the loosest. Entries with the same key go to their queries in file order.
_KEYS: tuple[Callable[[Query], Hashable], ...] = (
    lambda query: query.id is not None and (str(query.id), query.video, query.sentence),
    lambda query: query.windows and (query.video, query.sentence, query.windows),
    lambda query: (query.video, query.sentence),
    lambda query: (query.video.replace("\\", "/").rpartition("/")[2], sentence_key(query.sentence)),
    lambda query: query.id is not None and (str(query.id), query.video),
)


def match(entries: Sequence[Entry], annotations: Annotations, path: Path) -> list[Prediction | None]:
    """The prediction for each query of `annotations`, or None."""
    queries = annotations.queries
    videos = {str(query.id): query.video for query in queries if query.id is not None}
    left = {
        index: claim if claim.video else Query(videos.get(str(claim.id), ""), claim.sentence, id=claim.id)
        for index, (claim, _) in enumerate(entries)
    }
    matched: list[Prediction | None] = [None] * len(queries)
    for key in _KEYS:
        waiting = collections.defaultdict(list)
        for index in reversed(left):
            if value := key(left[index]):
                waiting[value].append(index)
        for position, query in enumerate(queries if waiting else ()):
            if matched[position] is None and (candidates := waiting.get(key(query))):
                del left[index := candidates.pop()]
                matched[position] = entries[index][1]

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


def _describe(query: Query) -> str:
    return f"{quote(query.sentence or query.id)} in video {quote(query.video)}"
