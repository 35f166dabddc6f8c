import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import tcjax
from tcjax.timeline import EventQuestion, Span
from tcjax.training.run import Run

VERSION_1 = Path(__file__).parents[1] / "stored" / "run_v1"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "run")


def test_a_version_1_run_still_answers(run, lamp_features):
    """The fixture stands for what users have stored. If this fails, write a migration; keep the fixture."""
    model = tcjax.load(run)
    video = tcjax.Video("lamps", 96, lamp_features(48, {"red": (10, 26), "blue": (70, 90)}))
    (found,) = model.ground(video, ["the blue lamp"])
    assert found.moments[0].span == pytest.approx((70, 90), abs=2)
    questions = [EventQuestion("the blue lamp", span) for span in (Span(70, 90), Span(10, 26))]
    assert [verdict.yes for verdict in model.verify(video, questions)] == [True, False]


def test_a_run_from_before_a_part_existed_goes_on_without_it():
    model = Run.open(VERSION_1).recipe.model
    assert (model.prototypes, model.context, model.word_check) == (0, False, False)


def test_more_steps_may_follow_but_not_fewer(run):
    def with_steps(steps):
        old = Run.open(run)
        recipe = dataclasses.replace(old.recipe, train=dataclasses.replace(old.recipe.train, steps=steps))
        return dataclasses.replace(old, recipe=recipe).begin()

    with_steps(500)
    with pytest.raises(tcjax.InputError, match=r"train\.steps fell from 500 to 400"):
        with_steps(400)


def test_a_later_format_is_refused(run):
    stored = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps({**stored, "version": 2}))
    with pytest.raises(tcjax.InputError, match=r"run\.json: .*version 2"):
        tcjax.load(run)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("run.json", r"run\.json: damaged"),
        ("best/**/*.ocdbt", "the checkpoint is damaged"),
        ("text_encoder/*", r"vocabulary\.json: "),
    ],
)
def test_damaged_files_are_named(run, pattern, message):
    for file in run.glob(pattern):
        file.write_bytes(file.read_bytes()[:10])
    with pytest.raises(tcjax.InputError, match=message):
        tcjax.load(run)


@pytest.mark.parametrize(
    ("part", "message"), [("", "no such folder"), ("best", "no weights"), ("text_encoder", "missing")]
)
def test_missing_parts_are_named(run, part, message):
    shutil.rmtree(run / part)
    with pytest.raises(tcjax.InputError, match=message):
        tcjax.load(run)
