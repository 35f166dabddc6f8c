"""Argument parsing and options that the commands on data files share."""

import argparse
import dataclasses
import inspect
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args

from tcjax.data.annotations.times import TimeFormat
from tcjax.errors import InputError

T = TypeVar("T")

FILE: dict[str, Any] = {"type": Path, "metavar": "FILE"}
FOLDER: dict[str, Any] = {"type": Path, "metavar": "DIR"}
FLAG: dict[str, Any] = {"action": "store_true"}
DATA_OPTIONS = ("features", "videos", "clip_seconds", "max_frames", "encoder", "allow_missing")
"""Those of `add_data_options` that mean nothing without a model."""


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

    def exclude(self, options: argparse.Namespace, name: str, others: Iterable[str]) -> None:
        given = [other for other in others if getattr(options, other, None)]
        if given and getattr(options, name):
            self.error(f"--{given[0]} does not go with --{name}".replace("_", "-"))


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


def add_data_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--annotations", **FILE, help="in any supported format; by default a run's own")
    add_reading_options(group, split="test")
    add("--videos", **FOLDER, help="a folder of video files, in place of --features")
    add_feature_options(group)
    add_max_frames_option(group)
    add_encoder_option(group)
    add("--allow-missing", **FLAG, help="go on without the videos that have no features or file")
    add("--seed", type=seed, default=0, metavar="N", help="for all that is drawn at random (default 0)")


def add_table_options(group: argparse._ActionsContainer) -> None:
    group.add_argument("--markdown", **FILE, help="the tables in Markdown")
    group.add_argument("--latex", **FILE, help="the tables in LaTeX")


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


def named(text: str) -> tuple[str, str]:
    """`NAME=SOURCE`, unless all of it is a path, as `runs/lr=0.1` may be."""
    name, _, where = text.partition("=")
    return (name, where) if name and where and not os.path.lexists(text) else ("", text)


def picked(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those that the command has, as keywords."""
    return {name: getattr(options, name) for name in names if hasattr(options, name)}


def filled(kind: type[T], options: argparse.Namespace) -> T:
    """A dataclass, from the options that are named as its fields."""
    return kind(**picked(options, *(field.name for field in dataclasses.fields(kind))))  # type: ignore[arg-type]
