"""Tables as spreadsheets and people save them: finding the separator, the header and the columns."""

import contextlib
import csv
import dataclasses
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tcjax.data.annotations.workbook import Rows, is_workbook, read_workbook
from tcjax.errors import InputError
from tcjax.io import fields, files
from tcjax.io.fields import quote

Content = str | dict[str, Rows]
"""A file's text, or the sheets of a workbook."""
Headings = Mapping[str, Sequence[str]]
"""For each column, its spellings as `heading_key` gives them, the likeliest first."""

_SEPARATORS = ",\t;|"
_TITLE_ROWS = 50
_UNIT = re.compile(r"[\W_]+(in )?(s|secs?|seconds|(hh?:)?mm?:ss)\W*$")
_FORMULA = re.compile(r"[=+\-@\t\r]")


@dataclasses.dataclass(frozen=True)
class Sheet:
    """The rows below a header, each with its line number and a cell for every heading.

    Attributes:
        name: The sheet's, in a workbook of several tables.
        places: Where each recognised column is.
    """

    name: str
    header: Sequence[str]
    places: Mapping[str, int]
    rows: Rows

    @property
    def others(self) -> dict[str, int]:
        """Where the columns are that were not recognised, by their headings."""
        known = set(self.places.values())
        return {heading: place for place, heading in enumerate(self.header) if heading and place not in known}

    def column(self, place: int) -> list[str]:
        return [cells[place] for _, cells in self.rows]

    def place(self) -> contextlib.AbstractContextManager[None]:
        """Names the sheet in any error, if there are several."""
        return fields.at(f"sheet {quote(self.name)}") if self.name else contextlib.nullcontext()


def content_of(data: bytes, path: Path) -> Content:
    if not is_workbook(data):
        return files.decoded(data, path)
    with fields.at(path):
        return read_workbook(data)


@functools.lru_cache(maxsize=256)  # every record of a file has the same few
def heading_key(heading: str) -> str:
    """In lower case and without separators. A unit of seconds or of clock time after it is ignored."""
    return re.sub(r"[\W_]", "", _UNIT.sub("", heading[:100].casefold()))


def as_text(cell: str) -> str:
    """A cell to write, which a spreadsheet will not take for a formula. Reading removes the mark."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def read_sheets(
    content: Content, headings: Headings, needed: Sequence[str], plain: Sequence[str]
) -> list[Sheet]:
    """Reads the tables whose header is the first row that names every `needed` column.

    The separator is the one that yields such a row. A sniffer would be misled by the commas in sentences.

    Args:
        plain: The columns of a table without a header, which is recognised by a time in its second cell.
    """
    if isinstance(content, str):
        opening = "".join(itertools.islice(io.StringIO(content[: 1 << 20], newline=""), _TITLE_ROWS))
        heads = {separator: _leading_rows(opening, separator) for separator in _SEPARATORS}
    else:
        heads = {name: rows[:_TITLE_ROWS] for name, rows in content.items()}
    headers = {key: found for key, rows in heads.items() if (found := _header(rows, headings, needed))} or {
        key: (0, list(plain))
        for key, rows in heads.items()
        if rows and len(first := rows[0][1]) == len(plain) and re.fullmatch(r"[\d.,:]+", first[1])
    }
    if not headers:
        raise _no_header([row for rows in heads.values() for row in rows], headings, needed, plain)
    if isinstance(content, str):
        separator, header = next(iter(headers.items()))
        return [_sheet("", _rows(content, separator), *header, headings)]
    for name, rows in heads.items():
        if name not in headers and any(_holds_a_span(cells) for _, cells in rows):
            with fields.at(f"sheet {quote(name)}"):
                raise InputError(
                    f"it holds spans, but no header with {', '.join(needed)}; add one, or hide the sheet"
                )
    return [_sheet(key * (len(headers) > 1), content[key], *headers[key], headings) for key in headers]


def _holds_a_span(cells: Sequence[str]) -> bool:
    """Two times side by side, among at least two other cells, of which one holds words."""
    times = [bool(re.fullmatch(r"[\d.,:]+", cell)) for cell in cells]
    return len(cells) > 3 and any(map(all, itertools.pairwise(times))) and any(" " in cell for cell in cells)


def _header(rows: Rows, headings: Headings, needed: Sequence[str]) -> tuple[int, list[str]] | None:
    return next((row for row in rows if _places(row[1], headings).keys() >= set(needed)), None)


def _no_header(rows: Rows, headings: Headings, needed: Sequence[str], plain: Sequence[str]) -> InputError:
    expected = f"a table with the columns {', '.join(plain)}"
    line, nearest = max(rows, key=lambda row: len(_places(row[1], headings)), default=(0, [""]))
    if len(nearest) > 1 and (found := _places(nearest, headings)):
        lacking = " and ".join(repr(name) for name in needed if name not in found)
        return InputError(
            f"line {line}: no column {lacking} among {fields.some(nearest)}; expected {expected}"
        )
    begins = f"; the file begins {quote(' '.join(rows[0][1]))}" if rows else ""
    return InputError(f"not a format that tcjax reads: expected JSON, or {expected}{begins}")


def _sheet(
    name: str, rows: Iterable[tuple[int, list[str]]], line: int, header: list[str], headings: Headings
) -> Sheet:
    body = [row for row in rows if row[0] > line and row[1] != header]
    keys = list(map(heading_key, header))
    # A column such as `step` or `label` may hold numbers, and another one the words.
    usual = headings.get("sentence", ())
    wordless = {key for place, key in enumerate(keys) if key in usual and not _holds_words(body, place)}
    spellings = [key for key in usual if key not in wordless]
    sheet = Sheet(name, header, _places(header, {**headings, "sentence": spellings}), body)
    with sheet.place():
        if twice := [header[place] for place in sheet.places.values() if keys.count(keys[place]) > 1]:
            raise InputError(f"line {line}: two columns are called {quote(twice[0])}; keep one")
        _fit(body, header, sheet.places.get("sentence", len(header)))
        if "sentence" in (named := _places(header, headings)).keys() - sheet.places.keys():
            raise InputError(
                f"line {line}: the column {quote(header[named['sentence']])} holds numbers, not sentences; "
                f"of {fields.some(header)}, call the one with the words 'sentence'"
            )
    return sheet


def _holds_words(rows: Rows, place: int) -> bool:
    cells = [cells[place] for _, cells in rows if cells[place:] and cells[place]]
    return not (cells and all(re.fullmatch(r"(?:step|[a-z])?[\W_]*\d[\d\W]*", cell, re.I) for cell in cells))


def _fit(rows: Rows, header: Sequence[str], sentence: int) -> None:
    """Gives each row the header's length. A separator within a cell shows as a cell too many."""
    named = max(place for place, heading in enumerate(header) if heading) + 1
    usual = max(len(header), min(len(cells) for _, cells in rows) if len(rows) > 1 else 0)
    for line, cells in rows:
        if any(cells[named:]) or (len(cells) > usual and any(cells[sentence + 1 :])):
            raise InputError(
                f"line {line}: {len(cells)} cells where {named} are expected; "
                "put quotation marks around a cell that contains the separator, or give the column a heading"
            )
        cells += [""] * (len(header) - len(cells))


def _rows(content: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line that it starts on."""
    reader = csv.reader(
        io.StringIO(content, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for row in reader:
            cells = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell for cell in row]
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {line}: a quotation mark is out of place, or a cell is too long ({error})"
        ) from None


def _leading_rows(opening: str, separator: str) -> Rows:
    rows: Rows = []
    with contextlib.suppress(InputError):  # the wrong separator, or the opening ends within a cell
        rows.extend(_rows(opening, separator))
    return rows


def _places(header: Sequence[str], headings: Headings) -> dict[str, int]:
    keys = list(map(heading_key, header))
    found = {name: [key for key in spellings if key in keys] for name, spellings in headings.items()}
    return {name: keys.index(spellings[0]) for name, spellings in found.items() if spellings}
