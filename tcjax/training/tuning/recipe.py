"""The tuning recipe, and the way from a finished run to a model."""

import dataclasses
from pathlib import Path

from tcjax.data.pairs import PairsConfig
from tcjax.data.prompt_files import read_prompts
from tcjax.errors import InputError
from tcjax.models.video_llm import VideoLlm, load_video_llm
from tcjax.models.video_llm.lora import Adapters, LoraConfig
from tcjax.pretrained.precision import Precision
from tcjax.pretrained.sampling import Sampling
from tcjax.timeline.prompts import Prompts
from tcjax.training.step import TrainConfig
from tcjax.training.tasks import EvaluationData, Recipe, StoredRun
from tcjax.training.tuning.objective import TcasConfig

BASE_MODEL = "base model"  # its name among a run's inputs
PROMPTS = Path("prompts", "prompts.json")  # in a run folder

_FILES = ("root", "videos", "train", "validation", "evaluation", "leave_out")


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseModelConfig:
    """The checkpoint to tune. A run stores only the adapters, and needs it again to answer."""

    name: str = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    """SmolVLM2 or Qwen2.5-VL: a name on the Hugging Face hub, or a folder."""
    precision: Precision = "auto"
    """Of the frozen weights and the activations; "auto" is bfloat16, except on a CPU."""
    remat: bool = True
    """Recompute each layer in the backward pass, which trades time for most of the activations' memory."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuningTrainConfig(TrainConfig):
    """The optimiser and the loop."""

    learning_rate: float = 1e-4
    """The peak of a linear warm-up and a cosine decay."""
    weight_decay: float = 0.0
    """AdamW's decay, on the adapters."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuningRecipe(Recipe):
    """Tunes a Video-LLM."""

    task = "tuning"
    movable = frozenset({"model.name", "model.remat", *(f"data.{name}" for name in _FILES)})

    train: TuningTrainConfig = dataclasses.field(default_factory=TuningTrainConfig)
    data: PairsConfig = dataclasses.field(default_factory=PairsConfig)
    model: BaseModelConfig = dataclasses.field(default_factory=BaseModelConfig)
    video: Sampling = dataclasses.field(default_factory=Sampling)
    lora: LoraConfig = dataclasses.field(default_factory=LoraConfig)
    tcas: TcasConfig = dataclasses.field(default_factory=TcasConfig)

    def load(self, run: StoredRun) -> VideoLlm:
        adapters = Adapters(self.lora, run.variables["params"])
        name, precision = self.model.name, self.model.precision
        model = load_video_llm(name, sampling=self.video, precision=precision, adapters=adapters)
        if model.backbone.fingerprint != run.inputs[BASE_MODEL]:
            raise InputError(f"{run.path}: {name} is no longer the checkpoint that this run tuned")
        if (run.path / PROMPTS.parent.name).is_dir():
            return model.prompted(read_prompts(run.folder(PROMPTS.parent.name) / PROMPTS.name, Prompts()))
        # A run without a record is asked in the one wording that pairs are made in.
        return model.prompted(Prompts(present=Prompts.present[:1], absent=Prompts.absent[:1]))

    def evaluation_data(self) -> EvaluationData:
        if (data := self.data.absolute()).evaluation is None:
            raise InputError("this run's recipe has no data.evaluation; name a file with --annotations")
        return EvaluationData(data.evaluation, videos=data.videos)
