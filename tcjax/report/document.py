"""A few tables with notes, rendered for a terminal, Markdown or LaTeX. Text is always shown as text."""

import dataclasses
import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import rich.box
import rich.console
import rich.table
from rich.text import Text

from tcjax.errors import printable

_ENDLESS = 1 << 16
_LATEX_COLUMNS = 80  # about the characters in a line of an article; a wider table is scaled to fit
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "×": r"$\times$"},
    **{"−": "$-$", "\u00a0": "~", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}"},
    **{"[": "{[}", "*": "{*}"},  # at the start of a row, `\\` would take them as its own
}
# Latin, Greek and common signs, less the letters that need the T1 font encoding.
_IN_DEFAULT_FONTS = re.compile("(?![«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų‚„])[¡-ſΑ-ω\u2010-…€←-↔⇒∀-∞≈≠-≥\u2009\u202f]")


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of text under a header. The first `labels` columns are words, and the rest are numbers.

    Attributes:
        bold: The row and column of each cell that stands out, outside the terminal.
        rules: The rows that LaTeX draws a line above.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    bold: frozenset[tuple[int, int]] = frozenset()
    rules: Sequence[int] = ()

    def marked(self, escaped: Callable[[str], str], bold: str) -> list[list[str]]:
        """The header and the rows. `bold` is a template for `%`."""
        return [
            [
                bold % escaped(cell) if (row, place) in self.bold else escaped(cell)
                for place, cell in enumerate(cells)
            ]
            for row, cells in enumerate((self.header, *self.rows), -1)
        ]

    def transposed(self) -> "Table":
        header, *rows = zip(self.header, *self.rows, strict=True)
        return Table(self.title, header, rows)


@dataclasses.dataclass(frozen=True)
class Document:
    heading: str
    tables: Sequence[Table]
    notes: Sequence[str] = ()


def print_document(document: Document) -> None:
    """In a pipe or a file, no line is folded."""
    console = rich.console.Console(highlight=False, width=None if sys.stdout.isatty() else _ENDLESS)

    def shown(text: str, style: str = "") -> Text:
        text = re.sub("[–−]", "-", text) if console.options.ascii_only else text
        return Text(printable(text).encode(console.encoding, "replace").decode(console.encoding), style)

    console.print(shown(document.heading, "bold"), soft_wrap=True)
    for table in document.tables:
        grid = rich.table.Table(
            box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for place, heading in enumerate(table.header):
            longest = max((len(word) for row in table.rows for word in row[place].split()), default=0)
            numbers: Any = {"justify": "right", "min_width": longest} if place >= table.labels else {}
            grid.add_column(shown(heading), overflow="fold", **numbers)
        for row in table.rows:
            grid.add_row(*map(shown, row))
        console.print()
        if table.title:
            console.print(shown(table.title, "bold"), soft_wrap=True)
        console.print(grid, crop=False)
    if document.notes:
        console.print()
    for note in document.notes:
        console.print(shown(note), soft_wrap=True)


def to_markdown(document: Document) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~#]|(?<=www)\.|:(?=//)", r"\\\g<0>", printable(text))

    blocks = [f"**{escaped(document.heading)}**"]
    for table in document.tables:
        rule = [":--" if place < table.labels else "--:" for place in range(len(table.header))]
        header, *rows = table.marked(escaped, "**%s**")
        blocks += [escaped(table.title), "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))]
    if document.notes:
        blocks.append("\n".join(f"- {escaped(note.strip())}" for note in document.notes))
    return "\n\n".join(blocks) + "\n"


def to_latex(document: Document) -> str:
    """A `table` for each table, captioned with the heading, and the notes as comments."""

    def escaped(text: str) -> str:
        parts = re.split("(?<=-)(?=-)|(?<=')(?=')", unicodedata.normalize("NFC", printable(text)))
        return "{}".join("".join(map(_latex_character, part)) for part in parts)  # which makes no ligatures

    lines = [
        r"% Needs \usepackage{amsmath,amssymb,booktabs,graphicx}.",
        *(f"% {escaped(note)}" for note in document.notes),
    ]
    for table in document.tables:
        header, *rows = (" & ".join(row) + r" \\" for row in table.marked(escaped, r"\textbf{%s}"))
        rows = ["\\midrule\n" * (number in table.rules) + row for number, row in enumerate(rows)]
        columns = zip(table.header, *table.rows, strict=True)
        wide = sum(max(map(len, column)) + 2 for column in columns) > _LATEX_COLUMNS
        lines += [
            *("", r"\begin{table}", r"\centering"),
            rf"\caption{{{escaped(table.title)}. {escaped(document.heading)}.}}",
            r"\resizebox{\linewidth}{!}{" * wide
            + rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.header) - table.labels)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            *(r"\end{tabular}" + "}" * wide, r"\end{table}"),
        ]
    return "\n".join(lines) + "\n"


def _latex_character(character: str) -> str:
    """What pdfLaTeX's default fonts lack, such as another script, is shown by its number."""
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    from pylatexenc.latexencode import unicode_to_latex

    macro = unicode_to_latex(character, unknown_char_policy="ignore", unknown_char_warning=False)
    return macro if macro and _IN_DEFAULT_FONTS.match(character) else f"{{[}}U+{ord(character):04X}]"
