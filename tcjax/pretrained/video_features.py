"""From a video file to its rows of features, with decoding alongside encoding, and a cache."""

import collections
import itertools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tcjax import runtime
from tcjax.data.features import encoder_names
from tcjax.data.features.files import Track, read_track, write_track
from tcjax.errors import InputError
from tcjax.io.digests import digest, file_digest
from tcjax.io.fields import at
from tcjax.io.progress import progress_bar
from tcjax.io.read_ahead import ReadAhead
from tcjax.media import listing
from tcjax.media.video_files import frames_every
from tcjax.media.video_index import check_file, read_index
from tcjax.pretrained.siglip_encoder import Pixels, SiglipEncoder, Vectors
from tcjax.timeline import Video
from tcjax.timeline.clips import DEFAULT_CLIP_SECONDS, clip_edges

_logger = logging.getLogger(__name__)

_CACHE_VERSION = 2  # raise it when the same video and encoder would give other rows
_FRAMES_AHEAD, _VIDEOS_AHEAD = 128, 3
_SAME_LEVELS = 8  # of 255, in every cell of a thumbnail: noise, or a cursor


def video_features(
    path: str | Path, encoder: SiglipEncoder, clip_seconds: float = DEFAULT_CLIP_SECONDS, *, stride: int = 1
) -> Video:
    """A video with one row for each clip. Rows are cached by the content of the file and of the encoder.

    With a `stride` above 1, at most one frame in that many is encoded, in int8 on a CPU, and stands for those
    around it.
    """
    check_file(path := Path(path))
    source = file_digest(path)
    key = digest(_CACHE_VERSION, source, encoder_names.identity(encoder.name), float(clip_seconds))
    key += f"-{stride}" if stride > 1 else ""
    cached = runtime.cache_folder() / "features" / f"{key}.safetensors"
    try:
        track = read_track(cached)
    except InputError:  # absent or damaged
        with progress_bar(f"Encoding {path.name}", clip_count(path, clip_seconds), "frames") as advance:
            [result] = video_tracks([(path, source)], encoder, clip_seconds, advance, stride)
        if isinstance(result, InputError):
            raise result from None
        try:
            write_track(cached, track := result)
        except InputError as error:
            _logger.warning("the features could not be cached: %s", error)
    assert track.duration is not None
    return Video(listing.file_id(path), track.duration, track.rows, clip_seconds, path=path)


def recorded_encoder(recorded: str | None) -> SiglipEncoder:
    """The encoder that a feature file or a run records."""
    name = encoder_names.parse_name(recorded or "")
    if name is None or name.reads_text:
        origin = f"come from {recorded!r}" if recorded else "do not record their encoder"
        raise InputError(
            f"the features {origin}, so they cannot be made from a video file; "
            "that needs one set of features that `tcjax extract` made from videos"
        )
    encoder = SiglipEncoder(name.source)
    if not encoder_names.same_encoder(encoder.name, recorded):
        raise InputError(
            f"{name.source}: its weights or settings are not those of {recorded!r}, which made the features"
        )
    return encoder


def clip_count(path: Path, clip_seconds: float) -> int:
    duration = read_index(path).duration
    with at(path):
        return len(clip_edges(duration, clip_seconds)) - 1


def video_tracks(
    videos: Iterable[tuple[Path, str]],
    encoder: SiglipEncoder,
    clip_seconds: float,
    advance: Callable[[int], None],
    stride: int = 1,
) -> Generator[Track | InputError]:
    """For each file and its digest, in order, the rows or else what is wrong with it.

    Threads decode this video and the next few while the model runs. `advance` hears of finished rows.
    """

    def decode(path: Path) -> Generator[Pixels | None]:
        """Resized frames, with None for one that equals the last: a still picture is encoded once."""
        last, frames = None, map(encoder.resize, frames_every(path, clip_seconds))
        for pixels in frames if stride == 1 else _keyframes(frames, stride):
            yield None if last is not None and np.array_equal(pixels, last) else pixels
            last = pixels

    def finish(path: Path, source: str, frames: ReadAhead[Pixels | None]) -> Track | InputError:
        try:
            with frames:
                rows = _rows(frames, embed, advance)
            if file_digest(path) != source:
                raise InputError(f"{path}: the file changed while it was being read")
            return Track(str(path), rows, encoder.name, clip_seconds, read_index(path).duration, source)
        except InputError as error:
            return error

    embed = encoder.image_stream(stride > 1)
    started: collections.deque[tuple[Path, str, ReadAhead[Pixels | None]]] = collections.deque()
    try:
        for path, source in videos:
            started.append((path, source, ReadAhead(decode(path), _FRAMES_AHEAD)))
            if len(started) > _VIDEOS_AHEAD:
                yield finish(*started.popleft())
        while started:
            yield finish(*started.popleft())
    finally:
        for _, _, frames in started:
            frames.close()


def _keyframes(frames: Iterator[Pixels], stride: int) -> Iterator[Pixels]:
    """For each frame, the keyframe before it or after it, whichever it resembles. So cuts stay in place.

    Every `stride`th frame is a keyframe, unless it is nearly identical to the last.
    """

    def thumbnail(pixels: Pixels) -> np.ndarray:
        return np.asarray(Image.fromarray(pixels).resize((32, 32), Image.Resampling.BOX), np.int16)

    yield (key := next(frames))
    while block := list(itertools.islice(frames, stride)):
        small = np.stack([thumbnail(pixels) for pixels in block])
        to_old, to_new = np.abs(small - thumbnail(key)), np.abs(small - small[-1])
        kept = len(block)
        if to_old[-1].max() > _SAME_LEVELS:
            kept = int(np.argmin(np.append(0, np.cumsum((to_old - to_new).sum((1, 2, 3)))[:-1])))
        yield from [key] * kept + block[-1:] * (len(block) - kept)
        key = key if kept == len(block) else block[-1]


def _rows(
    frames: Iterable[Pixels | None],
    embed: Callable[[Iterable[Pixels]], Iterator[Vectors]],
    advance: Callable[[int], None],
) -> Vectors:
    repeats: list[int] = []

    def changes() -> Iterator[Pixels]:
        for pixels in frames:
            if pixels is None:
                repeats[-1] += 1
                advance(1)
            else:
                repeats.append(1)
                yield pixels

    batches = []
    for vectors in embed(changes()):
        batches.append(vectors)
        advance(len(vectors))
    return np.concatenate(batches).repeat(repeats, axis=0)
