"""`tcjax train`: reads a recipe, applies the flags to it, and trains or resumes."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import tyro

from tcjax.data.files import file_errors
from tcjax.data.storage import located
from tcjax.runtime import keep_freed_memory, use_compilation_cache
from tcjax.training.cluster import Cluster
from tcjax.training.recipe import SHIPPED, from_plain, names_in, read_recipe
from tcjax.training.step import checked_layout
from tcjax.training.tasks import Recipe

_logger = logging.getLogger(__name__)

_DESCRIPTION = """Trains a model. Running the same command again resumes it.

The first argument may be a recipe: a TOML file, or the name of a shipped one. The flags override it.
With neither a recipe nor --data.root, the embedded demo is trained.

Shipped recipes: """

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
        name, recipe = path.stem, read_recipe(path)
    elif any(flag.startswith("--data.root") for flag in argv):
        name, recipe = "grounder", from_plain({})
    else:
        name, recipe = "demo", read_recipe(SHIPPED / "demo.toml")
    generic: Any = _Arguments  # the recipe's own type decides which flags there are
    return tyro.cli(
        generic[type(recipe)],
        prog="tcjax train [RECIPE]",
        description=_DESCRIPTION + names_in(SHIPPED),
        args=argv,
        default=_Arguments(recipe, Cluster(), Path("runs") / name),
    )
