"""What can happen to a running `tcjax train`, and that the same command then ends as if nothing had."""

import random
import resource
import signal
import time

import chex

SLOW = ("--pause", 0.1)


def assert_same(run, unbroken):
    chex.assert_trees_all_equal(run.final_state(), unbroken.final_state())
    assert run.log() == unbroken.log()


def reached(run, step):
    return lambda: len(run.log()) >= step


def test_kills_mid_checkpoint_and_at_random_change_nothing(run, unbroken):
    def saving(kind, step):
        return lambda: any(int(f.name.partition(".")[0]) >= step for f in run.path.glob(f"{kind}/*tmp*"))

    rng = random.Random(0)
    for moment, delay in (
        (saving("latest", 10), 0),
        (saving("best", 20), 0),
        (reached(run, 22), rng.random()),
    ):
        process = run.start(*SLOW)
        process.wait_for(moment)
        time.sleep(delay)
        process.popen.kill()
        process.finish(-signal.SIGKILL)
    assert "Resuming from step" in run.start().finish()
    assert_same(run, unbroken)
    assert [folder.name for folder in (run.path / "best").iterdir()] == ["40"]


def test_sigterm_and_ctrl_c_save_and_a_second_run_is_kept_out(run, unbroken):
    rarely = ("--train.checkpoint-every", 1000)
    for number in (signal.SIGTERM, signal.SIGINT):
        process = run.start(*SLOW, *rarely)
        process.wait_for(reached(run, len(run.log()) + 2))
        if number == signal.SIGTERM:
            process.popen.send_signal(signal.SIGSTOP)
            assert "another run is training in this folder" in run.start().finish(2)
            process.popen.send_signal(signal.SIGCONT)
        process.popen.send_signal(number)
        output = process.finish(128 + number)
        assert f"saved at step {len(run.log())};" in output
    stopped_at = len(run.log())
    assert f"Resuming from step {stopped_at}\n" in run.start().finish()
    assert_same(run, unbroken)


def test_a_nan_then_a_full_disk_then_damage(run, unbroken):
    assert "step 23: gradient_norm, loss, loss/squares became NaN" in run.start("--nan-at", 23).finish(2)

    # A limit on file sizes fails a write as a full disk does. The log fits under it; the weights do not.
    limited = run.start()
    resource.prlimit(limited.popen.pid, resource.RLIMIT_FSIZE, (10_000, 10_000))
    assert "step 25 could not be saved: File too large" in limited.finish(2)

    for file in (run.path / "latest/20").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:100])
    output = run.start().finish()
    assert "latest/20: the checkpoint is damaged" in output
    assert "Resuming from step 15" in output
    assert_same(run, unbroken)
