"""From a tuned run to a folder that PyTorch loads."""

import tempfile
from pathlib import Path

from tcjax.errors import InputError
from tcjax.io.files import file_errors
from tcjax.models.video_llm.peft import write_peft
from tcjax.training.run import Run


def export_peft(run: str | Path, out: str | Path) -> str:
    """Writes the run's adapters into a new or empty folder, and returns the name of their base model."""
    with file_errors(Path(out)):
        folder = Path(out).resolve()
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise InputError(f"{out}: it exists already; choose a new or empty folder for --out")
    if (stored := Run.open(run)).recipe.task != "tuning":
        raise InputError(f"{run} is a {stored.recipe.task} run; only a tuned Video-LLM has such adapters")
    model = stored.model()
    if (pool := model.video_tokens.sampling.pool) > 1:
        raise InputError(
            f"{run} pools tokens (video.pool = {pool}), which transformers does not do, so its adapters "
            "would answer otherwise there; tune with --video.pool 1"
        )
    with file_errors(Path(out)):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export") as scratch:
            (draft := Path(scratch) / "adapters").mkdir()
            write_peft(draft, model.adapters, model.backbone)
            draft.replace(folder)
    return model.backbone.name
