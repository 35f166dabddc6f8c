"""Moves, stretches and crops a training video together with its events. Time is in clips."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from jaxtyping import Float

from tcjax.data.grounding.corpus import Event
from tcjax.data.grounding.example import Rows
from tcjax.timeline import Span, Video, iou

_T = TypeVar("_T")
Window = Float[np.ndarray, "2"]


def pick(options: Sequence[_T], rng: np.random.Generator) -> _T:
    return options[int(rng.integers(len(options)))]


def touches(windows: Float[np.ndarray, "windows 2"], span: Window | Span) -> bool:
    """Whether `span` shares over a fifth of the shorter one with any window; annotated ends are loose."""
    a, b = float(span[0]), float(span[1])  # there are few windows, and an example asks a hundred times
    return any(min(end, b) - max(start, a) > 0.2 * min(end - start, b - a) for start, end in windows.tolist())


def jitter(window: Window, clips: int, rng: np.random.Generator) -> Window:
    """A span that a model might give for `window`, and that would count as right."""
    span = np.clip(window + rng.normal(0, 0.2 * (window[1] - window[0]), 2), 0, clips)
    return span if iou(span, window) >= 0.5 else window


def shift_first(rows: Rows, events: Sequence[Event], rng: np.random.Generator) -> tuple[Rows, list[Event]]:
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
    intact = [e for e in others if not (touches(e.windows, source) or touches(e.windows, target))]
    return np.asarray(moved.features), [Event(first.sentence, first.windows + offset), *intact]


def filled(
    rows: Rows, events: Sequence[Event], most: int, rng: np.random.Generator
) -> tuple[Rows, list[Event]]:
    """A window of the first event and nothing else, made to last up to `most` rows."""
    start, end = pick(events[0].windows.tolist(), rng)
    own = rows[min(round(start), len(rows) - 1) : max(round(end), round(start) + 1)]
    whole = Event(events[0].sentence, np.array([[0.0, len(own)]]))
    return resample(own, [whole], math.ceil(most ** rng.random()))


def resample(rows: Rows, events: Sequence[Event], clips: int) -> tuple[Rows, list[Event]]:
    scale = clips / len(rows)
    nearest = ((np.arange(clips) + 0.5) / scale).astype(int)
    return rows[nearest], [Event(event.sentence, event.windows * scale) for event in events]


def cropped(
    rows: Rows, events: Sequence[Event], clips: int, rng: np.random.Generator
) -> tuple[Rows, list[Event], int]:
    """A stretch around the first event, and its start. Another event stays if half of a window of it does."""
    begin, end = events[0].windows[0]
    earliest, latest = sorted([math.ceil(end - clips), math.floor(begin)])
    start = int(np.clip(rng.integers(earliest, latest + 1), 0, len(rows) - clips))
    kept: list[Event] = []
    for event in events:
        shown = (event.windows - start).clip(0, clips)
        share = np.diff(shown)[:, 0] / np.diff(event.windows)[:, 0]
        if not kept or share.max() >= 0.5:
            kept.append(Event(event.sentence, shown[share > 0]))
    return rows[start : start + clips], kept, start
