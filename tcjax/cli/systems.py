"""The systems that `tcjax eval` scores: their names, and the record of where their answers came from."""

import collections
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import tcjax
from tcjax.data.annotations import Annotations, file_and_split
from tcjax.errors import InputError
from tcjax.evaluation.prediction import Predictions
from tcjax.evaluation.scores.scoring import Result
from tcjax.io import storage
from tcjax.io.fields import Record, quote

VERSION_KEY, VERSION = "tcjax_result", 1


class Source(NamedTuple):
    """A file of predictions, a run folder or a model, with the name that the user gave it, if any."""

    name: str
    where: str

    @classmethod
    def parse(cls, text: str) -> "Source":
        """`NAME=SOURCE`, unless all of it is a path, as `runs/lr=0.1` may be."""
        name, _, where = text.partition("=")
        return cls(name, where) if name and where and not os.path.lexists(text) else cls("", text)

    @property
    def is_file(self) -> bool:
        """What is neither a folder nor could be a model's name is opened as a file, and fails as one."""
        with storage.storage_errors(self.where):
            path = storage.located(self.where)
            if path.is_dir():
                return False
            return path.exists() or self.where.count("/") != 1 or path.parent.is_dir()


class System(NamedTuple):
    """What a system said in the grounding task, and how it scored in the others."""

    annotations: Annotations
    predictions: Predictions | None
    origin: Record
    measured: Result | None = None


def names(sources: Sequence[Source]) -> list[str]:
    """The given names. The others are the last parts of their paths, as many as tell them apart."""

    def ending(source: Source, parts: int) -> str:
        path = Path(source.where if storage.is_remote(source.where) else os.path.abspath(source.where))  # noqa: PTH100
        return source.name or "/".join(path.parts[-parts:])

    found = [ending(source, 1) for source in sources]
    for parts in range(2, 10):
        counts = collections.Counter(found)
        found = [
            ending(s, parts) if counts[name] > 1 else name for s, name in zip(sources, found, strict=True)
        ]
    if twice := [name for name in found if found.count(name) > 1]:
        raise InputError(f"two systems are called {quote(twice[0])}; name them, as in --compare NAME=FILE")
    return found


def provenance(systems: dict[str, System], seed: int, durations: Sequence[Path]) -> Record:
    """What it takes to get these scores again."""
    model, *others = ({"name": name, **system.origin} for name, system in systems.items())
    annotations = next(iter(systems.values())).annotations
    file, split = file_and_split(annotations.path)
    labels = {"file": located(file), "sha256": annotations.sha256, "format": annotations.format}
    labels |= {"split": split} if split else {}
    labels |= {"probe_model": annotations.probe_writer} if annotations.probe_writer else {}
    entry = {VERSION_KEY: VERSION, "version": tcjax.__version__, "seed": seed, "annotations": labels}
    entry |= {"durations": list(map(located, durations))} if durations else {}
    return entry | {"model": model} | ({"compared": others} if others else {})


def caveats(systems: dict[str, System]) -> Iterator[str]:
    """What a reader of the scores has to know about where they came from."""
    for name, system in systems.items():
        if _was_chosen_on_them(system):
            yield f"{name}: its checkpoint was chosen on these annotations, which flatters its scores."
    if writer := next(iter(systems.values())).annotations.probe_writer:
        yield f"The probes are model-labelled, by {writer}."


def kind_of_data(system: System) -> str:
    """What a heading says after the file's name, unless it may be test data."""
    if system.predictions and system.predictions.trained_on >= system.annotations.by_video().keys():
        return ", its training data"
    return ", its validation data" if _was_chosen_on_them(system) else ""


def _was_chosen_on_them(system: System) -> bool:
    chosen_on = system.origin.get("checkpoint", {}).get("validation")
    return bool(chosen_on) and located(Path(chosen_on)) == located(system.annotations.path)


def located(path: Path) -> str:
    return str(storage.located(storage.absolute(path)))
