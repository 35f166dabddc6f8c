"""What a training step receives. It needs only NumPy, so that any loader can make one."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Bool, Float, Int

Rows = Float[np.ndarray, "rows width"]
_Array = Array | np.ndarray


class Encoder(Protocol):
    """Turns texts into one vector a token."""

    @property
    def width(self) -> int: ...

    @property
    def fingerprint(self) -> str: ...

    def tokenize(self, sentences: Sequence[str]) -> list[list[int]]: ...

    def encode(self, sentences: Sequence[str]) -> list[Rows]: ...

    def save(self, folder: Path) -> None: ...


class Example(NamedTuple):
    """One video with some of its sentences and some yes/no questions. A batch adds a leading axis.

    Times are in clips. Masks are True on a prefix, and a padded window is (0, 0). Sentences come in the order
    in which they start; those that have a span of their own, the `events`, come first. `video` is its index
    in the training set.
    """

    features: Float[_Array, "*batch clips feature_width"]
    clip_mask: Bool[_Array, "*batch clips"]
    sentences: Float[_Array, "*batch sentences tokens token_width"]
    sentence_mask: Bool[_Array, "*batch sentences tokens"]
    windows: Float[_Array, "*batch sentences windows 2"]
    events: Int[_Array, "*batch"]
    questions: Float[_Array, "*batch questions tokens token_width"]
    question_mask: Bool[_Array, "*batch questions tokens"]
    question_spans: Float[_Array, "*batch questions 2"]
    answers: Bool[_Array, "*batch questions"]
    video: Int[_Array, "*batch"] | None = None


class GrounderExample(NamedTuple):
    """One video with some of its sentences, and after them some yes/no questions. A batch adds an axis.

    Times are in clips, and a span of (0, 0) stands for none.

    Attributes:
        extent: The start and the end of the whole video, of which the features may be a part.
        timed: If not, only the order of the sentences is known, and every span is a guess.
        about: For a question in such a video, the sentence whose segment it asks about; otherwise -1.
        ordered: This many sentences, from the first, are a paragraph in order.
        events: This many, from the first, are in order and have spans of their own, paragraph or not.
        spans: One of the windows in which each text happens, if any is known.
        inside: How much of each clip any of its windows covers.
        absent: The text happens nowhere in these features.
        asked: The span that a question is about.
        answers: Whether it happens there.
        video: The index in the training set.
    """

    features: Float[_Array, "*batch clips feature_width"]
    mask: Bool[_Array, "*batch clips"]
    extent: Float[_Array, "*batch 2"]
    timed: Bool[_Array, "*batch"]
    tokens: Float[_Array, "*batch texts tokens token_width"]
    asked: Float[_Array, "*batch texts 2"]
    about: Int[_Array, "*batch texts"]
    ordered: Int[_Array, "*batch"]
    events: Int[_Array, "*batch"]
    spans: Float[_Array, "*batch texts 2"]
    inside: Float[_Array, "*batch texts clips"]
    absent: Bool[_Array, "*batch texts"]
    answers: Bool[_Array, "*batch texts"]
    video: Int[_Array, "*batch"]


def covered(windows: Float[np.ndarray, "windows 2"], clips: int) -> Float[np.ndarray, " clips"]:
    """How much of each clip lies within the window that covers most of it."""
    return np.diff(np.arange(clips + 1).clip(windows[:, :1], windows[:, 1:])).max(0, initial=0)


def pad_rows(
    arrays: Sequence[Float[np.ndarray, "_ width"]], count: int, length: int
) -> tuple[Float[np.ndarray, "count length width"], Bool[np.ndarray, "count length"]]:
    """Stacks arrays of unequal length into a block of zeros, and marks what was filled."""
    block = np.zeros((count, length, arrays[0].shape[1]), arrays[0].dtype)
    mask = np.zeros((count, length), bool)
    for index, rows in enumerate(arrays):
        block[index, : len(rows)] = rows
        mask[index, : len(rows)] = True
    return block, mask
