"""The `[data]` section of a recipe."""

import dataclasses
from pathlib import Path
from typing import Literal

from tcjax.data.annotations.times import TimeFormat
from tcjax.settings import check_range


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataFiles:
    """Where the data is. Files are looked up under `root`."""

    root: Path | None = None
    """A folder with the annotation files and `features/`."""
    synthetic_videos: int = 0
    """With no root, render this many training videos of the embedded shapes set."""
    train: Path | None = None
    """Training annotations. By default, the file with "train" in its name."""
    validation: Path | None = None
    """Annotations that pick the best checkpoint. By default, the file with "val" in its name."""
    evaluation: Path | None = None
    """What `eval.py --run` scores. By default a CON test file, or else a test or validation file."""
    durations: Path | None = None
    """Charades' CSV, for annotations without durations. By default they come from the features."""
    time_format: Literal["auto", TimeFormat] = "auto"
    """What the annotations' times are, where they have two readings."""
    features: tuple[Path, ...] = (Path("features"),)
    """Folders or HDF5 files. The rows of several sets are put side by side."""
    clip_seconds: float | None = None
    """The time that one feature row covers. By default a video's rows divide its duration evenly."""
    leave_out: tuple[Path, ...] = ()
    """Annotation files whose videos are left out of training."""
    leave_out_evaluation: bool = True
    """Also leave out the videos of the evaluation file; Charades-CON's are in Charades-STA's training set."""
    held_out: float = 0.1
    """The share of training videos kept for validation when there is no validation file."""
    always_hold_out: bool = False
    """Validate on those even if there is a validation file, which can then serve as a test set."""

    def __post_init__(self) -> None:
        check_range(self, "synthetic_videos")
        check_range(self, "clip_seconds", low=1e-3)
        check_range(self, "held_out", high=0.9)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(DataFiles):
    """Where the data is, and how training examples are drawn from it. Files are looked up under `root`."""

    sentences_per_video: int = 6
    """How many of a video's sentences one example holds, at most."""
    text_variants: int = 2
    """How many rewordings, false sentences and sub-questions are made of each training sentence."""
    reword: float = 0.5
    """The chance that a sentence is shown reworded."""
    shift: float = 0.3
    """The chance that an example has one event swapped to another time."""
    stretch: float = 1.4
    """Videos are played up to this many times faster or slower."""
    crop: int | None = None
    """An example shows at most this many rows of its video, which makes long videos cheap to train on."""
    buckets: int = 2
    """The most padded lengths that videos are grouped into. Each costs one compilation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "sentences_per_video", "text_variants", "stretch", "crop", "buckets", low=1)
        check_range(self, "reword", "shift", high=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GrounderData(DataConfig):
    """Where the data is, and how training examples are drawn from it. Files are looked up under `root`."""

    times: bool = True
    """Off, only the order of each video's sentences is used, and the last checkpoint is kept."""
    sentences_per_video: int = 4
    """How many of a video's sentences one example holds, at most."""
    questions_per_video: int = 2
    """How many yes/no questions it holds."""
    paragraphs: float = 0.5
    """The chance that an example's sentences are given in order, as a paragraph."""
    text_variants: int = 1
    """How many rewordings, false sentences and sub-questions are made of each training sentence."""
    reword: float = 0.2
    """The chance that a sentence is shown reworded."""
    shift: float = 0.25
    """The chance that an example has one event swapped to another time."""
    stretch: float = 1.25
    """Videos are played up to this many times faster or slower."""
    fill: float = 0.03
    """The chance that an example shows one event and nothing else, so that it fills the video."""
    crop: int | None = 160
    """An example shows at most this many rows of its video, which makes long videos cheap to train on."""
    buckets: int = 1
    """The most padded lengths that videos are grouped into. Each costs one compilation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "questions_per_video", low=1)
        check_range(self, "paragraphs", "fill", high=1)
