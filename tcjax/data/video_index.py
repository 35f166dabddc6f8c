"""Opens a video file, and finds out from its packets when each frame is shown and whether all are there."""

import array
import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from jaxtyping import Float

from tcjax.data import files
from tcjax.data.digests import FileState, file_state
from tcjax.errors import InputError

# FFmpeg goes by a file's content, and would follow a playlist or draw a text file. Audio formats are listed
# so that they can be called by their name.
_FORMATS = "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg,mxf,dv,rm,nut,ivf,gif,yuv4mpegpipe,mp3,wav,flac,aac,aiff"
_SLACK_SECONDS = 0.5


@dataclasses.dataclass(frozen=True, eq=False)
class VideoIndex:
    """The timing of a file's video stream, in seconds on a player's clock.

    Attributes:
        stream: The stream's number in the file.
        origin: The timestamp at which that clock reads 0: the first of the picture or the sound.
        times: When each frame appears, in order.
        keyframes: The times that decoding can jump to; none in a format where that is not exact.
        stamped: Whether frames carry their own times. AVI stores only the order of decoding.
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
        container = av.open(f"file:{path}", "r", container_options=options, metadata_errors="replace")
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
    """Reads through the file without decoding it: headers omit durations, and outlive the frames' loss."""
    check_file(path)
    return _read_index(path, file_state(path))


def check_file(path: Path) -> None:
    """Refuses what cannot be a video file, without opening it."""
    size = file_state(path).size
    if not path.is_file():
        raise InputError(f"{path}: expected a video file, found a {'folder' if path.is_dir() else 'stream'}")
    if not size:
        raise InputError(f"{path}: the file is empty")


@functools.lru_cache(maxsize=8)
def _read_index(path: Path, state: FileState) -> VideoIndex:
    with opened(path) as container:
        stream = _picture_stream(path, container)
        starts, keyframes = array.array("d"), array.array("d")
        last = last_length = end_of_all = -np.inf
        for packet in container.demux():
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is None or not packet.size:
                continue
            tick = float(packet.time_base)
            start, length = stamp * tick, (packet.duration or 0) * tick
            end_of_all = max(end_of_all, start + length)
            if packet.stream_index == stream.index and not packet.is_discard:
                starts.append(start)
                if packet.is_keyframe:
                    keyframes.append(start)
                if start > last:
                    last, last_length = start, length
        if not starts:
            raise InputError(f"{path}: the video is cut short or damaged: it has no frames")

        kind = container.format.name.partition(",")[0]
        sounds = [s.start_time * s.time_base for s in container.streams.audio if s.start_time and s.time_base]
        sounds += [0 for s in container.streams.audio if s.start_time == 0]
        times = np.sort(starts)
        origin = float(min([times[0], *(max(sound, 0) for sound in sounds)]))
        end = last + (last_length or (np.median(np.diff(times)) if len(times) > 1 else 0) or 1 / 25)
        if _is_cut_short(container, stream, kind, max(end, end_of_all) - min(origin, 0)):
            raise InputError(f"{path}: the video is cut short: its frames end at {end - origin:.1f} s")
        if kind in ("mpeg", "mpegts") and np.diff(starts).min(initial=0) < -2:
            raise InputError(f"{path}: its timestamps start again midway; re-encode it to give it one clock")
        entries = np.sort(keyframes if kind in ("mov", "matroska") else [])
        return VideoIndex(
            stream.index, origin, float(end - origin), times - origin, entries - origin, kind != "avi"
        )


def _picture_stream(path: Path, container: InputContainer) -> av.VideoStream:
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & stills]
    if not streams:
        raise InputError(f"{path}: the file holds {'only audio' if container.streams.audio else 'no video'}")
    if not (streams := [stream for stream in streams if stream.codec_context is not None]):
        raise InputError(f"{path}: FFmpeg has no decoder for this video's codec")
    return max(streams, key=lambda s: (bool(s.disposition & Disposition.default), s.width * s.height))


def _is_cut_short(container: InputContainer, stream: av.VideoStream, kind: str, end: float) -> bool:
    """Whether the header promises more than the file holds. Broadcast formats promise nothing."""
    if kind == "mov" and len(entries := stream.index_entries):
        return entries[-1].pos + entries[-1].size > (container.size or 0)
    if kind == "avi":  # FFmpeg scales the duration to the bytes that are left, but keeps the frame count
        return end < stream.frames * (stream.time_base or 0) - _SLACK_SECONDS
    return kind in ("matroska", "flv") and end < (container.duration or 0) / av.time_base - _SLACK_SECONDS
