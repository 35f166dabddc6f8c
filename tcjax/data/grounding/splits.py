"""Finds a data set's files and divides its videos between training and validation."""

import contextlib
import dataclasses
import itertools
import logging
import statistics
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeVar

from tcjax.data import data_folder
from tcjax.data.annotations import Annotations, file_and_split, read_annotations, read_durations
from tcjax.data.annotations.queries import TEST, TRAIN, VALIDATION
from tcjax.data.annotations.times import Hints
from tcjax.data.cuts import with_cuts
from tcjax.data.features import Features
from tcjax.data.grounding.config import DataFiles
from tcjax.data.synthetic import shapes
from tcjax.errors import InputError
from tcjax.io.storage import absolute, is_remote, located, storage_errors

_logger = logging.getLogger(__name__)

_RATE_SAMPLE = 30  # videos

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
    if config.leave_out_evaluation and (test := evaluation_file(config)) not in (
        train.path,
        _validation_file(config),
    ):
        left_out.append(test)
    for other in left_out:
        train = _leave_out(train, read_labels(other, config))

    validation: Annotations | None
    if file := validation_file(config):
        validation = _read(file, config, timed)
        if shared := len(train.by_video().keys() & validation.by_video().keys()):
            _logger.warning("%s: %d validation videos are also training videos", file, shared)
    else:
        train, validation = _hold_out(train, config.held_out)

    features = Features(feature_paths(config), clip_seconds=config.clip_seconds)
    features = with_cuts(features, {**train.cuts, **(validation.cuts if validation else {})})
    features.require([*train.by_video(), *(validation.by_video() if validation else ())])
    _check_rate(train, features, root)
    return Splits(train, validation, features)


def feature_paths(config: DataFiles) -> list[Path]:
    return [_under(_root(config), path) for path in config.features]


def evaluation_file(config: DataFiles) -> Path:
    """The annotations that a run is scored on by default."""
    root = _root(config)
    if config.evaluation:
        return _part(file := _under(root, config.evaluation), TEST, config) or file
    tests = data_folder.named(root, TEST, con=True) or data_folder.named(root, TEST)
    if len(tests) > 1:  # CON's repository holds the files of two data sets
        own = data_folder.words(_train_file(config)) - {TRAIN}
        tests = [file for file in tests if data_folder.words(file) & own] or tests
    if test := _only([file for file in tests if _is_labelled(file, config)], "evaluation"):
        return test
    train, numbered = _train_file(config), _numbered_validation(config)
    found = (_part(file_and_split(train)[0], TEST, config), *numbered[1:], _validation_file(config), *tests)
    return next(filter(None, found), train)


def choosing_file(config: DataFiles) -> Path:
    """What variants of a recipe are compared on: validation data, in CON's form if there is such a file."""
    named = [] if config.validation else data_folder.named(_root(config), VALIDATION, con=True)
    return named[0] if len(named) == 1 else _validation_file(config) or evaluation_file(config)


def validation_file(config: DataFiles) -> Path | None:
    """The annotations that choose the checkpoint; None if training videos are held out for that."""
    return None if config.always_hold_out else _validation_file(config)


def hints(config: object) -> Hints:
    """What a recipe's `[data]` section, of any kind, says about how to read annotations."""
    if not isinstance(config, DataFiles):
        return Hints()
    file = config.durations and _under(_root(config), config.durations)
    time_format = None if config.time_format == "auto" else config.time_format
    return Hints(read_durations(file, time_format=time_format) if file else {}, time_format)


def read_labels(file: Path, config: object) -> Annotations:
    known = hints(config)
    return read_annotations(file, durations=known.durations, time_format=known.time_format)


def absolute_paths(config: _Files) -> _Files:
    """`config` with the paths that scoring uses made independent of the working directory."""
    if config.root is None:
        return config
    return dataclasses.replace(
        config,
        root=absolute(config.root),
        features=tuple(map(absolute, feature_paths(config))),
        evaluation=absolute(evaluation_file(config)),
        durations=config.durations and absolute(_under(config.root, config.durations)),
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
    file = path if is_remote(path) else file_and_split(path)[0]
    elsewhere = is_remote(path) or (file.exists() and not located(root / file).exists())
    return path if elsewhere else root / path


def _train_file(config: DataFiles) -> Path:
    root = _root(config)
    if file := _under(root, config.train) if config.train else _only(data_folder.named(root, TRAIN), "train"):
        return _part(file, TRAIN, config) or file
    divided, candidates = [], data_folder.annotation_files(root)
    for file in candidates:
        with contextlib.suppress(*[InputError] * (len(candidates) > 1)):  # it may be any other table
            divided.append(_part(file, TRAIN, config))
    if part := _only(list(filter(None, divided)), "train"):
        return part
    raise InputError(
        f'{root}: no annotation file has "train" in its name, or in a column "split"; '
        "name one with --data.train"
    )


def _validation_file(config: DataFiles) -> Path | None:
    root = _root(config)
    if config.validation:
        return _part(file := _under(root, config.validation), VALIDATION, config) or file
    named = _numbered_validation(config)[:1] or data_folder.named(root, VALIDATION)
    return _only(named, "validation") or _part(file_and_split(_train_file(config))[0], VALIDATION, config)


def _numbered_validation(config: DataFiles) -> list[Path]:
    """ActivityNet Captions' two files, of which by custom the first validates and the second tests."""
    files = data_folder.named(_root(config), VALIDATION)
    is_pair = [file.stem.lower() for file in files] == ["val_1", "val_2"]
    return files if is_pair and config.validation in (None, Path(files[0].name)) else []


def _part(file: Path, split: str, config: DataFiles) -> Path | None:
    """`FILE#SPLIT`, if this is a table that a `split` column divides."""
    if file.suffix.lower() not in data_folder.TABLES or not located(file).exists():
        return None
    return Path(f"{file}#{split}") if split in read_labels(file, config).splits else None


def _is_labelled(file: Path, config: DataFiles) -> bool:
    """A fault in the file shows when it is scored."""
    with contextlib.suppress(InputError):
        return any(query.windows for query in read_labels(file, config).queries)
    return True


def _only(files: Sequence[Path], option: str) -> Path | None:
    if len(files) > 1:
        root, names = files[0].parent, " and ".join(file.name for file in files)
        raise InputError(f"{root}: {names} could each be the {option} file; choose with --data.{option}")
    return files[0] if files else None


def _read(file: Path, config: DataFiles, timed: bool) -> Annotations:
    annotations = read_labels(file, config)
    if timed and not any(query.windows for query in annotations.queries):
        raise InputError(f"{file}: no sentence has a span, so it can neither train nor validate")
    return annotations


def _check_rate(train: Annotations, features: Features, root: Path) -> None:
    """Annotations without durations cannot contradict the rate, but other files and the labels can."""
    videos = {video: own for video, own in train.by_video().items() if video not in train.durations}
    if not videos or not features.clip_seconds:
        return
    others = [file for file in data_folder.annotation_files(root) if file.suffix.lower().startswith(".json")]
    stated = data_folder.stated_durations([*others, *data_folder.duration_files(root)])
    known = (video for video in stated if video in videos or not features.missing([video]))
    faults, checked = [], list(itertools.islice(known, _RATE_SAMPLE))
    for video in checked:
        try:
            features.video(video, stated[video])
        except InputError as fault:
            faults.append(fault)
    if 2 * len(faults) > len(checked):
        raise faults[0]
    reaches = [
        max(ends) / features.video(video).duration
        for video, own in itertools.islice(videos.items(), _RATE_SAMPLE)
        if (ends := [window.end for query in own for window in query.windows])
    ]
    if (
        not checked
        and reaches
        and (statistics.median(reaches) > 1.25 or (len(reaches) > 9 and max(reaches) < 0.55))
    ):
        _logger.warning(
            "%s: with rows of %g s, the labels reach up to %.0f%% of their videos; check data.clip_seconds, "
            "or give data.durations",
            *(train.path, features.clip_seconds, 100 * max(reaches)),
        )


def _keep(annotations: Annotations, videos: Collection[str]) -> Annotations:
    queries = [query for query in annotations.queries if query.video in videos]
    return dataclasses.replace(annotations, queries=queries)


def _leave_out(train: Annotations, other: Annotations) -> Annotations:
    videos, file = train.by_video().keys(), other.path
    kept = videos - other.by_video().keys()
    if not kept:
        raise InputError(f"{file}: leaving out its videos leaves nothing of {train.path} to train on")
    if len(kept) < len(videos):
        _logger.info(
            "Left out %d of %d training videos: they are in %s", len(videos - kept), len(videos), file
        )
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
