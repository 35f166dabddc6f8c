"""Orbax checkpoints: the latest training states, and the weights that validated best.

Orbax publishes a checkpoint only once it is whole. A checksum beside it reveals what happens to it later.
Training waits only for the copy to the host, and goes on while that is written.
"""

import contextlib
import errno
import logging
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import PyTree

from tcjax.errors import InputError
from tcjax.io.storage import absolute, is_remote, located, storage_errors
from tcjax.training import hosts
from tcjax.training.step import TrainState, Variables

_logger = logging.getLogger(__name__)

_STORAGE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)
_DAMAGE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)  # any other fault of the system may pass
# TensorStore raises a ValueError for everything, and opens its message with the status.
_PASSING = "RESOURCE_EXHAUSTED", "UNAVAILABLE", "DEADLINE_EXCEEDED", "PERMISSION_DENIED", "UNAUTHENTICATED"


class _Damaged(InputError):
    """A checkpoint that no later attempt will read."""


class _Best(NamedTuple):
    step: int
    score: float | None


class Checkpoints:
    """The checkpoints of one run. All its processes call each method together.

    One checkpoint is written at a time, so they are published in order. Leaving a `with` waits for the last.
    """

    def __init__(self, run: Path) -> None:
        self._run = epath.Path(located(absolute(run)))
        self._best: _Best | None = None
        self._writing = contextlib.ExitStack()
        self._manager: ocp.CheckpointManager | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # After a fault that the other processes may not share, they might never finish their parts.
        if jax.process_count() == 1 or error is None or isinstance(error, InputError):
            self.wait()

    def wait(self) -> None:
        """Returns once the last checkpoint is whole, or raises what kept it from being written."""
        self._manager = None
        self._writing.close()

    def check(self) -> None:
        """Raises at once if the last checkpoint has failed. It waits for none."""
        if self._manager and not self._manager.is_saving_in_progress():
            self.wait()

    @property
    def has_best(self) -> bool:
        return self._best is not None

    def restore(self, initial: TrainState) -> TrainState:
        """The latest whole state, placed as `initial` is; or `initial` itself in a new run."""
        latest = self._newest_whole("latest", initial, essential=True)
        if best := self._newest_whole("best", initial.averaged, essential=False):
            self._best = _Best(best.step, best.notes.get("score"))
        return latest.tree if latest else initial

    def save(self, state: TrainState) -> None:
        self._write("latest", int(state.step), state, keep=2)

    def offer(self, step: int, variables: Variables, score: float | None) -> bool:
        """Keeps the weights if they score at least as well as any so far, or if there is no score."""
        if score is not None and not math.isfinite(score):
            return False
        if best := self._best:
            worse = score is not None and best.score is not None and score < best.score
            if worse or step <= best.step:  # a resumed run repeats the validations since its checkpoint
                return False
        self._write("best", step, variables, keep=1, score=score)
        self._best = _Best(step, score)
        return True

    def _write(self, kind: str, step: int, tree: PyTree, *, keep: int, **notes: float | None) -> None:
        self.wait()
        metadata = {**notes, "checksum": sum(hosts.gather(_checksum(tree))) % 2**64}
        options = ocp.CheckpointManagerOptions(max_to_keep=keep, cleanup_tmp_directories=True)
        with contextlib.ExitStack() as writing:
            writing.enter_context(_saving(self._run / kind, step))
            manager = writing.enter_context(ocp.CheckpointManager(self._run / kind, options=options))
            manager.save(step, args=ocp.args.StandardSave(tree), custom_metadata=metadata)
            self._writing, self._manager = writing.pop_all(), manager

    def _newest_whole(self, kind: str, like: PyTree, *, essential: bool) -> "_Stored | None":
        """Damaged checkpoints that are newer are set aside, so that their steps can be written again."""
        damage, found = {}, None
        for step in hosts.gather(_steps(self._run / kind))[0]:
            folder, stored, fault, transient = self._run / kind / str(step), None, None, None
            try:
                stored = _read(folder, like)
            except _Damaged as error:
                fault = str(error)
            except InputError as error:
                transient = str(error)
            report = transient, fault, _checksum(stored and stored.tree)
            transients, faults, sums = zip(*hosts.gather(report), strict=True)
            if any(transients):
                raise InputError(next(filter(None, transients)))
            if stored and not any(faults) and stored.matches(sum(sums)):
                found = stored
                break
            damage[step] = next(filter(None, faults), _mismatch(folder))

        if damage and essential and not found:
            raise InputError(
                f"{damage[max(damage)]}. No earlier one is whole; remove {self._run / kind} to start again"
            )
        for step, fault in damage.items():
            aside = self._run / f"damaged-{kind}-{step}"
            sequel = f"Falling back to step {found.step}" if found else "The next validation replaces it"
            _logger.warning("%s. %s; the damaged one is now %s", fault, sequel, aside.name)
            hosts.on_first(lambda: _move(self._run / kind / str(step), aside))  # noqa: B023 (called at once)
        return found


def best_variables(run: Path) -> Variables:
    """The best weights of a run, as NumPy arrays, whatever devices wrote them."""
    home = epath.Path(located(absolute(run))) / "best"
    if not (steps := _steps(home)):
        raise InputError(f"{run}: training has not reached its first validation, so there are no weights yet")
    stored = _read(home / str(steps[0]))
    if not stored.matches(_checksum(stored.tree)):
        raise InputError(_mismatch(home / str(steps[0])))
    return stored.tree


def finished_variables(run: Path, steps: int) -> Variables | None:
    """The best weights if they and the checkpoint of the last step are whole: nothing is left to do."""
    with contextlib.suppress(InputError):
        last = _read(epath.Path(located(absolute(run))) / "latest" / str(steps))
        if last.matches(_checksum(last.tree)):
            return best_variables(run)
    return None


class _Stored(NamedTuple):
    step: int
    tree: PyTree
    notes: Mapping[str, Any]

    def matches(self, checksum: int) -> bool:
        return self.notes.get("checksum") in (None, checksum % 2**64)  # a checkpoint need not have one


def _steps(home: epath.Path) -> list[int]:
    """Newest first. Object storage has no renaming, so there a finished checkpoint is one with a mark."""
    with storage_errors(home):
        folders = [entry for entry in home.iterdir() if entry.name.isdecimal()] if home.is_dir() else []
        if is_remote(home):
            folders = [folder for folder in folders if (folder / "commit_success.txt").exists()]
    return sorted((int(folder.name) for folder in folders), reverse=True)


def _read(folder: epath.Path, like: PyTree | None = None) -> _Stored:
    """Reads this process's shards alone, so that one which meets damage leaves no other waiting for it."""
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.CompositeCheckpointHandler(
        composite_options=ocp.CompositeOptions(multiprocessing_options=alone),
        default=ocp.StandardCheckpointHandler(multiprocessing_options=alone),
    )
    try:
        with _quiet(), ocp.Checkpointer(handler, multiprocessing_options=alone) as reader:
            metadata = reader.metadata(folder)
            if like is None:
                layout = metadata.item_metadata["default"].tree
                like = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), layout)
            tree = reader.restore(folder, args=ocp.args.Composite(default=ocp.args.StandardRestore(like)))
    except Exception as error:  # Orbax and TensorStore raise a bare Exception for a damaged file
        if passing := _passing_fault(error):
            raise InputError(f"{folder}: the checkpoint cannot be read now: {_cause(passing)}") from error
        raise _Damaged(f"{folder}: the checkpoint is damaged: {_cause(error)}") from error
    return _Stored(int(folder.name), tree["default"], metadata.custom_metadata or {})


def _passing_fault(error: BaseException | None) -> BaseException | None:
    """The error, or a cause of it, that blames the machine or the network rather than the checkpoint."""
    while error:
        if (
            isinstance(error, MemoryError | ConnectionError | TimeoutError | jax.errors.JaxRuntimeError)
            or (isinstance(error, OSError) and error.errno not in (None, *_DAMAGE))
            or (isinstance(error, ValueError) and str(error).partition(":")[0] in _PASSING)
            or getattr(error, "code", None) in (401, 403, 408, 429, *range(500, 600))  # of a bucket's client
        ):
            break
        error = error.__cause__ or error.__context__
    return error


def _checksum(tree: PyTree) -> int:
    """The sum of the values' bit patterns that this process holds first. No sharding changes the total."""
    total = 0
    for leaf in jax.tree.leaves(tree):
        sharded = isinstance(leaf, jax.Array)
        parts = (
            [shard.data for shard in leaf.addressable_shards if not shard.replica_id] if sharded else [leaf]
        )
        total += sum(int(np.asarray(part).view(f"u{part.dtype.itemsize}").sum(dtype="u8")) for part in parts)
    return total


def _mismatch(folder: epath.Path) -> str:
    return f"{folder}: the checkpoint is damaged: its values do not match their checksum"


def _move(folder: epath.Path, target: epath.Path) -> None:
    with storage_errors(folder):
        target.rmtree(missing_ok=True)
        folder.rename(target)


def _cause(error: BaseException) -> str:
    """The system's own words where the error holds them, or else its first line."""
    text = str(error)
    said = [words for words in map(os.strerror, _STORAGE_FAULTS) if words in text]
    return said[0] if said else text.partition("\n")[0][:200].rstrip(" .") or type(error).__name__


@contextlib.contextmanager
def _saving(home: epath.Path, step: int) -> Iterator[None]:
    try:
        with _quiet():
            yield
    except (OSError, ValueError) as error:  # TensorStore reports what the system said as a ValueError
        raise InputError(
            f"{home}: step {step} could not be saved: {_cause(error)}. "
            "The earlier checkpoints are whole, and the same command resumes from them"
        ) from error


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Orbax logs a traceback for each failure that we go on to report in one line."""
    loggers = [logging.getLogger(name) for name in ("absl", "asyncio")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
