"""Draws one training example: moves and stretches a video, picks sentences, and makes up questions."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from jaxtyping import Float

from tcjax.data.config import DataConfig
from tcjax.data.corpus import Corpus, Event
from tcjax.data.example import Example, Rows, pad_rows
from tcjax.data.variants import content_words
from tcjax.timeline import Span, Video, iou

_T = TypeVar("_T")
_Window = Float[np.ndarray, "2"]

_QUESTIONS_PER_SENTENCE = 2
_TRIES = 8  # at finding a wrong span or a wrong sentence; a video may have none


class Sampler:
    """A pure function from a video's index and a random generator to an `Example`."""

    def __init__(self, corpus: Corpus, config: DataConfig) -> None:
        self._corpus, self._config = corpus, config
        self._sentences = list(corpus.variants)
        self._count = min(config.sentences_per_video, max(len(t.events) for t in corpus.timelines))
        self._max_windows = max(len(event.windows) for t in corpus.timelines for event in t.events)

    def __call__(self, index: int, rng: np.random.Generator, *, length: int) -> Example:
        """An example of video `index`, padded to `length` clips."""
        rows, events = self._corpus.clips(index), self._corpus.timelines[index].events
        events = [events[position] for position in rng.permutation(len(events))]
        if rng.random() < self._config.shift:
            rows, events = _shift_first(rows, events, rng)
        speed = self._config.stretch ** rng.uniform(-1, 1)
        crop, clips = self._config.crop, max(1, round(len(rows) / speed))
        rows, events = _resample(rows, events, clips if crop else min(clips, length))
        if crop and clips > min(crop, length):
            rows, events = _crop(rows, events, min(crop, length), rng)

        chosen, distinct = _in_order(events[: self._count])
        asked = chosen * _QUESTIONS_PER_SENTENCE
        texts, spans, answers = zip(
            *(self._ask(event, events, len(rows), rng) for event in asked), strict=True
        )
        spare = _QUESTIONS_PER_SENTENCE * self._count - len(asked)

        features, clip_mask = pad_rows([rows], 1, length)
        windows, _ = pad_rows([event.windows for event in chosen], self._count, self._max_windows)
        return Example(
            features[0],
            clip_mask[0],
            *self._encoded([self._wording(event.sentence, rng) for event in chosen], self._count),
            windows.astype(np.float32),
            np.asarray(distinct, np.int32),
            *self._encoded(texts, len(texts) + spare),
            np.asarray([*spans, *[(0, 1)] * spare], np.float32),
            np.asarray([*answers, *[False] * spare]),
            np.asarray(index, np.int32),
        )

    def _encoded(self, texts: Sequence[str], count: int) -> tuple[np.ndarray, np.ndarray]:
        return pad_rows([self._corpus.tokens(text) for text in texts], count, self._corpus.max_tokens)

    def _wording(self, sentence: str, rng: np.random.Generator) -> str:
        reworded = self._corpus.variants[sentence].reworded
        return _pick(reworded, rng) if reworded and rng.random() < self._config.reword else sentence

    def _ask(
        self, event: Event, events: Sequence[Event], clips: int, rng: np.random.Generator
    ) -> tuple[str, _Window, bool]:
        """A question after VTune, with its span and answer. Half are made false, where the video allows."""
        own = self._corpus.variants[event.sentence]
        span = _jitter(event.windows[rng.integers(len(event.windows))], clips, rng)
        present = {other.sentence for other in events if _touches(other.windows, span)} | {event.sentence}
        kind = _pick(["true"] * 4 + ["part", "other part"] * 2 + ["span", "sentence", "word", "word"], rng)

        if kind == "part" and own.questions:
            return _pick(own.questions, rng), span, True
        if kind == "word" and own.corrupted:
            return _pick(own.corrupted, rng), span, False
        for _ in range(_TRIES if kind in ("span", "sentence", "other part") else 0):
            # Half of the wrong spans and sentences are true of another event in the same video.
            nearby = _pick(events, rng) if rng.random() < 0.5 else None
            if kind == "span":
                anywhere = span - span[0] + rng.random() * max(clips - span[1] + span[0], 0)
                wrong = _jitter(nearby.windows[0], clips, rng) if nearby else anywhere
                if not _touches(event.windows, wrong):
                    return self._wording(event.sentence, rng), wrong, False
                continue
            other = self._corpus.variants[nearby.sentence if nearby else _pick(self._sentences, rng)]
            if kind == "sentence" and other.sentence not in present:
                return self._wording(other.sentence, rng), span, False
            if kind == "other part" and other.parts:
                choice = rng.integers(len(other.parts))
                if content_words(other.parts[choice]) - content_words(" ".join(present)):
                    return other.questions[choice], span, False
        return self._wording(event.sentence, rng), span, True


def _pick(options: Sequence[_T], rng: np.random.Generator) -> _T:
    return options[int(rng.integers(len(options)))]


def _touches(windows: Float[np.ndarray, "windows 2"], span: _Window | Span) -> bool:
    """Whether `span` shares over a fifth of the shorter one with any window; annotated ends are loose."""
    shared = np.minimum(windows[:, 1], span[1]) - np.maximum(windows[:, 0], span[0])
    return bool(np.any(shared > 0.2 * np.minimum(windows[:, 1] - windows[:, 0], span[1] - span[0])))


def _jitter(window: _Window, clips: int, rng: np.random.Generator) -> _Window:
    """A span that a model might give for `window`, and that would count as right."""
    span = np.clip(window + rng.normal(0, 0.2 * (window[1] - window[0]), 2), 0, clips)
    return span if iou(span, window) >= 0.5 else window


def _shift_first(rows: Rows, events: Sequence[Event], rng: np.random.Generator) -> tuple[Rows, list[Event]]:
    """Swaps the first event with a stretch apart from it. Events that this cuts into leave the example."""
    first, *others = events
    start, end = first.windows[0]
    source = Span(np.floor(start), np.ceil(end))
    starts = np.arange(len(rows) - source.length + 1)
    starts = starts[np.abs(starts - source.start) >= source.length]
    if len(first.windows) > 1 or not len(starts):
        return rows, list(events)
    offset = rng.choice(starts) - source.start
    target = Span(source.start + offset, source.end + offset)
    moved = Video("", len(rows), rows).move_event(source, target)
    intact = [e for e in others if not (_touches(e.windows, source) or _touches(e.windows, target))]
    return np.asarray(moved.features), [Event(first.sentence, first.windows + offset), *intact]


def _resample(rows: Rows, events: Sequence[Event], clips: int) -> tuple[Rows, list[Event]]:
    scale = clips / len(rows)
    nearest = ((np.arange(clips) + 0.5) / scale).astype(int)
    return rows[nearest], [Event(event.sentence, event.windows * scale) for event in events]


def _crop(
    rows: Rows, events: Sequence[Event], clips: int, rng: np.random.Generator
) -> tuple[Rows, list[Event]]:
    """A stretch around the first event. Other events stay if at least half of one of their windows does."""
    begin, end = events[0].windows[0]
    earliest, latest = sorted([math.ceil(end - clips), math.floor(begin)])
    start = int(np.clip(rng.integers(earliest, latest + 1), 0, len(rows) - clips))
    kept: list[Event] = []
    for event in events:
        shown = (event.windows - start).clip(0, clips)
        share = np.diff(shown)[:, 0] / np.diff(event.windows)[:, 0]
        if not kept or share.max() >= 0.5:
            kept.append(Event(event.sentence, shown[share > 0]))
    return rows[start : start + clips], kept


def _in_order(events: Sequence[Event]) -> tuple[list[Event], int]:
    """Sorts by start, puts last the sentences that repeat an earlier one's span, and counts the others."""
    distinct: dict[tuple[float, ...], Event] = {}
    repeats = []
    for event in sorted(events, key=lambda event: tuple(event.windows[0])):
        if distinct.setdefault(tuple(event.windows[0]), event) is not event:
            repeats.append(event)
    return [*distinct.values(), *repeats], len(distinct)
