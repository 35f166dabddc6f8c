"""`tcjax train`: reads a recipe, applies the flags to it, and trains or resumes."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from tcjax.errors import InputError
from tcjax.runtime import keep_freed_memory, use_compilation_cache
from tcjax.training.recipe import SHIPPED, Recipe, read_recipe

_logger = logging.getLogger(__name__)

_DESCRIPTION = """Trains a grounder. Running the same command again resumes it.

The first argument may be a recipe: a TOML file, or the name of a shipped one. The flags override it.
With neither a recipe nor --data.root, the embedded demo is trained."""


@dataclasses.dataclass(frozen=True)
class _Arguments:
    recipe: Annotated[Recipe, tyro.conf.arg(name="")]
    out: Path
    """The run folder."""


def main(argv: Sequence[str]) -> None:
    arguments = _parse(list(argv))
    keep_freed_memory()
    use_compilation_cache()
    # Loaded late, so that --help and a mistyped flag answer without the data stack.
    from tcjax.training.grounding import grounding_task
    from tcjax.training.loop import train

    recipe, out = arguments.recipe, arguments.out
    try:
        train(grounding_task(recipe, out), recipe.train, out, seed=recipe.seed)
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror or error}") from error
    _logger.info("Score it with: tcjax eval --run %s", out)


def _parse(argv: list[str]) -> _Arguments:
    if argv and not argv[0].startswith("-"):
        path = Path(argv.pop(0))
        name, recipe = path.stem, read_recipe(path)
    elif any(flag.startswith("--data.root") for flag in argv):
        name, recipe = "grounder", Recipe()
    else:
        name, recipe = "demo", read_recipe(SHIPPED / "demo.toml")
    default = _Arguments(recipe, Path("runs") / name)
    return tyro.cli(
        _Arguments, prog="tcjax train [RECIPE]", description=_DESCRIPTION, args=argv, default=default
    )
