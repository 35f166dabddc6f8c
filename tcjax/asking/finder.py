"""Finds sentences in one video with any model, and lists each occurrence with what matched there."""

import dataclasses
import functools
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tcjax.errors import InputError
from tcjax.loading import LoadedModel
from tcjax.media.timed_text import read_cues
from tcjax.models.zero_shot.joining import with_speech, with_spoken_steps
from tcjax.models.zero_shot.model import ZeroShot
from tcjax.models.zero_shot.speech import Speech
from tcjax.models.zero_shot.words import stems, topic
from tcjax.timeline import EventQuestion, Grounding, Moment, Span, Verdict, Video
from tcjax.timeline.occurrences import better_reading, occurrences, overlapping, texts_to_ground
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


def open_speech(video: Video, subtitles: str | Path | None = None) -> Speech | None:
    """From the file that is named, or else from what the video has. Only a named file must be readable."""
    if subtitles:
        return Speech(read_cues(subtitles, may_be_damaged=True), video.duration, Path(subtitles))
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
    """Asks a model about one video and its speech. All times are on the clock of the whole video.

    Attributes:
        video: As `model.video` makes it.
        speech: From `open_speech`.
        window: The only stretch that the model sees, if not all.
        literal: Whether the zero-shot model takes time words as any others. Other models always do.
    """

    model: LoadedModel
    video: Video
    speech: Speech | None = None
    window: Span | None = None
    literal: bool = False

    def ground(self, sentences: Sequence[str]) -> list[Answer]:
        """Every occurrence of each sentence."""
        self.model.check_sentences(sentences)
        video, speech, zero_shot = self._visible, self._audible, self._zero_shot
        as_they_stand = self.literal or not zero_shot
        texts = list(dict.fromkeys(sentences)) if as_they_stand else texts_to_ground(sentences)
        ground = (
            functools.partial(zero_shot.ground_literally, speech=speech) if zero_shot else self.model.ground
        )
        seen = parts = dict(zip(texts, _inside(video, ground(video, texts)), strict=True))
        if speech:  # Time words count and order what is seen. A mention is an event only where nothing is.
            unseen = [text for text in texts if not seen[text].present or topic(text) != text]
            parts = seen | {text: with_speech(text, seen[text], speech.mentions(text)) for text in unseen}

        def answer(sentence: str) -> Answer:
            reading: Reading = Event(sentence)
            found = seen[sentence]
            if speech:  # Beside what is seen, a mention elsewhere is no more than its cue.
                heard = speech.mentions(sentence) if found.present else speech.ground(sentence)
                found = with_speech(sentence, found, heard)
            if not as_they_stand:
                reading, found = better_reading(sentence, found, parts, lambda: self.model.scenes(video))
            own = events(reading)
            shown = [occurrences(seen[text]) for text in own]
            hits = [
                self._hit(m, own, any(overlapping(each, m) for each in shown)) for m in occurrences(found)
            ]
            return Answer(
                sentence, self._restored(found), hits, None if isinstance(reading, Event) else str(reading)
            )

        return list(map(answer, sentences))

    def align(self, steps: Sequence[str]) -> list[Answer]:
        """A span for each step, in order and without overlap."""
        self.model.check_sentences(steps)
        video, speech, zero_shot = self._visible, self._audible, self._zero_shot
        if speech and zero_shot:
            found = zero_shot.align(video, steps, speech)
            questions = map(EventQuestion, steps, (step.moments[0].span for step in found))
            seen = [bool(verdict.yes) for verdict in zero_shot.verify(video, list(questions))]
        else:
            found = _inside(video, self.model.align(video, steps))
            seen = [step.present for step in found]
            found = with_spoken_steps(steps, found, speech) if speech else found
        return [
            Answer(step, self._restored(own), [self._hit(m, [step], is_seen) for m in occurrences(own)])
            for step, own, is_seen in zip(steps, found, seen, strict=True)
        ]

    def verify(self, sentence: str) -> tuple[Verdict, str]:
        """Whether the sentence is seen within the window or spoken of there; and what is said of it there.

        A single word may be a stray one. It overrules the picture only if the sentence asks what is said.
        """
        span = self.window or Span(0.0, self.video.duration)
        [verdict] = self.model.verify(self.video, [EventQuestion(sentence, span)])
        speech = self.speech and self.speech.within(span)
        if not (speech and (heard := speech.mentions(sentence)).present):
            return verdict, ""
        counts = len(stems(sentence)) > 1 or topic(sentence) != sentence
        if counts and heard.moments[0].score > (verdict.probability or bool(verdict.yes)):
            verdict = dataclasses.replace(verdict, yes=True, probability=heard.probability)
        return verdict, speech.said([sentence], heard.moments[0].span)

    def _hit(self, moment: Moment, texts: Sequence[str], seen: bool) -> Hit:
        said = self._audible.said(texts, moment.span) if self._audible else ""
        return Hit(self._restored(Grounding([moment])).moments[0], seen or not said, said)

    @property
    def _zero_shot(self) -> ZeroShot | None:
        return self.model.model if isinstance(self.model.model, ZeroShot) else None

    @functools.cached_property
    def _audible(self) -> Speech | None:
        """On the clock of what the model sees."""
        if not (self.speech and self.speech.cues):
            return None
        if self.window is None:
            return self.speech
        start = self._rows.start * self.video.row_seconds
        return self.speech.within(Span(start, start + self._visible.duration))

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


def _inside(video: Video, groundings: Sequence[Grounding]) -> list[Grounding]:
    """A model that answers in words may name times that the video does not have, or a reversed span."""

    def kept(moments: Sequence[Moment]) -> list[Moment]:
        real = (m for m in moments if m.start <= m.end and m.end >= 0 and m.start < video.duration)
        return [Moment(max(m.start, 0.0), min(m.end, video.duration), m.score) for m in real]

    return [dataclasses.replace(grounding, moments=kept(grounding.moments)) for grounding in groundings]
