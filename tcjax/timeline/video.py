"""A video as models receive it."""

import dataclasses
import importlib
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float, UInt8

from tcjax.errors import InputError
from tcjax.timeline.spans import Span


@dataclasses.dataclass(frozen=True, eq=False)
class Video:
    """A video's identity and, where the model needs them, its clip features.

    Attributes:
        id: The name that annotations know it by.
        duration: Its length in seconds; NaN if neither annotations nor features give it.
        features: One row a clip; row `i` covers `i * clip_seconds` to `(i + 1) * clip_seconds`.
        clip_seconds: The time that one row covers. Left out, the rows divide the duration evenly.
        swap: Two spans whose frames have changed places, for a model that decodes the video itself: it reads
            its frames at `source_times`. Evaluation withholds it where `features` already reflect it.
        path: The video file, for a model that decodes it.
        encoder: What made `features`, if their file records it.

    Examples:
        >>> video = Video("kitchen", 8.0, features=np.arange(4.0)[:, None])
        >>> video.row_seconds
        2.0
        >>> video.move_event(Span(0, 2), Span(6, 8)).features.ravel().tolist()
        [3.0, 1.0, 2.0, 0.0]
    """

    id: str
    duration: float
    features: Float[np.ndarray, "clips width"] | None = None
    clip_seconds: float | None = None
    swap: tuple[Span, Span] | None = None
    path: Path | None = None
    encoder: str | None = None

    @property
    def row_seconds(self) -> float:
        """The time that one row of `features` covers."""
        if self.features is None:
            raise ValueError(f"video {self.id!r} has no features")
        return self.clip_seconds or self.duration / len(self.features)

    def frames(
        self, count: int, size: int | None = None
    ) -> tuple[UInt8[np.ndarray, "count height width 3"], Float[np.ndarray, " count"]]:
        """RGB frames from the middles of `count` equal parts, shift included, and their times in seconds.

        With `size`, larger frames are shrunk to that many pixels on their longer side.
        """
        if count < 1:
            raise InputError(f"count must be at least 1, not {count}")
        times = (np.arange(count) + 0.5) * self.duration / count
        return self.frames_at(times, size), times

    def frames_at(
        self, times: Float[np.ndarray, " n"], size: int | None = None
    ) -> UInt8[np.ndarray, "n height width 3"]:
        """The frames on show at any `times`."""
        if self.path is None:
            raise InputError(f"video {self.id!r} has no file to take frames from; give --videos")
        decoder = importlib.import_module("tcjax.media.video_files")  # all else here needs only NumPy
        return decoder.read_frames(self.path, self.source_times(times), size)

    def source_times(self, times: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """Where in the original video the frames shown at `times` are found."""
        source = times = np.asarray(times, np.float64)
        if self.swap is not None:
            event, target = self.swap
            # The event is written last, so it arrives whole even where the two spans overlap.
            for into, origin in ((event, target), (target, event)):
                if into.length > 0:
                    moved = origin.start + (times - into.start) * origin.length / into.length
                    source = np.where((times >= into.start) & (times < into.end), moved, source)
        return source

    def move_event(self, event: Span, target: Span) -> Self:
        """This video with the frames of `event` and `target` swapped."""
        moved = dataclasses.replace(self, swap=(Span(*event), Span(*target)))
        if self.features is None:
            return moved
        centres = (np.arange(len(self.features)) + 0.5) * self.row_seconds
        rows = (moved.source_times(centres) / self.row_seconds).astype(int)
        return dataclasses.replace(moved, features=self.features[rows.clip(0, len(rows) - 1)])
