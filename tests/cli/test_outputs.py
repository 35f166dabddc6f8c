"""No command destroys what it reads, or what another wrote into a run folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tcjax.cli import main

LABELS = json.dumps({"a": {"duration": 30, "sentences": ["opens"], "timestamps": [[0, 10]]}})
SCORE = "eval --annotations data/test.json --model guess.py:answer"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for module in ("guess", "guess_helper"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    contents = {
        "data/test.json": LABELS,
        "data/durations.csv": "video,duration\na,30",
        "data/split.csv": "video,start,end,sentence,split\na,0,9,x,test\nb,0,9,y,train",
        "guess.py": "from guess_helper import answer",
        "guess_helper.py": "def answer(video, prompt): return '0 - 10 seconds'",
        "run/run.json": "{}",
        "run/log.jsonl": "{}",
        "run/best/1/weights": "1",
    }
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    Path("link.json").symlink_to("data/test.json")
    os.link("data/test.json", "twin.json")


@pytest.mark.parametrize(
    "command",
    [
        "check data --json data/test.json",
        "check data --json data/durations.csv",
        "probes shifts data/test.json --out link.json",
        "probes order data/split.csv#test --out data/split.csv",
        f"{SCORE} --save-predictions twin.json",
        f"{SCORE} --json guess.py",
        f"{SCORE} --latex guess_helper.py",
        f"{SCORE} --durations data/durations.csv --per-query data/durations.csv",
        f"{SCORE} --json run/run.json",
        f"{SCORE} --markdown run/log.jsonl",
        f"{SCORE} --html run/best/1/weights",
    ],
)
def test_an_output_that_would_destroy_something_is_refused(command, capsys):
    target = Path(command.split()[-1])
    before = target.read_bytes()
    assert main(command.split()) == 2
    assert (target.read_bytes(), capsys.readouterr().out) == (before, "")


def test_a_command_may_replace_its_own_output_in_a_run_until_someone_edits_it():
    command = f"{SCORE} --markdown run/scores.md".split()
    assert (main(command), main(command)) == (0, 0)
    Path("run/scores.md").write_text("with my notes")
    assert (main(command), Path("run/scores.md").read_text()) == (2, "with my notes")


def test_questions_are_not_exported_onto_their_answers():
    command = ["eval", "--annotations", "data/test.json", "--export-questions", "asked"]
    assert (main(command), main(command)) == (0, 0)
    Path("asked").write_text(
        answered := json.dumps(json.loads(Path("asked").read_text()) | {"answer": "1-2"})
    )
    assert (main(command), Path("asked").read_text()) == (2, answered)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_standard_output_on_a_full_disk_gives_one_message():
    script = "import sys, tcjax.cli; sys.exit(tcjax.cli.main(['--help']))"
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([sys.executable, "-c", script], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: standard output: No space left on device\n")
