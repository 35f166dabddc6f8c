"""Run folders of every task. They also pin each constant that a stored run's answers depend on."""

import json
from pathlib import Path

import numpy as np
import pytest

import tcjax
from tcjax.cli import main
from tcjax.timeline import EventQuestion, Span
from tcjax.training.logs import read_log

pytestmark = pytest.mark.slow  # each compiles a network of its own


@pytest.mark.parametrize(
    ("commit", "name", "source"),
    [
        ("d6631bd", "closed_set", "data/features/val0.npy"),
        ("d6631bd", "alignment", "data/features/val0.npy"),
        ("0449842", "siglip", "screens/v0.mp4"),  # the grounder, on features that SigLIP made
    ],
)
def test_a_run_gives_the_same_answers(stored, name, source):
    model, expected = tcjax.load(f"runs/{name}"), json.loads(Path(f"expected/{name}.json").read_text())
    found = model.ground(source, expected["sentences"])
    np.testing.assert_allclose([own.moments[0].span for own in found], expected["spans"], atol=1e-2)
    np.testing.assert_allclose([own.relevance for own in found], expected["relevance"], atol=1e-3)
    np.testing.assert_allclose(chances(model, source, expected), expected["verdicts"], atol=1e-3)


@pytest.mark.parametrize("commit", ["d6631bd", "0449842"])
def test_tuned_adapters_give_the_same_answers(stored):
    model, expected = tcjax.load("runs/tuning"), json.loads(Path("expected/tuning.json").read_text())
    np.testing.assert_allclose(chances(model, "screens/v0.mp4", expected), expected["verdicts"], atol=1e-3)


def chances(model, source, expected):
    asked = [EventQuestion(text, Span(*span)) for text in expected["sentences"] for span in expected["asked"]]
    return [verdict.probability for verdict in model.verify(source, asked)]


@pytest.mark.parametrize("commit", ["d6631bd"])
def test_a_generator_makes_the_same_video(stored):
    generator, expected = tcjax.load_generator("runs/generation"), np.load("expected/generation.npz")
    plan = generator.plan(tcjax.read_timeline("timeline.toml"), steps=3)
    np.testing.assert_allclose(generator.sample([plan], expected["noise"]), expected["sample"], atol=1e-3)


@pytest.mark.parametrize("commit", ["d6631bd"])
def test_a_run_resumes_from_a_recipe_that_names_no_task(stored):
    assert main(["train", "closed_set.toml", "--train.steps", "62", "--out", "runs/closed_set"]) == 0
    assert [line["step"] for line in read_log(Path("runs/closed_set"))][-2:] == [60, 62]
