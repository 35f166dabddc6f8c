import hashlib
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tcjax.cli import main
from tcjax.models.chat_model import TextModel
from tcjax.timeline import EventQuestion

MODEL = """
def answer(video, prompt):
    negated = any(f"' {word} " in prompt for word in ("absent", "missing", "not"))
    return ("No." if negated else "Yes.") if "yes or no" in prompt else "from 0 to 10 seconds"
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    """Works in a folder with synthetic CON annotations, their features and a model."""
    probes = {"A": ["same"], "M": ["other"], "C": {"Y": ["Is it?"], "N": ["Is it not?"]}}
    entry = {
        "duration": 30,
        "synthetic": True,
        "sentences": ["opens", "shuts"],
        "timestamps": [[0, 10], [20, 30]],
        "shifted_timestamps": [[15, 25], [0, 10]],
        "consistency_annotations": [probes, probes],
    }
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "users_model", raising=False)
    Path("con.json").write_text(json.dumps({"a": entry, "b": entry}))
    Path("users_model.py").write_text(MODEL)
    Path("features").mkdir()
    for video in "ab":
        np.save(f"features/{video}.npy", np.zeros((15, 4)))


def scores(command):
    assert main(["eval", *command.split(), "--json", "scores.json"]) == 0
    return json.loads(Path("scores.json").read_text()) | {"provenance": None}


def answer(video, prompt):
    exec(MODEL, names := {})
    return names["answer"](video, prompt)


def test_every_output_shows_the_scores_and_says_that_the_data_is_synthetic(capsys):
    result = scores("--model users_model.py:answer --annotations con.json --markdown t.md --latex t.tex")
    assert (result["synthetic"], result["con"]["holistic"]) == (True, {"absolute": 33.34, "relative": 66.67})
    for shown in (capsys.readouterr().out, Path("t.md").read_text(), Path("t.tex").read_text()):
        assert "33.34 (66.67)" in shown
        assert "Constant span" in shown
        assert shown.count("synthetic data") >= 3


def test_exported_questions_take_the_prompts_and_carry_their_parts():
    def exported(flags):
        assert main(f"eval --annotations con.json --export-questions q.jsonl {flags}".split()) == 0
        return [json.loads(line) for line in Path("q.jsonl").read_text().splitlines()]

    Path("p.toml").write_text('grounding = "When: {sentence}"')
    first = exported("--prompts p.toml")
    assert (first[0]["prompt"], first[0]["sentence"], first[0]["span"]) == ("When: opens", "opens", None)
    Path("a.jsonl").write_text(json.dumps([question | {"answer": "0 - 10"} for question in first]))
    checks = [
        question for question in exported("--prompts p.toml --answers a.jsonl") if "negated" in question
    ]
    assert {(q["sentence"], *q["span"]) for q in checks} == {(s, 0, 10) for s in ("opens", "same", "other")}
    for check in checks:  # whatever the wording, so that stored answers stay valid
        plain = EventQuestion(check["sentence"], check["span"], check["negated"]).text
        assert (
            check["id"][1:]
            == hashlib.sha256(json.dumps([check["video"], None, plain]).encode()).hexdigest()[:20]
        )
    assert scores("--model users_model.py:answer --annotations con.json --prompts p.toml")["miou"] == 50


def test_two_rounds_of_exported_questions_give_the_scores_of_the_model_itself(capsys):
    def export(name, earlier):
        assert main(f"eval --annotations con.json --order {earlier} --export-questions {name}".split()) == 0
        questions = [json.loads(line) for line in Path(name).read_text().splitlines()]
        answers = (
            {"id": question["id"], "answer": answer(None, question["prompt"])} for question in questions
        )
        Path(name).write_text("\n".join(map(json.dumps, answers)))
        return questions

    first, second = export("one", ""), export("two", "--answers one")
    assert (len(first), len(second), export("three", "--answers one two")) == (2 * (3 + 8), 2 * (1 + 5), [])
    assert [question["swap"] for question in first + second if question["swap"]] == [[[0, 10], [15, 25]]] * 2
    direct = scores("--model users_model:answer --annotations con.json --order")
    assert scores("--answers one two --annotations con.json --order") == direct
    assert "warning" not in capsys.readouterr().err
    halfway = scores("--answers one --annotations con.json --order")
    assert (halfway["con"]["holistic"]["relative"], halfway["counts"]["empty"]) == (0, 12)
    assert "12 questions have no answer" in capsys.readouterr().err


def test_a_paired_comparison(capsys):
    scores("--model users_model.py:answer --annotations con.json --save-predictions ours")
    Path("theirs").write_text("video,sentence,start,end\na,opens,0,10")
    comparison = scores("--predictions ours --compare theirs")["comparisons"]["theirs"]
    assert (comparison["differences"]["r1@0.5"], comparison["intervals"]["r1@0.5"]) == (25, [0, 50])
    assert "theirs: Queries with no prediction, counted as misses: 3" in capsys.readouterr().out


@pytest.fixture
def run(monkeypatch):
    """Stands in for a run folder, so that no model has to be trained."""
    Path("run/best/7").mkdir(parents=True)
    Path("run/best/7/_CHECKPOINT_METADATA").write_text("{}")
    Path("run/run.json").touch()
    own = SimpleNamespace(annotations=Path("con.json"), features=[Path("features")], videos=None)
    run = SimpleNamespace(
        path=Path("run"),
        recipe=SimpleNamespace(task="grounding", seed=0, evaluation_data=lambda: own),
        feature_width=4,
        feature_encoder=None,
        model=lambda: TextModel(answer),
        clip_seconds=2.0,
        trained_videos=frozenset({"b", "elsewhere"}),
        fingerprint="weights",
    )
    module = SimpleNamespace(Run=SimpleNamespace(open=lambda path: run))
    monkeypatch.setitem(sys.modules, "tcjax.training.run", module)
    return run


def test_a_run_scored_on_its_training_videos_is_flagged_even_from_its_saved_predictions(run, capsys):
    for command in ("--run run --save-predictions saved", "--predictions saved"):
        assert scores(command)["counts"]["trained_videos"] == 1
        assert "warning: the model trained on 1 of the 2 videos" in capsys.readouterr().err


def test_a_run_is_compared_with_a_file_and_recorded_with_its_checkpoint(run):
    Path("theirs").write_text("video,sentence,start,end\na,opens,0,10")
    result = scores("--annotations con.json --predictions theirs --compare Mine=run")
    assert result["comparisons"]["Mine"]["differences"]["r1@0.5"] == -25
    [record] = json.loads(Path("scores.json").read_text())["provenance"]["compared"]
    assert (record["checkpoint"], record["fingerprint"]) == (
        {"step": 7, "chosen_by": "the last step"},
        "weights",
    )


def test_a_runs_own_labels_are_not_overwritten(run):
    labels = Path("con.json").read_text()
    assert main(["eval", "--run", "run", "--save-predictions", "con.json"]) == 2
    assert Path("con.json").read_text() == labels


def test_a_run_refuses_features_that_are_not_its_own(run, capsys):
    assert main(["eval", "--run", "run", "--clip-seconds", "1"]) == 2
    assert "15 rows of 1 s cover 15 s, but the video lasts 30 s" in capsys.readouterr().err
    run.feature_width = 5
    assert main(["eval", "--run", "run"]) == 2
    assert capsys.readouterr().err == "error: run was trained on rows 5 wide, and these are 4\n"


def test_missing_features_say_how_to_go_on(run, capsys):
    Path("features/b.npy").unlink()
    assert main(["eval", "--run", "run"]) == 2
    assert "1 of 2 videos: 'b'; --allow-missing counts them as misses" in capsys.readouterr().err
    assert scores("--run run --allow-missing")["r1@0.5"] == 25


def test_without_labels_the_predictions_are_printed(run, capsys):
    Path("test.csv").write_text("video,sentence\na,[bold]opens")
    assert "r1@0.5" not in scores("--run run --annotations test.csv")
    assert capsys.readouterr().out.split("\n")[5].split() == ["a", "[bold]opens", "0.00", "10.00"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "name what to score"),
        ("--predictions absent", "absent: No such file"),
        ("--predictions con.json", "con.json: entry 'a': these are annotations, not predictions"),
        ("--predictions con.json --json con.json", "con.json: the command already reads or writes this file"),
        ("--predictions p --features f", "--features does not go with --predictions"),
        ("--predictions p --seed -1", "expected a whole number from 0 up"),
        ("--model users_model.py:answer", "--annotations is needed"),
        ("--model users_model.py:other --annotations con.json", "users_model.py defines no 'other'"),
        ("--model users_model.py:__name__ --annotations con.json", "a str is not a model"),
        ("--model absent:answer --annotations con.json", "No module named 'absent'"),
        ("--answers con.json --annotations con.json", "con.json: line 1: 'id' is missing"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(capsys, command, message):
    assert main(["eval", *command.split()]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_scoring_a_file_loads_nothing_heavy():
    scores("--model users_model.py:answer --annotations con.json --save-predictions saved")
    script = "import sys, tcjax.cli; tcjax.cli.main(['eval', '--predictions', 'saved']); print(*sys.modules)"
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "H-Verify" in shown
    assert not {"jax", "flax", "grain", "tensorflow_datasets", "h5py"} & set(shown.split())
