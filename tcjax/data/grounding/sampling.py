"""Draws a training example: a video, some of its sentences, and made-up yes/no questions, after VTune.

`Sampler` does the drawing. A subclass says how often each kind of question comes, and lays out the arrays.
"""

from collections.abc import Sequence
from typing import ClassVar, Generic, NamedTuple, TypeVar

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
from tcjax.data.grounding.config import DataConfig, GrounderData
from tcjax.data.grounding.corpus import Corpus, Event
from tcjax.data.grounding.example import Example, GrounderExample, Rows, covered, pad_rows
from tcjax.data.grounding.variants import content_words
from tcjax.timeline import iou

_NONE, _NO_WINDOWS = np.zeros(2), np.zeros((0, 2))
_TRIES = 8  # at finding a wrong span or a wrong sentence; a video may have none

_Config = TypeVar("_Config", bound=DataConfig)


class _View(NamedTuple):
    """A video as an example shows it, with its events in random order.

    Attributes:
        extent: The start and the end of the whole video, counted from the first of `rows`.
        known: The sentences that happen anywhere in the video.
        cut_off: Those that the crop leaves out.
    """

    rows: Rows
    events: Sequence[Event]
    extent: tuple[int, int]
    known: set[str]
    cut_off: Sequence[str]


class _Text(NamedTuple):
    """A sentence to find at `span`, which is one of its `windows`; or a question about the span `asked`."""

    text: str
    windows: Float[np.ndarray, "windows 2"] = _NO_WINDOWS
    span: Window = _NONE
    absent: bool = False
    asked: Window = _NONE
    answer: bool = False


class Sampler(Generic[_Config]):
    """A pure function from a video's index and a random generator to an example of `length` clips.

    Attributes:
        kinds: Of question, each repeated by its weight. Yes: "true" is the sentence, and "part" asks about a
            few of its words. No: "other part" asks about another sentence's, "word" has one word exchanged,
            "span" names the wrong time, "sentence" does not happen at that time, and "absent" never does.
        own_spans: The share of wrong spans that belong to another event of the video.
        own_sentences: The same for wrong sentences.
    """

    kinds: ClassVar[Sequence[str]]
    own_spans: ClassVar[float]
    own_sentences: ClassVar[float] = 0.0

    def __init__(self, corpus: Corpus, config: _Config) -> None:
        self._corpus, self._config, self._sentences = corpus, config, list(corpus.variants)

    def _view(self, index: int, rng: np.random.Generator, length: int, fill: float = 0.0) -> _View:
        config, rows, timeline = self._config, self._corpus.clips(index), self._corpus.timelines[index]
        events = [timeline.events[position] for position in rng.permutation(len(timeline.events))]
        most = min(length, config.crop or length)
        if timeline.timed and rng.random() < fill:
            rows, events = filled(rows, events, min(most, len(rows)), rng)
        elif timeline.timed and rng.random() < config.shift:
            rows, events = shift_first(rows, events, rng)
        total = max(1, round(len(rows) * config.stretch ** rng.uniform(-1, 1)))
        total = total if len(rows) > most else min(total, most)
        rows, whole = resample(rows, events, total)
        rows, events, start = cropped(rows, whole, most, rng) if total > most else (rows, whole, 0)
        shown = np.array([start, start + len(rows)])
        seen = {event.sentence for event in whole if touches(event.windows, shown)}
        cut_off = [event.sentence for event in whole if event.sentence not in seen]
        return _View(rows, events, (-start, total - start), {e.sentence for e in timeline.events}, cut_off)

    def _wording(self, sentence: str, rng: np.random.Generator) -> str:
        reworded = self._corpus.variants[sentence].reworded
        return pick(reworded, rng) if reworded and rng.random() < self._config.reword else sentence

    def _sentence(self, event: Event, rng: np.random.Generator) -> _Text:
        span = event.windows[rng.integers(len(event.windows))]
        return _Text(self._wording(event.sentence, rng), event.windows, span)

    def _question(self, event: Event, view: _View, rng: np.random.Generator) -> _Text:
        """A question about `event`. It is true where the video allows no false one of the kind drawn."""
        variants, events, clips = self._corpus.variants, view.events, len(view.rows)
        true, own, kind = self._sentence(event, rng), variants[event.sentence], pick(self.kinds, rng)
        span = jitter(true.span, clips, rng)
        if kind == "part" and own.questions:
            return _Text(pick(own.questions, rng), asked=span, answer=True)
        if kind == "word" and own.corrupted:
            return _Text(pick(own.corrupted, rng), asked=span)
        if kind == "absent" and view.cut_off and rng.random() < 0.5:
            return _Text(self._wording(pick(view.cut_off, rng), rng), absent=True, asked=span)
        there = [other.sentence for other in events if touches(other.windows, span)]
        for _ in range(_TRIES):
            is_own = self.own_sentences and rng.random() < self.own_sentences
            other = variants[pick(events, rng).sentence if is_own else pick(self._sentences, rng)]
            if kind == "span":
                wrong = span - span[0] + rng.random() * max(clips - span[1] + span[0], 0)
                if rng.random() < self.own_spans:
                    wrong = jitter(pick(events, rng).windows[0], clips, rng)
                if not touches(event.windows, wrong):
                    return true._replace(asked=wrong)
            if kind == "sentence" and other.sentence not in there:
                return _Text(self._wording(other.sentence, rng), asked=span)
            if kind == "absent" and other.sentence not in view.known:
                return _Text(self._wording(other.sentence, rng), absent=True, asked=span)
            if kind == "other part" and other.parts:
                choice = rng.integers(len(other.parts))
                if content_words(other.parts[choice]) - content_words(" ".join(there)):
                    return _Text(other.questions[choice], asked=span)
        return true._replace(asked=span, answer=True)


class GrounderSampler(Sampler[GrounderData]):
    kinds = ("true",) * 6 + ("part",) * 2 + ("other part", "word", "span", "span") + ("absent",) * 3
    own_spans = 0.7

    def __init__(self, corpus: Corpus, config: GrounderData) -> None:
        super().__init__(corpus, config)
        typical = np.percentile([len(timeline.events) for timeline in corpus.timelines], 75, method="higher")
        self._count = min(config.sentences_per_video, int(typical))

    def __call__(self, index: int, rng: np.random.Generator, *, length: int) -> GrounderExample:
        config, timed = self._config, self._corpus.timelines[index].timed
        view = self._view(index, rng, length, config.fill)

        # Sentences that overlap have no order, so all but one of them follow the paragraph.
        as_paragraph, chosen = rng.random() < config.paragraphs, view.events[: self._count]
        if as_paragraph or not timed:
            chosen = _run_around(view.events, self._count, rng)
        chain, others = list[_Text](), list[_Text]()
        for text in (self._sentence(event, rng) for event in chosen):
            overlaps = timed and any(touches(earlier.span[None], text.span) for earlier in chain)
            (others if overlaps else chain).append(text)
        texts = sorted(chain, key=lambda text: text.span.sum()) + others
        view = view if timed else view._replace(events=chosen)
        while len(texts) < self._count + config.questions_per_video:
            texts.append(self._question(pick(view.events, rng), view, rng))
        about = np.full(len(texts), -1, np.int32)
        if not timed:
            spans = [text.span for text in texts[: len(chain)]]
            about[len(chain) :] = [iou(text.asked, spans).argmax() for text in texts[len(chain) :]]

        (features,), (mask,) = pad_rows([view.rows], 1, length)
        return GrounderExample(
            features,
            mask,
            extent=np.array(view.extent, np.float32),
            timed=np.asarray(timed),
            about=about,
            tokens=np.stack([self._corpus.tokens(text.text) for text in texts]),
            asked=np.array([text.asked for text in texts], np.float32),
            ordered=np.asarray(len(chain) if len(chain) > 1 and as_paragraph else 0, np.int32),
            events=np.asarray(len(chain), np.int32),
            spans=np.array([text.span for text in texts], np.float32),
            inside=np.array([covered(text.windows, length) for text in texts], np.float32),
            absent=np.array([text.absent for text in texts]),
            answers=np.array([text.answer for text in texts]),
            video=np.asarray(index, np.int32),
        )


class ClosedSetSampler(Sampler[DataConfig]):
    """It asks two questions about each sentence, half of which are false."""

    kinds = ("true",) * 4 + ("part", "other part") * 2 + ("span", "sentence", "word", "word")
    own_spans = own_sentences = 0.5

    def __init__(self, corpus: Corpus, config: DataConfig) -> None:
        super().__init__(corpus, config)
        self._count = min(config.sentences_per_video, max(len(t.events) for t in corpus.timelines))
        self._max_windows = max(len(event.windows) for t in corpus.timelines for event in t.events)

    def __call__(self, index: int, rng: np.random.Generator, *, length: int) -> Example:
        view = self._view(index, rng, length)
        chosen, distinct = _in_order(view.events[: self._count])
        questions = [self._question(event, view, rng) for event in chosen * 2]
        spare = 2 * self._count - len(questions)
        (features,), (mask,) = pad_rows([view.rows], 1, length)
        windows, _ = pad_rows([event.windows for event in chosen], self._count, self._max_windows)
        return Example(
            features,
            mask,
            *self._encoded([self._wording(event.sentence, rng) for event in chosen], self._count),
            windows.astype(np.float32),
            np.asarray(distinct, np.int32),
            *self._encoded([question.text for question in questions], 2 * self._count),
            np.asarray([question.asked for question in questions] + [np.arange(2)] * spare, np.float32),
            np.asarray([question.answer for question in questions] + [False] * spare),
            np.asarray(index, np.int32),
        )

    def _encoded(self, texts: Sequence[str], count: int) -> tuple[np.ndarray, np.ndarray]:
        return pad_rows([self._corpus.tokens(text) for text in texts], count, self._corpus.max_tokens)


def _run_around(events: Sequence[Event], count: int, rng: np.random.Generator) -> list[Event]:
    """Some that follow one another, as a paragraph's neighbours do, with the first of `events` among them."""
    order = np.argsort([event.windows[0].sum() for event in events], kind="stable")
    first = np.clip(order.argmin() - rng.integers(count), 0, max(len(events) - count, 0))
    return [events[position] for position in order[first : first + count]]


def _in_order(events: Sequence[Event]) -> tuple[list[Event], int]:
    """Sorts by start, puts last the sentences that repeat an earlier one's span, and counts the others."""
    distinct: dict[tuple[float, ...], Event] = {}
    repeats = []
    for event in sorted(events, key=lambda event: tuple(event.windows[0])):
        if distinct.setdefault(tuple(event.windows[0]), event) is not event:
            repeats.append(event)
    return [*distinct.values(), *repeats], len(distinct)
