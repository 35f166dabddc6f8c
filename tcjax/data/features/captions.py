"""Captions with one text for each clip, as JSON Lines of `vid` and `captions`, plain or compressed."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tcjax.errors import InputError
from tcjax.io import fields, files, overwrites
from tcjax.io.fields import at, quote, required

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".xz": lzma.open, ".gz": gzip.open, ".bz2": bz2.open}
_ID_KEYS = ("vid", "video", "video_id")
_MAX_ID_BYTES = 240  # a file name has 255, less its suffix


def is_caption_file(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl", *_DECOMPRESSORS) and not path.is_dir()


def read_captions(path: Path) -> dict[str, tuple[str, ...]]:
    """Each video's captions in order. A blank one stands for a clip without a caption."""
    content, videos = _read(path), {}
    with at(path):
        for place, entry in files.objects(files.json_records(content)):
            with at(place):
                key = next((key for key in _ID_KEYS if key in entry), _ID_KEYS[0])
                video = required(entry, key, _video_id)
                if video in videos:
                    raise InputError(f"the video {quote(video)} appears twice")
                videos[video] = required(entry, "captions", fields.list_of(_caption))
                if not videos[video]:
                    raise InputError("'captions' is empty")
        if not videos:
            raise InputError("the file holds no captions")
    return videos


def _caption(value: object) -> str:
    text = " ".join(fields.text(value).split())
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"{quote(text)} holds half of a Unicode character")
    return text


def _video_id(value: object) -> str:
    video = fields.video_in_path(value)
    if not video.isprintable() or video.startswith(".") or len(video.encode()) > _MAX_ID_BYTES:
        raise InputError(f"{quote(value)} cannot be the name of a feature file")
    return video


def _read(path: Path) -> str:
    if (decompress := _DECOMPRESSORS.get(path.suffix.lower())) is None:
        return files.read_text(path)
    overwrites.reading([path])
    try:
        with files.file_errors(path), decompress(path, "rb") as file:
            if file.seek(files.MAX_BYTES + 1) > files.MAX_BYTES:  # which keeps nothing in memory
                raise InputError(f"{path}: the text is over the limit of {files.MAX_BYTES:,} bytes")
            file.seek(0)
            return files.decoded(file.read(), path)
    except (EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path}: not compressed UTF-8 text, or cut short ({error})") from None
