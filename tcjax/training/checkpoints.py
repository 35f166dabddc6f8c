"""Orbax checkpoints: the latest training state, and the weights that validated best."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp

from tcjax.errors import InputError
from tcjax.training.step import TrainState, Variables


def _manager(folder: Path, **options: Any) -> ocp.CheckpointManager:
    # Orbax writes to a temporary folder and renames it, so a checkpoint is whole or absent.
    return ocp.CheckpointManager(
        folder.resolve(),
        options=ocp.CheckpointManagerOptions(enable_async_checkpointing=False, **options),
        item_handlers=ocp.StandardCheckpointHandler(),
    )


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._latest = _manager(run / "latest", max_to_keep=2, cleanup_tmp_directories=True)
        self._best = _manager(run / "best", max_to_keep=1, cleanup_tmp_directories=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._latest.close()
        self._best.close()

    def restore(self, initial: TrainState) -> TrainState:
        """The latest state, placed as `initial` is; or `initial` itself in a new run."""
        if (step := self._latest.latest_step()) is None:
            return initial
        with _reading(self._latest.directory / str(step)):
            return self._latest.restore(step, args=ocp.args.StandardRestore(initial))

    def save(self, step: int, state: TrainState) -> None:
        self._latest.save(step, args=ocp.args.StandardSave(state))

    def offer(self, step: int, variables: Variables, score: float | None) -> bool:
        """Keeps the weights if they score at least as well as any so far, or if there is no score."""
        if (kept := self._best.latest_step()) is not None:
            best = self._best.metadata(kept).custom_metadata["score"]
            if kept >= step or (score is not None and best is not None and score < best):
                return False
        self._best.save(step, args=ocp.args.StandardSave(variables), custom_metadata={"score": score})
        return True


def best_variables(run: Path) -> Variables:
    """The best weights of a run, as NumPy arrays, whatever devices wrote them."""
    steps = ocp.utils.checkpoint_steps((run / "best").resolve()) if (run / "best").is_dir() else []
    if not steps:
        raise InputError(f"{run}: training has not reached its first validation, so there are no weights yet")
    step = max(steps)
    with _reading(run / "best" / str(step)), _manager(run / "best", create=False) as reader:
        layout = reader.item_metadata(step).tree
        as_numpy = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), layout)
        return reader.restore(step, args=ocp.args.StandardRestore(as_numpy))


@contextlib.contextmanager
def _reading(folder: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore raise a bare Exception for a damaged file
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{folder}: the checkpoint is damaged: {cause}") from error
