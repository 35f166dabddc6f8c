import shutil
import subprocess

import pytest

from tcjax.report.document import Document, Table, print_document, to_latex, to_markdown
from tcjax.report.score_page import score_page

TEXT = "[red]a|b\x1b[2J\n<i>50%_\\x :smile:"
DOCUMENT = Document(TEXT, [Table(TEXT, (TEXT, "n"), [(TEXT, "1")])], [TEXT])


def test_text_stays_text_in_the_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    print_document(DOCUMENT)
    assert capsys.readouterr().out.count(r"[red]a|b\x1b[2J\n<i>50%_\x :smile:") == 5


def test_text_stays_text_in_markdown():
    assert to_markdown(DOCUMENT).count(r"\[red\]a\|b\\x1b\[2J\\n\<i\>50%\_\\x :smile:") == 5


def test_text_stays_text_in_latex():
    shown = to_latex(DOCUMENT).replace(r"\textbackslash{}", "/")
    assert shown.count(r"{[}red]a\textbar{}b/x1b{[}2J/n\textless{}i\textgreater{}50\%\_/x :smile:") == 5


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdfLaTeX is not installed")
def test_any_text_compiles_with_pdflatex(tmp_path):
    text = "".join(filter(str.isprintable, map(chr, range(32, 0x2300)))) + "\u00a0東🎬"
    rows = [(text[first : first + 60], "1") for first in range(0, len(text), 60)]
    tables = [Table('β ≥ "2"', ("", "n"), rows[first : first + 30]) for first in range(0, len(rows), 30)]
    content = to_latex(Document("é", tables))
    assert r"\ensuremath{\beta} \ensuremath{\geq}" in content
    preamble = r"\documentclass{article}" + content.splitlines()[0].removeprefix("% Needs ").rstrip(".")
    (tmp_path / "a.tex").write_text(rf"{preamble}\begin{{document}}{content}\end{{document}}")
    compiled = subprocess.run(
        ["pdflatex", "-halt-on-error", "-draftmode", "a.tex"], cwd=tmp_path, capture_output=True
    )
    assert compiled.returncode == 0, compiled.stdout[-500:]


def test_a_pipe_gets_whole_numbers(capsys):
    print_document(Document("", [Table("", ("group", *"abcdefghijklmnop"), [("one", *["100.00"] * 16)])]))
    assert capsys.readouterr().out.splitlines()[-1].split() == ["one", *["100.00"] * 16]


def test_text_stays_text_in_html():
    assert score_page(DOCUMENT, None).count("[red]a|b\\x1b[2J\n&lt;i&gt;50%_\\x :smile:") == 5


def test_transposing_swaps_rows_and_columns():
    table = Table("t", ("", "Model"), [("R1", "50"), ("mIoU", "40")]).transposed()
    assert (table.header, table.rows) == (("", "R1", "mIoU"), [("Model", "50", "40")])
