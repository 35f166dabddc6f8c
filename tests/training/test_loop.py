"""The loop on a task that has nothing to do with video."""

import dataclasses
import errno
import itertools
import json
import os
import shutil
import threading
import time
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

from tcjax.errors import InputError
from tcjax.training.checkpoints import Checkpoints, best_variables
from tcjax.training.loop import train
from tcjax.training.sharding import MeshConfig
from tcjax.training.step import Stepper, TrainConfig
from tcjax.training.tasks import Task

CONFIG = TrainConfig(steps=20, learning_rate=0.1, log_every=3, checkpoint_every=10, validate_every=5)


def regression(*, stop_at=None, nan_at=None, scores=None):
    def loss(variables, batch, key):
        noisy = batch + 0.1 * jax.random.normal(key, batch.shape)
        error = jnp.mean((noisy @ variables["params"]["kernel"] - batch.sum(1)) ** 2)
        return error, {"loss/squares": error}

    def batches(start):
        for step in itertools.count(start + 1):
            if step == stop_at:
                raise KeyboardInterrupt
            yield np.random.default_rng(step).normal(np.nan if step == nan_at else 0, size=(8, 3))

    validate = None if scores is None else lambda _: {"miou": scores.pop(0)}
    return Task({"params": {"kernel": jnp.zeros(3)}}, loss, batches, validate)


def logged(run, name):
    return [json.loads(line)[name] for line in (run / "log.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    return run, train(regression(), CONFIG, run)


@pytest.mark.parametrize("stop_at", [7, 11, 19])
def test_resuming_gives_the_same_state_and_log(unbroken, tmp_path, stop_at):
    with pytest.raises(KeyboardInterrupt):
        train(regression(stop_at=stop_at), CONFIG, tmp_path)
    with (tmp_path / "log.jsonl").open("a") as log:
        log.write('{"step": 9')  # a line cut short by the kill
    chex.assert_trees_all_equal(train(regression(), CONFIG, tmp_path), unbroken[1])
    for name in ("step", "loss"):
        assert logged(tmp_path, name) == logged(unbroken[0], name)
    chex.assert_trees_all_equal(best_variables(tmp_path), jax.device_get(unbroken[1].averaged))


def test_version_1_checkpoints_still_resume(unbroken, tmp_path):
    """The fixture stands for what users have stored. If this fails, write a migration; keep the fixture."""
    run = shutil.copytree(Path(__file__).parents[1] / "stored" / "checkpoints_v1", tmp_path / "run")
    before = (run / "log.jsonl").read_text()
    chex.assert_trees_all_close(train(regression(), CONFIG, run), unbroken[1], rtol=1e-4, atol=1e-6)
    assert (run / "log.jsonl").read_text().startswith(before)  # with its timings, so no step ran again


def test_a_nan_names_its_term_and_leaves_the_checkpoint_whole(unbroken, tmp_path):
    with pytest.raises(InputError, match=r"step 19: .*loss/squares.* NaN"):
        train(regression(nan_at=19), CONFIG, tmp_path)
    chex.assert_trees_all_equal(train(regression(), CONFIG, tmp_path), unbroken[1])


def test_a_failed_save_stops_the_run_long_before_the_next(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(ocp.StandardCheckpointHandler, "finalize", full)
    task = regression()

    def batches(start):
        for step, batch in enumerate(task.batches(start)):
            time.sleep(0.05 * (step > 300))
            yield batch

    rarely = TrainConfig(steps=600, checkpoint_every=300, validate_every=600, log_every=1)
    with pytest.raises(InputError, match="step 300 could not be saved: No space"):
        train(dataclasses.replace(task, batches=batches), rarely, tmp_path)
    assert logged(tmp_path, "step")[-1] < 599


def test_the_best_weights_outlast_worse_ones_and_a_resume(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(regression(stop_at=12, scores=[1.0, 9.0]), CONFIG, tmp_path)
    best = best_variables(tmp_path)
    final = train(regression(scores=[5.0, 8.0]), CONFIG, tmp_path)
    chex.assert_trees_all_equal(best_variables(tmp_path), best)
    assert not np.allclose(final.average["kernel"], best["params"]["kernel"])


@pytest.mark.parametrize("steps", [1, 2, 200])
def test_any_step_count_has_a_schedule(tmp_path, steps):
    config = dataclasses.replace(CONFIG, steps=steps, log_every=1, validate_every=500, checkpoint_every=500)
    train(regression(), config, tmp_path)
    rates = logged(tmp_path, "learning_rate")
    assert min(rates) > 0
    assert np.argmax(rates) == round(0.05 * steps)
    assert max(rates) == pytest.approx(0.1)


def test_a_damaged_latest_checkpoint_is_named(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(regression(stop_at=12), CONFIG, tmp_path)
    for file in (tmp_path / "latest/10").rglob("*.ocdbt"):
        file.write_bytes(b"")
    with pytest.raises(InputError, match=r"latest/10: the checkpoint is damaged"):
        train(regression(), CONFIG, tmp_path)


def test_one_flipped_bit_falls_back_to_the_checkpoint_before(tmp_path, caplog):
    """Orbax itself notices a missing or short file, but not this."""
    checkpoints, stepper = Checkpoints(tmp_path), Stepper(regression().loss, CONFIG)
    weights = {"params": {"kernel": np.random.default_rng(0).standard_normal((64, 64), np.float32)}}
    state = stepper.start(weights)
    with checkpoints:
        for step in (1, 2):
            checkpoints.save(state.replace(step=state.step + step))
    largest = max((tmp_path / "latest/2").rglob("d/*"), key=lambda file: file.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 4] ^= 1
    largest.write_bytes(content)
    assert Checkpoints(tmp_path).restore(state).step == 1
    assert "Falling back to step 1" in caplog.text
    assert (tmp_path / "damaged-latest-2").is_dir()


def test_damaged_best_weights_are_replaced(unbroken, tmp_path):
    run = shutil.copytree(unbroken[0], tmp_path / "run")
    shutil.rmtree(run / "best/20/default")
    train(regression(), CONFIG, run)
    chex.assert_trees_all_equal(best_variables(run), best_variables(unbroken[0]))


def test_accumulation_gives_the_step_of_the_whole_batch():
    def loss(variables, batch, _):
        return jnp.mean((batch @ variables["params"]["kernel"] - variables["target"]) ** 2), {}

    def step(parts):
        stepper = Stepper(loss, dataclasses.replace(CONFIG, accumulate=parts))
        batch = np.random.default_rng(0).normal(size=(8, 3))
        return stepper.step(stepper.start({"params": {"kernel": np.ones(3, "f")}}), batch, {"target": 2.0})

    chex.assert_trees_all_close(step(4), step(1), rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "mesh", "message"),
    [
        ({}, MeshConfig(fsdp=2), "mesh.fsdp is 2, which does not fit the 1 devices"),
        ({}, MeshConfig(data=2), "mesh.data × mesh.fsdp is 2 × 1"),
        ({"accumulate": 3}, MeshConfig(), "batch_size is 8, not a multiple of the 1 devices × 3"),
    ],
)
def test_a_mesh_that_does_not_fit(changes, mesh, message):
    with pytest.raises(InputError, match=message):
        Stepper(regression().loss, dataclasses.replace(CONFIG, **changes), mesh)


@pytest.mark.parametrize(
    "fault",
    [PermissionError(errno.EACCES, os.strerror(errno.EACCES)), ValueError("UNAVAILABLE: Permission denied")],
)
def test_a_checkpoint_that_cannot_be_read_just_now_stays(unbroken, tmp_path, monkeypatch, fault):
    def refuse(*_, **__):
        raise Exception("as Orbax wraps it") from fault

    run = shutil.copytree(unbroken[0], tmp_path / "run")
    monkeypatch.setattr("orbax.checkpoint.Checkpointer.restore", refuse)
    with pytest.raises(InputError, match="latest/20: the checkpoint cannot be read now: Permission denied"):
        train(regression(), CONFIG, run)
    assert not list(run.glob("damaged*"))


def test_a_folder_s_name_does_not_make_damage_pass_for_a_passing_fault(unbroken, tmp_path):
    run = shutil.copytree(unbroken[0], tmp_path / "UNAVAILABLE")
    for file in (run / "best/20").rglob("*.ocdbt"):
        file.write_bytes(b"")
    with pytest.raises(InputError, match="best/20: the checkpoint is damaged"):
        best_variables(run)


def test_a_nan_score_is_never_the_best(tmp_path):
    train(regression(scores=[5.0, np.nan, 1.0, 2.0]), CONFIG, tmp_path)
    assert [folder.name for folder in (tmp_path / "best").iterdir()] == ["5"]


def test_steps_go_on_while_a_checkpoint_is_written_and_do_not_change_it(unbroken, tmp_path, monkeypatch):
    task, went_on, finalize = (
        regression(stop_at=15),
        threading.Event(),
        ocp.StandardCheckpointHandler.finalize,
    )

    def batches(start):
        for step, batch in enumerate(task.batches(start), start + 1):
            if step == 14:  # beyond what is prefetched at step 10
                went_on.set()
            yield batch

    def finalize_late(*arguments):
        assert went_on.wait(60)
        finalize(*arguments)

    monkeypatch.setattr(ocp.StandardCheckpointHandler, "finalize", finalize_late)
    with pytest.raises(KeyboardInterrupt):
        train(
            dataclasses.replace(task, batches=batches),
            dataclasses.replace(CONFIG, validate_every=20),
            tmp_path,
        )
    assert (tmp_path / "latest/10").is_dir()
    chex.assert_trees_all_equal(train(regression(), CONFIG, tmp_path), unbroken[1])
