"""Every released format but the run folder."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import tcjax
from tcjax.cli import main
from tcjax.data.features import Features
from tcjax.evaluation.analysis.reading import HeadChoice
from tcjax.training.recipe import flattened, read_recipe, to_plain

BOTH = pytest.mark.parametrize("commit", ["d6631bd", "0449842"])
FIRST, SECOND = (pytest.mark.parametrize("commit", [commit]) for commit in ("d6631bd", "0449842"))
ASK = "eval --model model.py:answer --annotations con.json"


def read(name):
    return json.loads(Path(name).read_text())


def assert_same_scores(found, stored):
    """A result may gain keys, and keeps those that it had."""
    scores = ("queries", "videos", "r1@0.3", "r1@0.5", "r1@0.7", "miou", "con", "order")
    expected = flattened({key: value for key, value in stored.items() if key in scores})
    assert expected["con.ground"] > 0
    assert {key: flattened(found)[key] for key in expected} == expected


@BOTH
def test_recipes_keep_their_task_and_the_settings_that_they_state(stored):
    for name, expected in read("expected/recipes.json").items():
        found, expected = flattened(to_plain(read_recipe(file := Path("recipes", name)))), flattened(expected)
        assert found["task"] == {"grounding": "closed_set"}.get(expected["task"], expected["task"])
        stated = flattened(tomllib.loads(file.read_text())).keys() - {"version", "task"}
        assert {key: found[key] for key in stated} == {key: expected[key] for key in stated}


@BOTH
def test_predictions(written):
    assert_same_scores(written("eval --predictions predictions.jsonl"), read("result.json"))


@BOTH
def test_a_partial_evaluation_resumes(written, commit, monkeypatch):
    monkeypatch.setenv("STOP_AT", "val0")  # which the file holds, so it is not asked about again
    found = written(f"{ASK} --order --save-predictions stopped.jsonl --resume-anyway")
    expected = read("result.json")
    if commit == "d6631bd":  # it had other wordings for this probe, which the last video is now asked in
        for result in (found, expected):
            del result["con"]["holistic"], result["con"]["details"]["holistic"]
    assert_same_scores(found, expected)


@BOTH
def test_answers_to_exported_questions(written):
    found = written("eval --annotations con.json --answers round1.jsonl round2.jsonl")
    assert_same_scores(found, read("expected/answers.json"))


@BOTH
def test_features_are_still_up_to_date(stored, capsys):
    features = Features(["screens/features"])
    assert (features.width, features.clip_seconds, features.video("v0").duration) == (16, 0.5, 6)
    fresh = tcjax.load("siglip").video(Path("screens/v0.mp4")).features
    np.testing.assert_allclose(features.video("v0").features, fresh, atol=1e-4)
    assert main(["extract", "screens", "--encoder", "siglip", "--out", "screens/features"]) == 0
    assert "0 written, 3 up to date" in capsys.readouterr().out


@BOTH
def test_attention_arrays_and_an_earlier_analysis(written):
    sources = "--attention attention --predictions predictions.jsonl --annotations con.json"
    found, expected = (
        written(f"analyze {sources} --top-heads 2 --compare analysis.json"),
        read("analysis.json"),
    )
    assert found["discriminability"] == expected["discriminability"]
    assert found["comparison"]["discriminability"]["difference"]["value"] == 0


@FIRST
def test_a_timeline(stored):
    timeline = tcjax.read_timeline("timeline.toml")
    assert (timeline.global_prompt, timeline.duration) == ("Shapes.", 1.5)
    assert timeline.prompts == (("A red square.", (0, 0.75)), ("A blue circle.", (0.75, 1.5)))


@FIRST
def test_a_finished_sweep_gives_its_table_and_trains_nothing(written, monkeypatch):
    monkeypatch.setattr("tcjax.training.loop.train", lambda *_, **__: pytest.fail("it trained again"))
    found = written("sweep sweep.toml --out swept --annotations data/val.json")
    assert found["arms"]["plain"]["scores"] == read("expected/sweep.json")["arms"]["plain"]["scores"]


@SECOND
def test_saved_heads(stored):
    choice = HeadChoice.read(Path("heads.json"))
    assert (choice.shape, choice.heads) == ((2, 4), ((0, 1), (1, 2), (0, 3), (1, 3), (0, 0), (0, 2)))


@SECOND
def test_a_prompt_file(written):
    assert_same_scores(written(f"{ASK} --prompts prompts.toml"), read("expected/prompts.json"))


@SECOND
def test_a_result_file_keeps_its_record(written):
    found = written(f"{ASK} --order")["provenance"]
    expected = read("result.json")["provenance"]
    assert (found["tcjax_result"], found["seed"]) == (expected["tcjax_result"], expected["seed"])
    assert found["annotations"]["sha256"] == expected["annotations"]["sha256"]
    assert found["model"].keys() >= expected["model"].keys()


@SECOND
def test_a_result_in_a_run_folder_may_be_written_again(stored):
    command = ["eval", "--predictions", "predictions.jsonl", "--json"]
    assert main([*command, "runs/tuning/scores.json"]) == 0
    assert main([*command, "runs/tuning/log.jsonl"]) == 2


@SECOND
def test_partly_written_probes_resume(stored):
    assert main(["probes", "con", "data/val.json", "--llm", "writer.py:reply", "--out", "written.json"]) == 0
    probes = [own for entry in read("written.json").values() for own in entry["consistency_annotations"]]
    assert {own["A"][0].split()[0] for own in probes} == {"earlier", "later"}
