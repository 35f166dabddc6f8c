"""`tcjax train`: reads a recipe, applies the flags to it, and trains or resumes."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import tyro

from tcjax.io.files import file_errors
from tcjax.io.storage import located
from tcjax.runtime import keep_freed_memory, use_compilation_cache
from tcjax.training.closed_set import ClosedSetRecipe
from tcjax.training.cluster import Cluster
from tcjax.training.recipe import SHIPPED, flattened, names_in, read_recipe, to_plain
from tcjax.training.run import DESCRIPTION, Run
from tcjax.training.step import checked_layout
from tcjax.training.tasks import Recipe

_logger = logging.getLogger(__name__)

_DESCRIPTION = """Trains a model. Running the same command again resumes it.

The first argument may be a recipe: a TOML file, or the name of a shipped one. The flags override it.
Without one, --data.root trains the recipe grounder, and with neither, the embedded demo is trained.

The defaults below are those of {name}; `tcjax train RECIPE --help` shows another's.

Shipped recipes: {shipped}"""

# The run folder, the open-vocabulary recipe and the closed-set one, where a command names no recipe.
_ON_DATA, _DEMO = ("grounder", "grounder", "closed_set"), ("demo", "shapes", "demo")

_R = TypeVar("_R", bound=Recipe)


@dataclasses.dataclass(frozen=True)
class _Arguments(Generic[_R]):
    recipe: Annotated[_R, tyro.conf.arg(name="")]
    cluster: Annotated[Cluster, tyro.conf.arg(name="")]
    out: Path
    """The run folder, or a gs:// URL."""


def main(argv: Sequence[str]) -> None:
    arguments = _parse(list(argv))
    keep_freed_memory()
    use_compilation_cache()
    # Loaded late, so that --help and a mistyped flag answer sooner.
    from tcjax.training.lock import claim
    from tcjax.training.loop import train

    recipe, out = arguments.recipe, arguments.out
    with arguments.cluster.joined():
        checked_layout(recipe.train, recipe.mesh)
        with claim(out), file_errors(out):
            train(recipe.prepare(out), recipe.train, out, seed=recipe.seed, mesh=recipe.mesh)
        _logger.info("The model is ready. Use it with --run %s", located(out))


def _parse(argv: list[str]) -> _Arguments[Recipe]:
    if argv and not argv[0].startswith("-"):
        path = Path(argv.pop(0))
        name, out = path.stem, _out(argv, path.stem)
    else:
        name, out = _unnamed_recipe(argv)
        path = SHIPPED / f"{name}.toml"
    recipe = read_recipe(path, _stored_recipe(out))
    generic: Any = _Arguments  # the recipe's own type decides which flags there are
    return tyro.cli(
        generic[type(recipe)],
        prog="tcjax train [RECIPE]",
        description=_DESCRIPTION.format(name=name, shipped=names_in(SHIPPED)),
        args=argv,
        default=_Arguments(recipe, Cluster(), out),
    )


def _unnamed_recipe(argv: Sequence[str]) -> tuple[str, Path]:
    """The shipped recipe for a command that names none, and its run folder.

    It is the open-vocabulary grounder's, unless a flag or the run to be resumed is the closed-set one's.
    """
    words = [word for argument in argv for word in argument.split("=", 1)]
    flags = {word[2:].replace("-", "_").replace(".no_", "."): word for word in words if word.startswith("--")}
    folder, opened, closed = _ON_DATA if {"data.root", "help"} & flags.keys() or "-h" in argv else _DEMO
    out = _out(argv, folder)

    def settings(name: str) -> set[str]:
        return set(flattened(to_plain(read_recipe(SHIPPED / f"{name}.toml"))))

    if own := sorted(flags.keys() & settings(closed) - settings(opened)):
        _logger.info("Training the closed-set grounder, since only it has %s", flags[own[0]])
        return closed, out
    return closed if isinstance(_stored_recipe(out), ClosedSetRecipe) else opened, out


def _out(argv: Sequence[str], name: str) -> Path:
    words = (word for argument in argv for word in argument.split("=", 1))
    return Path(dict(itertools.pairwise(words)).get("--out", f"runs/{name}"))


def _stored_recipe(out: Path) -> Recipe | None:
    with file_errors(out):
        return Run.open(out).recipe if (located(out) / DESCRIPTION).is_file() else None
