"""A sweep file: a base recipe, and the arms that each change some of its settings."""

import collections
import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from tcjax.errors import InputError
from tcjax.evaluation.tasks import TASKS
from tcjax.io import fields, files
from tcjax.io.fields import Record, at, optional, quote, some
from tcjax.sweeps.scoring import GROUNDING
from tcjax.training import recipe as recipes
from tcjax.training.tasks import Recipe

VERSION = 1
SHIPPED = recipes.SHIPPED / "sweeps"

_KEYS = ("version", "recipe", "reference", "seeds", "tasks", "columns", "settings", "arms", "grid")
_ODD_CHARACTER = re.compile(r"[^\w .,=+()-]")  # an arm's name is also a folder's
_LONGEST_NAME, _MOST_ARMS = 100, 1000

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Sweep:
    """What to train and what to show.

    Attributes:
        base: The recipe, with the settings that all arms share.
        stated: The names of the settings in `base` that were chosen. The others are defaults.
        changes: For each arm, its own settings by their full names.
        reference: The arm that the others are compared with, if the file names one.
        tasks: What each run is scored on.
        columns: From a heading to a score's name. If it is empty, the scores decide.
    """

    path: Path
    base: Recipe
    stated: frozenset[str]
    changes: Mapping[str, Record]
    reference: str | None
    seeds: Sequence[int]
    tasks: Sequence[str]
    columns: Mapping[str, str]

    @property
    def name(self) -> str:
        return self.path.stem

    def arms(self) -> dict[str, Recipe]:
        """Each arm's whole recipe."""
        arms = {}
        for name, settings in self.changes.items():
            with at(f"{self.path}: arm {quote(name)}"):
                arms[name] = recipes.overridden(self.base, settings)
        return arms

    def continuing(self, begun: Sequence[Recipe]) -> Self:
        """With the defaults that its runs were begun with, so that new runs compare with those."""
        stated = self.stated.union(*self.changes.values(), ["seed"])
        return dataclasses.replace(self, base=recipes.continuing(self.base, stated, begun))

    def reference_arm(self) -> str:
        """The one that the file names; or else the one that equals the base recipe; or else the first."""
        unchanged = (name for name, recipe in self.arms().items() if recipe == self.base)
        return self.reference or next(itertools.chain(unchanged, self.changes))


def read_sweep(path: Path, recipe: Path | None = None) -> Sweep:
    """Reads a TOML file, or the shipped sweep of that name. `recipe` replaces the one that it names."""
    path, values = recipes.read_toml(path, SHIPPED, "sweeps")
    named = recipe and _base(recipe)
    with at(path):
        files.check_version({"version": VERSION} | values, "version", VERSION)
        if unknown := [key for key in values if key not in _KEYS]:
            raise InputError(f"there is no key {quote(unknown[0])} in a sweep; it has {', '.join(_KEYS)}")
        base, stated = named or fields.required(values, "recipe", lambda name: _recipe(name, path.parent))
        shared = optional(values, "settings", _settings) or {}
        with at("'settings'"):
            base = recipes.overridden(base, shared)
        arms = [*(optional(values, "arms", _arms) or ()), *(optional(values, "grid", _grid) or ())]
        if not arms:
            raise InputError("there are no arms; add [arms.NAME] sections, or a [grid]")
        names = _distinct(_arm_name)([name for name, _ in arms])
        sweep = Sweep(
            path,
            base,
            frozenset([*stated, *shared]),
            dict(arms),
            reference=optional(values, "reference", _one_of(names)),
            seeds=optional(values, "seeds", _distinct(fields.index)) or (0, 1, 2),
            tasks=optional(values, "tasks", _distinct(_one_of((GROUNDING, *TASKS)))) or (GROUNDING,),
            columns=optional(values, "columns", _columns) or {},
        )
    sweep.arms()
    return sweep


def _base(path: Path) -> tuple[Recipe, Record]:
    """A recipe, and the settings that its file states."""
    return recipes.read_recipe(path), recipes.flattened(
        recipes.read_toml(path, recipes.SHIPPED, "recipes")[1]
    )


def _recipe(value: Any, folder: Path) -> tuple[Recipe, Record]:
    """A path starts at the sweep file. A bare name is a shipped recipe's, even beside a file of that name."""
    path = Path(fields.words(value))
    beside = path.suffix and ((folder / path).exists() or path.parent != Path())
    return _base(folder / path if beside else path)


def _settings(value: Any) -> Record:
    settings = recipes.flattened(fields.record(value))
    if fixed := [name for name in settings if name.partition(".")[0] in ("seed", "task", "version")]:
        hint = "; list them in 'seeds'" if fixed[0] == "seed" else ""
        raise InputError(f"{quote(fixed[0])} cannot be set here{hint}")
    return settings


def _arms(value: Any) -> list[tuple[str, Record]]:
    return [(name, fields.required(value, name, _settings)) for name in fields.record(value)]


def _grid(value: Any) -> list[tuple[str, Record]]:
    """An arm for each combination of the listed values, with a name such as `gamma=0.1`."""
    lists = _settings(value)
    axes = [fields.required(lists, name, _distinct(lambda item: item)) for name in lists]
    labels = [name.rpartition(".")[2] for name in lists]
    if len(set(labels)) < len(labels):
        labels = list(lists)
    points = list(itertools.islice(itertools.product(*axes), _MOST_ARMS + 1)) if axes else []
    if len(points) > _MOST_ARMS:
        raise InputError(f"there are more than {_MOST_ARMS:,} combinations")

    def named(point: Sequence[Any]) -> str:
        texts = (json.dumps(item, default=str, ensure_ascii=False).strip('"[]') for item in point)
        return _ODD_CHARACTER.sub("_", ",".join(map("{}={}".format, labels, texts)))

    return [(named(point), dict(zip(lists, point, strict=True))) for point in points]


def _arm_name(name: str) -> str:
    if _ODD_CHARACTER.search(name) or name[:1] in " ." or len(name.encode()) > _LONGEST_NAME:
        raise InputError(
            f"{quote(name)} cannot name an arm's folder; "
            f"use up to {_LONGEST_NAME} letters, digits, spaces and _.,=+()-, and start with no dot or space"
        )
    return name


def _columns(value: Any) -> dict[str, str]:
    return {heading: fields.required(value, heading, fields.words) for heading in fields.record(value)}


def _one_of(choices: Sequence[str]) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise InputError(f"expected one of {some(list(choices), 20)}, found {quote(value)}")
        return value

    return parse


def _distinct(parse: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    def parse_list(value: Any) -> tuple[T, ...]:
        if not (items := fields.list_of(parse)(value)):
            raise InputError("the list is empty")
        [(item, count)] = collections.Counter(map(str, items)).most_common(1)
        if count > 1:
            raise InputError(f"{quote(item)} appears {count} times")
        return items

    return parse_list
