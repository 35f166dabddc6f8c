"""Argument parsing and options that the commands on data files share."""

import argparse
import inspect
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn, TypeVar, get_args

from tcjax.data.annotations import Annotations, read_annotations, read_durations
from tcjax.data.annotations.queries import TEST, VALIDATION
from tcjax.data.annotations.times import Hints, TimeFormat
from tcjax.errors import InputError
from tcjax.io.progress import progress_bar

T = TypeVar("T")


class Parser(argparse.ArgumentParser):
    """Reports a bad argument like any other bad input. It takes no abbreviations, so options can be added."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(
            prog=f"tcjax {command}",
            description=inspect.cleandoc(description or ""),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def add_feature_options(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--features",
        type=Path,
        nargs="+",
        action="extend",
        metavar="PATH",
        help="a folder of feature files or an HDF5 file; several are concatenated",
    )
    group.add_argument(
        "--clip-seconds", type=float, metavar="S", help="the time that a row of features covers"
    )


def add_durations_option(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--durations",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="video durations, in a table or JSON; repeat it for several files",
    )


def add_reading_options(group: argparse._ActionsContainer, split: str = "") -> None:
    """How to read annotations. `split` is the default one; without it, there is no such option."""
    add_durations_option(group)
    group.add_argument(
        "--time-format", choices=get_args(TimeFormat), help="where the times have two readings"
    )
    if split:
        group.add_argument(
            "--split", metavar="NAME", help=f"a value of the column `split`, or all (default {split})"
        )


def add_max_frames_option(group: argparse._ActionsContainer) -> None:
    group.add_argument("--max-frames", type=count, metavar="N", help="how many frames a Video-LLM looks at")


def add_encoder_option(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--encoder", metavar="DIR", help="where a run's SigLIP is, if it has moved since training"
    )


def count(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, found {value}")
    return value


def seed(text: str) -> int:
    if (value := int(text)) < 0:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, found {value}")
    return value


def load_durations(paths: Sequence[Path], time_format: TimeFormat | None = None) -> dict[str, float]:
    return {
        video: seconds
        for path in paths
        for video, seconds in read_durations(path, time_format=time_format).items()
    }


def load_hints(options: argparse.Namespace, own: Hints | None = None) -> Hints:
    """The reading options, and for what they leave open, a run's `own` settings."""
    own = own or Hints()
    durations = {**own.durations, **load_durations(options.durations, options.time_format)}
    return Hints(durations, options.time_format or own.time_format)


def load_annotations(
    path: Path, hints: Hints, split: str | None = None, defaults: Sequence[str] = (TEST, VALIDATION)
) -> Annotations:
    """The queries of `split` or, in a file that a `split` column divides, of the first of the `defaults`."""
    annotations = read_annotations(path, durations=hints.durations, time_format=hints.time_format)
    return annotations.to_score(split, defaults)


def track(items: Sequence[T], description: str, unit: str = "videos") -> Iterable[T]:
    """The items, behind a progress bar if standard error is a terminal."""
    with progress_bar(description, len(items), unit) as advance:
        for item in items:
            yield item
            advance(1)
