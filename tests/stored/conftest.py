"""Files that released code wrote, with what that code made of them. Never make them again: write an upgrade.

`COMMIT.tar.xz` is a working folder of that release. Its `expected/` holds the release's own answers.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tcjax.cli import main


@pytest.fixture
def stored(commit, tmp_path, monkeypatch):
    """The folder of the test's `commit`, as the working directory."""
    shutil.unpack_archive(Path(__file__).with_name(f"{commit}.tar.xz"), tmp_path, filter="data")
    for file in (*tmp_path.rglob("run.json"), *tmp_path.rglob("settings.json")):  # these name their data
        file.write_text(file.read_text().replace(f"/tmp/stored/{commit}", tmp_path.as_posix()))
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    for module in ("model", "writer"):  # each release's folder has its own
        sys.modules.pop(module, None)


@pytest.fixture
def written(stored):
    """What a command writes with `--json`."""

    def run(command):
        assert main([*command.split(), "--json", "new.json"]) == 0
        return json.loads(Path("new.json").read_text())

    return run
