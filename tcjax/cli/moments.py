"""Writes the moments that a command found: as clips, as subtitles and as chapters."""

import argparse
import filecmp
import logging
import shutil
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tcjax.errors import InputError, printable
from tcjax.io import files
from tcjax.io.digests import file_digest
from tcjax.media import timed_text

if TYPE_CHECKING:
    from tcjax.asking.finder import Answer

_WRITERS = {"vtt": timed_text.webvtt, "srt": timed_text.srt, "chapters": timed_text.chapters}

_logger = logging.getLogger(__name__)


def add_clips_option(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--clips", type=Path, metavar="DIR", help="write each moment as an mp4 with its sound")


def add_text_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--vtt", type=Path, metavar="FILE", help="write the moments that are found as WebVTT")
    add("--srt", type=Path, metavar="FILE", help="write them as SRT")
    add("--chapters", type=Path, metavar="FILE", help="write them as a chapter list: 1:05 Whisk the eggs")


def text_files(options: argparse.Namespace) -> list[Path | None]:
    return [getattr(options, name) for name in _WRITERS]


def write_texts(options: argparse.Namespace, answers: Sequence["Answer"]) -> None:
    cues = [timed_text.Cue(*hit.moment.span, answer.sentence) for answer in answers for hit in answer.hits]
    for path, (kind, writer) in zip(text_files(options), _WRITERS.items(), strict=True):
        if path:
            files.write_text(path, [writer(cues), timed_text.MOMENTS_MARKS.get(kind, "")])


def check_clips(folder: Path | None, *videos: Path) -> None:
    """Refuses, before any work, clips that could not be written."""
    if folder and all(map(_holds_features, videos)):
        raise InputError(f"{videos[0]}: this holds features, and --clips needs a video file")
    if folder and folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: this is a file; --clips names a folder")


def write_clips(folder: Path | None, found: Sequence[tuple[Path, "Answer"]]) -> None:
    """Each is named for its video, its start and its sentence. No other file of that name is replaced."""
    if folder is None:
        return
    from tcjax.media.excerpts import write_excerpt

    written = set()
    for video, answer in found:
        if answer.hits and _holds_features(video):
            _logger.warning("%s: this holds features, so it gives no clips", printable(str(video)))
            continue
        for moment, _, _ in answer.hits:
            minutes, seconds = divmod(round(moment.start, 1), 60)
            name = f"{_slug(video.stem)}_{minutes:03.0f}m{seconds:04.1f}s_{_slug(answer.sentence)}"
            with tempfile.TemporaryDirectory() as scratch, files.file_errors(path := folder / f"{name}.mp4"):
                write_excerpt(video, moment.span, clip := Path(scratch, "clip.mp4"))
                if path.exists() and not filecmp.cmp(clip, path, shallow=False):
                    path = path.with_stem(f"{name}_{file_digest(clip)[:6]}")
                with files.replacing(path) as draft:
                    shutil.copyfile(clip, draft)
            written.add(path)
    _logger.info("Clips written to %s: %d", folder, len(written))


def _holds_features(path: Path) -> bool:
    from tcjax.io.fields import FEATURE_SUFFIXES

    return path.suffix.lower() in FEATURE_SUFFIXES


def _slug(text: str) -> str:
    """Letters, digits and marks, which in many scripts are the vowels."""
    words = "".join(c if c == "_" or unicodedata.category(c)[0] in "LMN" else " " for c in text).split()
    return "-".join(words).encode()[:80].decode(errors="ignore") or "clip"
