"""Runs of the grounder that commit 0449842 trained, with the answers that it gave. Never make them again.

In "own" the towers alone connect words and clips. In "shared" the features are in the text encoder's space.
"""

import json
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest

import tcjax
from tcjax.cli import main
from tcjax.models.grounder.predictor import span_table
from tcjax.models.predictor import each_row
from tcjax.timeline import EventQuestion, Span
from tcjax.training.logs import read_log
from tcjax.training.recipe import overridden, read_recipe
from tcjax.training.run import Run


def unpacked(kind, folder):
    shutil.unpack_archive(Path(__file__).parent / f"grounder_0449842_{kind}.tar.xz", folder, filter="data")
    return folder


@pytest.mark.parametrize("kind", ["own", "shared"])
def test_it_gives_the_same_answers(kind, tmp_path):
    model, stored = tcjax.load(unpacked(kind, tmp_path)), np.load(tmp_path / "answers.npz")
    video, sentences = tcjax.Video("v", 96, stored["features"]), stored["sentences"].tolist()
    tables = [span_table(*own).table for own in each_row(model.model._calls(video, sentences, "spans"))]
    np.testing.assert_allclose(np.exp(tables), np.exp(stored["log_probs"]), atol=1e-4)

    found = model.ground(video, sentences)
    np.testing.assert_allclose([each.moments[0].span for each in found], stored["spans"])
    np.testing.assert_allclose([each.relevance for each in found], stored["relevance"], atol=1e-4)
    np.testing.assert_allclose([each.probability for each in found], stored["present"], atol=1e-4)

    questions = [EventQuestion(sentence, Span(*span)) for sentence in sentences for span in stored["asked"]]
    chances = [verdict.probability for verdict in model.verify(video, questions)]
    np.testing.assert_allclose(chances, stored["verdicts"].ravel(), atol=1e-4)


@pytest.mark.slow
def test_it_serves_as_a_start(lamp_data, tmp_path):
    old = Run.open(unpacked("own", tmp_path / "old"))
    settings = {"data.root": str(lamp_data), "data.clip_seconds": 2.0, "init": str(old.path)}
    params = overridden(read_recipe(Path("grounder")), settings).prepare(tmp_path / "new").variables["params"]
    assert not params.pop("coverage")["kernel"].any()  # the one branch that it lacked
    chex.assert_trees_all_equal(params, old.variables["params"])


@pytest.mark.slow
def test_it_resumes_under_the_defaults_that_it_began_with(lamp_data, tmp_path):
    run = unpacked("own", tmp_path / "old")
    assert json.loads((run / "run.json").read_text())["recipe"]["train"]["steps"] == 120
    flags = f"--data.root {lamp_data} --model.text-encoder words --train.steps 122 --out {run}"
    assert main(["train", "grounder", *flags.split()]) == 0
    assert (list(read_log(run))[-1]["step"], Run.open(run).recipe.model.pooled_tokens) == (122, True)


def test_a_recipe_that_set_the_full_rate_still_opens_and_is_told(tmp_path, caplog):
    path = tmp_path / "recipe.toml"
    path.write_text('task = "open_vocabulary"\n[train]\nfull_rate_sentences = 0\nbatch_size = 4')
    assert read_recipe(path).train.batch_size == 4
    assert "full_rate_sentences has no effect" in caplog.text
