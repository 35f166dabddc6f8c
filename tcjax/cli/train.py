"""`tcjax train`: reads a recipe, applies the flags to it, and trains or resumes."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import jax
import tyro

from tcjax.errors import InputError
from tcjax.io.storage import located
from tcjax.runtime import keep_freed_memory, use_compilation_cache
from tcjax.training import launch
from tcjax.training.cluster import Cluster
from tcjax.training.recipe import SHIPPED, names_in, read_recipe
from tcjax.training.sharding import MeshConfig
from tcjax.training.tasks import Recipe

_logger = logging.getLogger(__name__)

_DESCRIPTION = """Trains a model. Running the same command again resumes it.

The first argument may be a recipe: a TOML file, or the name of a shipped one. The flags override it.
Without one, a run in --out goes on with its own settings. A new run trains the recipe grounder on
--data.root, or else the embedded demo, shapes.

The defaults below are those of {name}; `tcjax train RECIPE --help` shows another's.

Shipped recipes: {shipped}"""

_R = TypeVar("_R", bound=Recipe)


@dataclasses.dataclass(frozen=True)
class _Arguments(Generic[_R]):
    recipe: Annotated[_R, tyro.conf.arg(name="")]
    cluster: Annotated[Cluster, tyro.conf.arg(name="")]
    out: Path
    """The run folder, or a gs:// URL."""
    dry_run: Annotated[str | None, tyro.conf.arg(metavar="CARD:COUNT")] = None
    """Train nothing: compile the step for cards such as h100:8 or a100:4, and print its memory, FLOPs and
    collectives. It needs no GPU, and exits with 2 if the step does not fit."""


def main(argv: Sequence[str]) -> None:
    arguments = _parse(list(argv))
    keep_freed_memory()
    if arguments.dry_run is not None:
        jax.config.update("jax_platforms", "cpu")  # or it would take the memory of any GPU that is here
        print(cost := launch.dry_run(arguments.recipe, arguments.dry_run))
        if not cost.fits:
            raise InputError(
                f"the step does not fit {arguments.dry_run}; raise train.accumulate or mesh.fsdp, "
                "or lower train.batch_size"
            )
        return
    use_compilation_cache()  # not before: without a card, JAX cannot read a program for one back
    with arguments.cluster.joined():
        run = launch.train(arguments.recipe, arguments.out)
        _logger.info("The model is ready. Use it with --run %s", run.path)


def _parse(argv: list[str]) -> _Arguments[Recipe]:
    words = [word for argument in argv for word in argument.split("=", 1)]
    named = Path(argv.pop(0)) if argv and not argv[0].startswith("-") else None
    path = named or SHIPPED / (
        "grounder.toml" if {"--data.root", "--help", "-h"} & {*words} else "shapes.toml"
    )
    folder = "demo" if not named and path.stem == "shapes" else path.stem
    out = Path(dict(itertools.pairwise(words)).get("--out", f"runs/{folder}"))
    if (stored := launch.stored_recipe(out)) and not named:
        name, recipe = str(located(out)), dataclasses.replace(stored, mesh=MeshConfig())
    else:
        name, recipe = path.stem, read_recipe(path, stored)
    generic: Any = _Arguments  # the recipe's own type decides which flags there are
    return tyro.cli(
        generic[type(recipe)],
        prog="tcjax train [RECIPE]",
        description=_DESCRIPTION.format(name=name, shipped=names_in(SHIPPED)),
        args=argv,
        default=_Arguments(recipe, Cluster(), out),
    )
