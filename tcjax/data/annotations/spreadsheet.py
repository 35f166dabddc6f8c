"""CSV and TSV as spreadsheets and people save them: finding the header, and reading times."""

import contextlib
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from tcjax.data import fields
from tcjax.data.fields import quote
from tcjax.errors import InputError

Cells = dict[str, str]

_SEPARATORS = ",\t;|"
_TITLE_ROWS = 50

_CLOCK = re.compile(r"(?:(\d{1,3}):(?=[0-5]?\d:))?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)")
_UNIT = re.compile(r"(?<=\d) ?(s|secs?|seconds?)$", re.IGNORECASE)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'’](?=\d{3}\b)")
_ONE_MARK_BEFORE_THREE = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = {
    ".": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][+-]?\d+)?"),
}


@dataclasses.dataclass(frozen=True)
class Sheet:
    """The rows below the header, each with its line number and its cells by column.

    Attributes:
        others: The headings that were not recognised.
    """

    columns: Collection[str]
    others: Sequence[str]
    rows: Sequence[tuple[int, Cells]]


def read_sheet(
    content: str, headings: Mapping[str, Sequence[str]], needed: Sequence[str], plain: Sequence[str]
) -> Sheet:
    """Reads a table whose header is the first row that names every `needed` column.

    Args:
        headings: For each column, its spellings in lower case without separators, the likeliest first.
        plain: The columns of a table without a header, which is recognised by a time in its second cell.
    """
    opening = "".join(itertools.islice(io.StringIO(content[: 1 << 20], newline=""), _TITLE_ROWS))
    heads = {separator: _leading_rows(opening, separator) for separator in _SEPARATORS}
    for separator, rows in heads.items():
        for line, header in rows:
            if all(name in _columns(header, headings) for name in needed):
                with fields.at(f"line {line}"):
                    columns = _columns(header, headings, unique=True)
                others = [cell for place, cell in enumerate(header) if cell and place not in columns.values()]
                body = (row for row in _rows(content, separator) if row[0] > line and row[1] != header)
                return Sheet(columns.keys(), others, _cells(body, columns, len(header)))
    for separator, rows in heads.items():
        if rows and len(first := rows[0][1]) == len(plain) and re.fullmatch(r"[\d.,:]+", first[1]):
            columns = {name: place for place, name in enumerate(plain)}
            return Sheet(plain, [], _cells(_rows(content, separator), columns, len(plain)))
    raise InputError(
        f"not a format that tcjax reads: expected JSON, or a table with the columns {', '.join(plain)}; "
        f"the file begins {quote(content.strip()[:200].splitlines()[0])}"
    )


def time_reader(cells: Sequence[str]) -> Callable[[str], float]:
    """A parser for one file's times, which `cells` are. Together they show which mark is the decimal one."""
    numbers = {_bare(cell) for cell in cells if ":" not in cell}
    telling = (number for number in numbers if not _ONE_MARK_BEFORE_THREE.fullmatch(number))
    marks = {found[0] for number in telling if (found := re.search(r"[.,](?=\d+(e.*)?$)", number, re.I))}
    _check_not_hours({cell for cell in cells if ":" in cell})

    def seconds(cell: str) -> float:
        number = _bare(cell)
        if clock := _CLOCK.fullmatch(number):
            return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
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


def _bare(cell: str) -> str:
    return _SPACED_THOUSANDS.sub("", _UNIT.sub("", cell)).replace("−", "-")


def _check_not_hours(clocks: Collection[str]) -> None:
    """A spreadsheet takes a typed 1:05 for a time of day, and saves it as 01:05:00."""
    if clocks and all(re.fullmatch(r"\d+:\d\d:00", clock) for clock in clocks):
        latest = max(clocks, key=lambda clock: (len(clock), clock))
        if len(clocks) > 4 or latest.split(":")[0].strip("0"):
            raise InputError(
                f"every time ends in ':00', as {quote(latest)} does, so a spreadsheet may have turned "
                "minutes and seconds into hours and minutes; write the times as mm:ss or in seconds"
            )


def _rows(content: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line that it starts on."""
    reader = csv.reader(
        io.StringIO(content, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {line}: a quotation mark is out of place, or a cell is too long ({error})"
        ) from None


def _leading_rows(opening: str, separator: str) -> list[tuple[int, list[str]]]:
    rows: list[tuple[int, list[str]]] = []
    with contextlib.suppress(InputError):  # the wrong separator, or the opening ends within a cell
        rows.extend(_rows(opening, separator))
    return rows


def _columns(
    header: Sequence[str], headings: Mapping[str, Sequence[str]], unique: bool = False
) -> dict[str, int]:
    """Where each recognised column is. A unit of seconds or of clock time after a heading is ignored."""
    unit = r"[\W_]+(in )?(s|secs?|seconds|(hh?:)?mm?:ss)\W*$"
    keys = [re.sub(r"[\W_]", "", re.sub(unit, "", cell[:100].casefold())) for cell in header]
    columns = {}
    for name, spellings in headings.items():
        if key := next((spelling for spelling in spellings if spelling in keys), None):
            if unique and keys.count(key) > 1:
                raise InputError(f"two columns are called {quote(header[keys.index(key)])}; keep one")
            columns[name] = keys.index(key)
    return columns


def _cells(
    rows: Iterator[tuple[int, list[str]]], columns: Mapping[str, int], width: int
) -> list[tuple[int, Cells]]:
    result = []
    for line, row in rows:
        if any(row[width:]):
            raise InputError(
                f"line {line}: {len(row)} cells where {width} are expected; "
                "put quotation marks around a cell that contains the separator"
            )
        result.append(
            (line, {name: row[place] if place < len(row) else "" for name, place in columns.items()})
        )
    return result
