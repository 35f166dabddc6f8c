"""Questions and answers to tune a Video-LLM on: from TimeIT and VTune files, or made from annotations."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tcjax.data import probes
from tcjax.data.annotations import Annotations, file_and_split, instructions, read_annotations
from tcjax.data.annotations.queries import TRAIN, VALIDATION
from tcjax.data.annotations.spreadsheet import content_of
from tcjax.errors import InputError
from tcjax.io import fields, files
from tcjax.media.listing import list_videos
from tcjax.settings import check_range
from tcjax.timeline.questions import grounding_prompt

_logger = logging.getLogger(__name__)


class Pair(NamedTuple):
    video: str
    question: str
    answer: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairsConfig:
    """Where the videos and the pairs are. Files are looked up under `root`, then in the working directory."""

    root: Path | None = None
    """A folder with the annotation files and the videos."""
    videos: Path = Path()
    """The folder of the video files, which may lie in subfolders. By default, `root` itself."""
    train: tuple[Path, ...] = (Path("train.json"),)
    """TimeIT or VTune files, or plain annotations, from which pairs are made."""
    validation: Path | None = None
    """Pairs that pick the best checkpoint. Without them it is the last."""
    evaluation: Path | None = None
    """What `eval.py --run` scores."""
    leave_out: tuple[Path, ...] = ()
    """Annotation files whose videos are left out of training."""
    verification: bool = True
    """Whether plain annotations also give VTune's yes/no pairs, beside the grounding ones."""
    text_tokens: int = 512
    """An example is a video with as many of its pairs as fit into this many tokens, and at least one."""

    def __post_init__(self) -> None:
        check_range(self, "text_tokens")

    def located(self, path: Path) -> Path:
        if self.root is None:
            raise InputError("this recipe needs --data.root, the folder with the annotations and videos")
        if not self.root.is_dir():
            raise InputError(f"{self.root}: data.root is not a folder")
        return path if path.exists() and not (self.root / path).exists() else self.root / path

    def absolute(self) -> "PairsConfig":
        """With the paths that scoring uses made independent of the working directory."""
        root, videos = self.located(Path()).resolve(), self.located(self.videos).resolve()
        evaluation = self.evaluation and self.located(self.evaluation).resolve()
        return dataclasses.replace(self, root=root, videos=videos, evaluation=evaluation)


class PairSplits(NamedTuple):
    train: list[Pair]
    validation: list[Pair]
    videos: dict[str, Path]


def read_pair_splits(config: PairsConfig, duration_of: Callable[[Path], float], seed: int) -> PairSplits:
    """The pairs, with every video's file known to exist. `duration_of` measures a video file."""
    folder = config.located(config.videos)
    videos = list_videos(folder)
    left_out = {v for file in config.leave_out for v in read_annotations(config.located(file)).by_video()}

    def kept(path: Path, named: Sequence[str], without: set[str]) -> set[str]:
        if dropped := without.intersection(named):
            _logger.info("%s: left out %d of %d videos", path, len(dropped), len(set(named)))
        if missing := sorted(set(named) - without - videos.keys()):
            raise InputError(f"{path}: {folder} has no video for {fields.some(missing)}")
        return set(named) - without

    def read(path: Path, without: set[str], split: str) -> list[Pair]:
        if (pairs := _read_instructions(path)) is not None:
            wanted = kept(path, [pair.video for pair in pairs], without)
            return [pair for pair in pairs if pair.video in wanted]
        annotations = read_annotations(path).in_default_split(split)
        wanted = kept(path, list(annotations.by_video()), without)
        queries = [query for query in annotations.queries if query.video in wanted]
        measured = {video: duration_of(videos[video]) for video in wanted - annotations.durations.keys()}
        annotations = dataclasses.replace(annotations, queries=queries).with_durations(measured)
        return made_pairs(annotations, seed, verification=config.verification)

    train = [pair for file in config.train for pair in read(config.located(file), left_out, TRAIN)]
    if not train:
        raise InputError(f"{', '.join(map(str, config.train)) or 'data.train'}: no pair is left to train on")
    validation = read(config.located(config.validation), set(), VALIDATION) if config.validation else []
    if config.validation and not validation:
        raise InputError(f"{config.validation}: no sentence has a span, so it cannot validate")
    if shared := {pair.video for pair in train} & {pair.video for pair in validation}:
        _logger.warning("%s: %d validation videos are also training videos", config.validation, len(shared))
    return PairSplits(train, validation, {pair.video: videos[pair.video] for pair in train + validation})


def made_pairs(annotations: Annotations, seed: int, *, verification: bool = True) -> list[Pair]:
    """VTune's kinds of pair, from the annotated sentences alone."""
    durations, queries = annotations.durations, annotations.queries
    if unusable := sum(not any(probes.within(w, durations[q.video]) for w in q.windows) for q in queries):
        _logger.warning("%s: %d sentences have no span in their video: left out", annotations.path, unusable)
    if overruns := sum(query.overruns(durations[query.video]) for query in queries):
        _logger.warning("%s: %d spans overrun their video: clipped to it", annotations.path, overruns)
    records = (("", record) for record in probes.vtune_records(annotations, seed))
    grounding = {grounding_prompt(query.sentence) for query in queries}
    pairs = map(Pair._make, instructions.pairs(records))
    return [pair for pair in pairs if verification or pair.question in grounding]


def _read_instructions(path: Path) -> list[Pair] | None:
    """The pairs of a TimeIT or VTune file; None for another kind of file."""
    file, _ = file_and_split(path)
    content = content_of(files.read_bytes(file), file)
    if not (isinstance(content, str) and files.is_json(content)):
        return None
    with fields.at(path):
        records = list(files.objects(files.json_records(content)))
        return (
            list(map(Pair._make, instructions.pairs(records))) if records and "QA" in records[0][1] else None
        )
