"""Reads recipes from TOML into typed dataclasses, and turns them back into plain values."""

import dataclasses
import difflib
import json
import tomllib
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from tcjax.data.storage import located
from tcjax.errors import InputError
from tcjax.training.tasks import Recipe, recipe_type

VERSION = 1
SHIPPED = Path(__file__).parents[1] / "recipes"


def read_recipe(path: Path) -> Recipe:
    """Reads a TOML file, or the shipped recipe of that name."""
    shipped = SHIPPED / f"{path.stem}.toml"
    if not path.is_file() and str(path.parent) in (".", "configs") and shipped.is_file():
        path = shipped
    try:
        return from_plain(tomllib.loads(located(path).read_bytes().decode("utf-8-sig")))
    except OSError as error:
        names = ", ".join(sorted(file.stem for file in SHIPPED.glob("*.toml")))
        raise InputError(f"{path}: {error.strerror}; the shipped recipes are {names}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def from_plain(values: Mapping[str, Any]) -> Recipe:
    """A recipe from nested dictionaries, with every key and type checked."""
    values = dict(values)
    if (version := values.pop("version", 1)) != VERSION:
        raise InputError(f"the recipe has version {version!r}, and this tcjax reads version {VERSION}")
    kind = recipe_type(values.pop("task", "grounding"))
    return _section(values, kind, "")


def to_plain(recipe: Recipe) -> dict[str, Any]:
    """The inverse of `from_plain`, in the types of JSON."""
    settings = json.dumps(dataclasses.asdict(recipe), default=lambda path: str(located(path)))
    return {"version": VERSION, "task": recipe.task, **json.loads(settings)}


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
