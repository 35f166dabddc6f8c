"""What the loop needs from a kind of training, and the table of those kinds.

A kind is a folder: `recipe.py` holds its settings, as the dataclass fields of a `Recipe`, and `task.py` turns
them into a `Task`. Once it is in `KINDS`, recipe files, flags, run folders, sharding and resuming work for
it. `grounder/` is the example to follow.
"""

import abc
import dataclasses
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from tcjax.errors import InputError
from tcjax.settings import check_range
from tcjax.training.sharding import MeshConfig
from tcjax.training.step import Loss, TrainConfig, Variables


class Kind(NamedTuple):
    """The names of a `Recipe` and of the functions that make its `Task`, imported on first use."""

    recipe: str
    prepare: str
    outline: str | None = None


KINDS = {
    "open_vocabulary": Kind("grounder:GrounderRecipe", "grounder.task:grounder_task"),
    "closed_set": Kind("closed_set:ClosedSetRecipe", "closed_set.task:closed_set_task"),
    "alignment": Kind("alignment:AlignmentRecipe", "alignment.task:alignment_task"),
    "tuning": Kind("tuning:TuningRecipe", "tuning.task:tuning_task", "tuning.outline:tuning_outline"),
    "generation": Kind("generation:GenerationRecipe", "generation.task:generation_task"),
}

_FILES = ("root", "train", "validation", "evaluation", "durations", "features", "leave_out")
DATA_FILES = frozenset({"model.text_encoder", *(f"data.{name}" for name in _FILES)})
"""The `movable` settings of a recipe that trains on features."""


@dataclasses.dataclass(frozen=True)
class Task:
    """What to train.

    Attributes:
        variables: The initial collections, with "params" among them. All processes make the same.
        loss: From variables, a whole batch and a key to the loss and the values to log.
        batches: From a step to this process's rows (`hosts.my_rows`) of that step's batch and the following
            ones. A row depends on nothing but the seed, the step and its place in the batch.
        validate: From sharded variables to named scores. All processes call it, and must agree on them.
        goal: The score that the best checkpoint maximises.
        frozen: Further collections, which `loss` and `validate` find among their variables. They are
            sharded, but neither trained nor saved.
        settings: Those of the `TrainConfig` that the data decides, in place of the recipe's.
    """

    variables: Variables
    loss: Loss
    batches: Callable[[int], Iterator[Any]]
    validate: Callable[[Variables], Mapping[str, float]] | None = None
    goal: str = "miou"
    frozen: Variables = dataclasses.field(default_factory=dict)
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def config(self, given: TrainConfig) -> TrainConfig:
        return dataclasses.replace(given, **self.settings)


class EvaluationData(NamedTuple):
    """What a run is scored on unless the user names something else."""

    annotations: Path
    features: Sequence[Path] = ()
    videos: Path | None = None


class StoredRun(Protocol):
    """What a recipe may read of a finished run to rebuild its model. `run.Run` describes each part."""

    @property
    def path(self) -> Path: ...
    @property
    def inputs(self) -> Mapping[str, str]: ...
    @property
    def feature_encoder(self) -> str | None: ...
    @property
    def variables(self) -> Variables: ...
    def folder(self, name: str) -> Path: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe(abc.ABC):
    """Everything that decides a training run."""

    task: ClassVar[str]
    movable: ClassVar[frozenset[str]] = frozenset()
    """Settings that name files. They may change on a resume, because `Run.inputs` covers the contents."""

    seed: int = 0
    """For the initial weights, the order of the data and all noise."""
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)
    mesh: MeshConfig = dataclasses.field(default_factory=MeshConfig)

    def __post_init__(self) -> None:
        check_range(self, "seed", high=2**32 - 1)

    def prepare(self, out: Path) -> Task:
        """Checks the data, calls `Run.begin` for the folder `out`, and builds the task."""
        return _imported(KINDS[self.task].prepare)(self, out)

    def outline(self, out: Path) -> Task:
        """The task for a dry run. A kind with large weights gives only their shapes; `out` is thrown away."""
        name = KINDS[self.task].outline
        return _imported(name)(self, out) if name else self.prepare(out)

    @abc.abstractmethod
    def load(self, run: StoredRun) -> Any:
        """The model of a run that this recipe trained."""

    def evaluation_data(self) -> EvaluationData:
        raise InputError(f"a {self.task} run has no evaluation data of its own; name some with --annotations")


def recipe_type(task: object) -> type[Recipe]:
    if not isinstance(task, str) or task not in KINDS:
        raise InputError(f"task must be {' or '.join(map(repr, KINDS))}, not {task!r}")
    return _imported(KINDS[task].recipe)


def _imported(name: str) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{name}")
