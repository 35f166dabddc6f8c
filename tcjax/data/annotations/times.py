"""What a file's times mean. The file as a whole decides; where two readings fit, the user does."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Literal

from tcjax.errors import InputError
from tcjax.io import fields
from tcjax.io.fields import quote
from tcjax.timeline.clock import parse_clock

TimeFormat = Literal["seconds", "frames", "hh:mm:ss", "mm:ss"]

_NARROW = str.maketrans("−０１２３４５６７８９．，：", "-0123456789.,:")
_UNIT = re.compile(r"(?<=\d) ?(s|secs?|seconds?)$", re.IGNORECASE)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'’](?=\d{3}\b)")
_ONE_MARK_BEFORE_THREE = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = {
    ".": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][+-]?\d+)?"),
}
_WHOLE_MINUTES = re.compile(r"\d{1,4}:[0-5]\d:00")
_CHANCE_WHOLE_MINUTES = 4  # a rule of thumb: this many different times may all end in :00 by chance


@dataclasses.dataclass(frozen=True)
class Hints:
    """What is known from outside a file."""

    durations: Mapping[str, float] = dataclasses.field(default_factory=dict)
    time_format: TimeFormat | None = None


def undecided(reason: str, *readings: TimeFormat) -> InputError:
    choices = " or ".join(readings)
    return InputError(f"{reason}; say which with --time-format {choices} (data.time_format in a recipe)")


def time_reader(cells: Iterable[str], *, minutes_first: bool = False) -> Callable[[str], float]:
    """A parser for one table's times, which `cells` are. Together they show which mark is the decimal one.

    Args:
        minutes_first: Whether `25:10:00` is what a spreadsheet made of 25 minutes and 10 seconds.
    """
    numbers = {_bare(cell) for cell in cells if ":" not in cell}
    telling = (number for number in numbers if not _ONE_MARK_BEFORE_THREE.fullmatch(number))
    marks = {found[0] for number in telling if (found := re.search(r"[.,](?=\d+(e.*)?$)", number, re.I))}

    def seconds(cell: str) -> float:
        number = _bare(cell)
        if (clock := parse_clock(number)) is not None:
            return clock / 60 if minutes_first and is_whole_minutes(number) else clock
        if not _ONE_MARK_BEFORE_THREE.fullmatch(number):
            candidates = [".", ","]
        elif len(marks) == 1 or (not marks and "." in number):
            candidates = list(marks or ".")
        else:
            whole, part = re.split("[.,]", number)
            raise InputError(f"{quote(cell)} is ambiguous; write either {whole}.{part} or {whole}{part}")
        for mark in candidates:
            if re.search(r"\d", number) and _DECIMAL[mark].fullmatch(number):
                return fields.number(number.replace("," if mark == "." else ".", "").replace(",", "."))
        raise InputError(f"expected seconds, mm:ss or hh:mm:ss, found {quote(cell)}")

    return seconds


def is_whole_minutes(cell: str) -> bool:
    return bool(_WHOLE_MINUTES.fullmatch(cell))


def check_hours(cells: Collection[tuple[int, str, float | None]]) -> None:
    """A spreadsheet takes a typed 1:05 for an hour and five minutes, and saves it as 01:05:00.

    Args:
        cells: A table's times, each with its line and, if that is known for sure, its video's duration.
    """
    long = [cell for cell in cells if cell[1].count(":") == 2]
    if not long or not all(is_whole_minutes(text) for _, text, _ in long):
        return
    if all(duration and fields.seconds(text) <= duration + 60 for _, text, duration in long):
        return
    line, latest, _ = max(long, key=lambda cell: fields.seconds(cell[1]))
    if fields.seconds(latest) >= 3600 or len({text for _, text, _ in long}) > _CHANCE_WHOLE_MINUTES:
        raise undecided(
            f"line {line}: every time with three fields ends in ':00', as {quote(latest)} does, so a "
            "spreadsheet may have turned minutes and seconds into hours and minutes",
            *("hh:mm:ss", "mm:ss"),
        )


def _bare(cell: str) -> str:
    return _SPACED_THOUSANDS.sub("", _UNIT.sub("", cell.translate(_NARROW)))
