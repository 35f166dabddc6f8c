"""Finds sentences in one video with any model, and lists each occurrence with what matched there."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tcjax.errors import InputError
from tcjax.loading import LoadedModel
from tcjax.media.timed_text import read_cues
from tcjax.models.zero_shot.model import ZeroShot
from tcjax.models.zero_shot.speech import Speech, topic, with_speech
from tcjax.timeline import Grounding, Moment, Span, Video
from tcjax.timeline.occurrences import better_reading, occurrences, overlap, overlapping, texts_to_ground
from tcjax.timeline.time_words import Event, Reading, events

_logger = logging.getLogger(__name__)


class Hit(NamedTuple):
    """An occurrence. Its score is the probability, if the model has one. `said` is the speech there."""

    moment: Moment
    seen: bool = True
    said: str = ""


class Answer(NamedTuple):
    """`reading` shows how time words were taken, if there were any."""

    sentence: str
    grounding: Grounding
    hits: Sequence[Hit]
    reading: str | None = None


def open_speech(video: Video, subtitles: Path | None = None) -> Speech | None:
    """From the file that is named, or else from what the video has. Only a named file must be readable."""
    if subtitles:
        return Speech(read_cues(subtitles, may_be_damaged=True), video.duration, subtitles)
    if video.path is None:
        return None
    from tcjax.media.subtitles import find_cues

    try:
        cues, file = find_cues(video.path)
    except InputError as error:
        _logger.warning("%s; speech is not searched", error)
        return None
    return Speech(cues, video.duration, file) if cues else None


@dataclasses.dataclass(frozen=True)
class Finder:
    """All times are on the clock of the whole video.

    Attributes:
        window: The only stretch that the model sees, if not all.
        literal: Whether the zero-shot model takes time words as any others. Other models always do.
    """

    model: LoadedModel
    video: Video
    speech: Speech | None = None
    window: Span | None = None
    literal: bool = False

    def ground(self, sentences: Sequence[str]) -> list[Answer]:
        self.model.check_sentences(sentences)
        zero_shot = self.model.model if isinstance(self.model.model, ZeroShot) else None
        as_they_stand = self.literal or not zero_shot
        texts = list(dict.fromkeys(sentences)) if as_they_stand else texts_to_ground(sentences)
        ground = zero_shot.ground_literally if zero_shot else self.model.ground
        seen = dict(zip(texts, map(self._restored, ground(self._visible, texts)), strict=True))
        shown = {text: occurrences(seen[text]) for text in texts}
        heard = {text: self._within(self.speech.find(text)) if self.speech else [] for text in texts}
        joined = {text: with_speech(text, seen[text], heard[text]) for text in texts}
        # Time words count and order what is seen. A mention is an event only where nothing is.
        parts = {text: seen[text] if shown[text] and topic(text) == text else joined[text] for text in texts}

        def scenes() -> list[Span]:
            found = Grounding([Moment(*span) for span in self.model.scenes(self._visible)])
            return [moment.span for moment in self._restored(found).moments]

        def hit(moment: Moment, texts: Sequence[str]) -> Hit:
            words = [words for text in texts for words in overlapping(heard[text], moment)]
            said = " ".join(map(self.speech.said, words)) if self.speech else ""
            return Hit(moment, not said or any(overlapping(shown[text], moment) for text in texts), said)

        def answer(sentence: str) -> Answer:
            reading: Reading = Event(sentence)
            grounding = joined[sentence]
            if not as_they_stand:
                reading, grounding = better_reading(sentence, grounding, parts, scenes)
            hits = [hit(moment, events(reading)) for moment in occurrences(grounding)]
            return Answer(sentence, grounding, hits, None if isinstance(reading, Event) else str(reading))

        return list(map(answer, sentences))

    def align(self, steps: Sequence[str]) -> list[Answer]:
        """Steps are looked for in the picture alone."""
        found = map(self._restored, self.model.align(self._visible, steps))
        return [
            Answer(step, grounding, [Hit(moment) for moment in occurrences(grounding)])
            for step, grounding in zip(steps, found, strict=True)
        ]

    @property
    def _rows(self) -> range:
        assert self.window is not None
        if self.video.features is None:
            raise InputError(f"{self.model.name} reads the whole video, so it takes no --from or --to")
        count, (start, end) = len(self.video.features), np.divide(self.window, self.video.row_seconds)
        return range(min(int(start), count - 1), min(math.ceil(end), count))

    @property
    def _visible(self) -> Video:
        if self.window is None:
            return self.video
        rows, seconds = self._rows, self.video.row_seconds
        duration = min(rows.stop * seconds, self.video.duration) - rows.start * seconds
        features = np.asarray(self.video.features)[rows.start : rows.stop]
        return dataclasses.replace(self.video, duration=duration, features=features, clip_seconds=seconds)

    def _restored(self, grounding: Grounding) -> Grounding:
        """From the clock of what the model saw to that of the video."""
        if self.window is None:
            return grounding
        rows, relevance = self._rows, grounding.relevance
        offset = rows.start * self.video.row_seconds
        spans = [np.clip(np.add(moment.span, offset), *self.window).tolist() for moment in grounding.moments]
        moments = [
            Moment(start, end, m.score) for (start, end), m in zip(spans, grounding.moments, strict=True)
        ]
        if relevance is not None:
            relevance = np.pad(relevance, (rows.start, len(np.asarray(self.video.features)) - rows.stop))
        return dataclasses.replace(grounding, moments=moments, relevance=relevance)

    def _within(self, moments: Sequence[Moment]) -> list[Moment]:
        start, end = window = self.window or Span(0, self.video.duration)
        return [Moment(max(m.start, start), min(m.end, end), m.score) for m in moments if overlap(m, window)]
