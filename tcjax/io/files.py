"""Text and JSON files, read within limits and written whole."""

import collections
import contextlib
import json
import logging
import re
import secrets
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from tcjax.errors import InputError
from tcjax.io import overwrites, storage
from tcjax.io.fields import Record, at, quote, record

MAX_BYTES = 1 << 30

_NOT_SPACE = re.compile(r"\S")
_OTHER_SCRIPT = re.compile(rb"[\xa1-\xfe]{4}")  # a word in a Cyrillic, Greek or East Asian code page
_JSON_OPENING = re.compile(r'\s*(\{\s*["\'}]|\[\s*[\[{\]"])')

_logger = logging.getLogger(__name__)


@contextlib.contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turns an `OSError` about `path` into an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{storage.located(path)}: {error.strerror or error}") from None


def read_text(path: Path) -> str:
    """The text of a file that is not blank."""
    return decoded(read_bytes(path), path)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[str]:
    """That text. Any `InputError` that is raised inside names the file."""
    content = read_text(path)
    with at(path):
        yield content


def read_bytes(path: Path) -> bytes:
    overwrites.reading([path])
    local = storage.local_copy(path)
    with file_errors(path), local.open("rb") as file:
        size = local.stat().st_size  # 0 for a pipe, whose read is bounded instead
        if size > MAX_BYTES or len(data := file.read(-1 if size else MAX_BYTES + 1)) > MAX_BYTES:
            raise InputError(f"{path}: the file is over the limit of {MAX_BYTES:,} bytes")
    return data


def decoded(data: bytes, path: Path, *, may_be_blank: bool = False, may_be_damaged: bool = False) -> str:
    """Unicode, or else Windows-1252, in which Excel and older editors save Western text.

    Args:
        may_be_damaged: A few stray bytes are reported and shown as U+FFFD, instead of being an error.
    """
    try:
        content = data.decode(encoding := json.detect_encoding(data))
    except UnicodeDecodeError as error:
        place = f"{path}: line {len(data[: error.start + 1].splitlines())}"
        content = data.decode(encoding, "replace")
        stray = content.count("\ufffd")
        is_unicode = 2 * stray < sum(not character.isascii() for character in content)
        may_be_western = not (is_unicode or _OTHER_SCRIPT.search(data))
        if may_be_western and (
            western := charset_normalizer.from_bytes(data, cp_isolation=["cp1252"]).best()
        ):
            _logger.warning("%s: not UTF-8, so the file is read as Windows-1252", place)
            content = str(western)
        elif may_be_damaged and 200 * stray < len(content):
            _logger.warning("%s: bytes that are not text, from here on: %d", place, stray)
        else:
            raise InputError(f"{place}: not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8") from None
    if not (may_be_blank or _NOT_SPACE.search(content)):
        raise InputError(f"{path}: the file is empty")
    return content


def is_json(content: str) -> bool:
    return bool(_JSON_OPENING.match(content))


def json_values(content: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the line that it starts on: one for JSON, many for JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(content, end):
        line += content.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(content, start)
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno}, column {error.colno}: not JSON ({error.msg})") from None
        except RecursionError:
            raise InputError(f"line {line}: brackets are nested too deeply") from None
        except ValueError as error:
            raise InputError(f"line {line}: {error}") from None
        yield line, value


def json_record(content: str) -> Record:
    """The one object that the text holds."""
    (_, value), *others = json_values(content)
    if others:
        raise InputError(f"line {others[0][0]}: expected one JSON object, and here another value begins")
    return record(value)


def toml_record(content: str) -> Record:
    try:
        return tomllib.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not TOML: {error}") from None


def json_records(content: str) -> Iterator[tuple[str, Any]]:
    """The records of JSON Lines, or of one JSON list, each with its place."""
    for line, value in json_values(content):
        if isinstance(value, list):
            yield from ((f"entry {count}", item) for count, item in enumerate(value, 1))
        else:
            yield f"line {line}", value


def objects(records: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Record]]:
    """The same, where each must be an object."""
    for place, value in records:
        with at(place):
            entry = record(value)
        yield place, entry


def check_version(entry: Record, key: str, version: int) -> None:
    """Refuses a record of one of our formats, marked `key: version`, that this release cannot read."""
    if entry.get(key) not in (version, str(version)):
        raise InputError(f"{key!r} is {quote(entry.get(key))}, but this release of tcjax reads {version}")


def json_lines(entries: Iterable[Record]) -> Iterator[str]:
    return (json.dumps(entry, allow_nan=False) + "\n" for entry in entries)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which becomes `path` if the block succeeds. Until then an earlier file stays."""
    if storage.is_remote(path):
        with storage.writing_into(path.parent) as folder:
            yield folder / path.name
        return
    with file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.draft")
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: Path, pieces: Iterable[str]) -> None:
    """Writes a UTF-8 file. An interruption leaves an earlier file of that name as it was."""
    with file_errors(path):
        special = not storage.is_remote(path) and (
            path.is_symlink() or (path.exists() and not path.is_file())
        )
        if special:  # such as /dev/stdout
            path.write_text("".join(pieces), encoding="utf-8")
            return
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(pieces)


def write_json(path: Path, value: Any) -> None:
    write_text(path, [json.dumps(value, indent=2), "\n"])


def _without_repeats(pairs: list[tuple[str, Any]]) -> Record:
    entry = dict(pairs)
    if len(entry) < len(pairs):
        [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {quote(key)} appears twice in one object, so one value would be lost")
    return entry
