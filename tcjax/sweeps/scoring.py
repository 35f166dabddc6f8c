"""Scores a sweep's runs, and keeps each score with its bootstrap draws, so that a table needs no model."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tcjax.data.annotations import Annotations, Query
from tcjax.data.annotations.queries import TEST, VALIDATION
from tcjax.data.cuts import with_cuts
from tcjax.data.features import Features
from tcjax.data.grounding import splits
from tcjax.data.grounding.config import DataFiles
from tcjax.errors import InputError
from tcjax.evaluation.running import Evaluation
from tcjax.evaluation.scores import statistics
from tcjax.evaluation.scores.scoring import tallies_of
from tcjax.evaluation.tasks import measure
from tcjax.evaluation.video_folder import VideoFolder
from tcjax.io import fields, progress, storage
from tcjax.io.digests import digest
from tcjax.io.fields import Record, required
from tcjax.sweeps.folder import Trial, read_record, write_record
from tcjax.training.run import Run
from tcjax.training.tasks import EvaluationData, Recipe

GROUNDING = "grounding"
_SEED = 0  # of the negated questions and of the resampling: one for all runs, which pairs them


class RunScores(NamedTuple):
    """One run's scores, each under the resamples of the videos, and how many of those it trained on."""

    scores: Mapping[str, float]
    draws: statistics.Draws
    trained_videos: int


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Scores the runs of one arm."""

    annotations: Annotations
    data: EvaluationData
    fingerprints: Mapping[str, str]
    tasks: Sequence[str]

    def stored(self, trial: Trial) -> RunScores | None:
        """The scores on all tasks, or None while there is work left. Stale ones are an error."""
        if not trial.is_trained():
            return None
        parts = [self._read(trial, task) for task in self.tasks if self._file(trial, task).exists()]
        if len(parts) < len(self.tasks):
            return None
        scores = {name: value for part in parts for name, value in part.scores.items()}
        draws = {name: values for part in parts for name, values in part.draws.items()}
        return RunScores(scores, draws, parts[0].trained_videos)

    def score(self, trial: Trial) -> None:
        """Does what is left of the tasks."""
        identity, run = self._identity(trial), Run.open(trial.path)
        model, seen, track = (
            run.model(),
            run.trained_videos,
            functools.partial(progress.track, description="Scoring"),
        )
        evaluation = Evaluation(self.annotations, _source(self.data, run.clip_seconds), _SEED)
        trained_videos = len(seen & {query.video for query in scored_queries(self.annotations)})
        left = [task for task in self.tasks if not self._file(trial, task).exists()]

        def save(task: str, scores: Mapping[str, float], draws: statistics.Draws) -> None:
            entry = {
                "identity": identity,
                "trained_videos": trained_videos,
                "scores": {name: float(value) for name, value in scores.items()},
                "draws": {name: [_stored(value) for value in draws[name]] for name in scores},
            }
            write_record(self._file(trial, task), entry)

        if GROUNDING in left:
            predictions = evaluation.run(
                model,
                save_to=self._file(trial, GROUNDING).with_name("predictions.jsonl"),
                model_id=run.fingerprint,
                trained_on=seen,
                track=track,
            )
            tallies, _ = tallies_of(self.annotations, predictions.filled())
            videos = [query.video for query in self.annotations.queries]
            save(GROUNDING, statistics.point_scores(tallies), statistics.resample(tallies, videos, _SEED))
        if others := [task for task in left if task != GROUNDING]:
            found = measure(others, model, evaluation, seed=_SEED, trained_on=seen, track=track)
            for task in others:
                own = {name: value for name, value in found.scores.items() if name.startswith(f"{task}/")}
                save(task, own, found.draws)

    def _file(self, trial: Trial, task: str) -> Path:
        return trial.path / "scores" / self.annotations.path.name / f"{task}.json"

    def _identity(self, trial: Trial) -> Record:
        return {"weights": trial.weights(), **self.fingerprints}

    def _read(self, trial: Trial, task: str) -> RunScores:
        file, identity = self._file(trial, task), self._identity(trial)

        def parse(entry: Record) -> RunScores:
            then = required(entry, "identity", fields.record)
            if changed := [name for name, value in identity.items() if then.get(name) != value]:
                everywhere = trial.home.parent / "*" / "seed-*" / file.parent.relative_to(trial.path)
                raise InputError(
                    f"these scores are stale, because the {' and the '.join(changed)} changed. "
                    f"Undo that, or remove {everywhere} to score the runs again"
                )
            scores, draws = (required(entry, key, fields.record) for key in ("scores", "draws"))
            return RunScores(
                {name: required(scores, name, fields.number) for name in scores},
                {name: required(draws, name, _draws) for name in scores},
                required(entry, "trained_videos", fields.index),
            )

        return read_record(file, parse)


def scorers(arms: Mapping[str, Recipe], tasks: Sequence[str], annotations: Path | None) -> dict[str, Scorer]:
    """A scorer for each arm, once the annotations are read and every video is known to be there.

    `annotations` replaces the recipes' own validation file, and is also looked for beside their test file.
    """
    own = {name: recipe.evaluation_data() for name, recipe in arms.items()}
    sections = [getattr(recipe, "data", None) for recipe in arms.values()]
    path, *others = dict.fromkeys(data.annotations for data in own.values())
    if not annotations and all(isinstance(data, DataFiles) for data in sections):  # test data stays unseen
        path, *others = dict.fromkeys(splits.choosing_file(data) for data in sections if data)
    if annotations:
        beside = path.parent / annotations
        path = beside if not annotations.exists() and storage.located(beside).exists() else annotations
    elif others:
        raise InputError(
            f"the arms would be scored on both {path} and {others[0]}; choose with --annotations"
        )
    if len({(data.durations, data.time_format) for data in sections if isinstance(data, DataFiles)}) > 1:
        raise InputError(
            "the arms differ in data.durations or data.time_format, so their scores cannot be paired"
        )
    labels = splits.read_labels(path, sections[0])
    labels = labels.in_default_split(TEST, VALIDATION)
    if set(tasks) != {"retrieval"} and not any(query.windows for query in labels.queries):
        raise InputError(f"{path}: no query is labelled, so there is nothing to score")
    contents = digest([(query, labels.durations.get(query.video)) for query in labels.queries])

    @functools.cache
    def fingerprints(data: EvaluationData) -> dict[str, str]:
        source = with_cuts(_source(data), labels.cuts)
        source.require(labels.by_video())
        return {"annotations": contents, "videos' contents": source.fingerprint(labels.by_video())}

    sources = {name: EvaluationData(path, tuple(data.features), data.videos) for name, data in own.items()}
    return {name: Scorer(labels, data, fingerprints(data), tasks) for name, data in sources.items()}


def _source(data: EvaluationData, clip_seconds: float | None = None) -> Features | VideoFolder:
    if data.videos and not data.features:
        return VideoFolder(data.videos)
    return Features(data.features, clip_seconds=clip_seconds)


def scored_queries(annotations: Annotations) -> Sequence[Query]:
    """The labelled ones; or all of a file without labels, which serves for retrieval alone."""
    return [query for query in annotations.queries if query.windows] or annotations.queries


def _stored(draw: float) -> float | None:
    return round(float(draw), 3) if math.isfinite(draw) else None


def _draws(value: object) -> np.ndarray:
    draws = fields.list_of(lambda item: math.nan if item is None else fields.number(item))(value)
    if len(draws) != statistics.DRAWS:
        raise InputError(f"expected {statistics.DRAWS:,} draws, found {len(draws):,}")
    return np.array(draws)
