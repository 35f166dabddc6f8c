"""Writes frames as an H.264 mp4 that browsers and phones play."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer

from tcjax.io import files
from tcjax.media.pictures import Frame

_BT601 = 6  # FFmpeg's code for the colour matrix that it converts RGB with; untold, players guess


@contextlib.contextmanager
def new_mp4(path: Path) -> Iterator[OutputContainer]:
    """Written whole or not at all, with its index in front, so that it plays while it loads."""
    with (
        files.replacing(path) as draft,
        av.open(f"file:{draft}", "w", "mp4", container_options={"movflags": "+faststart"}) as container,
    ):
        yield container


def write_video(path: str | Path, frames: Iterable[Frame], fps: float | Fraction) -> None:
    """Streams RGB frames of one size into a file, whole or not at all.

    H.264 needs even sizes, so an odd last row or column is doubled.
    """
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        raise ValueError("a video needs at least one frame")
    height, width = first.shape[:2]
    with new_mp4(Path(path)) as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, options={"crf": "18", "preset": "veryfast"})
        codec = stream.codec_context
        codec.width, codec.height = width + width % 2, height + height % 2
        codec.pix_fmt, codec.colorspace = "yuv420p", _BT601
        for frame in itertools.chain([first], frames):
            if frame.shape != (height, width, 3) or frame.dtype != np.uint8:
                raise ValueError(f"expected uint8 {(height, width, 3)}, found {frame.dtype} {frame.shape}")
            even = np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))
        container.mux(stream.encode())
