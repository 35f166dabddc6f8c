"""Fingerprints of large files' contents, remembered until a file changes."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from tcjax import runtime
from tcjax.errors import InputError
from tcjax.io import files

_SETTLED_NANOSECONDS = 2 * 10**9  # within a tick of a file system's clock, a second write leaves no trace


class FileState(NamedTuple):
    """What changes whenever a file does. Unlike `modified`, `changed` cannot be set back."""

    inode: int
    size: int
    modified: int
    changed: int


def file_state(path: Path) -> FileState:
    with files.file_errors(path):
        status = path.stat()
    return FileState(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def file_digest(path: Path) -> str:
    """The SHA-256 of a file."""

    def read() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return remembered("digests", path, read)


def files_state(paths: Iterable[Path]) -> str:
    """A digest that changes whenever one of the files does."""
    states = [tuple(file_state(path)) for path in paths]
    if any(
        changed % 10**9 == 0 and time.time_ns() - changed < _SETTLED_NANOSECONDS for *_, changed in states
    ):
        time.sleep(_SETTLED_NANOSECONDS / 1e9)  # this file system counts whole seconds
    return digest(states)


def remembered(kind: str, path: Path, read: Callable[[], str]) -> str:
    """What `read` finds in a file. It is read again only if its inode, size or times have changed."""

    def read_whole() -> str:
        result = read()
        if file_state(path) != state:
            raise InputError(f"{path}: the file is still being written")
        return result

    with files.file_errors(path):
        state = file_state(path)
        settled = time.time_ns() - state.changed > _SETTLED_NANOSECONDS
        return noted(kind, digest(str(path.resolve()), tuple(state)), read_whole) if settled else read_whole()


def noted(kind: str, key: str, make: Callable[[], str]) -> str:
    """The text that the cache has for `key`, or else a new one. The key must cover all that `make` reads."""
    note = runtime.cache_folder() / kind / key
    with contextlib.suppress(OSError, UnicodeError):
        check, _, result = note.read_text().partition(" ")
        if check == digest(result):
            return result
    result = make()
    with contextlib.suppress(InputError):  # a read-only cache only costs time
        files.write_text(note, [f"{digest(result)} {result}"])
    return result


def digest(*values: object) -> str:
    """A short fingerprint of plain values."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]
