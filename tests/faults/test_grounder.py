"""train.py and eval.py themselves, with the grounder, against the run that one device made unbroken."""

import json
import signal
from pathlib import Path

import chex
import pytest

from tcjax.cli import main
from tcjax.training.checkpoints import best_variables

ROOT = Path(__file__).parents[2]
# The rate of the unbroken run's first step, so that the second step starts from the same weights.
TWO_STEPS = ("--train.steps", 2, "--train.warmup", 0, "--train.learning-rate", 1e-2 / 9)


@pytest.fixture(scope="module")
def grounder(folders, train_command):
    return lambda path=None: folders(lambda out: [ROOT / "train.py", *train_command(out)[1:]], path)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bits(grounder, lamp_run, train_command, capsys):
    run, unbroken = grounder(), grounder(lamp_run)
    process = run.start("--train.checkpoint-every", 7)
    process.wait_for(lambda: len(run.log()) > 90)
    process.popen.kill()
    process.finish(-signal.SIGKILL)
    assert main(train_command(run.path)) == 0
    assert "Resuming from step" in capsys.readouterr().err
    assert run.log() == unbroken.log()
    chex.assert_trees_all_equal(run.final_state(), unbroken.final_state())
    chex.assert_trees_all_equal(best_variables(run.path), best_variables(lamp_run))


@pytest.mark.slow
def test_eight_devices_and_two_processes_give_the_losses_of_one_device(grounder, lamp_run):
    eight, two = grounder(), grounder()
    eight.start(*TWO_STEPS, "--mesh.fsdp", 2, devices=8).finish()
    for process in two.start_two(*TWO_STEPS):
        process.finish()
    for *others, one in zip(eight.log(), two.log(), grounder(lamp_run).log()[:2], strict=True):
        del one["learning_rate"]
        assert one["loss/bridge"] > 0  # its negatives come from another device
        for other in others:
            assert {name: other[name] for name in one} == pytest.approx(one, rel=1e-3)
    assert two.log()[1]["validation/miou"] == pytest.approx(eight.log()[1]["validation/miou"], rel=1e-3)


def test_two_processes_score_every_query_once(folders, lamp_data, tmp_path):
    (tmp_path / "model.py").write_text(
        "import os, pathlib\n"
        "def answer(video, prompt):\n"
        "    with pathlib.Path(__file__).with_name(f'asked-{os.getpid()}').open('a') as asked:\n"
        "        print(video.id, prompt, file=asked)\n"
        "    return f'{len(prompt) % 9 * 8} to 90 seconds'\n"
    )
    entries = json.loads((lamp_data / "train.json").read_text())
    (tmp_path / "five.json").write_text(json.dumps(dict(list(entries.items())[:5])))

    def flags(out):
        data = ["--model", f"{tmp_path}/model.py:answer", "--annotations", f"{tmp_path}/five.json"]
        return [*data, "--json", f"{out}.json", "--save-predictions", f"{out}.jsonl"]

    for process in folders(lambda out: [ROOT / "eval.py", *flags(out)], tmp_path / "two").start_two():
        process.finish()
    asked = [file.read_text().splitlines() for file in tmp_path.glob("asked-*")]
    assert sorted(map(len, asked)) == [6, 9]
    assert len({*asked[0], *asked[1]}) == 15
    folders(lambda out: [ROOT / "eval.py", *flags(out)], tmp_path / "one").start().finish()
    for suffix in ("json", "jsonl"):
        assert (tmp_path / f"two.{suffix}").read_text() == (tmp_path / f"one.{suffix}").read_text()
