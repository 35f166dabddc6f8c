"""Checked values out of parsed JSON. A failure says what was expected, and gains its place on the way up."""

import contextlib
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tcjax.errors import InputError
from tcjax.timeline import Span
from tcjax.timeline.clock import parse_clock

T = TypeVar("T")
Record = dict[str, Any]
Records = Iterable[tuple[str, Record]]  # each with its place

MAX_MAGNITUDE = 1e12
MAX_ITEMS = 1_000_000
MAX_CHARACTERS = 100_000

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg"),
    *(".ts", ".mts", ".m2ts", ".flv", ".wmv", ".ogv", ".3gp", ".mxf"),
)
FEATURE_SUFFIXES = (".npy", ".npz", ".safetensors")

_VIDEO_SUFFIX = re.compile(f"(?<=.)({'|'.join(map(re.escape, VIDEO_SUFFIXES))})$", re.IGNORECASE)
_SHORT = reprlib.Repr()
_SHORT.maxstring = 80


@contextlib.contextmanager
def at(place: object) -> Iterator[None]:
    """Puts `place` in front of the message of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def quote(value: object) -> str:
    """A user's value for a message: short, on one line, and with control characters escaped."""
    return _SHORT.repr(value)


def some(names: list[str], limit: int = 10) -> str:
    """The first few of a user's names, for a message."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(quote, names[:limit])) + more


def required(entry: Record, key: str, parse: Callable[[Any], T]) -> T:
    if key not in entry:
        raise InputError(f"{key!r} is missing")
    try:
        return parse(entry[key])
    except InputError as error:
        raise InputError(f"{key!r}: {error}") from None


def optional(entry: Record, key: str, parse: Callable[[Any], T]) -> T | None:
    return None if entry.get(key) is None else required(entry, key, parse)


def record(value: Any) -> Record:
    if not isinstance(value, dict):
        raise InputError(f"expected an object, found {quote(value)}")
    return value


def list_of(parse: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    def parse_list(value: Any) -> tuple[T, ...]:
        if not isinstance(value, list):
            raise InputError(f"expected a list, found {quote(value)}")
        if len(value) > MAX_ITEMS:
            raise InputError(f"{len(value):,} items are over the limit of {MAX_ITEMS:,}")
        items: list[T] = []
        try:
            for item in value:
                items.append(parse(item))
        except InputError as error:
            raise InputError(f"item {len(items) + 1}: {error}") from None
        return tuple(items)

    return parse_list


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"expected true or false, found {quote(value)}")
    return value


def number(value: Any, or_else: str = "") -> float:
    """A finite number, quoted or not."""
    try:
        if not isinstance(value, bool) and abs(result := float(value)) <= MAX_MAGNITUDE:
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"expected a finite number within ±{MAX_MAGNITUDE:.0e}{or_else}, found {quote(value)}")


def seconds(value: Any) -> float:
    """A number, or a clock time such as "1:05"."""
    clock = parse_clock(value.strip()) if isinstance(value, str) else None
    return number(value, " or a time such as 1:05.5") if clock is None else clock


def positive(value: Any) -> float:
    if (result := number(value)) <= 0:
        raise InputError(f"expected a number above 0, found {quote(value)}")
    return result


def index(value: Any) -> int:
    if (result := number(value)) < 0 or not result.is_integer():
        raise InputError(f"expected a whole number from 0 up, found {quote(value)}")
    return int(result)


def size(value: Any) -> int:
    """A whole number above 0."""
    positive(value)
    return index(value)


def span(value: Any) -> Span:
    if not isinstance(value, list) or len(value) != 2:
        raise InputError(f"expected [start, end], found {quote(value)}")
    return Span(seconds(value[0]), seconds(value[1]))


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"expected text, found {quote(value)}")
    if len(value) > MAX_CHARACTERS:
        raise InputError(f"{len(value):,} characters are over the limit of {MAX_CHARACTERS:,}")
    return value


def words(value: Any) -> str:
    """Text that is not blank, without the space around it, and with its accents in one form (NFC)."""
    if not (result := text(value).strip()):
        raise InputError("expected text, found a blank")
    return unicodedata.normalize("NFC", result)


def identifier(value: Any) -> int | str:
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return int(value)
    return words(value)


def video_id(value: Any) -> str:
    """A video's name without a suffix such as `.mp4`, which files add or omit as they please."""
    return _VIDEO_SUFFIX.sub("", str(identifier(value)))


def video_in_path(value: Any) -> str:
    """The id in `folder/ID.mp4`."""
    return video_id(re.split(r"[/\\]", str(identifier(value)))[-1])
