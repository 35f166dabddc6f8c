"""Frames of a video file as a player shows them: by presentation time, upright, and with square pixels."""

import dataclasses
import logging
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from jaxtyping import UInt8
from numpy.typing import ArrayLike
from PIL import Image

from tcjax.errors import InputError
from tcjax.media.pictures import Frame, rgb_converter
from tcjax.media.video_index import VideoIndex, opened, read_index
from tcjax.timeline.clips import clip_edges

_logger = logging.getLogger(__name__)

_TIE_SECONDS = 6e-4  # Matroska rounds timestamps to milliseconds
_LOST_SECONDS = 0.5  # a longer run of frames that do not decode counts as damage
_JUMP_SECONDS = 1.0  # a shorter way is quicker to decode than to seek across


@dataclasses.dataclass(frozen=True)
class VideoInfo:
    """A video's length in seconds, the size of its frames as shown, their mean rate, and FFmpeg's codec."""

    duration: float
    width: int
    height: int
    fps: float
    codec: str


def probe(path: str | Path) -> VideoInfo:
    """Describes a video, and refuses a file that is not one or is cut short."""
    index = read_index(path := Path(path))
    with opened(path) as container:
        decoder = _Decoder(path, container, index)
        height, width, _ = decoder.frame_at(0).shape
        return VideoInfo(index.duration, width, height, len(index.times) / index.duration, decoder.codec)


def frames_at(path: str | Path, times: Iterable[float]) -> Iterator[Frame]:
    """The RGB frame on show at each of the ascending `times`. Outside the video, it is the nearest one."""
    index = read_index(path := Path(path))
    with opened(path) as container:
        yield from map(_Decoder(path, container, index).frame_at, times)


def frames_every(path: str | Path, seconds: float) -> Iterator[Frame]:
    """The frame in the middle of each clip of `seconds`. The last clip may be shorter."""
    edges = clip_edges(read_index(Path(path)).duration, seconds)
    return frames_at(path, (edges[:-1] + edges[1:]) / 2)


def read_frames(
    path: str | Path, times: ArrayLike, size: int | None = None
) -> UInt8[np.ndarray, "times height width 3"]:
    """The frames at one or more `times`, in any order, and at most `size` pixels on their longer side."""

    def shrunk(frame: Frame) -> Frame:
        if not size:
            return frame
        (image := Image.fromarray(frame)).thumbnail((size, size))
        return np.asarray(image)

    ascending, positions = np.unique(np.asarray(times, np.float64), return_inverse=True)
    frames = list(map(shrunk, frames_at(path, ascending)))
    return np.stack([frames[position] for position in positions])


class _Timed(NamedTuple):
    time: float
    frame: av.VideoFrame


class _Decoder:
    """Moves forward through a video. It holds the frame on show, and the next one, which replaces it."""

    _shown: _Timed
    _next: _Timed | None

    def __init__(self, path: Path, container: InputContainer, index: VideoIndex) -> None:
        self._path, self._container, self._index = path, container, index
        self._stream = next(stream for stream in container.streams.video if stream.index == index.stream)
        self._stream.codec_context.thread_type = "AUTO"
        self.codec = self._stream.codec_context.codec.canonical_name
        self._asked, self._warned = -math.inf, False
        self._restart()
        self._to_rgb = rgb_converter(self._shown.frame, float(self._stream.sample_aspect_ratio or 1))

    def frame_at(self, time: float) -> Frame:
        if not time >= self._asked:
            raise ValueError(f"times must ascend, but {time} follows {self._asked}")
        self._asked, time = time, time + _TIE_SECONDS
        keyframes = self._index.keyframes[: np.searchsorted(self._index.keyframes, time, side="right")]
        if self._next and len(keyframes) and keyframes[-1] > self._next.time + _JUMP_SECONDS:
            stamp = round((keyframes[-1] + self._index.origin) / float(self._stream.time_base or 1))
            self._container.seek(stamp, stream=self._stream)
            self._restart()
        while self._next and self._next.time <= time:
            self._shown, self._next = self._next, next(self._frames, None)
        if not self._warned and (self._shown.frame.is_corrupt or self._lacks_frames(self._shown.time, time)):
            self._warned = True
            _logger.warning("%s: the picture is damaged at %.1f s, and is used as it is", self._path, time)
        return self._to_rgb(self._shown.frame)

    def _lacks_frames(self, last: float, until: float) -> bool:
        """Whether the file has frames well after the `last` decoded, which the decoder passed over."""
        first, stop = np.searchsorted(self._index.times, [last + _LOST_SECONDS, until])
        return bool(stop - first > 1)

    def _restart(self) -> None:
        self._frames = self._decode()
        self._shown = next(self._frames)
        self._next = next(self._frames, None)

    def _decode(self) -> Iterator[_Timed]:
        """At least one frame, and an error rather than an early end."""
        index, time, count = self._index, 0.0, 0
        try:
            for count, frame in enumerate(self._container.decode(self._stream), 1):
                if index.stamped and frame.pts is not None:
                    time = frame.time - index.origin
                else:
                    time = index.times[min(count, len(index.times)) - 1]
                yield _Timed(time, frame)
            complete = count > 0 and not self._lacks_frames(time, math.inf)
        except av.FFmpegError:
            complete = False
        if not complete:
            raise InputError(f"{self._path}: the video is damaged, and cannot be decoded past {time:.1f} s")
