"""Finds files by the id of the video that they belong to, which is their name without its suffix."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from tcjax.errors import InputError, printable
from tcjax.io import fields, files, overwrites
from tcjax.io.fields import VIDEO_SUFFIXES

# Where Windows, Synology, QNAP and Unix keep deleted files, snapshots and thumbnails.
_SYSTEM_FOLDERS = {"$recycle.bin", "recycler", "system volume information", "lost+found", "__macosx"}
_SYSTEM_FOLDERS |= {"#recycle", "#snapshot", "@eadir", "@recycle", "@recently-snapshot"}

_logger = logging.getLogger(__name__)


def list_videos(folder: str | Path) -> dict[str, Path]:
    """The video files in a folder and its subfolders, by id. There is at least one."""
    if not (found := by_id(files_under(Path(folder), VIDEO_SUFFIXES))):
        raise InputError(f"{folder}: no videos here; expected {', '.join(VIDEO_SUFFIXES)} files")
    return {video: only(paths) for video, paths in found.items()}


def files_under(folder: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """The files with these suffixes, in order. Hidden ones are passed over; links are followed once."""

    def fail(error: OSError) -> None:
        if Path(error.filename) == folder:
            with files.file_errors(folder):
                raise error
        _logger.warning("%s: %s; this folder is left out", printable(error.filename), error.strerror)

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(
            name for name in folders if name[0] != "." and name.lower() not in _SYSTEM_FOLDERS
        )
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        overwrites.reading(found := [path for path in paths if path.suffix.lower() in suffixes])
        yield from found


def by_id(paths: Iterable[Path]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in dict.fromkeys(paths):
        found.setdefault(file_id(path), []).append(path)
    return found


def file_id(path: Path) -> str:
    return fields.video_id(path.stem.strip() or path.name)


def only(paths: Sequence[Path]) -> Path:
    """The one file that has an id."""
    if len(paths) > 1:
        raise InputError(
            f"{', '.join(map(str, paths))}: these share the id {fields.quote(file_id(paths[0]))}, "
            "by which annotations know a video; rename all but one"
        )
    return paths[0]
