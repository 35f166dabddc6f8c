"""Writes a tuned run's adapters in PEFT's format. In PyTorch they are then loaded with

peft.PeftModel.from_pretrained(base_model, FOLDER)
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from tcjax.cli import arguments
from tcjax.errors import InputError
from tcjax.io.files import file_errors


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments.Parser("export", __doc__)
    parser.add_argument("--run", required=True, help="the run folder of a tuned Video-LLM")
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="a new or empty folder")
    options = parser.parse_args(argv)

    with file_errors(options.out):
        out = options.out.resolve()
        if out.exists() and (out.is_file() or any(out.iterdir())):
            raise InputError(f"{options.out}: it exists already; choose a new or empty folder for --out")
    from tcjax.models.video_llm.peft import write_peft
    from tcjax.training.run import Run

    if (run := Run.open(options.run)).recipe.task != "tuning":
        raise InputError(f"{run.path} is a {run.recipe.task} run; only a tuned Video-LLM has such adapters")
    model = run.model()
    if (pool := model.video_tokens.sampling.pool) > 1:
        raise InputError(
            f"{run.path} pools tokens (video.pool = {pool}), which transformers does not do, so its adapters "
            "would answer otherwise there; tune with --video.pool 1"
        )
    with file_errors(options.out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export") as scratch:
            (draft := Path(scratch) / "adapters").mkdir()
            write_peft(draft, model.adapters, model.backbone)
            draft.replace(out)
    print(f"Wrote {options.out}, with adapters for {model.backbone.name}.")
