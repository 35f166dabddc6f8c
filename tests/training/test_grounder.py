import dataclasses
import json
import shutil
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

import tcjax
from tcjax.cli import main
from tcjax.cli.train import _parse
from tcjax.data.features.encoder_names import encoder_name
from tcjax.models.grounder import towers
from tcjax.models.grounder.config import GrounderConfig
from tcjax.models.grounder.embedding import Inputs
from tcjax.models.grounder.model import Grounder
from tcjax.models.grounder.predictor import GrounderPredictor
from tcjax.models.layers.clips import unit
from tcjax.models.words import WordEncoder
from tcjax.timeline import Intervention, Video, iou
from tcjax.training.grounder import fitting
from tcjax.training.grounder.objective import grounder_loss
from tcjax.training.logs import read_log
from tcjax.training.recipe import overridden, read_recipe
from tcjax.training.run import Run
from tcjax.training.text_encoder import text_side


def prepared(root, out, **settings):
    return overridden(read_recipe(root / "open.toml"), {"data.root": str(root), **settings}).prepare(out)


def rewritten(lamp_data, folder, change):
    root = shutil.copytree(lamp_data, folder)
    entries = json.loads((root / "train.json").read_text())
    (root / "train.json").write_text(json.dumps(change(entries)))
    return root, entries


def test_it_learns_with_each_method_active(open_run):
    first, *_, last = read_log(open_run)
    assert last["validation/r1@0.7"] > 90
    for method in ("soft_dtw", "bridge", "tcas"):
        assert first[f"active/{method}"] > 0
    assert last["loss/span"] < first["loss/span"]


def test_the_span_loss_moves_every_weight_of_the_blocks_and_the_towers(open_run, lamp_data, tmp_path):
    others = dict.fromkeys(
        ("relevance", "towers", "verification", "presence", "soft_dtw", "bridge", "tcas"), 0
    )
    task = prepared(lamp_data, tmp_path, **{f"loss.{name}": 0 for name in others})
    variables = jax.device_put({**task.variables, **task.frozen})

    def loss(params):
        return task.loss({**variables, "params": params}, next(task.batches(0)), jax.random.key(0))[0]

    gradient = jax.jit(jax.grad(loss))(Run.open(open_run).variables["params"])
    moved = traverse_util.flatten_dict({name: gradient[name] for name in ("unrouted", "routed", "towers")})
    assert len(moved) > 50
    assert [path for path, leaf in moved.items() if not np.abs(leaf).max() > 1e-9] == []


def test_only_a_paragraphs_spans_are_judged_given_their_order(lamp_data, tmp_path):
    task = prepared(lamp_data, tmp_path, **{"data.paragraphs": 1})
    grounder, config = task.loss.args

    @jax.jit
    def relief(batch):
        variables, key = jax.device_put({**task.variables, **task.frozen}), jax.random.key(0)
        plain, conditioned = (
            grounder_loss(grounder, each, variables, batch, key)[1]["loss/span"]
            for each in (dataclasses.replace(config, soft_dtw=0), config)
        )
        return plain - conditioned

    batch = next(task.batches(0))
    assert relief(batch) > 0.01
    assert relief(batch._replace(ordered=0 * batch.ordered)) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("cross_attention", [True, False])
def test_single_words_reach_the_answers_through_cross_attention_alone(
    open_run, lamp_features, cross_attention
):
    run, rng = Run.open(open_run), np.random.default_rng(0)
    grounder = Grounder(dataclasses.replace(run.recipe.model, cross_attention=cross_attention))
    tokens = rng.standard_normal((1, 3, len(run.variables["constants"]["towers"]["text_mean"])), np.float32)

    @jax.jit
    def answers(tokens):
        seen = lamp_features(48, {"red": (10, 26)}), jnp.ones(48, bool), np.array([0.0, 48])
        out = grounder.apply(run.variables, Inputs(*seen, tokens, np.zeros((1, 2)), np.int32(0)))
        return jnp.hstack([out.found.log_probs.ravel(), out.present, out.happens])

    other_words = tokens * np.array([1, -1, 0], np.float32)[:, None]
    assert (np.abs(answers(tokens) - answers(other_words)).max() > 0) == cross_attention


def test_attention_is_exposed_and_can_be_redirected(open_run, lamp_features):
    model, video = tcjax.load(open_run), Video("v", 96, lamp_features(48, {"red": (10, 26)}))
    (attention,) = model.attend(video, ["the red lamp"])
    assert attention.weights.shape == (2, 2, 2, 48)
    assert attention.weights[..., 20:].sum(-1).min() > 1e-6  # no block is routed to the model's own answer

    def redirected(alpha):
        change = Intervention(heads=np.ones((2, 2), bool), target=np.eye(48)[40], alpha=alpha)
        return model.ground_redirected(video, ["the red lamp"], [change])[0].relevance

    np.testing.assert_allclose(redirected(0), model.relevance(video, ["the red lamp"])[0], atol=1e-5)
    assert np.abs(redirected(1) - redirected(0)).max() > 1e-4


def test_spans_are_inferred_from_order_and_timed_videos_keep_theirs(lamp_data, tmp_path, monkeypatch):
    def mostly_untimed(entries):
        untimed = {name: {"duration": 96, "sentences": entry["sentences"]} for name, entry in entries.items()}
        return untimed | {"train0": entries["train0"]}

    root, entries = rewritten(lamp_data, tmp_path / "data", mostly_untimed)
    corpora = []
    monkeypatch.setattr(
        "tcjax.training.grounder.task.GrounderSampler", lambda corpus, _: corpora.append(corpus)
    )
    monkeypatch.setattr("tcjax.training.grounder.task.Grounder.initial_params", lambda *_: {})
    prepared(root, tmp_path / "run")
    overlaps = {
        timeline.id: iou(
            [2 * event.windows[0] for event in timeline.events], entries[timeline.id]["timestamps"]
        )
        for timeline in corpora[0].timelines
    }
    assert overlaps.pop("train0").min() == 1
    assert np.mean(list(overlaps.values())) > 0.55  # the first guess; equal parts give 0.4


@pytest.mark.slow
def test_without_times_no_span_reaches_training(lamp_data, tmp_path, monkeypatch):
    def shrunk(entries):
        return {n: e | {"timestamps": (np.array(e["timestamps"]) / 3).tolist()} for n, e in entries.items()}

    monkeypatch.setattr("tcjax.training.grounder.task.Grounder.initial_params", lambda *_: {})
    roots = lamp_data, rewritten(lamp_data, tmp_path / "data", shrunk)[0]
    tasks = [prepared(root, tmp_path / f"run{n}", **{"data.times": False}) for n, root in enumerate(roots)]
    chex.assert_trees_all_equal(*((task.variables, next(task.batches(0))) for task in tasks))
    assert tasks[0].validate is None


def test_a_run_starts_from_an_earlier_one(open_run, lamp_data, tmp_path):
    root, _ = rewritten(lamp_data, tmp_path / "data", lambda entries: {"new": entries["train0"]})
    shutil.copy(root / "features/train0.npy", root / "features/new.npy")
    task, earlier = prepared(root, tmp_path / "run", init=str(open_run)), Run.open(open_run)
    chex.assert_trees_all_equal(task.variables["params"], earlier.variables["params"])
    assert task.validate(jax.device_put(task.variables))["r1@0.7"] > 90  # one video alone lacks a colour
    assert Run.open(tmp_path / "run").trained_videos == earlier.trained_videos | {"new"}


@pytest.mark.parametrize(
    ("run", "flags", "message"),
    [
        ("lamp_run", [], "needs a run of the open-vocabulary"),
        ("open_run", ["--model.width=8"], "width is 16"),
        ("open_run", ["--model.text-encoder=other"], "text_encoder is words"),
        ("open_run", ["--data.clip-seconds=1.97"], "rows of 2 s"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(run, flags, message, request, train_command, tmp_path, capsys):
    flags = [*flags, "--init", str(request.getfixturevalue(run))]
    assert main(train_command(tmp_path / "run", *flags, recipe="open.toml")) == 2
    assert message in capsys.readouterr().err


def test_a_start_passes_on_its_shape_and_words_and_warns_of_seen_videos(
    open_run, lamp_data, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(Grounder, "initial_params", lambda *_: {})
    settings = {"data.root": str(lamp_data), "data.validation": "train.json", "data.clip_seconds": 2.0}
    overridden(read_recipe(Path("grounder")), settings | {"init": str(open_run)}).prepare(tmp_path)
    model = Run.open(tmp_path).recipe.model
    assert (model.text_encoder, model.width, model.tokens) == ("words", 16, 2)
    assert "was trained on 24 of the validation videos" in caplog.text


def test_the_start_is_made_once_and_from_a_bounded_sample(lamp_data, tmp_path, monkeypatch):
    read, sums = [], fitting._sums
    monkeypatch.setattr(fitting, "_MOST_VIDEOS", 10)
    monkeypatch.setattr(
        fitting, "_sums", lambda corpus, video, *rest: read.append(video) or sums(corpus, video, *rest)
    )
    monkeypatch.setattr(Grounder, "initial_params", lambda *_: {})
    first, resumed = (prepared(lamp_data, tmp_path) for _ in range(2))
    assert len(read) == 10
    chex.assert_trees_all_equal((first.variables, first.frozen), (resumed.variables, resumed.frozen))


def test_the_length_of_training_follows_the_data():
    train = read_recipe(Path("grounder")).train
    assert [train.steps_for(count, 100 * count) for count in (1, 80, 80_000)] == [1, 50, 50_000]
    assert train.steps_for(80, rows=640) == 20  # short videos are learned by heart sooner


@pytest.mark.parametrize(("repeats", "expected"), [(True, (128, 0.5)), (False, (0, 1.0))])
def test_only_repeated_sentences_are_shown_to_the_blocks(repeats, expected):
    config = GrounderConfig().suited(repeats=repeats)
    assert (config.topics, config.content_dropout) == expected
    assert GrounderConfig(content_dropout=0.0).suited(repeats=repeats).content_dropout == 0


def test_whitening_is_the_cosine_under_the_shrunken_covariance():
    rng = np.random.default_rng(0)
    axes, variances = np.linalg.qr(rng.normal(size=(6, 6)))[0][:, :4], np.array([0.1, 0.4, 1, 2.5])
    text_mean, clip_mean, *vectors = rng.normal(size=(10, 6))
    fit = towers.Fit(clip_mean, 3 * axes, variances, text_mean, *[None] * 7)
    tokens, features = np.array([vectors[:3]]), np.array(vectors[3:])
    found = towers._whitened_cosines(tokens, features, (features - clip_mean) @ fit.clip_axes, fit)

    root = np.linalg.cholesky(np.linalg.inv((axes * variances) @ axes.T + 0.5 * np.eye(6)))
    expected = unit((tokens - text_mean) @ root) @ unit((features - clip_mean) @ root).T
    np.testing.assert_allclose(found, 20 * expected, atol=1e-3)


@pytest.mark.parametrize("name", ["charades", "activitynet", "qvhighlights"])
def test_the_benchmark_recipes_train_the_grounder(name):
    assert read_recipe(Path(name)).task == "open_vocabulary"


def test_only_the_recorded_encoder_makes_a_shared_space():
    encoder = WordEncoder(["red"])
    own, other = (encoder_name("e", mark, reads_text=True) for mark in (encoder.fingerprint, "0" * 12))
    assert [
        bool(text_side(encoder, GrounderConfig(tokens=2), name).shared) for name in (own, other, None)
    ] == [True, False, False]


def test_untrained_it_is_the_zero_shot_model(open_run):
    """The towers were fitted to lamps, and know nothing of these rows or words."""
    run, encoder = Run.open(open_run), WordEncoder(["a", "b", "c", "d", "e"])
    text = text_side(
        encoder, GrounderConfig(tokens=2), encoder_name("e", encoder.fingerprint, reads_text=True)
    )
    fit = dict(run.variables["constants"]["towers"])
    for name in ("text_mean", "text_axes"):
        fit[name] = fit[name][:6]
    fit["topics"] = fit["topics"][:, :6]
    grounder, constants = Grounder(GrounderConfig(tokens=2, width=8), text.shared), {"towers": fit}
    params = grounder.initial_params(constants, text.width, jax.random.key(0))
    rows = np.eye(6, dtype=np.float32)[[1] * 9 + [2] * 6 + [3] * 15]
    model = GrounderPredictor(grounder, {"params": params, "constants": constants}, text)
    there, absent = model.ground(Video("v", 30, rows), ["b", "e"])
    assert iou(there.moments[0].span, (9, 15)) > 0.8
    assert (there.present, absent.present) == (True, False)


@pytest.mark.parametrize(
    ("flags", "synthetic", "folder"),
    [("", True, "demo"), ("--data.root=d --model.width 16 --loss.tcas 0", False, "grounder")],
)
def test_without_a_recipe_the_grounder_is_trained(flags, synthetic, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = _parse(flags.split())
    assert (arguments.recipe.task, arguments.out.name) == ("open_vocabulary", folder)
    assert bool(arguments.recipe.data.synthetic_videos) == synthetic


def test_a_flag_of_another_task_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        _parse(["--data.root", "d", "--model.prototypes", "0"])
    assert "--model.prototypes" in capsys.readouterr().err


@pytest.mark.parametrize(("run", "recipe"), [("lamp_run", "recipe.toml"), ("open_run", "open.toml")])
def test_a_finished_run_fits_nothing(run, recipe, request, train_command, tmp_path, monkeypatch, capsys):
    out = shutil.copytree(request.getfixturevalue(run), tmp_path / "run")
    for name in ("closed_set.task.fit_prototypes", "grounder.task.fit_towers"):
        monkeypatch.setattr(f"tcjax.training.{name}", lambda *_, **__: pytest.fail("it fitted again"))
    assert main(train_command(out, recipe=recipe)) == 0
    assert "already trained" in capsys.readouterr().err


def test_a_closed_set_run_resumes_as_one(lamp_run):
    assert _parse(["--data.root", "d", "--out", str(lamp_run)]).recipe.task == "closed_set"


@pytest.mark.parametrize(("recipe", "steps"), [([], "grounder"), (["cooking"], "cooking")])
def test_help_shows_the_defaults_in_use(recipe, steps, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    with pytest.raises(SystemExit):
        main(["train", *recipe, "--help"])
    shown = capsys.readouterr().out.partition("--train.steps")[2].partition("--train.batch")[0]
    assert f"default: {read_recipe(Path(steps)).train.steps})" in shown
