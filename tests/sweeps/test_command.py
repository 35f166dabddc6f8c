"""`tcjax sweep` on a task with one parameter, as a grounder takes too long to compile."""

import dataclasses
import functools
import json
import shutil
import threading

import numpy as np
import pytest

from tcjax.cli import main
from tcjax.data.grounding import splits
from tcjax.data.grounding.config import DataConfig
from tcjax.io.digests import file_digest
from tcjax.sweeps.api import run_sweep
from tcjax.sweeps.folder import Trial
from tcjax.sweeps.scoring import scorers
from tcjax.timeline import Grounding, Moment
from tcjax.training import loop, tasks
from tcjax.training.run import Run

RECIPE = """
task = "lag"
data.clip_seconds = 2.0
train = { steps = 10, log_every = 2, checkpoint_every = 5, validate_every = 10, learning_rate = 1.0 }
"""
SWEEP = "recipe = 'lag.toml'\nseeds = [0, 1]\n[arms.late]\nloss.pull = 0\n[arms.plain]\n"

events = []
failing = set()


def note(event):
    events.append(event)
    if event in failing:
        failing.remove(event)
        raise KeyboardInterrupt


@dataclasses.dataclass(frozen=True)
class LagLoss:
    pull: float = 0.5


def loss(config, variables, batch, key):
    note(("traced", config.pull))
    size = variables["params"]["lag"] ** 2
    return config.pull * size, {"loss/pull": size, "active/pull": batch.mean()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class LagRecipe(tasks.Recipe):
    """Finds each lamp, but some seconds late. Training pulls that lag to 0."""

    task = "lag"
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    loss: LagLoss = dataclasses.field(default_factory=LagLoss)

    def prepare(self, out):
        note(("prepared", self.loss.pull, self.seed))
        inputs = {"training annotations": file_digest(self.data.root / "train.json")}
        Run(out, self, inputs, feature_width=6, clip_seconds=2.0).begin()
        variables = {"params": {"lag": np.array(4 + self.seed, np.float32)}}
        return tasks.Task(variables, functools.partial(loss, self.loss), self.batches)

    def batches(self, start):
        for step in range(start + 1, self.train.steps + 1):  # the loop reads ahead
            note(("step", step))
            yield np.full(self.train.batch_size, step <= 2, np.float32)

    def load(self, run):
        return Lagging(float(run.variables["params"]["lag"]))

    def evaluation_data(self):
        return tasks.EvaluationData(splits.evaluation_file(self.data), splits.feature_paths(self.data))


@dataclasses.dataclass
class Lagging:
    lag: float

    def ground(self, video, sentences):
        note(("asked", video.id))
        columns = [("red", "green", "blue", "white").index(text.split()[1]) for text in sentences]
        curves = video.features.T[columns]
        spans = [2 * np.flatnonzero(c > c.max() / 2)[[0, -1]] + [self.lag, self.lag + 2] for c in curves]
        return [
            Grounding([Moment(*s.tolist(), 1.0)], c.clip(0, 1)) for s, c in zip(spans, curves, strict=True)
        ]


def happened(kind):
    return [event[1:] for event in events if event[0] == kind]


def command(root, *flags, file="mine.toml"):
    events.clear()
    return main(["sweep", str(root / file), "--out", str(root / "out"), "--data.root", str(root), *flags])


@pytest.fixture(scope="module")
def finished(lamp_data, tmp_path_factory):
    """A sweep that was interrupted in training and in scoring, with what each of its three commands did."""
    root, history = shutil.copytree(lamp_data, tmp_path_factory.mktemp("sweep") / "data"), []
    (root / "lag.toml").write_text(RECIPE)
    (root / "mine.toml").write_text(SWEEP)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tcjax.training.recipe.recipe_type", {"lag": LagRecipe}.get)
        failing.update({("step", 8), ("asked", "val2")})
        for status in (130, 130, 0):
            assert command(root) == status
            history.append({kind: happened(kind) for kind in ("prepared", "step", "asked", "traced")})
        shutil.copytree(root, root.with_name("copy"), symlinks=True)
        yield root, history


@pytest.fixture
def root(finished):
    """The finished sweep, which is put back afterwards."""
    yield (root := finished[0])
    shutil.rmtree(root)
    shutil.copytree(root.with_name("copy"), root, symlinks=True)


def result(root, *flags, **options):
    assert command(root, "--json", str(root / "result.json"), *flags, **options) == 0
    return json.loads((root / "result.json").read_text())["arms"]


def test_it_resumes_within_training_and_within_scoring_and_goes_seed_by_seed(finished):
    _, second, third = finished[1]
    assert second["step"] == [(step,) for step in range(6, 11)]
    assert third["asked"][:3] == [("val2",), ("val3",), ("val0",)]
    assert third["prepared"] == [(0.5, 0), (0, 1), (0.5, 1)]
    assert third["traced"] == [(0.5,), (0,)]  # the second seed reuses the step


def test_the_table_holds_evals_scores_their_differences_and_the_activity(root, capsys):
    arms = result(root)
    assert not events
    printed, late, plain = capsys.readouterr().out, arms["late"], arms["plain"]
    assert (
        main(["eval", "--run", str(root / "out/arms/mine/late/seed-1"), "--json", str(root / "e.json")]) == 0
    )
    assert late["scores"]["miou"]["by_seed"]["1"] == json.loads((root / "e.json").read_text())["miou"]
    gap = late["differences"]["miou"]
    assert gap["mean"] == pytest.approx(late["scores"]["miou"]["mean"] - plain["scores"]["miou"]["mean"])
    assert gap["mean"] < -10
    assert plain["log"]["active/pull"] == pytest.approx({"early": 1, "late": 0, "overall": 0.2})
    assert late["log"]["loss/pull"]["overall"] == pytest.approx((4**2 + 5**2) / 2)
    for text in (printed, (root / "out/results.md").read_text()):
        assert all(part in text for part in (f"{gap['mean']:+.1f}±{gap['margin']:.1f}", "mIoU", "100% → 0%"))


def test_sweeps_share_runs_and_other_annotations_need_no_training(root):
    (root / "grid.toml").write_text("recipe = 'lag.toml'\n[grid]\nloss.pull = [0.5, 2]")
    arms = result(root, "--seeds", "0", "1", "--only", "pull=0.5", file="grid.toml")
    assert (events, list(arms["pull=0.5"]["runs"]), arms["pull=2"]["runs"]) == ([], ["0", "1"], {})

    assert not result(root, "--annotations", "train.json", "--table-only")["late"]["runs"]
    arms = result(root, "--annotations", "train.json", "--no-training", "--seeds", "1", "2")
    assert (happened("prepared"), len(happened("asked")), list(arms["late"]["runs"])) == ([], 48, ["1"])
    tables = (root / "out/results.md").read_text()
    assert all(title in tables for title in ("grid on val.json", "mine on val.json", "mine on train.json"))


def test_further_tasks_are_scored_as_eval_scores_them(root, capsys):
    more = (
        "tasks = ['grounding', 'moments', 'retrieval']\ncolumns = {Rank = 'retrieval/median_rank', A = 'b'}\n"
    )
    (root / "mine.toml").write_text(more + SWEEP)
    scores = result(root, "--seeds", "0", "--only", "late")["late"]["scores"]
    printed, run = capsys.readouterr().out, str(root / "out/arms/mine/late/seed-0")
    assert not happened("prepared")
    assert all(part in printed for part in ("Rank", "No run has the score 'b'", "scored yet: 'plain'"))
    assert main(["eval", "--run", run, "--tasks", "moments", "--json", str(root / "e.json")]) == 0
    assert scores["moments/miou"]["mean"] == json.loads((root / "e.json").read_text())["moments"]["miou"]


def test_a_run_that_another_process_holds_is_left_for_last(root, monkeypatch):
    held = Trial((root / "out/arms/mine/late").resolve(), 2).lock()
    taken, other_is_done, train = threading.Event(), threading.Event(), loop.train

    def hold():
        with held:
            taken.set()
            other_is_done.wait(60)

    monkeypatch.setattr(loop, "train", lambda *given, **named: (train(*given, **named), other_is_done.set()))
    threading.Thread(target=hold).start()
    taken.wait()
    assert list(result(root, "--seeds", "2")["late"]["runs"]) == ["0", "1", "2"]
    assert happened("prepared") == [(0.5, 2), (0, 2)]


def test_further_arms_keep_the_defaults_that_the_sweep_was_begun_with(root, capsys):
    for file in root.glob("out/runs/*/settings.json"):
        edit(file, '"reword": 0.5', '"reword": 0.25')  # as a release with another default wrote it
    (root / "mine.toml").write_text(SWEEP + "[arms.new]\nloss.pull = 2\n")
    (root / "lag.toml").write_text(RECIPE + f"data.root = '{root}'")
    summary = run_sweep(root / "mine.toml", root / "out", seeds=[0])
    assert Run.open(summary.arms["new"].runs[0]).recipe.data.reword == 0.25
    assert command(root, "--data.reword", "0.5") == 2
    assert "data.reword was 0.25 and is now 0.5" in capsys.readouterr().err


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda root: edit(root / "lag.toml", "steps = 10", "steps = 12"),
            "train.steps was 10 and is now 12",
        ),
        (lambda root: edit(root / "val.json", "the ", "a "), "stale, because the annotations changed"),
        (lambda root: np.save(root / "features/val0", np.ones((48, 6))), "the videos' contents changed"),
        (lambda root: shutil.rmtree(root / "out/arms/mine/late/seed-1/best"), "its weights changed"),
        (lambda root: edit(root / "train.json", "the ", "a "), "the training annotations changed since"),
        (lambda root: (root / "features/val0.npy").unlink(), "no features for 1 of 4 videos"),
    ],
)
def test_stale_results_are_refused_before_a_step_is_taken(root, capsys, change, message):
    change(root)
    assert command(root, "--seeds", "2") == 2
    assert message in capsys.readouterr().err
    assert not happened("step")
    assert not list(root.glob("out/runs/*/seed-2"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--only", "lat"], "there is no arm 'lat'; it has 'late', 'plain'"),
        (["--loss.pull", "0.5"], "sets that for 'late'"),
        (["--seed", "1"], "did you mean --seeds?"),
        (["--train.step=1"], "did you mean --train.steps?"),
        (["--annotations", "absent.json"], "absent.json: No such file"),
    ],
)
def test_bad_options_are_refused(finished, capsys, flags, message):
    assert command(finished[0], *flags) == 2
    assert message in capsys.readouterr().err


def test_scoring_uses_the_recipes_durations(lamp_data, tmp_path):
    (tmp_path / "test.txt").write_text("val0 2 9##the red lamp\n")
    (tmp_path / "lengths.csv").write_text("id,length\nval0,95\n")
    data = DataConfig(root=lamp_data, validation=tmp_path / "test.txt", durations=tmp_path / "lengths.csv")
    [scorer] = scorers({"arm": LagRecipe(data=data)}, ["grounding"], None).values()
    assert scorer.annotations.durations == {"val0": 95}
