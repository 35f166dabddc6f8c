"""A folder that extracted features are written to, and that says what is already done."""

import contextlib
import logging
import os
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple, Self

import filelock

from tcjax.data.features.encoder_names import parse_name, same_encoder
from tcjax.data.features.files import FeatureSet, Track, feature_files, read_track, write_track
from tcjax.errors import InputError, printable
from tcjax.io import files, storage
from tcjax.io.digests import digest
from tcjax.io.fields import quote, some
from tcjax.media import listing
from tcjax.runtime import cache_folder

_logger = logging.getLogger(__name__)


class Extracted(NamedTuple):
    """The videos that were written, those that were up to date, and what was wrong with the rest."""

    written: list[str]
    kept: list[str]
    faults: list[InputError]

    def report(self, fault: InputError) -> None:
        """At once, so that a long job shows it early."""
        self.faults.append(fault)
        _logger.warning("%s", printable(str(fault)))


class FeatureFolder:
    """Holds `ID.safetensors` files of one encoder and rate. Leaving it lets another extraction have it.

    Args:
        overwrite: Whether files of another kind may be replaced, instead of being an error.
    """

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        if storage.is_remote(path):
            raise InputError(f"{storage.located(path)}: extract to a local folder, and copy that")
        if path.exists() and not path.is_dir():
            raise InputError(f"{path}: this is a file; --out names a folder")
        self.path, self.done, self._overwrite = path, Extracted([], [], []), overwrite
        self._lock = filelock.FileLock(cache_folder() / "locks" / f"{digest(str(path.resolve()))}.lock")
        self._sources: dict[str, str | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def begun_with(self, *, reads_text: bool) -> str | None:
        """Where the encoder is that made the features here, if they are of that kind and are to stay."""
        with contextlib.suppress(InputError):  # there are no features yet
            name = None if self._overwrite else parse_name(FeatureSet(self.path).reference.encoder or "")
            return name.source if name and name.reads_text == reads_text else None
        return None

    def open(self, encoder: str, clip_seconds: float | None, videos: Container[str]) -> None:
        """Makes the folder, waits for any other extraction into it, and checks the kind of its files."""
        with contextlib.suppress(OSError):  # a read-only cache does not stop the work
            try:
                self._lock.acquire(blocking=False)
            except filelock.Timeout:
                _logger.info("%s: waiting for another extraction into this folder", self.path)
                self._lock.acquire()
        with files.file_errors(path := self.path):
            path.mkdir(parents=True, exist_ok=True)
            found = feature_files(path)
        if not os.access(path, os.W_OK):
            raise InputError(f"{path}: the folder cannot be written to")
        if foreign := [file.name for file in found if file.suffix != ".safetensors"]:
            raise InputError(f"{path}: it holds other features, {some(foreign, 3)}; choose another --out")
        others, replaced = {}, videos if self._overwrite else ()
        for file in found:
            with contextlib.suppress(InputError):  # a damaged file is made again
                track = read_track(file)
                if same_encoder(track.encoder, encoder) and track.clip_seconds == clip_seconds:
                    self._sources[listing.file_id(file)] = track.source
                elif listing.file_id(file) not in replaced:
                    others[file.name] = _kind(track.encoder, track.clip_seconds)
        if others and self._overwrite:
            names = some([*others], 3)
            _logger.warning(
                "%s: files of another encoder or rate remain, and will be refused: %s", path, names
            )
        elif others:
            name, kind = next(iter(others.items()))
            raise InputError(
                f"{path}: {quote(name)} is {kind}, and the new features would be "
                f"{_kind(encoder, clip_seconds)}; choose another --out, or add --overwrite"
            )

    def keeps(self, video: str, source: str) -> bool:
        """Whether the video's features are here, made from what has the fingerprint `source`."""
        if is_here := self._sources.get(video) == source:
            self.done.kept.append(video)
        return is_here

    def write(self, video: str, track: Track) -> None:
        try:
            write_track(self.path / f"{video}.safetensors", track)
            self.done.written.append(video)
        except InputError as fault:
            self.done.report(fault)


def _kind(encoder: str | None, clip_seconds: float | None) -> str:
    rate = f"{clip_seconds:g} s a row" if clip_seconds else "no stated rate"
    return f"from {repr(encoder) if encoder else 'an unnamed encoder'} at {rate}"
