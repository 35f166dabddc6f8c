"""Reads recipes from TOML into typed dataclasses, and turns them back into plain values."""

import dataclasses
import difflib
import json
import types
import typing
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from tcjax.errors import InputError
from tcjax.io.fields import at
from tcjax.io.files import decoded, toml_record
from tcjax.io.storage import located
from tcjax.training.tasks import KINDS, Recipe, recipe_type
from tcjax.training.upgrades import IMPLIED, VERSION, upgraded

_INSTALLED, _IN_CHECKOUT = Path(__file__).parents[1] / "recipes", Path(__file__).parents[2] / "configs"
SHIPPED = _INSTALLED if _INSTALLED.is_dir() else _IN_CHECKOUT


def read_recipe(path: Path, resumed: Recipe | None = None) -> Recipe:
    """Reads a TOML file, or the shipped recipe of that name.

    Args:
        resumed: The recipe of the run that this one continues. It takes the place of the defaults, which may
            have changed since that run began.
    """
    path, values = read_toml(path, SHIPPED, "recipes")
    with at(path):
        recipe = from_plain(values)
        return continuing(recipe, flattened(values), [resumed] if resumed else [])


def continuing(recipe: Recipe, stated: Collection[str], begun: Sequence[Recipe]) -> Recipe:
    """`recipe`, in which each setting that is not `stated` has the value that the runs were `begun` with."""
    old = [flattened(to_plain(other)) for other in begun if other.task == recipe.task]
    own = {*stated, *recipe.movable, "mesh.data", "mesh.fsdp"}
    kept = {
        k: v for first in old[:1] for k, v in first.items() if k not in own and all(o[k] == v for o in old)
    }
    return overridden(recipe, kept) if kept else recipe


def read_toml(path: Path, shipped: Path, kind: str) -> tuple[Path, dict[str, Any]]:
    """The file that was meant, and its values. A file in `shipped` is also found by its name."""
    own, in_checkout = shipped / f"{path.stem}.toml", "configs" / shipped.relative_to(SHIPPED)
    if not path.is_file() and path.parent in (Path(), in_checkout) and own.is_file():
        path = own
    try:
        data = located(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; the shipped {kind} are {names_in(shipped)}") from error
    content = decoded(data, path)
    with at(path):
        return path, toml_record(content)


def names_in(shipped: Path) -> str:
    return ", ".join(sorted(file.stem for file in shipped.glob("*.toml")))


def from_plain(values: Mapping[str, Any]) -> Recipe:
    """A recipe from nested dictionaries, with every key and type checked."""
    values = upgraded(values)
    if "task" not in values:
        raise InputError(f"the recipe must name its task: {' or '.join(map(repr, KINDS))}")
    kind = recipe_type(values.pop("task"))
    return _section(values, kind, "")


def from_stored(values: Mapping[str, Any]) -> Recipe:
    """A recipe that `to_plain` wrote out in full, perhaps in a release that had fewer settings."""
    recipe, given = from_plain(values), flattened(values)
    implied = IMPLIED.get(recipe.task, {})
    return overridden(recipe, {name: value for name, value in implied.items() if name not in given})


def to_plain(recipe: Recipe) -> dict[str, Any]:
    """The inverse of `from_plain`, in the types of JSON."""
    settings = json.dumps(dataclasses.asdict(recipe), default=lambda path: str(located(path)))
    return {"version": VERSION, "task": recipe.task, **json.loads(settings)}


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their full names, such as `train.learning_rate`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = prefix + key.replace("-", "_")
        flat |= flattened(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def changed_settings(before: Recipe, after: Recipe, ignored: Collection[str] = ()) -> list[str]:
    """A phrase for each setting that differs."""
    old, new = (flattened(to_plain(recipe)) for recipe in (before, after))
    differing = (name for name in new if old.get(name) != new[name] and name not in ignored)
    return [f"{name} was {old.get(name)} and is now {new[name]}" for name in differing]


def overridden(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """`recipe` with other values for some settings, which are given by their full names and are checked."""
    values = to_plain(recipe)
    for name, value in settings.items():
        *parents, key = name.split(".")
        section = values
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section[key] = value
    return from_plain(values)


def _typed(value: Any, kind: Any, name: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _section(value, kind, f"{name}.")
    if origin is types.UnionType:  # always `X | None`
        return None if value is None else _typed(value, arguments[0], name)
    if origin is tuple:
        return tuple(_typed(item, arguments[0], name) for item in (value if type(value) is list else [value]))
    if origin is Literal and value in arguments:
        return value
    if type(value) is kind or (kind, type(value)) in ((float, int), (Path, str)):
        return kind(value)
    wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text", Path: "a path"}
    expected = " or ".join(map(repr, arguments)) or wanted.get(kind, "a section")
    raise InputError(f"{name} must be {expected}, not {value!r}")


def _section(values: Mapping[str, Any], kind: Any, prefix: str) -> Any:
    hints, fields = typing.get_type_hints(kind), {}
    kinds = {field.name: hints[field.name] for field in dataclasses.fields(kind)}
    for key, value in values.items():
        field = key.replace("-", "_")  # as the flags are spelled
        if field not in kinds:
            close = difflib.get_close_matches(field, kinds, n=1)
            hint = f"did you mean {prefix}{close[0]}?" if close else f"the choices are {', '.join(kinds)}"
            raise InputError(f"there is no setting {prefix + key!r}; {hint}")
        fields[field] = _typed(value, kinds[field], prefix + field)
    try:
        return kind(**fields)
    except InputError as error:
        raise InputError(f"{prefix}{error}") from error
