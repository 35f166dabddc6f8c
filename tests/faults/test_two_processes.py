"""Two real processes on loopback."""

import signal

import chex
import pytest


def test_a_run_passes_through_meshes_signals_and_a_dead_peer(run, unbroken):
    first, second = run.start_two(
        "--mesh.fsdp", 4, "--pause", 0.2, devices=2, environment={"TWISTED_MESH": "1"}
    )
    first.wait_for(lambda: len(run.log()) >= 2)
    second.popen.terminate()  # one preempted host stops both
    assert "Stopped and saved" in first.finish(143)
    assert "Step" not in second.finish(143)
    stopped_at = len(run.log())

    # A peer that dies while a checkpoint is being written is noticed only by its silence, after a minute.
    unsaved = ("--train.checkpoint-every", 1000, "--train.validate-every", 1000)
    first, second = run.start_two("--pause", 0.2, *unsaved)
    first.wait_for(lambda: len(run.log()) > stopped_at + 5)
    second.popen.send_signal(signal.SIGKILL)
    assert "another process has stopped" in first.finish(1)
    assert f"Resuming from step {stopped_at}\n" in first.output

    first, second = run.start_two("--pause", 0.2)
    first.wait_for(lambda: (run.path / "latest/15").exists())  # written while both went on training
    first.popen.send_signal(signal.SIGKILL)
    assert second.popen.wait(200) in (1, -signal.SIGABRT)  # JAX aborts a process that loses its coordinator

    assert "Resuming from step" in run.start("--mesh.fsdp", 2, devices=8).finish()
    for line, expected in zip(run.log(), unbroken.log(), strict=True):
        assert line == pytest.approx(expected, rel=1e-4)
    chex.assert_trees_all_close(run.final_state(), unbroken.final_state(), atol=1e-4)


def test_processes_with_different_settings_are_refused(run):
    processes = run.start_two(each=[("--train.steps", 1), ("--train.steps", 2)])
    for process in processes:
        assert "processes 0 and 1 disagree on train.steps" in process.finish(2)
    assert not run.path.exists()
