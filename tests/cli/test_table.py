"""`tcjax table`, on results that `tcjax eval` saved."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tcjax.cli import main
from tcjax.evaluation.published import BENCHMARKS, CHARADES, PUBLISHED

ENTRY = {
    "duration": 30,
    "sentences": ["opens", "shuts"],
    "timestamps": [[0, 10], [20, 30]],
    "shifted_timestamps": [[15, 25], [0, 10]],
    "consistency_annotations": [{"A": ["same"]}, {"A": ["alike"]}],
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """`half` finds one query of `con.json`; on `plain.csv`, `all` finds both and `half` one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("saved"))
        patch.syspath_prepend(folder)
        Path("con.json").write_text(json.dumps({"a": ENTRY}))
        Path("early.py").write_text("def f(video, prompt):\n    return '0 to 10 s'")
        Path("half.csv").write_text("video,sentence,start,end\na,opens,0,10")
        for name in ("plain.csv", "all.csv"):
            Path(name).write_text("video,sentence,start,end\na,opens,0,10\na,shuts,20,29")
        for command in (
            "--model early.py:f --name half --annotations con.json --json con_half.json",
            "--model early.py:f --name half --annotations con.json --json strict.json --iou-threshold 0.7",
            "--compare all_β=all.csv half=half.csv --annotations plain.csv --json plain.json",
            "--predictions all.csv --name half --annotations plain.csv --json other.json",
        ):
            assert main(["eval", *command.split()]) == 0
    return folder


@pytest.fixture
def table(saved, monkeypatch):
    monkeypatch.chdir(saved)
    queries = json.loads(Path("con_half.json").read_text())["provenance"]["annotations"]["queries"]
    monkeypatch.setitem(BENCHMARKS, queries, CHARADES)

    def rows(command):
        assert main(["table", *command.split(), "--markdown", "t.md", "--latex", "t.tex"]) == 0
        lines = [line for line in Path("t.md").read_text().splitlines() if line[:1] == "|"]
        return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "--:" not in line]

    return rows


def test_systems_by_benchmarks_with_published_rows_under_their_own_alone(table, capsys):
    benchmarks, measures, half, best, *cited = table("con_half.json plain.json --published")
    assert benchmarks == ["", "Charades-CON", "", "", "", "plain.csv", "", "", ""]
    assert measures[:6] == ["System", "Ground", "R-Ground", "S-Ground", "H-Verify", "R1@0.3"]
    assert half == ["half", "50.0", "50.0 (100.0)", "0.0 (0.0)", "0.0 (0.0)", *["50.0"] * 4]
    assert best == [r"all\_β", "", "", "", "", *["**100.0**"] * 4]
    assert len(cited) == len(PUBLISHED[CHARADES])
    assert cited[5] == [
        r"TimeChat, VTune (published \[2\])",
        "76.2",
        "69.2 (90.8)",
        "36.2 (47.5)",
        "44.8 (58.8)",
        *[""] * 4,
    ]
    for shown in (capsys.readouterr().out, Path("t.tex").read_text()):
        assert "arXiv:2510.08138" in shown
        assert "half on plain.csv: Queries with no prediction, counted as misses: 1" in shown
    if shutil.which("pdflatex"):
        packages = r"\documentclass{article}\usepackage{amsmath,amssymb,booktabs,graphicx}"
        Path("paper.tex").write_text(packages + r"\begin{document}\input{t}\end{document}")
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)


def test_another_threshold_is_another_benchmark_and_names_tell_systems_apart(table):
    assert "con.json, probed from IoU 0.7" in table("con_half.json strict.json")[0]
    assert [row[0] for row in table("plain.json New=other.json")[2:]] == [r"all\_β", "half", "New"]


def test_two_results_of_one_system_keep_the_scores_of_both(table):
    result = json.loads(Path("con_half.json").read_text())
    Path("more.json").write_text(json.dumps(result | {"order": {"accuracy": 75.0, "consistency": 75.0}}))
    assert table("con_half.json more.json") == table("more.json con_half.json") != table("con_half.json")


def test_a_result_without_the_digest_of_its_queries_shares_its_files_columns(table):
    del (older := json.loads(Path("other.json").read_text()))["provenance"]["annotations"]["queries"]
    Path("older.json").write_text(json.dumps(older))
    assert table("Old=older.json plain.json")[0] == ["", "plain.csv", "", "", ""]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("plain.json other.json", "other.json: plain.json has other scores for 'half'"),
        ("plain.json strict.json --published", "such rows for Charades-CON, and no result is on it"),
        ("con.json", "con.json: expected what `tcjax eval --json` writes"),
        ("plain.json --latex plain.json", "already reads or writes"),
    ],
)
def test_what_would_mislead_is_refused(table, capsys, command, message):
    assert main(["table", *command.split()]) == 2
    assert message in capsys.readouterr().err


def test_the_official_file_is_known_by_its_queries(shared_data):
    from tcjax.data.annotations import read_annotations
    from tcjax.evaluation.systems import queries_digest

    labels = read_annotations(shared_data / "con" / "activitynet_consistency_test.json")
    assert BENCHMARKS[queries_digest(labels)] == BENCHMARKS[labels.sha256] == "ActivityNet-CON"
