"""Annotations and their videos, as a user names them, and what any number of systems answer on them."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tcjax import __version__
from tcjax.data.annotations import Annotations, file_and_split, read_annotations, read_durations
from tcjax.data.annotations.queries import TEST, VALIDATION
from tcjax.data.annotations.times import Hints, TimeFormat
from tcjax.data.features import Features
from tcjax.data.grounding.splits import hints as recipe_hints
from tcjax.data.prompt_files import read_prompts
from tcjax.errors import InputError
from tcjax.evaluation.formats.prediction_file import PredictionFile, write_predictions
from tcjax.evaluation.prediction import CON_THRESHOLD, Predictions
from tcjax.evaluation.remote import RemoteModel, check_holds_no_answers
from tcjax.evaluation.running import Evaluation, Peers, Source, Track
from tcjax.evaluation.scores import breakdown
from tcjax.evaluation.systems import Standings, System, located
from tcjax.evaluation.tasks import TASKS, measure
from tcjax.evaluation.video_folder import VideoFolder
from tcjax.io import files
from tcjax.io.fields import some
from tcjax.loading.loaded import LoadedModel
from tcjax.loading.options import recorded
from tcjax.settings import check_range
from tcjax.timeline.prompts import Prompts

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Answers:
    """The files that answer exported questions, of all rounds, and the `prompts` that they were worded by."""

    paths: Sequence[Path] = ()
    prompts: str | Path | None = None


Contender = Path | Answers | LoadedModel | Callable[[], LoadedModel]
"""A file of predictions, answers, or a model. Models that are given as functions load one at a time."""


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """What `tcjax eval` and `tcjax analyze` do, from Python. The attributes are their options.

    A run supplies the `annotations`, `features` and `videos` that are left out.
    """

    annotations: Path | Annotations | None = None
    _: dataclasses.KW_ONLY
    split: str | None = None
    durations: Sequence[Path] = ()
    time_format: TimeFormat | None = None
    features: Sequence[Path] | None = None
    videos: Path | None = None
    clip_seconds: float | None = None
    allow_missing: bool = False
    seed: int = 0
    order: bool = False
    iou_threshold: float = CON_THRESHOLD
    probe_all: bool = False

    def __post_init__(self) -> None:
        check_range(self, "iou_threshold", high=1)
        if self.features and self.videos:
            raise InputError("--videos does not go with --features")

    def score(
        self,
        systems: Mapping[str, Contender],
        *,
        tasks: Sequence[str] = ("grounding",),
        by: Sequence[str] = (),
        prediction_columns: Sequence[str] = (),
        save_predictions: Path | None = None,
        resume_anyway: bool = False,
        track: Track = iter,
        peers: Peers | None = None,
    ) -> Standings:
        """Scores all on the first one's queries. `tasks` and `save_predictions` concern that one alone."""
        benchmark, hints = self, self.hints()
        if self.annotations and isinstance(next(iter(systems.values())), Path):
            benchmark = dataclasses.replace(self, annotations=(labels := self.labels()))
            hints = Hints(labels.durations, hints.time_format)
        # A fault in a file shows before the work.
        paths = {name: path for name, path in systems.items() if isinstance(path, Path)}
        opened = {name: PredictionFile(path, prediction_columns, hints) for name, path in paths.items()}
        if prediction_columns and not any(file.has_columns for file in opened.values()):
            raise InputError(f"--prediction-columns: no file has {some(list(prediction_columns))}")
        for system in list(systems.values())[1:]:
            if callable(system):  # and so does a model that cannot be loaded
                system()
        scored: dict[str, System] = {}
        for name, system in systems.items():
            if isinstance(system, Path):
                scored[name] = benchmark.read(opened[name])
            elif isinstance(system, Answers):
                scored[name] = benchmark._answered(system, save_predictions)
            else:
                model = system if isinstance(system, LoadedModel) else system()
                shared = {"trained_on": model.trained_on, "track": track, "peers": peers}
                saving = {"save_to": save_predictions, "resume_anyway": resume_anyway}
                scored[name] = benchmark._asked(model, tasks, by, shared, saving)
            benchmark = dataclasses.replace(self, annotations=next(iter(scored.values())).annotations)
            tasks, save_predictions = ("grounding",), None
        return Standings(scored, __version__, self.seed, by, self.durations)

    def export_questions(self, path: Path, answers: Answers, shifted_videos: Path | None = None) -> int:
        """Writes the questions that `answers` lacks, and returns their number."""
        with files.file_errors(path):
            check_holds_no_answers(path)
        if shifted_videos and not self.videos:
            raise InputError("--export-videos needs --videos")
        model, _ = self._replay(answers)
        model.export(path, shifted_videos)
        return len(model.unanswered)

    def hints(self, own: Hints | None = None) -> Hints:
        """How times are read. A run's `own` settings fill in what is left open."""
        durations = dict((own := own or Hints()).durations)
        for path in self.durations:
            durations |= read_durations(path, time_format=self.time_format)
        return Hints(durations, self.time_format or own.time_format)

    def labels(self, own: Hints | None = None, splits: Sequence[str] = (TEST, VALIDATION)) -> Annotations:
        """The queries of `split` or, in a file that a `split` column divides, of the first of `splits`."""
        if self.annotations is None:
            raise InputError("--annotations is needed")
        if isinstance(self.annotations, Annotations):
            return self.annotations
        hints, path = self.hints(own), Path(self.annotations)
        path = file_and_split(path)[0] if self.split else path
        whole = read_annotations(path, durations=hints.durations, time_format=hints.time_format)
        return whole.to_score(self.split, splits)

    def read(self, file: PredictionFile) -> System:
        found = file.against(self.labels() if self.annotations else None, self.split)
        found = dataclasses.replace(found, iou_threshold=self.iou_threshold)
        return System(found.annotations, found, {"predictions": located(file.path), "sha256": file.sha256})

    def evaluation(self, model: LoadedModel | None = None) -> Evaluation:
        """With the videos as `model` needs them. Every one is known to be there, unless that is waived."""
        filled, hints, run = self, None, model and model.run
        if model and model.code is None and not (run or self.annotations):
            raise InputError(f"{model.name} has no evaluation data of its own; name some with --annotations")
        if run and not (self.annotations and (self.features or self.videos)):
            own = run.recipe.evaluation_data()
            filled = dataclasses.replace(self, annotations=self.annotations or own.annotations)
            if not (self.features or self.videos):
                filled = dataclasses.replace(
                    filled, features=own.features, videos=None if own.features else own.videos
                )
        try:
            hints = recipe_hints(getattr(run.recipe, "data", None)) if run else None
        except InputError as error:  # the run may have come from another machine
            _logger.warning("%s; going on without the run's data.durations", error)
        protocol = self.seed, self.order, self.allow_missing, self.iou_threshold, self.probe_all
        evaluation = Evaluation(filled.labels(hints), filled.source(model), *protocol)
        if evaluation.source and not self.allow_missing:
            try:
                evaluation.source.require(evaluation.annotations.by_video())
            except InputError as error:
                raise InputError(f"{error}; --allow-missing counts them as misses") from None
        return evaluation

    def source(self, model: LoadedModel | None = None) -> Source | None:
        """A user's own model gets whatever is named, which may be nothing."""
        if model is None or model.code is not None:
            if self.features:
                return Features(self.features, clip_seconds=self.clip_seconds)
            return VideoFolder(Path(self.videos)) if self.videos else None
        if (kind := model.features) and self.features:
            rate = kind.clip_seconds if self.clip_seconds is None else self.clip_seconds
            features = Features(self.features, clip_seconds=rate)
            kind.check(features.width, features.encoder)
            return features
        if not self.videos:
            raise InputError(
                f"{model.name} needs --videos" + (" or --features" if kind else ", not features")
            )
        return VideoFolder(Path(self.videos), model.video, kind.clip_seconds if kind else None)

    def _asked(
        self, model: LoadedModel, tasks: Sequence[str], by: Sequence[str], shared: Any, saving: Any
    ) -> System:
        evaluation, origin, predictions, measured = self.evaluation(model), model.origin(), None, None
        for column in by:  # a slip in a name shows before the work
            breakdown.groups(evaluation.annotations, column)
        if others := [task for task in TASKS if task in tasks]:  # first, as a model may not suit them
            measured = measure(others, model.model, evaluation, seed=self.seed, **shared)
        if "grounding" in tasks:
            identity = {"model_id": origin["fingerprint"], "model_code": model.code or ""}
            predictions = evaluation.run(model.model, **identity, **saving, **shared)
        return System(evaluation.annotations, predictions, origin, measured)

    def _answered(self, answers: Answers, save_to: Path | None) -> System:
        model, predictions = self._replay(answers)
        if model.unanswered:
            _logger.warning(
                "%d questions have no answer and count as misses; add --export-questions FILE to get them",
                len(model.unanswered),
            )
        if save_to:
            write_predictions(save_to, predictions)
        origin = {"answers": list(map(located, answers.paths))}
        return System(predictions.annotations, predictions, origin | recorded(prompts=answers.prompts))

    def _replay(self, answers: Answers) -> tuple[RemoteModel, Predictions]:
        model = RemoteModel(
            answers.paths, read_prompts(answers.prompts, Prompts()) if answers.prompts else None
        )
        predictions = self.evaluation().run(model)
        model.check_answers_were_used()
        return model, predictions
