"""A video's sentences as a paragraph: their order, and nothing else of their times."""

import collections

from tcjax.data.annotations import Annotations


def paragraph_positions(annotations: Annotations) -> dict[str, list[int]]:
    """For each video, the positions of its queries in the order in which they happen.

    That is the order of their first starts if all of them have spans, and otherwise that of the file.
    """
    queries, groups = annotations.queries, collections.defaultdict(list)
    for position, query in enumerate(queries):
        groups[query.video].append(position)
    for positions in groups.values():
        if all(queries[position].windows for position in positions):
            positions.sort(key=lambda position: min(span.start for span in queries[position].windows))
    return dict(sorted(groups.items()))


def paragraphs(annotations: Annotations) -> dict[str, tuple[str, ...]]:
    """Each video's sentences in order."""
    return {
        video: tuple(annotations.queries[position].sentence for position in positions)
        for video, positions in paragraph_positions(annotations).items()
    }
