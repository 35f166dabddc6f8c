"""What every annotation format is read into."""

import dataclasses
import difflib
import logging
import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Self

from tcjax.errors import InputError
from tcjax.io.fields import Record, quote, some
from tcjax.timeline import Span

SALIENCY_SECONDS = 2.0
"""The length of the clips that QVHighlights rates."""

TRAIN, VALIDATION, TEST = "train", "validation", "test"
_SPLITS = {"training": TRAIN, "val": VALIDATION, "valid": VALIDATION, "dev": VALIDATION, "testing": TEST}

Columns = tuple[tuple[str, str], ...]

_logger = logging.getLogger(__name__)


def split_name(word: str) -> str:
    """The same for `Val`, `valid` and `dev`."""
    return _SPLITS.get(name := unicodedata.normalize("NFKC", word).casefold(), name)


def other_columns(entry: Record, known: Collection[str]) -> Columns:
    """The plain values of a JSON record that its format has no use for."""
    plain = (pair for pair in entry.items() if isinstance(pair[1], str | int | float))
    return tuple((key, str(value)) for key, value in plain if key not in known)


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
        columns: What else the file says about it, by heading. Stored digests of queries do not cover these.
    """

    video: str
    sentence: str
    windows: tuple[Span, ...] = ()
    id: int | str | None = None
    saliency: tuple[tuple[int, tuple[float, ...]], ...] = ()
    probes: Probes | None = None
    columns: Columns = dataclasses.field(default=(), repr=False, compare=False)

    def column(self, heading: str) -> str | None:
        return next((cell for name, cell in self.columns if name.casefold() == heading.casefold()), None)

    @property
    def split(self) -> str:
        return split_name(self.column("split") or "")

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
        probe_writer: The language model that wrote the probes, if the file marks them as model-labelled.
        sha256: Of the file, as it was read.
        cuts: For each video that is only a stretch of a file, that file's id and the stretch.
    """

    path: Path
    format: str
    queries: Sequence[Query] = dataclasses.field(repr=False)
    durations: Mapping[str, float] = dataclasses.field(repr=False)
    synthetic: bool = False
    probe_writer: str = ""
    sha256: str = dataclasses.field(default="", repr=False)
    cuts: Mapping[str, tuple[str, Span]] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def splits(self) -> list[str]:
        """The values of the `split` column, if it divides the file."""
        names = list(dict.fromkeys(query.split for query in self.queries))
        return names if len(names) > 1 else []

    def in_split(self, name: str) -> Self:
        """The queries of one split, under the path `FILE#SPLIT`."""
        if not (queries := [query for query in self.queries if query.split == split_name(name)]):
            found = sorted({query.split for query in self.queries} - {""})
            reason = f"it has {some(found)}" if found else "it has no column 'split'"
            raise InputError(f"{self.path}: no query is in the split {quote(name)}; {reason}")
        if blank := [query for query in self.queries if not query.split]:
            raise InputError(
                f"{self.path}: {quote(blank[0].sentence)} in {quote(blank[0].video)} has no split"
            )
        return dataclasses.replace(self, path=Path(f"{self.path}#{split_name(name)}"), queries=queries)

    def in_default_split(self, *names: str) -> Self:
        """The first of these splits that divides the file, or else all of it; but never training data too."""
        if found := next((name for name in names if name in self.splits), None):
            return self.in_split(found)
        if not names or TRAIN not in self.splits:
            return self
        if len(others := [name for name in self.splits if name not in (TRAIN, "")]) != 1:
            raise InputError(f"{self.path}: it holds the splits {some(self.splits)}; choose with --split")
        return self.in_split(others[0])

    def to_score(self, split: str | None, defaults: Sequence[str] = (TEST, VALIDATION)) -> Self:
        """The split that was asked for, which may be "all"; or else the default one."""
        if split:
            return self if split == "all" else self.in_split(split)
        if (part := self.in_default_split(*defaults)) is not self:
            _logger.info("%s: taking the split %r; choose with --split", self.path, part.queries[0].split)
        return part

    def with_durations(self, durations: Mapping[str, float]) -> Self:
        """These annotations, with `durations` for the videos that they give none for."""
        return dataclasses.replace(self, durations={**durations, **self.durations})

    def by_video(self) -> dict[str, list[Query]]:
        """The queries of each video, both in file order."""
        groups: dict[str, list[Query]] = {}
        for query in self.queries:
            groups.setdefault(query.video, []).append(query)
        return groups


def check_splits(queries: Sequence[Query], places: Sequence[str]) -> None:
    """Refuses a misspelt split, whose rows would never be used. `test2` and `val_seen` are names."""
    usual = {TRAIN, VALIDATION, TEST, *_SPLITS}
    found = {query.split: place for query, place in zip(queries[::-1], places[::-1], strict=True)}
    for name, place in found.items():
        if name not in usual and not re.search(r"\d|[-_ ]\w|eval", name):
            for meant in difflib.get_close_matches(name, usual, cutoff=0.75):
                if split_name(meant) in found and not re.fullmatch(f"{meant}[ab]", name):
                    raise InputError(f"{place}: the split {quote(name)} seems to be {quote(meant)}, misspelt")


def tiny_labels(queries: Sequence[Query], durations: Mapping[str, float]) -> list[Query]:
    """Those that cover under a thousandth of their video; or all, if none passes a twentieth of it or 1 s."""
    labelled = [query for query in queries if query.windows and not query.is_reversed]
    limits = (max(1, durations.get(query.video, 0) / 20) for query in labelled)
    early = (
        max(w.end for w in query.windows) <= limit for query, limit in zip(labelled, limits, strict=True)
    )
    if len(labelled) > 1 and all(early):
        return labelled
    return [q for q in labelled if 1000 * sum(w.length for w in q.windows) <= durations.get(q.video, 0)]
