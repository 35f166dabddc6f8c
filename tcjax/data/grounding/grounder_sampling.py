"""Draws an example for the grounder: a video, some sentences to find, and made-up questions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from tcjax.data.grounding.augmentation import (
    Window,
    cropped,
    filled,
    jitter,
    pick,
    resample,
    shift_first,
    touches,
)
from tcjax.data.grounding.config import GrounderData
from tcjax.data.grounding.corpus import Corpus, Event
from tcjax.data.grounding.example import GrounderExample, covered, pad_rows
from tcjax.data.grounding.variants import content_words
from tcjax.timeline import iou

_NONE, _NO_WINDOWS = np.zeros(2), np.zeros((0, 2))
_TRIES = 8  # at finding a wrong span or a wrong sentence; a video may have none

# After VTune. The first two kinds are true, and the others false.
_KINDS = ["true"] * 6 + ["part"] * 2 + ["other part", "word", "span", "span"] + ["absent"] * 3


class _Text(NamedTuple):
    text: str
    windows: Float[np.ndarray, "windows 2"] = _NO_WINDOWS
    span: Window = _NONE
    absent: bool = False
    asked: Window = _NONE
    answer: bool = False


class GrounderSampler:
    """A pure function from a video's index and a random generator to a `GrounderExample`."""

    def __init__(self, corpus: Corpus, config: GrounderData) -> None:
        self._corpus, self._config = corpus, config
        self._sentences = list(corpus.variants)
        typical = np.percentile([len(timeline.events) for timeline in corpus.timelines], 75, method="higher")
        self._count = min(config.sentences_per_video, int(typical))

    def __call__(self, index: int, rng: np.random.Generator, *, length: int) -> GrounderExample:
        """An example of video `index`, padded to `length` clips."""
        config, rows, timeline = self._config, self._corpus.clips(index), self._corpus.timelines[index]
        events = [timeline.events[position] for position in rng.permutation(len(timeline.events))]
        if timeline.timed and rng.random() < config.fill:
            rows, events = filled(rows, events, min(length, len(rows)), rng)
        elif timeline.timed and rng.random() < config.shift:
            rows, events = shift_first(rows, events, rng)
        total = max(1, round(len(rows) * config.stretch ** rng.uniform(-1, 1)))
        total = total if len(rows) > length else min(total, length)
        rows, whole = resample(rows, events, total)
        rows, events, start = cropped(rows, whole, length, rng) if total > length else (rows, whole, 0)
        shown = np.array([start, start + len(rows)])
        seen = {event.sentence for event in whole if touches(event.windows, shown)}
        cut_off = [event.sentence for event in whole if event.sentence not in seen]

        # Sentences that overlap have no order, so all but one of them follow the paragraph.
        as_paragraph, chosen = rng.random() < config.paragraphs, events[: self._count]
        if as_paragraph or not timeline.timed:
            chosen = _run_around(events, self._count, rng)
        chain, others = list[_Text](), list[_Text]()
        for text in (self._sentence(event, rng) for event in chosen):
            overlaps = timeline.timed and any(touches(earlier.span[None], text.span) for earlier in chain)
            (others if overlaps else chain).append(text)
        texts = sorted(chain, key=lambda text: text.span.sum()) + others
        ordered = len(chain) if len(chain) > 1 and as_paragraph else 0
        known, asked_of = {event.sentence for event in timeline.events}, events if timeline.timed else chosen
        while len(texts) < self._count + config.questions_per_video:
            texts.append(self._question(pick(asked_of, rng), asked_of, known, cut_off, len(rows), rng))
        about = np.full(len(texts), -1, np.int32)
        if not timeline.timed:
            spans = [text.span for text in texts[: len(chain)]]
            about[len(chain) :] = [iou(text.asked, spans).argmax() for text in texts[len(chain) :]]

        features, mask = pad_rows([rows], 1, length)
        return GrounderExample(
            features[0],
            mask[0],
            extent=np.array([-start, total - start], np.float32),
            timed=np.asarray(timeline.timed),
            about=about,
            tokens=np.stack([self._corpus.tokens(text.text) for text in texts]),
            asked=np.array([text.asked for text in texts], np.float32),
            ordered=np.asarray(ordered, np.int32),
            events=np.asarray(len(chain), np.int32),
            spans=np.array([text.span for text in texts], np.float32),
            inside=np.array([covered(text.windows, length) for text in texts], np.float32),
            absent=np.array([text.absent for text in texts]),
            answers=np.array([text.answer for text in texts]),
            video=np.asarray(index, np.int32),
        )

    def _wording(self, sentence: str, rng: np.random.Generator) -> str:
        reworded = self._corpus.variants[sentence].reworded
        return pick(reworded, rng) if reworded and rng.random() < self._config.reword else sentence

    def _sentence(self, event: Event, rng: np.random.Generator) -> _Text:
        span = event.windows[rng.integers(len(event.windows))]
        return _Text(self._wording(event.sentence, rng), event.windows, span)

    def _question(
        self,
        event: Event,
        events: Sequence[Event],
        known: set[str],
        cut_off: Sequence[str],
        clips: int,
        rng: np.random.Generator,
    ) -> _Text:
        """A question about `event`. It is true where the video allows no false one of the kind drawn."""
        true, own, kind = self._sentence(event, rng), self._corpus.variants[event.sentence], pick(_KINDS, rng)
        span = jitter(true.span, clips, rng)
        if kind == "part" and own.questions:
            return _Text(pick(own.questions, rng), asked=span, answer=True)
        if kind == "word" and own.corrupted:
            return _Text(pick(own.corrupted, rng), asked=span)
        if kind == "absent" and cut_off and rng.random() < 0.5:
            return _Text(self._wording(pick(cut_off, rng), rng), absent=True, asked=span)
        for _ in range(_TRIES):
            other = self._corpus.variants[pick(self._sentences, rng)]
            if kind == "span":
                anywhere = span - span[0] + rng.random() * max(clips - span[1] + span[0], 0)
                wrong = jitter(pick(events, rng).windows[0], clips, rng) if rng.random() < 0.7 else anywhere
                if not touches(event.windows, wrong):
                    return true._replace(asked=wrong)
            if kind == "absent" and other.sentence not in known:
                return _Text(self._wording(other.sentence, rng), absent=True, asked=span)
            if kind == "other part" and other.parts:
                choice = rng.integers(len(other.parts))
                there = " ".join(e.sentence for e in events if touches(e.windows, span))
                if content_words(other.parts[choice]) - content_words(there):
                    return _Text(other.questions[choice], asked=span)
        return true._replace(asked=span, answer=True)


def _run_around(events: Sequence[Event], count: int, rng: np.random.Generator) -> list[Event]:
    """Some that follow one another, as a paragraph's neighbours do, with the first of `events` among them."""
    order = np.argsort([event.windows[0].sum() for event in events], kind="stable")
    first = np.clip(order.argmin() - rng.integers(count), 0, max(len(events) - count, 0))
    return [events[position] for position in order[first : first + count]]
