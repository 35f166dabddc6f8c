"""Writes each logged step to JSONL and TensorBoard, and shows progress on the terminal."""

import contextlib
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import rich.console
import rich.progress
import tensorboardX


class Log:
    """Opened at a step, it forgets anything logged after it: those steps are about to run again."""

    def __init__(self, run: Path, *, start: int, steps: int) -> None:
        path = run / "log.jsonl"
        self._steps, self._printed = steps, time.monotonic()
        self._open = contextlib.ExitStack()
        self._lines = self._open.enter_context(path.open("a"))
        self._lines.truncate(_bytes_up_to(path, start))
        board = tensorboardX.SummaryWriter(str(run / "tensorboard"), purge_step=start + 1)
        self._board = self._open.enter_context(board)

        console = rich.console.Console(stderr=True)
        self._progress = rich.progress.Progress(
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
            "ETA",
            rich.progress.TimeRemainingColumn(),
            "{task.description}",
            console=console,
            disable=not console.is_terminal,
        )
        self._bar = self._progress.add_task("compiling", total=steps, completed=start)
        self._open.enter_context(self._progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def advance(self) -> None:
        self._progress.advance(self._bar)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        print(json.dumps({"step": step, **values}), file=self._lines, flush=True)
        for name, value in values.items():
            self._board.add_scalar(name, value, step)
        status = f"loss {values['loss']:.3f}"
        self._progress.update(self._bar, description=status)
        if self._progress.disable and time.monotonic() > self._printed + 30:  # a log file gets lines instead
            self._printed = time.monotonic()
            left = self._progress.tasks[0].time_remaining or 0
            self._progress.console.print(f"Step {step} of {self._steps}: {status}, ETA {left:.0f} s")


def _bytes_up_to(path: Path, step: int) -> int:
    lines = path.read_bytes().splitlines(keepends=True)
    return sum(len(line) for line in lines if line.endswith(b"\n") and json.loads(line)["step"] <= step)
