"""What every annotation format is read into."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from tcjax.timeline import Span

SALIENCY_SECONDS = 2.0
"""The length of the clips that QVHighlights rates."""


@dataclasses.dataclass(frozen=True, slots=True)
class Probes:
    """The CON probes of one query.

    Attributes:
        rephrasings: Sentences that say the same (`A` in the file).
        misaligned: Sentences that are false within the query's span (`M`).
        true_questions: Questions about the span whose answer is yes (`C.Y`).
        false_questions: Those whose answer is no (`C.N`).
        shifted: Where the event is moved to.
    """

    rephrasings: tuple[str, ...] = ()
    misaligned: tuple[str, ...] = ()
    true_questions: tuple[str, ...] = ()
    false_questions: tuple[str, ...] = ()
    shifted: Span | None = None


@dataclasses.dataclass(frozen=True, slots=True)
class Query:
    """A sentence about a video.

    Attributes:
        windows: Where it happens, as in the file, even if reversed or overrunning; none if unlabelled.
        id: The file's own name for the query, if it has one.
        saliency: For each relevant two-second clip, its index and its annotators' ratings from 0 to 4.
    """

    video: str
    sentence: str
    windows: tuple[Span, ...] = ()
    id: int | str | None = None
    saliency: tuple[tuple[int, tuple[float, ...]], ...] = ()
    probes: Probes | None = None

    @property
    def is_reversed(self) -> bool:
        """Whether a window ends before it starts, or as it starts."""
        return any(window.length <= 0 for window in self.windows)

    def overruns(self, duration: float | None) -> bool:
        """Whether a window starts before the video or, if its duration is known, ends after it."""
        latest = (duration or math.inf) + 1e-6  # published durations carry float noise
        return any(start < 0 or end > latest for start, end in self.windows)


@dataclasses.dataclass(frozen=True, eq=False)
class Annotations:
    """The queries of one file, in its order.

    Attributes:
        format: The name of the format that the file was recognised as.
        durations: The length of each video in seconds, for the videos whose length the file gives.
        synthetic: Whether the file marks its videos as generated. Scores on them are labelled so.
    """

    path: Path
    format: str
    queries: Sequence[Query] = dataclasses.field(repr=False)
    durations: Mapping[str, float] = dataclasses.field(repr=False)
    synthetic: bool = False

    def with_durations(self, durations: Mapping[str, float]) -> Self:
        """These annotations, with `durations` for the videos that they give none for."""
        return dataclasses.replace(self, durations={**durations, **self.durations})

    def by_video(self) -> dict[str, list[Query]]:
        """The queries of each video, both in file order."""
        groups: dict[str, list[Query]] = {}
        for query in self.queries:
            groups.setdefault(query.video, []).append(query)
        return groups
