"""A video as a page can hold it: the file, if it is small and browsers play it, or else a small copy."""

import io
import logging
import math
import tempfile
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tcjax.io.digests import digest, file_digest
from tcjax.io.files import file_errors
from tcjax.media.excerpts import write_excerpt
from tcjax.media.pictures import Frame
from tcjax.media.video_files import frames_at, probe
from tcjax.media.video_index import opened, read_index
from tcjax.media.video_writer import write_video
from tcjax.report.pages import data_url
from tcjax.report.spans import during
from tcjax.runtime import cache_folder
from tcjax.timeline import Span

MAX_BYTES = 32 << 20

_PLAYED = {("mov", ".mp4", "h264"): "video/mp4"}
_PLAYED |= {("matroska", ".webm", codec): "video/webm" for codec in ("vp8", "vp9")}
_COPY_FRAMES, _COPY_FPS, _COPY_PIXELS = 1500, 15, 480
_STILLS, _STILL_PIXELS = 12, 128
_CLOCK_TOLERANCE = 0.05  # seconds, or about a frame, between the clocks of a browser and of the answers

_logger = logging.getLogger(__name__)


class Preview(NamedTuple):
    """Data URLs of a stretch of the video and of stills spread over it, and what to know about a copy."""

    video: str
    stills: list[str]
    note: str | None
    stretch: Span


def preview(path: Path, window: Span | None = None) -> Preview:
    if window:
        with tempfile.TemporaryDirectory() as folder:
            write_excerpt(path, window, excerpt := Path(folder, "excerpt.mp4"))
            found = preview(excerpt)
        return found._replace(stretch=window, note=found.note or f"This page holds only {during(window)}.")
    media_type, note = _media_type(path), None
    if media_type is None or path.stat().st_size > MAX_BYTES:
        reason = "is too large to embed" if media_type else "is in a form that not every browser plays"
        path, media_type = _small_copy(path), "video/mp4"
        note = (
            f"The video {reason}, so this is a small, silent copy at {probe(path).fps:.3g} frames a second."
        )
    whole = Span(0.0, read_index(path).duration)
    frames = frames_at(path, (np.arange(_STILLS) + 0.5) * whole.end / _STILLS)
    stills = [picture_url(_within(frame, _STILL_PIXELS), "jpeg") for frame in frames]
    with file_errors(path):
        return Preview(data_url(media_type, path.read_bytes()), stills, note, whole)


def picture_url(picture: Image.Image, kind: str) -> str:
    picture.save(content := io.BytesIO(), kind)
    return data_url(f"image/{kind}", content.getvalue())


def _media_type(path: Path) -> str | None:
    """None unless browsers play the file, and on the same clock as the answers."""
    index = read_index(path)
    with opened(path) as container:
        stream, *others = container.streams.video
        codec, form = stream.codec_context, (container.format.name.partition(",")[0], path.suffix.lower())
        if others or abs(index.origin) > _CLOCK_TOLERANCE or codec.pix_fmt not in ("yuv420p", "yuvj420p"):
            return None
        return _PLAYED.get((*form, codec.codec.canonical_name))


def _small_copy(path: Path) -> Path:
    key = digest(file_digest(path), _COPY_FRAMES, _COPY_FPS, _COPY_PIXELS)
    copy = cache_folder() / "previews" / f"{key}.mp4"
    if not copy.is_file():
        _logger.info("Making a small copy of the video for the page")
        info = probe(path)
        fps = Fraction(min(info.fps, _COPY_FPS, _COPY_FRAMES / info.duration)).limit_denominator(1000)
        times = (np.arange(math.ceil(info.duration * fps)) + 0.5) / float(fps)
        write_video(copy, (np.asarray(_within(frame, _COPY_PIXELS)) for frame in frames_at(path, times)), fps)
    return copy


def _within(frame: Frame, pixels: int) -> Image.Image:
    picture = Image.fromarray(frame)
    picture.thumbnail((pixels, pixels))
    return picture
