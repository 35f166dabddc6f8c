"""Opens a video file, and finds out from its packets when each frame is shown and whether all are there."""

import array
import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream
from jaxtyping import Float

from tcjax.errors import InputError
from tcjax.io import files
from tcjax.io.digests import FileState, file_state
from tcjax.io.fields import at

# FFmpeg goes by a file's content, and would follow a playlist or draw a text file. Audio formats are listed
# so that they can be called by their name.
_FORMATS = "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg,mxf,dv,rm,nut,ivf,gif,yuv4mpegpipe,mp3,wav,flac,aac,aiff"
# Before 19, PyAV must be told to accept a title that is not UTF-8.
_ANY_METADATA: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)
_SLACK_SECONDS = 0.5  # by which timestamps and a header's duration may disagree in a whole file
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")  # opens the File Properties Object


@dataclasses.dataclass(frozen=True, eq=False)
class VideoIndex:
    """The timing of a file's video stream, in seconds on a player's clock.

    Attributes:
        stream: The stream's number in the file.
        origin: The timestamp at which that clock reads 0: the first of the picture or the sound.
        times: When each frame appears, in order.
        keyframes: The times that decoding can jump to; none in a format where that is not exact.
        stamped: Whether frames carry their own times. H.264 in AVI has only the order of decoding.
    """

    stream: int
    origin: float
    duration: float
    times: Float[np.ndarray, " frames"]
    keyframes: Float[np.ndarray, " keyframes"]
    stamped: bool


@contextlib.contextmanager
def opened(path: Path) -> Iterator[InputContainer]:
    """The file's container. FFmpeg is given this one local file, whatever its name or content says."""
    options = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
    try:
        container = av.open(f"file:{path}", "r", container_options=options, **_ANY_METADATA)
    except av.FFmpegError as error:
        with files.file_errors(path), path.open("rb") as file:
            is_mp4 = file.read(8)[4:] == b"ftyp"
        cause = "the video is cut short or damaged" if is_mp4 else "not a video file in a known format"
        raise InputError(f"{path}: {cause}") from error
    with container:
        try:
            yield container
        except av.FFmpegError as error:
            raise InputError(f"{path}: the video is damaged ({error.strerror})") from error


def read_index(path: Path) -> VideoIndex:
    """Reads through the file without decoding it: a header may omit the duration, or promise lost frames."""
    check_file(path)
    return _read_index(path, file_state(path))


def check_file(path: Path) -> None:
    """Refuses what cannot be a video file, without opening it."""
    size = file_state(path).size
    if not path.is_file():
        raise InputError(f"{path}: expected a video file, found a {'folder' if path.is_dir() else 'stream'}")
    if not size:
        raise InputError(f"{path}: the file is empty")


class _Packets(NamedTuple):
    """A stream's timestamps in the order of decoding, its end, the sound's, and the longest stream's."""

    starts: Float[np.ndarray, " frames"]
    keyframes: Float[np.ndarray, " keyframes"]
    end: float
    end_of_sound: float
    end_of_all: float


@functools.lru_cache(maxsize=8)
def _read_index(path: Path, state: FileState) -> VideoIndex:
    with opened(path) as container, at(path):
        stream, kind = _picture_stream(container), container.format.name.partition(",")[0]
        starts, keyframes, end, end_of_sound, end_of_all = _scan(container, stream)
        sounds = (s for s in container.streams.audio if s.start_time is not None)
        origin = min([float(starts.min()), *(max(0.0, _first_seconds(sound)) for sound in sounds)])
        if _is_cut_short(path, container, stream, kind, end_of_all - min(origin, 0)):
            raise InputError(f"the video is cut short: its frames end at {end - origin:.1f} s")
        if end_of_sound > end + _SLACK_SECONDS:  # a player holds the last frame while the sound goes on
            end = end_of_sound
        return VideoIndex(
            stream=stream.index,
            origin=origin,
            duration=round(end - origin, 6),  # or a span that ends with the video would overrun it
            times=np.sort(starts) - origin,
            keyframes=np.sort(keyframes if kind in ("mov", "matroska") else []) - origin,
            stamped=not (kind == "avi" and stream.codec_context.has_b_frames and all(np.diff(starts) > 0)),
        )


def _scan(container: InputContainer, stream: av.VideoStream) -> _Packets:
    starts, keyframes = array.array("d"), array.array("d")
    last = last_length = last_decoded = end_of_sound = end_of_all = -math.inf
    for packet in container.demux():
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is None or not packet.size:
            continue
        tick = float(packet.time_base)
        start, length = stamp * tick, (packet.duration or 0) * tick
        end_of_all = max(end_of_all, start + length)
        if packet.stream.type == "audio" and not packet.is_discard:
            end_of_sound = max(end_of_sound, start + length)
        # An edit list discards the frames that are only there to decode others from.
        if packet.stream_index == stream.index and not packet.is_discard:
            decoded = last_decoded if packet.dts is None else packet.dts * tick
            if decoded < last_decoded - _SLACK_SECONDS:
                raise InputError("its timestamps start again midway; re-encode it to give it one clock")
            last_decoded = decoded
            starts.append(start)
            if packet.is_keyframe and packet.pts is not None:
                keyframes.append(start)
            if start > last:
                last, last_length = start, length
    if not starts:
        raise InputError("the video is cut short or damaged: it has no frames")
    usual_length = float(np.median(np.diff(np.sort(starts)))) if len(starts) > 1 else 0
    end = last + (last_length or usual_length or 1 / 25)
    return _Packets(np.array(starts), np.array(keyframes), end, end_of_sound, max(end, end_of_all))


def _first_seconds(stream: Stream) -> float:
    return float((stream.start_time or 0) * (stream.time_base or 0))


def _picture_stream(container: InputContainer) -> av.VideoStream:
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & stills]
    if not streams:
        raise InputError(f"the file holds {'only audio' if container.streams.audio else 'no video'}")
    if not (streams := [stream for stream in streams if stream.codec_context is not None]):
        raise InputError("FFmpeg has no decoder for this video's codec")
    return max(streams, key=_prominence)


def _prominence(stream: av.VideoStream) -> tuple[bool, int]:
    codec = stream.codec_context
    return bool(stream.disposition & Disposition.default), codec.width * codec.height


def _is_cut_short(
    path: Path, container: InputContainer, stream: av.VideoStream, kind: str, end: float
) -> bool:
    """Whether the header promises more than the file holds. Broadcast formats promise nothing."""
    if kind == "mov" and len(entries := stream.index_entries):
        return entries[-1].pos + entries[-1].size > (container.size or 0)
    if kind == "avi":  # FFmpeg scales the duration to the bytes that are left, but keeps the frame count
        return end < stream.frames * (stream.time_base or 0) - _SLACK_SECONDS
    if kind == "asf":  # FFmpeg withholds the duration of a file that is much too small
        return _asf_size(path) > (container.size or 0)
    stated = (container.duration or 0) / av.time_base
    return kind in ("matroska", "flv", "mxf") and end < stated - _SLACK_SECONDS


def _asf_size(path: Path) -> int:
    """The bytes that a WMV's header promises: none if it is flagged as a broadcast."""
    with files.file_errors(path), path.open("rb") as file:
        properties = file.read(1 << 20).partition(_ASF_PROPERTIES)[2]
    size, flags = (int.from_bytes(field, "little") for field in (properties[24:32], properties[72:76]))
    return 0 if flags & 1 else size
