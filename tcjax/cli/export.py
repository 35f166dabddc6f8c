"""Writes a tuned run's adapters in PEFT's format. In PyTorch they are then loaded with

peft.PeftModel.from_pretrained(base_model, FOLDER)
"""

from collections.abc import Sequence
from pathlib import Path

from tcjax.cli import arguments


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments.Parser("export", __doc__)
    parser.add_argument("--run", required=True, help="the run folder of a tuned Video-LLM")
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="a new or empty folder")
    options = parser.parse_args(argv)
    from tcjax.training.tuning.export import export_peft  # late, so that --help answers at once

    base = export_peft(options.run, options.out)
    print(f"Wrote {options.out}, with adapters for {base}.")
