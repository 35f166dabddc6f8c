"""Finds a data set's files and divides its videos between training and validation."""

import dataclasses
import logging
import re
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

from tcjax.data import shapes
from tcjax.data.annotations import Annotations, read_annotations, read_durations
from tcjax.data.config import DataFiles
from tcjax.data.features import Features
from tcjax.data.storage import absolute, is_remote, located, storage_errors
from tcjax.errors import InputError

_logger = logging.getLogger(__name__)

_SUFFIXES = {".json", ".jsonl", ".txt", ".csv", ".tsv"}
_VALIDATION = {"val", "valid", "validation", "dev"}
_CON = {"con", "consistency"}
_CHARADES_DURATIONS = "Charades_v1_*.csv"  # named for the splits, but not annotations

_Files = TypeVar("_Files", bound=DataFiles)


@dataclasses.dataclass(frozen=True)
class Splits:
    train: Annotations
    validation: Annotations | None
    features: Features


def read_splits(config: DataFiles, *, timed: bool = True) -> Splits:
    """The training and validation annotations, with every video's features known to exist.

    Args:
        timed: Whether a file is of no use without spans.
    """
    root = _root(config)
    train = _read(_train_file(config), config, timed)
    left_out = [_under(root, file) for file in config.leave_out]
    if config.leave_out_evaluation and (evaluation := evaluation_file(config)) != train.path:
        left_out.append(evaluation)
    for other in left_out:
        train = _leave_out(train, other)

    validation: Annotations | None
    if not config.always_hold_out and (file := _validation_file(config)):
        validation = _read(file, config, timed)
        if shared := len(train.by_video().keys() & validation.by_video().keys()):
            _logger.warning("%s: %d validation videos are also training videos", file, shared)
    else:
        train, validation = _hold_out(train, config.held_out)

    features = Features(feature_paths(config), clip_seconds=config.clip_seconds)
    features.require([*train.by_video(), *(validation.by_video() if validation else ())])
    return Splits(train, validation, features)


def feature_paths(config: DataFiles) -> list[Path]:
    return [_under(_root(config), path) for path in config.features]


def evaluation_file(config: DataFiles) -> Path:
    """The annotations that a run is scored on by default."""
    root = _root(config)
    if config.evaluation:
        return _under(root, config.evaluation)
    tests = _named(root, {"test"}, con=True) or _named(root, {"test"})
    return tests[0] if tests else _validation_file(config) or _train_file(config)


def absolute_paths(config: _Files) -> _Files:
    """`config` with the paths that scoring uses made independent of the working directory."""
    if config.root is None:
        return config
    return dataclasses.replace(
        config,
        root=absolute(config.root),
        features=tuple(map(absolute, feature_paths(config))),
        evaluation=absolute(evaluation_file(config)),
    )


def _root(config: DataFiles) -> Path:
    if config.root is None:
        if not config.synthetic_videos:
            raise InputError("this recipe needs --data.root, the folder with the annotations and features")
        return shapes.data_set(config.synthetic_videos)
    with storage_errors(config.root):
        if not located(config.root).is_dir():
            raise InputError(f"{located(config.root)}: data.root is not a folder")
    return config.root


def _under(root: Path, path: Path) -> Path:
    """`path` within the root or, where only that exists, from the working directory."""
    elsewhere = is_remote(path) or (path.exists() and not located(root / path).exists())
    return path if elsewhere else root / path


def _train_file(config: DataFiles) -> Path:
    root = _root(config)
    if file := _under(root, config.train) if config.train else _only(root, {"train"}, "train"):
        return file
    raise InputError(f'{root}: no annotation file has "train" in its name; name one with --data.train')


def _validation_file(config: DataFiles) -> Path | None:
    root = _root(config)
    return _under(root, config.validation) if config.validation else _only(root, _VALIDATION, "validation")


def _named(root: Path, wanted: set[str], *, con: bool = False) -> list[Path]:
    """The annotation files whose name has one of the `wanted` words, and does or does not mark it as CON."""
    files = sorted(root / entry.name for entry in located(root).iterdir())
    files = [file for file in files if not file.match(_CHARADES_DURATIONS)]
    words = {file: set(re.findall("[a-z]+", file.stem.lower())) for file in files}
    return [
        file
        for file, name in words.items()
        if file.suffix.lower() in _SUFFIXES and name & wanted and bool(name & _CON) == con
    ]


def _only(root: Path, wanted: set[str], option: str) -> Path | None:
    files = _named(root, wanted)
    if len(files) > 1:
        names = " and ".join(file.name for file in files)
        raise InputError(f"{root}: {names} could each be the {option} file; choose with --data.{option}")
    return files[0] if files else None


def _read(file: Path, config: DataFiles, timed: bool) -> Annotations:
    annotations = read_annotations(file)
    if timed and not any(query.windows for query in annotations.queries):
        raise InputError(f"{file}: no sentence has a span, so it can neither train nor validate")
    if config.durations is None:
        return annotations
    return annotations.with_durations(read_durations(_under(_root(config), config.durations)))


def _keep(annotations: Annotations, videos: Collection[str]) -> Annotations:
    queries = [query for query in annotations.queries if query.video in videos]
    return dataclasses.replace(annotations, queries=queries)


def _leave_out(train: Annotations, file: Path) -> Annotations:
    videos = train.by_video().keys()
    kept = videos - read_annotations(file).by_video().keys()
    if not kept:
        raise InputError(f"{file}: leaving out its videos leaves nothing of {train.path} to train on")
    _logger.info("Left out %d of %d training videos: they are in %s", len(videos - kept), len(videos), file)
    return _keep(train, kept)


def _hold_out(train: Annotations, share: float) -> tuple[Annotations, Annotations | None]:
    """Picks by a hash of the video's id, so that every seed and file order validates on the same videos."""
    videos = sorted(train.by_video(), key=lambda video: zlib.crc32(video.encode()))
    count = round(share * len(videos))
    if not 0 < count < len(videos):
        _logger.warning("There is no validation data, so the last checkpoint counts as the best")
        return train, None
    _logger.info("Holding out %d of %d training videos for validation", count, len(videos))
    return _keep(train, set(videos[count:])), _keep(train, set(videos[:count]))
