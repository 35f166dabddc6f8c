"""Makes a video in which each prompt of a timeline happens in its own stretch of time.

The timeline is SRT or WebVTT, a .txt file with a prompt on each line, or TOML or JSON like this:

    global = "A kitchen in the morning."
    prompts = [
        { start = 0, end = 2, text = "A man cracks an egg." },
        { start = 2, end = 5, text = "He whisks it." },
    ]

Times are in seconds, and may overlap or leave gaps. Prompts without times share the video evenly.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from tcjax.cli import arguments
from tcjax.cli.outputs import check_outputs
from tcjax.data.prompt_timeline import read_timeline
from tcjax.errors import InputError
from tcjax.io import fields
from tcjax.runtime import use_compilation_cache

_PLOTS = (".png", ".svg", ".pdf")
_TIMELINE = ("global_prompt", "negative", "duration")
_SETTINGS = ("epsilon", "decay", "sigma", "routed", "height", "width", "steps", "guidance", "shift", "solver")


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    timeline = read_timeline(options.timeline)
    with fields.at(options.timeline):
        timeline = dataclasses.replace(timeline, **_given(options, _TIMELINE))

    from tcjax.loading.generators import load_generator

    use_compilation_cache()
    generator = load_generator(options.run, dtype=options.dtype)
    changes = _given(options, _SETTINGS)
    generator.settings(**changes)  # apart, so that a bad option is not blamed on the file
    with fields.at(options.timeline):
        plan = generator.plan(timeline, **changes)
    print(plan.summary(), flush=True)
    if options.plot:
        from tcjax.report.prior import write_prior

        write_prior(options.plot, plan)
        print(f"Wrote {options.plot}.")
    if options.out:
        generator.write(plan, options.out, options.seed)
        print(f"Wrote {options.out}.")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = arguments.Parser("generate", __doc__)
    parser.add_argument("timeline", type=Path)
    parser.add_argument(
        "--run",
        required=True,
        metavar="NAME_OR_RUN",
        help="wan2.1-1.3b, wan2.1-14b, wan2.2-a14b, Wan's hub name or folder, or a generation run",
    )
    parser.add_argument("--out", type=Path, metavar="MP4", help="the video to write")
    parser.add_argument(
        "--plot", type=Path, metavar="PNG", help="plot each prompt's prior; alone, it needs no weights"
    )
    parser.add_argument("--seed", type=arguments.seed, default=0, metavar="N", help="(default 0)")

    group = parser.add_argument_group("in place of what the timeline says")
    group.add_argument("--global", dest="global_prompt", metavar="TEXT", help="what holds throughout")
    group.add_argument("--negative", metavar="TEXT", help="what to steer away from (default: Wan's own list)")
    group.add_argument("--duration", type=float, metavar="S", help="the video's length")

    group = parser.add_argument_group("routing")
    width = group.add_mutually_exclusive_group()
    width.add_argument("--epsilon", type=float, metavar="E", help="the prior at a span's ends (default 0.1)")
    width.add_argument("--sigma", type=float, metavar="S", help="or the width of its fall, in seconds")
    group.add_argument(
        "--decay",
        type=float,
        metavar="S",
        help="the seconds over which the prior falls to an end (default two latent frames: 0.5 for Wan)",
    )
    group.add_argument(
        "--unrouted",
        dest="routed",
        action="store_false",
        default=None,
        help="only join the prompts, to compare",
    )

    group = parser.add_argument_group("sampling; the defaults are the model's")
    group.add_argument("--height", type=int, metavar="N")
    group.add_argument("--width", type=int, metavar="N")
    group.add_argument("--steps", type=int, metavar="N")
    group.add_argument(
        "--guidance", type=_scales, metavar="G", help="for Wan 2.2, also HIGH,LOW by noise level"
    )
    group.add_argument("--shift", type=float, metavar="X", help="higher spends more steps at high noise")
    group.add_argument("--solver", choices=["unipc", "euler"])
    group.add_argument(
        "--dtype", choices=["bfloat16", "float32"], default="bfloat16", help="of Wan's weights"
    )

    options = parser.parse_args(argv)
    if not (options.out or options.plot):
        parser.error("name a video to write with --out, or a plot with --plot")
    if options.seed >= 2**32:
        parser.error(f"--seed must be below {2**32}")
    if options.routed is False and (options.plot or _given(options, ("epsilon", "sigma", "decay"))):
        parser.error("with --unrouted there is no prior to shape or to plot")
    check_outputs([options.out, options.plot], [options.timeline])
    for path, suffixes in ((options.out, (".mp4",)), (options.plot, _PLOTS)):
        if path and path.suffix.lower() not in suffixes:
            raise InputError(f"{path}: the name must end in {' or '.join(suffixes)}")
    return options


def _scales(text: str) -> list[float]:
    try:
        return [float(scale) for scale in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number, or two as 4,3; found {text!r}") from None


def _given(options: argparse.Namespace, names: Sequence[str]) -> dict:
    return {name: value for name in names if (value := getattr(options, name)) is not None}
