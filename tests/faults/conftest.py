import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

RECIPE = """
task = "line"

[train]
steps = 40
learning_rate = 0.1
log_every = 1
checkpoint_every = 5
validate_every = 10
"""
PATIENCE = 300  # seconds; only a hang takes this long


class Process:
    """A running command, whose output is kept."""

    def __init__(self, command, *, devices=1, environment=None):
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115
        environment = {**os.environ, **(environment or {})}
        environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        command = [sys.executable, *map(str, command)]
        self.popen = subprocess.Popen(command, env=environment, stdout=self._output, stderr=subprocess.STDOUT)

    @property
    def output(self):
        self._output.seek(0)
        return self._output.read()

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.popen.poll() is None, self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.001)

    def finish(self, status=0):
        assert self.popen.wait(PATIENCE) == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output


class Folder:
    """A run folder, and the commands that train into it."""

    def __init__(self, path, command, processes):
        self.path, self._command, self._processes = path, command, processes

    def start(self, *flags, **options):
        self._processes.append(Process([*self._command(self.path), *flags], **options))
        return self._processes[-1]

    def start_two(self, *flags, each=((), ()), environment=None, **options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        flags = [*flags, "--coordinator", address, "--num-processes", 2, "--process-id"]
        environment = {**(environment or {}), "JAX_COORDINATOR_BIND_ADDRESS": address}
        return [self.start(*flags, i, *own, environment=environment, **options) for i, own in enumerate(each)]

    def log(self):
        """Its whole lines so far, without the timings."""
        file = self.path / "log.jsonl"
        lines = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else [])
        return [
            {name: value for name, value in line.items() if not name.startswith("time/")} for line in lines
        ]

    def final_state(self):
        step = max(int(folder.name) for folder in (self.path / "latest").iterdir())
        with ocp.StandardCheckpointer() as reader:
            folder = self.path / "latest" / str(step) / "default"
            layout = reader.metadata(folder).item_metadata.tree
            return reader.restore(folder, jax.tree.map(lambda x: np.empty(x.shape, x.dtype), layout))


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Makes run folders for a command, which by default fits a line. No process outlives the tests."""
    recipe, processes = tmp_path_factory.mktemp("recipe") / "line.toml", []
    recipe.write_text(RECIPE)

    def line(out):
        return [Path(__file__).with_name("line.py"), "train", recipe, "--out", out]

    yield lambda command=line, path=None: Folder(
        path or tmp_path_factory.mktemp("faults") / "run", command, processes
    )
    for process in processes:
        process.popen.kill()


@pytest.fixture
def run(folders):
    return folders()


@pytest.fixture(scope="session")
def unbroken(folders):
    run = folders()
    run.start().finish()
    return run
