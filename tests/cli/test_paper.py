"""Several systems in one table, breakdowns, the table of queries, and the record of a result."""

import csv
import hashlib
import json
import shutil
from pathlib import Path

import pytest

import tcjax
from tcjax.cli import main
from tcjax.training.run import Run
from tcjax.training.selection import selection

VIDEOS = range(12)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    """Early labels of 10 s and late ones of 20 s. `good` finds all, `half` the early ones, and `bad` none."""
    monkeypatch.chdir(tmp_path)
    rows = [(f"v{n}", *row) for n in VIDEOS for row in (("=opens", 0, 10, "door"), ("sits", 70, 90, "chair"))]
    lines = [f"{v},{text},{a},{b},90,{kind},test" for v, text, a, b, kind in rows] + ["t,x,0,5,90,door,train"]
    Path("labels.csv").write_text("\n".join(["video,sentence,start,end,duration,Kind,split", *lines]))
    for name, found in {"good": ("door", "chair"), "half": ("door",), "bad": ()}.items():
        guesses = (
            f"{v},{text},{a if kind in found else 40},{b - 1 if kind in found else 50}"
            for v, text, a, b, kind in rows
        )
        Path(f"{name}.csv").write_text("\n".join(["video,sentence,start,end", *guesses]))


def scores(command):
    assert main(["eval", "--annotations", "labels.csv", *command.split(), "--json", "scores.json"]) == 0
    return json.loads(Path("scores.json").read_text())


@pytest.mark.parametrize(
    "systems",
    [
        "--predictions good.csv --name Ours --compare A_1=half.csv --compare bad.csv",
        "--compare Ours=good.csv A_1=half.csv bad.csv",
    ],
)
def test_any_number_of_named_systems_make_one_table(systems):
    result = scores(f"{systems} --markdown t.md --latex t.tex")
    differences = {name: other["differences"]["r1@0.5"] for name, other in result["comparisons"].items()}
    assert differences == {"A_1": 50, "bad.csv": 100}
    assert "comparison" not in result
    rows = [
        line.strip("| ").split(" | ") for line in Path("t.md").read_text().splitlines() if line[:1] == "|"
    ]
    assert [(row[0], row[2]) for row in rows[2:]] == [
        ("Ours", "**100.00**"),
        (r"A\_1", "50.00"),
        ("bad.csv", "0.00"),
        ("Constant span", "50.00"),
        ("Whole video", "0.00"),
        (r"Ours − A\_1", r"+50.00\* (p=0.002)"),
        ("Ours − bad.csv", r"+100.00\* (p=0.002)"),
    ]
    latex = Path("t.tex").read_text()
    assert (latex.count(r"\begin{tabular}"), latex.count("{"), latex.isascii()) == (1, latex.count("}"), True)
    assert r"Ours & \textbf{100.00}" in latex


def test_files_of_one_name_are_told_apart_by_their_folders():
    for folder in ("lr=1", "lr=2"):
        Path(folder).mkdir()
        shutil.copy("half.csv", folder)
    assert list(scores("--predictions good.csv --compare lr=1/half.csv lr=2/half.csv")["comparisons"]) == [
        "lr=1/half.csv",
        "lr=2/half.csv",
    ]


def test_breakdowns_by_a_column_by_length_and_by_position():
    found = scores("--predictions half.csv --compare good.csv --by kind length position")["breakdown"]
    assert {by: {name: own["r1@0.5"] for name, own in groups.items()} for by, groups in found.items()} == {
        "kind": {"chair": 0, "door": 100},
        "length": {"up to 10 s": 100, "15 to 20 s": 0},
        "position": {"first third": 100, "last third": 0},
    }
    assert (found["kind"]["chair"]["queries"], found["kind"]["chair"]["compared"]["good.csv"]["miou"]) == (
        12,
        95,
    )


def test_the_table_of_queries_is_inert_in_a_spreadsheet_and_reads_back():
    result = scores("--predictions half.csv --per-query queries.csv")
    first, second, *rest = csv.DictReader(Path("queries.csv").read_text().splitlines())
    assert [first[key] for key in ("sentence", "pred_end", "iou", "r1@0.7", "Kind")] == [
        "'=opens",
        "9.0",
        "0.9",
        "1.0",
        "door",
    ]
    assert (second["iou"], len(rest)) == ("0.0", 22)
    assert scores("--predictions queries.csv")["miou"] == result["miou"] == 45


def test_a_split_column_divides_the_file():
    assert scores("--predictions good.csv")["queries"] == 24
    assert scores("--predictions good.csv --split all")["counts"]["missing"] == 1


def test_the_result_records_where_it_came_from():
    def described(name):
        return str(Path(name).resolve()), hashlib.sha256(Path(name).read_bytes()).hexdigest()

    record = scores("--predictions good.csv --compare B=bad.csv --seed 3")["provenance"]
    assert (record["version"], record["seed"], record["annotations"]["split"]) == (
        tcjax.__version__,
        3,
        "test",
    )
    assert (record["annotations"]["file"], record["annotations"]["sha256"]) == described("labels.csv")
    assert (record["model"]["predictions"], record["model"]["sha256"]) == described("good.csv")
    assert [other["name"] for other in record["compared"]] == ["B"]


def test_a_stored_run_says_what_chose_its_checkpoint(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "run_v1", tmp_path / "run")
    run = Run.open(tmp_path / "run")
    assert selection(run).items() >= {"step": 160, "score": 95.71, "chosen_by": "validation"}.items()
    Path("run/log.jsonl").write_text('{"step": 160, "validation/r1@0.5": 99.0, "validation/miou": 95.71}\n')
    assert selection(run)["chosen_by"] == "validation/miou"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--by colour", "there is no column 'colour'; choose from 'Kind', 'split', 'length'"),
        ("--split dev", "no query is in the split 'dev'; it has 'test', 'train'"),
        ("--compare A=half.csv A=bad.csv", "two systems are called 'A'"),
        ("--compare A=absent.csv", "absent.csv: No such file"),
        ("--prediction-columns guess", "no file has 'guess'"),
        ("--per-query q.txt", "must end in .csv"),
    ],
)
def test_slips_are_named(options, message, capsys):
    assert main(f"eval --annotations labels.csv --predictions good.csv {options}".split()) == 2
    assert message in capsys.readouterr().err
