"""Excel workbooks, as the rows of text that a CSV file would hold."""

import datetime
import io
import warnings
import zipfile
from typing import Any

from tcjax.errors import InputError
from tcjax.io.fields import quote

Rows = list[tuple[int, list[str]]]
"""The rows that are not blank, each with its number."""

MAX_BYTES = 1 << 28
MAX_CELLS = 20_000_000


def is_workbook(data: bytes) -> bool:
    """Whether this is a zip archive, as .xlsx is, or the container of the older .xls."""
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read_workbook(data: bytes) -> dict[str, Rows]:
    """The visible sheets, by name. A formula stands for the value that it last showed."""
    import openpyxl

    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_BYTES:
            raise InputError(f"the workbook unpacks to over {MAX_BYTES:,} bytes; save it as CSV")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=only)
                for only in (True, False)
            )
            sheets = (sheet for sheet in values.worksheets if sheet.sheet_state == "visible")
            return {sheet.title: _rows(sheet, formulas[sheet.title]) for sheet in sheets}
    except InputError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each raise types of their own
        raise InputError(f"not an .xlsx workbook, or damaged ({error!r}); save it as .xlsx or CSV") from None


def _rows(sheet: Any, formulas: Any) -> Rows:
    sheet.reset_dimensions()  # some programs state a wrong size
    formulas.reset_dimensions()
    rows, count = [], 0
    for number, (row, typed) in enumerate(zip(sheet.iter_rows(), formulas.iter_rows(), strict=True), 1):
        if (count := count + len(row) + 1) > MAX_CELLS:
            raise InputError(f"a sheet is over the limit of {MAX_CELLS:,} cells; save it as CSV")
        for cell, source in zip(row, typed, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"sheet {quote(sheet.title)}: cell {source.coordinate}: its formula has never been "
                    "calculated; open the workbook in a spreadsheet program, and save it"
                )
        cells = [_shown(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((number, cells))
    return rows


def _shown(cell: Any) -> str:
    """A time is as the sheet shows it, since a typed 1:05 is stored as an hour and five minutes."""
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if not isinstance(value, datetime.timedelta):
        return "" if value is None else str(value).strip()
    minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
    style, rest = cell.number_format.lower(), f"{seconds:06.3f}".rstrip("0").rstrip(".")
    if "h" not in style:
        return f"{minutes:.0f}:{rest}"
    return f"{minutes // 60:.0f}:{minutes % 60:02.0f}" + (f":{rest}" if "s" in style or seconds else "")
