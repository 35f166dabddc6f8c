"""A video with two spans swapped, for a model that is not told which."""

import dataclasses
import functools
import shutil
import tempfile
import weakref
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8

from tcjax.io.digests import digest
from tcjax.timeline import Span, Video


@dataclasses.dataclass(frozen=True, eq=False)
class ShiftedVideo(Video):
    """Frames come from the `original`, which has the `swap`. A file is written only if `path` is read."""

    original: Video = dataclasses.field(kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if vars(self)["path"] is None:
            del vars(self)["path"]

    @functools.cached_property  # type: ignore[misc]
    def path(self) -> Path:
        """It lasts as long as this object."""
        folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return write_shifted(self.original, Path(folder))

    def frames_at(
        self, times: Float[np.ndarray, " n"], size: int | None = None
    ) -> UInt8[np.ndarray, "n height width 3"]:
        return self.original.frames_at(self.source_times(times), size)


def without_swap(video: Video) -> Video:
    """`video` under a new id, and without the `swap`, which spells out where the event is."""
    name = f"{video.id}-shifted-{digest(video.swap)[:8]}"
    if video.features is not None:  # they have been moved, and the file would show the event where it was
        return dataclasses.replace(video, id=name, swap=None, path=None)
    return ShiftedVideo(name, video.duration, original=video)


def write_shifted(video: Video, folder: Path) -> Path:
    """Writes the picture and the sound with `video.swap` applied, under a name that does not give it away."""
    from tcjax.media.excerpts import write_excerpt

    assert video.path is not None
    path = folder / f"shifted-{digest(video.id, video.swap)}.mp4"
    write_excerpt(video.path, Span(0, video.duration), path, video.source_times)
    return path
