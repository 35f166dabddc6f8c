"""Runs a model over a file of annotations, one video at a time."""

import dataclasses
import functools
import hashlib
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from tcjax.data.annotations import Annotations, Query
from tcjax.data.cuts import with_cuts
from tcjax.data.features import Features
from tcjax.evaluation.asking import ask
from tcjax.evaluation.formats.prediction_file import write_predictions
from tcjax.evaluation.journal import Journal, from_entry, package_digest, to_entry
from tcjax.evaluation.prediction import Prediction, Predictions
from tcjax.evaluation.video_folder import VideoFolder
from tcjax.io import digests
from tcjax.io.fields import some
from tcjax.io.storage import is_remote
from tcjax.runtime import cache_folder
from tcjax.timeline import Model, Video
from tcjax.timeline.prompts import Prompts

Source = Features | VideoFolder

_logger = logging.getLogger(__name__)


class Peers(Protocol):
    """The processes that share an evaluation, as `tcjax.training.hosts` knows them."""

    def is_first(self) -> bool: ...

    def my_share(self, items: Sequence[str]) -> Sequence[str]: ...

    def gather(self, value: Any) -> list[Any]: ...


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What a model is asked.

    Attributes:
        features: Where the videos come from. Left out, a model gets only their ids and durations.
        seed: Decides which verification questions are negated.
        order: Whether the event-order questions are asked as well.
        allow_missing: Whether videos that cannot be had count as misses, instead of being an error.
    """

    annotations: Annotations
    features: Source | None = None
    seed: int = 0
    order: bool = False
    allow_missing: bool = False

    @functools.cached_property
    def source(self) -> Source | None:
        """The videos as the annotations know them."""
        return self.features and with_cuts(self.features, self.annotations.cuts)

    def run(
        self,
        model: Model,
        *,
        save_to: Path | None = None,
        model_id: str = "",
        model_code: str = "",
        resume_anyway: bool = False,
        trained_on: frozenset[str] = frozenset(),
        track: Callable[[Sequence[str]], Iterable[str]] = iter,
        peers: Peers | None = None,
    ) -> Predictions:
        """Asks the model about every video.

        Args:
            save_to: Where the predictions go. Until they are complete, they gather beside it in a `.partial`
                file, from which the same call resumes.
            model_id: Tells this model from another one, whose partial file must not be resumed.
            model_code: A digest of its source, if that is not ours.
            resume_anyway: Go on even if that or our own source has changed since that file was begun.
            trained_on: The videos that the model trained on.
            track: Wraps the videos that are left, to show progress.
            peers: Other processes that make this call. Each asks about its own videos, all return all the
                predictions, and only the first writes.
        """
        by_video, videos = self.annotations.by_video(), self.available_videos()
        writes = peers is None or peers.is_first()
        journal = None
        if save_to and writes:
            journal = Journal(
                _partial(save_to),
                self._identity(model_id, videos),
                package_digest() + model_code,
                resume_anyway,
            )
        done = journal.start() if journal else {}
        if peers:
            for entry in peers.gather([to_entry(by_video[video], done[video]) for video in done])[0]:
                done |= from_entry(entry)
        left = [video for video in videos if video not in done]
        for video, answers in self._answers(model, left, track, peers):
            done[video] = answers
            if journal:
                journal.add(by_video[video], answers)

        remaining = {video: iter(done.get(video, ())) for video in by_video}
        items = [next(remaining[query.video], None) for query in self.annotations.queries]
        if self.order and not any(item and item.order for item in items):
            _logger.warning("%s: no two events are in an order to ask about", self.annotations.path)
        prompts = getattr(model, "prompts", None)
        predictions = Predictions(
            self.annotations, items, trained_on, prompts if isinstance(prompts, Prompts) else None
        )
        if save_to and journal:
            write_predictions(save_to, predictions)
            journal.path.unlink()
        return predictions

    def video(self, video_id: str) -> Video:
        """A video as the model receives it."""
        duration = self.annotations.durations.get(video_id)
        if self.source is None:
            return Video(video_id, duration or math.nan)
        return self.source.video(video_id, duration)

    def _answers(
        self,
        model: Model,
        videos: Sequence[str],
        track: Callable[[Sequence[str]], Iterable[str]],
        peers: Peers | None,
    ) -> Iterator[tuple[str, Sequence[Prediction]]]:
        """With peers, in rounds of one video each, so that what is finished can be saved as it comes."""
        by_video = self.annotations.by_video()
        if peers is None:
            yield from ((video, self._ask(model, video, by_video[video])) for video in track(videos))
            return
        mine = peers.my_share(videos)
        longest = max(peers.gather(mine), key=len)
        for _, video in itertools.zip_longest(track(longest), mine):
            own = to_entry(by_video[video], self._ask(model, video, by_video[video])) if video else None
            for entry in filter(None, peers.gather(own)):
                yield from from_entry(entry).items()

    def _ask(self, model: Model, video_id: str, queries: Sequence[Query]) -> list[Prediction]:
        video, duration = self.video(video_id), self.annotations.durations.get(video_id)
        # Only highlight detection uses relevance, and for long videos it would dwarf all else.
        relevance = self.annotations.format == "Moment-DETR"
        return ask(model, video, queries, duration, seed=self.seed, order=self.order, relevance=relevance)

    def available_videos(self) -> list[str]:
        """The annotated videos, less those that are missing if that is allowed."""
        videos = list(self.annotations.by_video())
        if self.source is None or not (missing := self.source.missing(videos)):
            return videos
        if not self.allow_missing or len(missing) == len(videos):
            self.source.require(videos)
        _logger.warning(
            "%d of %d videos have no %s and count as misses: %s",
            len(missing),
            len(videos),
            "features" if isinstance(self.features, Features) else "readable file",
            some(missing),
        )
        absent = set(missing)
        return [video for video in videos if video not in absent]

    def _identity(self, model_id: str, videos: Sequence[str]) -> dict[str, Any]:
        digest = hashlib.sha256()
        for query in self.annotations.queries:
            digest.update(ascii((query, self.annotations.durations.get(query.video))).encode())
        return {
            "model": model_id,
            "annotations": digest.hexdigest(),
            "features": self.source and [self.source.fingerprint(videos), self.source.clip_seconds],
            "seed": self.seed,
            "order option": self.order,
        }


def _partial(save_to: Path) -> Path:
    if is_remote(save_to):  # an object cannot be appended to
        save_to = cache_folder() / "evaluations" / digests.digest(str(save_to))
    return save_to.with_name(f"{save_to.name}.partial")
