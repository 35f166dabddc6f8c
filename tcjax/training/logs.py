"""Writes each logged step to JSONL and TensorBoard, and shows progress on the terminal."""

import contextlib
import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import rich.console
import rich.progress

_logger = logging.getLogger(__name__)


class Log:
    """Opened at a step, it forgets anything logged after it: those steps are about to run again."""

    def __init__(self, run: Path, *, start: int, steps: int) -> None:
        path = run / "log.jsonl"
        self._steps, self._next_line, self._pace = steps, start + steps / 10, math.inf
        self._open = contextlib.ExitStack()
        self._lines = self._open.enter_context(path.open("a"))
        self._lines.truncate(_bytes_up_to(path, start))
        try:
            import tensorboardX
        except ModuleNotFoundError:  # the loop runs wherever Flax does
            _logger.warning("tensorboardX is not installed, so only %s is written", path)
            self._board = None
        else:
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
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(name, value, step)
        self._pace = min(self._pace, values["time/step"])  # the slower stretches hold compilations
        status = f"loss {values['loss']:.3f}"
        self._progress.update(self._bar, description=status)
        if self._progress.disable and step >= self._next_line:  # a log file gets a line for every tenth
            self._next_line += self._steps / 10
            left = (self._steps - step) * self._pace
            self._progress.console.print(f"Step {step} of {self._steps}: {status}, ETA {left:.0f} s")


def _bytes_up_to(path: Path, step: int) -> int:
    lines = path.read_bytes().splitlines(keepends=True)
    return sum(len(line) for line in lines if line.endswith(b"\n") and json.loads(line)["step"] <= step)
