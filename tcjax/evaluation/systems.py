"""Several systems on one benchmark: what each answered, where that came from, and their joint result."""

import collections
import dataclasses
import functools
import json
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tcjax.data.annotations import Annotations, file_and_split
from tcjax.errors import InputError
from tcjax.evaluation.prediction import Predictions
from tcjax.evaluation.scores.scoring import Result, score
from tcjax.io import storage
from tcjax.io.digests import digest
from tcjax.io.fields import Record, quote

VERSION_KEY, VERSION = "tcjax_result", 1


class System(NamedTuple):
    """What a system said in the grounding task, and how it scored in the others."""

    annotations: Annotations
    predictions: Predictions | None
    origin: Record
    measured: Result | None = None

    @property
    def was_chosen_on_them(self) -> bool:
        """Whether these annotations picked its checkpoint."""
        chosen_on = self.origin.get("checkpoint", {}).get("validation")
        return bool(chosen_on) and located(Path(chosen_on)) == located(self.annotations.path)


@dataclasses.dataclass(frozen=True)
class Standings:
    """Systems by name, of which the first is tested against each other one.

    Attributes:
        version: Of tcjax.
        by: The columns to break the scores down by.
        durations: The files that the videos' lengths were read from.
    """

    systems: Mapping[str, System]
    version: str
    seed: int = 0
    by: Sequence[str] = ()
    durations: Sequence[Path] = ()

    @property
    def name(self) -> str:
        return next(iter(self.systems))

    @property
    def first(self) -> System:
        return self.systems[self.name]

    @property
    def predictions(self) -> dict[str, Predictions]:
        return {name: system.predictions for name, system in self.systems.items() if system.predictions}

    @functools.cached_property
    def result(self) -> Result:
        _, predictions, _, measured = self.first
        others = {name: found for name, found in self.predictions.items() if name != self.name}
        results = [predictions and score(predictions, seed=self.seed, others=others, by=self.by), measured]
        # Without labels grounding has no scores, and what was scored is what retrieval says.
        return functools.reduce(
            Result.joined, [own for own in results if own and (own.scores or not measured)]
        )

    @property
    def data(self) -> str:
        """What a heading calls the annotations. It says so if they cannot be test data."""
        annotations, predictions, origin, _ = self.first
        if origin.get("predictions") == located(annotations.path):
            return "its own labels"
        if predictions and predictions.trained_on >= annotations.by_video().keys():
            return f"{annotations.path.name}, its training data"
        return annotations.path.name + ", its validation data" * self.first.was_chosen_on_them

    def caveats(self) -> Iterator[str]:
        """What a reader of the scores has to know about where they came from."""
        for name, system in self.systems.items():
            if system.was_chosen_on_them:
                yield f"{name}: its checkpoint was chosen on these annotations, which flatters its scores."
        if writer := self.first.annotations.probe_writer:
            yield f"The probes are model-labelled, by {writer}."

    def to_json(self) -> Record:
        """The result, with what it takes to get it again."""
        model, *others = ({"name": name, **system.origin} for name, system in self.systems.items())
        annotations = self.first.annotations
        file, split = file_and_split(annotations.path)
        labels = {"file": located(file), "sha256": annotations.sha256, "format": annotations.format}
        labels |= {"queries": queries_digest(annotations)} | ({"split": split} if split else {})
        labels |= {"probe_model": annotations.probe_writer} if annotations.probe_writer else {}
        entry = {VERSION_KEY: VERSION, "version": self.version, "seed": self.seed, "annotations": labels}
        entry |= {"durations": list(map(located, self.durations))} if self.durations else {}
        entry |= {"model": model} | ({"compared": others} if others else {})
        return self.result.to_json() | {"provenance": entry}


def queries_digest(annotations: Annotations) -> str:
    """The same for one benchmark's sentences, spans and probes, in any file and any order."""
    parts = operator.attrgetter("rephrasings", "misaligned", "true_questions", "false_questions", "shifted")
    rows = ([q.video, q.sentence, q.windows, q.probes and parts(q.probes)] for q in annotations.queries)
    return digest(sorted(map(json.dumps, rows)))


def distinct_names(systems: Sequence[tuple[str, str]]) -> list[str]:
    """For each (name, path), that name; or else the path's last parts, as many as tell it from the others."""

    def ending(name: str, where: str, parts: int) -> str:
        path = Path(where if storage.is_remote(where) else os.path.abspath(where))  # noqa: PTH100
        return name or "/".join(path.parts[-parts:])

    found = [ending(*system, 1) for system in systems]
    for parts in range(2, 10):
        counts = collections.Counter(found)
        found = [
            ending(*s, parts) if counts[name] > 1 else name for s, name in zip(systems, found, strict=True)
        ]
    if twice := [name for name in found if found.count(name) > 1]:
        raise InputError(f"two systems are called {quote(twice[0])}; name them, as in --compare NAME=FILE")
    return found


def located(path: Path) -> str:
    return str(storage.located(storage.absolute(path)))
