"""The closed-set grounder's recipe, and the way from a finished run to a model."""

import dataclasses

import jax

from tcjax.data.grounding import splits
from tcjax.data.grounding.config import DataConfig
from tcjax.models.closed_set.config import GrounderConfig
from tcjax.models.closed_set.grounder import Grounder
from tcjax.models.closed_set.predictor import ClosedSetPredictor
from tcjax.models.closed_set.word_check import WordCheck
from tcjax.training.closed_set.objective import LossConfig
from tcjax.training.tasks import DATA_FILES, EvaluationData, Recipe, StoredRun
from tcjax.training.text_encoder import stored_encoder

WORD_CHECK = "word_check"  # its folder in a run


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClosedSetRecipe(Recipe):
    """Trains a closed-set grounder."""

    task = "closed_set"
    movable = DATA_FILES

    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    model: GrounderConfig = dataclasses.field(default_factory=GrounderConfig)
    loss: LossConfig = dataclasses.field(default_factory=LossConfig)

    def load(self, run: StoredRun) -> ClosedSetPredictor:
        variables, encoder = jax.device_put(run.variables), stored_encoder(self.model.text_encoder, run)
        references = len(variables["constants"]["sentence_tower"]["references"])
        words = WordCheck.load(run.folder(WORD_CHECK), references, encoder) if self.model.word_check else None
        return ClosedSetPredictor(Grounder(self.model), variables, encoder, words)

    def evaluation_data(self) -> EvaluationData:
        return EvaluationData(splits.evaluation_file(self.data), splits.feature_paths(self.data))
