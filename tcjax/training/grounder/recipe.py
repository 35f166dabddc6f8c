"""The grounder's recipe, and the way from a finished run to a model."""

import dataclasses
from pathlib import Path

import jax

from tcjax.data.grounding import splits
from tcjax.data.grounding.config import GrounderData
from tcjax.models.grounder.config import GrounderConfig
from tcjax.models.grounder.model import Grounder
from tcjax.models.grounder.predictor import GrounderPredictor
from tcjax.settings import check_range
from tcjax.training.grounder.objective import LossConfig
from tcjax.training.step import TrainConfig
from tcjax.training.tasks import DATA_FILES, EvaluationData, Recipe, StoredRun
from tcjax.training.text_encoder import stored_encoder, text_side


@dataclasses.dataclass(frozen=True, kw_only=True)
class GrounderTraining(TrainConfig):
    """The optimiser and the loop."""

    steps: int | None = None  # type: ignore[assignment]
    """Left out, the length follows the data: it is the shorter of what the next two settings give."""
    examples_per_sentence: float = 5.0
    """An example is a video with a few of its sentences, so each sentence is seen a few times more often."""
    examples_per_row: float = 0.25
    """Of features. Short videos offer few wrong spans, and are soon learned by heart."""
    batch_size: int = 8
    """Videos in a step, over all devices."""
    learning_rate: float = 1e-2
    """The peak of a linear warm-up and a cosine decay."""
    checkpoint_every: int = 250
    """Steps between checkpoints."""
    validate_every: int = 500
    """Steps between validations, each of which may replace the best weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "examples_per_sentence", "examples_per_row")

    def steps_for(self, sentences: int, rows: int) -> int:
        examples = min(self.examples_per_sentence * sentences, self.examples_per_row * rows)
        return self.steps or max(1, round(examples / self.batch_size))


@dataclasses.dataclass(frozen=True, kw_only=True)
class GrounderRecipe(Recipe):
    """Trains an open-vocabulary grounder."""

    task = "open_vocabulary"
    movable = DATA_FILES | {"init"}

    init: Path | None = None
    """An earlier run of this model, on the same kind of features, to start from. Its shape is inherited."""
    data: GrounderData = dataclasses.field(default_factory=GrounderData)
    model: GrounderConfig = dataclasses.field(default_factory=GrounderConfig)
    loss: LossConfig = dataclasses.field(default_factory=LossConfig)
    train: GrounderTraining = dataclasses.field(default_factory=GrounderTraining)

    def load(self, run: StoredRun) -> GrounderPredictor:
        encoder = stored_encoder(self.model.text_encoder or "", run)
        text = text_side(encoder, self.model, run.feature_encoder)
        return GrounderPredictor(Grounder(self.model, text.shared), jax.device_put(run.variables), text)

    def evaluation_data(self) -> EvaluationData:
        return EvaluationData(splits.evaluation_file(self.data), splits.feature_paths(self.data))
