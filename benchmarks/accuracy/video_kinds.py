"""Kinds of video with known events, made from the rows of natural videos and of captioned clips."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.joined_clips import Clip, join
from benchmarks.accuracy.zero_shot import Bench
from tcjax.timeline import Span, Video

Random = np.random.Generator


class Sample(NamedTuple):
    """A video, its events, and the group (such as an actor) that a fit either sees whole or not at all."""

    video: Video
    events: list[tuple[str, Span]]
    group: str = ""


def _sample(rows: np.ndarray, like: Video, events: list[tuple[str, Span]], group: str = "") -> Sample:
    video = dataclasses.replace(like, features=rows, duration=len(rows) * like.row_seconds)
    return Sample(dataclasses.replace(video, clip_seconds=like.row_seconds), events, group)


def _shaken(rows: np.ndarray, rng: Random) -> np.ndarray:
    """With as much noise as a steady scene has, so that no two rows are equal."""
    return rows + rng.standard_normal(rows.shape, np.float32) * (0.03 / rows.shape[1]) ** 0.5


def _one_event(sample: Sample, rng: Random) -> tuple[str, float, float]:
    """Its sentence, and its span in rows."""
    sentence, span = sample.events[rng.integers(len(sample.events))]
    return sentence, *np.divide(span, sample.video.row_seconds)


def _moved(sentence: str, start: float, end: float, by: int, video: Video) -> tuple[str, Span]:
    return sentence, Span((start + by) * video.row_seconds, (end + by) * video.row_seconds)


def cut(natural: Sequence[Sample], rng: Random) -> Iterator[Sample]:
    """Each event in 10 to 15 s of its video, at a random place, where it fits."""
    for video, events, group in natural:
        for sentence, span in events:
            (start, end), size = (
                np.divide(span, video.row_seconds),
                round(rng.uniform(10, 15) / video.row_seconds),
            )
            earliest, latest = max(0, math.ceil(end) - size), min(int(start), len(video.features) - size)
            if earliest <= latest:
                first = int(rng.integers(earliest, latest + 1))
                rows = video.features[first : first + size]
                yield _sample(rows, video, [_moved(sentence, start, end, -first, video)], group)


def joined(natural: Sequence[Sample], rng: Random, count: int = 4) -> Iterator[Sample]:
    """Videos end to end, with an event of each. Its sentence may be true of the others too."""
    order = rng.permutation(len(natural))
    for chosen in order[: len(order) // count * count].reshape(-1, count):
        parts = [natural[index] for index in chosen]
        firsts = np.cumsum([0, *(len(part.video.features) for part in parts[:-1])])
        events = [_moved(*_one_event(p, rng), first, p.video) for p, first in zip(parts, firsts, strict=True)]
        yield _sample(np.concatenate([part.video.features for part in parts]), parts[0].video, events)


def lengthened(natural: Sequence[Sample], rng: Random) -> Iterator[Sample]:
    """One scene of minutes: what comes before an event, and what comes after, each runs to and fro."""
    for sample in natural:
        (sentence, start, end), rows = _one_event(sample, rng), sample.video.features
        margin = round(2 / sample.video.row_seconds)
        before, after = (
            np.resize(np.concatenate([side, side[::-1]]), (margin * rng.integers(10, 45), rows.shape[1]))
            if len(side) > 2 * margin
            else rows[:0]
            for side in (rows[: max(int(start) - margin, 0)], rows[math.ceil(end) + margin :][::-1])
        )
        event = _moved(sentence, start, end, len(before), sample.video)
        yield _sample(
            _shaken(np.concatenate([before[::-1], rows, after]), rng), sample.video, [event], sample.group
        )


def joined_clips(bench: Bench, clips: Sequence[Clip], rng: Random, count: int, repeats: int = 0) -> Sample:
    pieces = join(clips, rng, count, repeats=repeats)
    return Sample(bench.video(pieces), list(zip(pieces.sentences, pieces.spans, strict=True)))


def looped_clips(bench: Bench, clips: Sequence[Clip], rng: Random, *, noisy: bool) -> Sample:
    """One to four scenes of 2 to 150 s, each a clip or a frame over and over; `noisy` hides that."""
    parts, events, first = [], [], 0
    for index in rng.choice(len(clips), rng.choice([1, 1, 2, 3, 4]), replace=False):
        video, [(caption, _)], _ = joined_clips(bench, [clips[index]], rng, 1)
        size = round(np.exp(rng.uniform(np.log(2), np.log(150))) / video.row_seconds)
        loop = video.features[: 1 if rng.random() < 0.2 and not noisy else None]
        parts.append(np.resize(loop, (size, video.features.shape[1])))
        events.append(_moved(caption, 0, size, first, video))
        first += size
    rows = np.concatenate(parts)
    return _sample(_shaken(rows, rng) if noisy else rows, video, events)


def buried(clips: Sample, natural: Sequence[Sample], rng: Random, seconds: float) -> Sample:
    """Joined clips, followed by natural videos until `seconds` have passed. The rate is the latter's."""
    like = natural[0].video
    times = np.arange(like.row_seconds / 2, clips.video.duration, like.row_seconds)
    own = clips.video.features[
        (times / clips.video.row_seconds).astype(int).clip(max=len(clips.video.features) - 1)
    ]
    rows = np.concatenate([own, *(natural[index].video.features for index in rng.permutation(len(natural)))])
    return _sample(rows[: round(seconds / like.row_seconds)], like, clips.events)
