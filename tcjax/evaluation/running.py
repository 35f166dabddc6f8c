"""Runs a model over a file of annotations, one video at a time."""

import contextlib
import dataclasses
import functools
import hashlib
import logging
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from tcjax.data.annotations import Annotations
from tcjax.data.cuts import with_cuts
from tcjax.data.features import Features
from tcjax.errors import InputError
from tcjax.evaluation.asking import ask, count_questions
from tcjax.evaluation.formats.prediction_file import write_predictions
from tcjax.evaluation.journal import Journal, from_entry, package_digest, partial_file, to_entry
from tcjax.evaluation.prediction import CON_THRESHOLD, Prediction, Predictions
from tcjax.evaluation.video_folder import VideoFolder
from tcjax.io.fields import some
from tcjax.io.threads import in_threads
from tcjax.models.outside.served import ServedModel
from tcjax.settings import check_range
from tcjax.timeline import Model, Video
from tcjax.timeline.prompts import Prompts
from tcjax.timeline.replies import FAILED

Source = Features | VideoFolder
Track = Callable[[Sequence[str]], Iterable[str]]
Answers = Iterator[tuple[str, Sequence[Prediction]]]

_GIVE_UP_AFTER = 10  # videos in a row, beyond those under way, about which a server answered nothing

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
        iou_threshold: What a query's span must reach to be probed, and for its probes to be scored.
        probe_all: Whether the other queries are probed too. No score changes, but the predictions hold more.
    """

    annotations: Annotations
    features: Source | None = None
    seed: int = 0
    order: bool = False
    allow_missing: bool = False
    iou_threshold: float = CON_THRESHOLD
    probe_all: bool = False

    def __post_init__(self) -> None:
        check_range(self, "iou_threshold", high=1)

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
        track: Track = iter,
        peers: Peers | None = None,
    ) -> Predictions:
        """Asks the model about every video.

        Args:
            save_to: Where the predictions go. Until they are complete, they gather beside it in a `.partial`
                file, from which the same call resumes. A served model's gather in the cache without it.
            model_id: Tells this model from another one, whose partial file must not be resumed.
            model_code: A digest of its source, if that is not ours.
            resume_anyway: Go on even if that or our own source has changed since that file was begun.
            trained_on: The videos that the model trained on.
            track: Wraps the videos that are left, to show progress.
            peers: Other processes that make this call. Each asks about its own videos, all return all the
                predictions, and only the first writes.
        """
        by_video, videos = self.annotations.by_video(), self.available_videos()
        served, journal = _served(model), None
        if (save_to or served) and (peers is None or peers.is_first()):
            identity = self._identity(model_id + (served.fingerprint if served else ""), videos)
            code = package_digest() + model_code + (served.server.address if served else "")
            journal = Journal(partial_file(save_to, identity, code), identity, code, resume_anyway)
        done = journal.start() if journal else {}
        if peers:
            for entry in peers.gather([to_entry(by_video[video], done[video]) for video in done])[0]:
                done |= from_entry(entry)
        replies = journal.replies if journal else {}
        tried = frozenset(() if peers else replies)  # these go last, but peers must agree on the order
        left = sorted((video for video in videos if video not in done), key=tried.__contains__)
        if served and left:
            fewest, most = zip(*(count_questions(by_video[v], order=self.order) for v in left), strict=True)
            model = served.for_evaluation(sum(most if self.probe_all else fewest), sum(most), replies)
        answered = self._answers(model, left, track, peers, served.server.workers if served else 1)
        if served:
            has_answered = bool(done) or any(replies.values())
            answered = _until_hopeless(answered, served, len(videos), tried if has_answered else frozenset())
        lost = list[str]()
        for video, answers in answered:
            done[video], kept = answers, {"video": video, "replies": replies.pop(video, {})}
            lost += (own := [text for answer in answers if served for text in answer.lost_replies()])
            if journal:
                journal.add(kept if own else to_entry(by_video[video], answers))

        remaining = {video: iter(done.get(video, ())) for video in by_video}
        items = [next(remaining[query.video], None) for query in self.annotations.queries]
        if self.order and not any(item and item.order for item in items):
            _logger.warning("%s: no two events are in an order to ask about", self.annotations.path)
        prompts = getattr(model, "prompts", None)
        prompts = prompts if isinstance(prompts, Prompts) else None
        predictions = Predictions(self.annotations, items, trained_on, prompts, self.iou_threshold)
        if save_to and journal:
            write_predictions(save_to, predictions)
        if lost:
            example = textwrap.shorten(max(lost, key=lambda text: text.startswith(FAILED)), 400)
            _logger.warning(
                "Lost replies: %d, such as %s. The same command asks only for those", len(lost), example
            )
        elif journal:
            journal.path.unlink(missing_ok=True)
        return predictions

    def video(self, video_id: str) -> Video:
        """A video as the model receives it."""
        duration = self.annotations.durations.get(video_id)
        if self.source is None:
            return Video(video_id, duration or math.nan)
        return self.source.video(video_id, duration)

    def _answers(
        self, model: Model, videos: Sequence[str], track: Track, peers: Peers | None, workers: int
    ) -> Answers:
        """With peers, in rounds of one video each, so that what is finished can be saved as it comes."""
        by_video, durations = self.annotations.by_video(), self.annotations.durations
        # Only highlight detection uses relevance, and for long videos it would dwarf all else.
        settings: dict[str, Any] = {"relevance": self.annotations.format == "Moment-DETR"}
        settings |= {"seed": self.seed, "order": self.order, "threshold": self._probed_from}

        def about(video: str) -> list[Prediction]:
            return ask(model, self.video(video), by_video[video], durations.get(video), **settings)

        mine = peers.my_share(videos) if peers else videos
        with contextlib.closing(in_threads(about, mine, workers)) as answered:
            for _ in track(max(peers.gather(mine), key=len) if peers else mine):
                if peers is None:
                    yield next(answered)
                    continue
                own = next((to_entry(by_video[video], answers) for video, answers in answered), None)
                for entry in filter(None, peers.gather(own)):
                    yield from from_entry(entry).items()

    @property
    def _probed_from(self) -> float:
        return 0.0 if self.probe_all else self.iou_threshold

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
            "IoU threshold": None if self._probed_from == CON_THRESHOLD else self._probed_from,
        }


def _served(model: Any) -> ServedModel | None:
    """Through the object that `tcjax.load` gives too, which passes on its model's methods."""
    owner = getattr(getattr(model, "for_evaluation", None), "__self__", None)
    return owner if isinstance(owner, ServedModel) else None


def _until_hopeless(answered: Answers, model: ServedModel, videos: int, excused: frozenset[str]) -> Answers:
    """One video may be refused; when all are, the rest would only cost time and money."""
    in_a_row = 0
    for video, answers in answered:
        texts = [answer.grounding.text or "" for answer in answers]
        in_a_row = in_a_row + (video not in excused) if all(text.startswith(FAILED) for text in texts) else 0
        if in_a_row == min(_GIVE_UP_AFTER + model.server.workers, videos):
            raise InputError(f"no reply about {in_a_row} videos in a row:{texts[0].removeprefix(FAILED)}")
        yield video, answers
