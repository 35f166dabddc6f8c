"""Trains and scores what a sweep still lacks, one run at a time."""

import collections
import dataclasses
import functools
import gc
import logging
import shutil
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from tcjax.errors import InputError
from tcjax.io.files import file_errors
from tcjax.sweeps.folder import Trial, trained_trials
from tcjax.sweeps.scoring import Scorer
from tcjax.training import loop
from tcjax.training.lock import claim
from tcjax.training.run import Run
from tcjax.training.sharding import MeshConfig
from tcjax.training.step import Loss, Stepper, TrainConfig, checked_layout
from tcjax.training.tasks import Recipe

_logger = logging.getLogger(__name__)

_KEPT_STEPS = 12  # compiled steps that may wait in memory for their arms' next seeds


class Arm(NamedTuple):
    name: str
    recipe: Recipe
    home: Path
    scorer: Scorer


def complete(arms: Sequence[Arm], seeds: Sequence[int], *, training: bool = True) -> None:
    """Goes seed by seed. A run that another process holds is left for last, and then waited for.

    Without `training`, only the runs that are already trained are scored.
    """
    trials = {Trial(arm.home, seed): arm for seed in seeds for arm in {a.home: a for a in arms}.values()}
    trials = {
        trial: arm
        for trial, arm in trials.items()
        if (training or trial.is_trained()) and not arm.scorer.stored(trial)
    }
    untrained = [dataclasses.replace(a.recipe, seed=t.seed) for t, a in trials.items() if not t.is_trained()]
    for recipe in untrained:
        checked_layout(recipe.train, recipe.mesh)
    if trials:
        _logger.info("Runs to train: %d. Runs to score: %d.", len(untrained), len(trials))

    queue, put_off, steppers = collections.deque(trials), set(), _Steppers()
    while queue:
        trial = queue.popleft()
        arm, lock = trials[trial], trial.lock()
        if trial in put_off:
            _logger.info("%s, seed %d: waiting for the process that took it", arm.name, trial.seed)
        try:
            lock.acquire(blocking=trial in put_off)
        except TimeoutError:
            put_off.add(trial)
            queue.append(trial)
            continue
        try:
            place = f"[{len(trials) - len(queue)}/{len(trials)}] {arm.name}, seed {trial.seed}"
            if not trial.is_trained():
                _logger.info("%s: training in %s", place, trial.path)
                _train(trial, dataclasses.replace(arm.recipe, seed=trial.seed), steppers)
            if not arm.scorer.stored(trial):
                _logger.info("%s: scoring on %s", place, arm.scorer.annotations.path.name)
                arm.scorer.score(trial)
        finally:
            lock.release()
        steppers.keep_only({later.home for later in queue})
        gc.collect()  # a compiled step refers to itself, so nothing else frees it


def _train(trial: Trial, recipe: Recipe, steppers: "_Steppers") -> None:
    path, is_new = trial.path, not trial.path.exists()
    with claim(path), file_errors(path):
        task = recipe.prepare(path)
        inputs = Run.open(path).inputs
        for other in trained_trials(trial.home):
            if changed := [name for name, value in other.inputs().items() if inputs.get(name) != value]:
                for entry in [entry for entry in path.iterdir() if is_new and entry.name != "lock"]:
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
                raise InputError(
                    f"the {' and the '.join(changed)} changed since {other.path} was trained, so a further "
                    "seed would not be comparable. Undo that, or choose a new --out"
                )
        shared = functools.partial(steppers.get, trial.home)
        loop.train(task, recipe.train, path, seed=recipe.seed, mesh=recipe.mesh, make_stepper=shared)
        trial.mark_trained(inputs)


class _Steppers:
    """Lets the seeds of an arm share a jitted step. JAX's disk cache saves the compiling, not the tracing."""

    def __init__(self) -> None:
        self._kept: dict[Path, tuple[Hashable, Stepper]] = {}

    def get(self, home: Path, loss: Loss, config: TrainConfig, mesh: MeshConfig | None) -> Stepper:
        key, (kept_key, stepper) = (_by_value(loss), config), self._kept.pop(home, (None, None))
        if stepper is None or key != kept_key:
            stepper = Stepper(loss, config, mesh)
        # Arms take turns, so keeping the most recent would drop each step just before it is needed.
        if len(self._kept) < _KEPT_STEPS:
            self._kept[home] = key, stepper
        return stepper

    def keep_only(self, homes: set[Path]) -> None:
        self._kept = {home: kept for home, kept in self._kept.items() if home in homes}


def _by_value(loss: Loss) -> Hashable:
    """Equal only for losses that are surely the same function. One that holds a seed, or arrays, is not."""
    if not isinstance(loss, functools.partial):
        return loss
    key = loss.func, loss.args, tuple(loss.keywords.items())
    try:
        hash(key)
    except TypeError:
        return loss
    return key
