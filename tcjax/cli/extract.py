"""Turns videos, or their timed text, into a folder of features for training and scoring.

Run it again to resume: it makes only what is missing or has changed. A broken file is reported, the rest
go on, and the exit status is then 2.

examples:
  tcjax extract videos/ --out data/features
  tcjax extract videos/ --text --out data/subtitles        # the .srt and .vtt files among them
  tcjax extract captions.jsonl.xz --clip-seconds 2 --out data/captions
"""

from collections.abc import Sequence
from pathlib import Path

from tcjax import runtime
from tcjax.cli import arguments
from tcjax.data.annotations import read_durations
from tcjax.errors import InputError, printable
from tcjax.timeline.clips import DEFAULT_CLIP_SECONDS


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments.Parser("extract", __doc__)
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="PATH", help="videos, subtitles, their folders, or captions")
    add("--out", type=Path, required=True, metavar="DIR", help="gets ID.safetensors for each video")
    add(
        "--clip-seconds",
        type=float,
        metavar="S",
        help=f"the time that a row covers (default {DEFAULT_CLIP_SECONDS}); in a caption file, one caption's",
    )
    add(
        "--encoder",
        metavar="NAME",
        help="a folder or a name on the hub: a SigLIP for videos, or a BERT sentence encoder for text "
        "(default: the one that DIR was begun with, or else SigLIP 2 base or MiniLM)",
    )
    add("--text", action="store_true", help="embed the subtitles; the videos only give their durations")
    arguments.add_durations_option(parser)
    add("--overwrite", action="store_true", help="replace features in DIR of another encoder or rate")
    options = parser.parse_args(argv)
    from tcjax.pretrained.extraction import extract  # late, so that --help answers at once

    runtime.keep_freed_memory()
    runtime.use_compilation_cache()
    options.durations = read_durations(*options.durations)
    written, kept, faults = extract(**vars(options))
    print(
        printable(
            f"{options.out}: {len(written):,} written, {len(kept):,} up to date, {len(faults):,} failed"
        )
    )
    if faults:
        others = f" (and {len(faults) - 1:,} more, above)" if faults[1:] else ""
        raise InputError(printable(f"{faults[0]}{others}"))
