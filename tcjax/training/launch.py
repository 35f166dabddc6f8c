"""What `tcjax train` does, from Python: trains a recipe, or compiles its step for another machine."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from tcjax.io.files import file_errors
from tcjax.io.storage import located
from tcjax.training import loop
from tcjax.training.lock import claim
from tcjax.training.machines import Cost, Machine
from tcjax.training.recipe import flattened, overridden, read_recipe, to_plain
from tcjax.training.run import DESCRIPTION, Run
from tcjax.training.step import Stepper, checked_layout
from tcjax.training.tasks import Recipe


def train(recipe: str | Path | Recipe, out: str | Path, settings: Mapping[str, Any] | None = None) -> Run:
    """Trains a recipe into the run folder `out`, or resumes the run that is there.

    Args:
        recipe: A TOML file, or the name of a shipped one.
        out: A folder, or a gs:// URL.
        settings: They override the recipe's, by their full names, such as `{"train.steps": 2000}`.

    Raises:
        InputError: For bad settings or data, or if they differ from those of the run in `out`.
    """
    folder = Path(out)
    recipe = _read(recipe, settings, folder)
    checked_layout(recipe.train, recipe.mesh)
    with claim(folder), file_errors(folder):
        loop.train(recipe.prepare(folder), recipe.train, folder, seed=recipe.seed, mesh=recipe.mesh)
        return Run.open(folder)


def dry_run(recipe: str | Path | Recipe, machine: str, settings: Mapping[str, Any] | None = None) -> Cost:
    """Compiles the recipe's step for a machine such as "h100:8", without a GPU, and trains nothing."""
    recipe, target = _read(recipe, settings), Machine(machine)
    return target.cost(traced_step(recipe, target.devices))


def traced_step(recipe: Recipe, devices: Sequence[Any]) -> jax.stages.Traced:
    """The recipe's step on these devices, for its longest batch."""
    checked_layout(recipe.train, recipe.mesh, devices)
    if "data.buckets" in flattened(to_plain(recipe)):
        recipe = overridden(recipe, {"data.buckets": 1})
    with tempfile.TemporaryDirectory() as folder:
        task = recipe.outline(Path(folder))
        batch = next(task.batches(0))
    stepper = Stepper(task.loss, task.config(recipe.train), recipe.mesh, devices)
    return stepper.trace(task.variables, batch, task.frozen)


def stored_recipe(out: Path) -> Recipe | None:
    """That of the run in this folder, if there is one."""
    with file_errors(out):
        return Run.open(out).recipe if (located(out) / DESCRIPTION).is_file() else None


def _read(recipe: str | Path | Recipe, settings: Mapping[str, Any] | None, out: Path | None = None) -> Recipe:
    if not isinstance(recipe, Recipe):
        recipe = read_recipe(Path(recipe), stored_recipe(out) if out else None)
    return overridden(recipe, json.loads(json.dumps(settings, default=os.fspath))) if settings else recipe
