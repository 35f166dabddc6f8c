"""Runs the analysis over a file of annotations."""

import dataclasses
import logging
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tcjax.data.annotations import Annotations
from tcjax.data.features import Features
from tcjax.errors import InputError
from tcjax.evaluation.analysis.attention_files import FileSource
from tcjax.evaluation.analysis.comparison import EarlierAnalysis
from tcjax.evaluation.analysis.intervention import ALPHAS, sweep
from tcjax.evaluation.analysis.reading import choose_heads
from tcjax.evaluation.analysis.result import Analysis
from tcjax.evaluation.analysis.samples import Samples, Track
from tcjax.evaluation.analysis.sources import ModelSource, Source
from tcjax.evaluation.prediction import Predictions
from tcjax.evaluation.running import Evaluation
from tcjax.evaluation.video_folder import VideoFolder
from tcjax.io.fields import some
from tcjax.settings import check_range
from tcjax.timeline import AttentiveModel, Model

_logger = logging.getLogger(__name__)


def _untracked(videos: Sequence[str], stage: str) -> Sequence[str]:
    return videos


@dataclasses.dataclass(frozen=True)
class Study:
    """What is measured, and on which of the annotated videos.

    Attributes:
        top_heads: How many heads are key heads.
        alphas: The strengths of the intervention. With none, it is left out.
        order: Whether a model is asked the event-order questions.
        max_videos: Takes this many videos at random, for a slow model.
        seed: For that choice, the control's spans and the intervals.
        compare: The JSON of another model's analysis, such as this one's before tuning.
        trained_on: The videos that the model is known to have trained on.
    """

    annotations: Annotations
    top_heads: int = 32
    alphas: Sequence[float] = ALPHAS
    order: bool = True
    max_videos: int | None = None
    seed: int = 0
    compare: Path | None = None
    trained_on: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        check_range(self, "top_heads", "max_videos", low=1)
        if odd := [alpha for alpha in self.alphas if not 0 < alpha <= 1]:
            raise InputError(f"each alpha must be above 0 and at most 1, not {odd[0]}")
        if not any(query.windows for query in self.annotations.queries):
            raise InputError(
                f"{self.annotations.path}: no query is labelled, and the analysis needs true spans"
            )

    @property
    def videos(self) -> list[str]:
        videos = list(self.annotations.by_video())
        chosen = set(random.Random(self.seed).sample(sorted(videos), len(videos))[: self.max_videos])
        return [video for video in videos if video in chosen]

    def of_model(
        self, model: Model, evaluation: Evaluation, track: Track = _untracked, save_heads: Path | None = None
    ) -> Analysis:
        """`evaluation` supplies the videos. Those that it lacks are left out, if it allows that.

        `save_heads` gets the heads that find the true spans, for `tcjax.load(..., heads=FILE)`.
        """
        source = ModelSource(model, evaluation, order=self.order, redirects=bool(self.alphas))
        missing = evaluation.source.missing(self.videos) if evaluation.source else []
        if evaluation.source and not (evaluation.allow_missing and len(missing) < len(self.videos)):
            evaluation.source.require(self.videos)
        if missing:
            _logger.warning("%d videos are missing, and are left out: %s", len(missing), some(missing))
        analysis = self._of_source(source, track, frozenset(missing))
        if save_heads:
            videos, queries = track(analysis.videos, "Choosing heads"), self.annotations.by_video()
            choose_heads(model, ((source.video(video), queries[video]) for video in videos)).write(save_heads)
            _logger.info("Heads in %s; score them on other videos than these", save_heads)
        if not self.alphas:
            return analysis
        videos, alphas = track(analysis.videos, "Intervening"), sorted(set(self.alphas))
        found = sweep(
            source,
            self.annotations,
            analysis.samples,
            analysis.heads.key,
            videos,
            alphas=alphas,
            seed=self.seed,
        )
        return dataclasses.replace(analysis, intervention=found)

    def of_files(
        self, folder: Path, predictions: Predictions | None = None, track: Track = _untracked
    ) -> Analysis:
        """From another framework's attention in .npz files, which allows everything but the intervention."""
        return self._of_source(
            FileSource(folder, self.annotations, predictions.items if predictions else None), track
        )

    def _of_source(self, source: Source, track: Track, missing: frozenset[str] = frozenset()) -> Analysis:
        videos = [video for video in self.videos if video not in missing]
        if earlier := self.compare and EarlierAnalysis(self.compare):
            earlier.require_overlap(videos)
        if seen := sorted(self.trained_on.intersection(videos)):
            _logger.warning(
                "the model trained on %d of these %d videos, where its attention is sharper: %s",
                *(len(seen), len(videos), some(seen, limit=3)),
            )
        samples = Samples(source, self.annotations, track(videos, "Reading attention"))
        samples.counts["missing"] = sum(query.video in missing for query in self.annotations.queries)
        analysis = Analysis.of(samples, source, self.annotations, self.top_heads, self.seed)
        analysis = analysis.compared(earlier, source, self.seed) if earlier else analysis
        if analysis.comparison and not analysis.comparison.pairs:
            _logger.warning("%s: it has none of these queries, so there is nothing to compare", self.compare)
        return analysis


def analyze(
    model: AttentiveModel,
    annotations: Annotations,
    features: Features | None = None,
    *,
    videos: str | Path | None = None,
    top_heads: int = 32,
    alphas: Sequence[float] = ALPHAS,
    order: bool = True,
    seed: int = 0,
    compare: str | Path | None = None,
) -> dict[str, Any]:
    """Measures where a model's attention goes, and what that predicts.

    Args:
        features: Left out, the model gets videos with an id and a duration, and finds the frames itself.
        videos: In place of `features`, a folder of video files.
        top_heads: How many heads are key heads.
        alphas: The strengths of the intervention, which shows the model the true spans. Pass none to skip it.
        order: Also ask the event-order (EOJ) questions.
        seed: For the control's spans and the intervals.
        compare: A file with an earlier result, such as this model's before tuning.

    Returns:
        What `tcjax analyze --json` writes.
    """
    if features and videos:
        raise InputError("give features or videos, not both")
    evaluation = Evaluation(annotations, VideoFolder(Path(videos)) if videos else features)
    study = Study(
        annotations, top_heads, alphas, order, seed=seed, compare=Path(compare) if compare else None
    )
    return study.of_model(model, evaluation).to_json()
