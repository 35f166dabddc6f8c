"""The training set, checked and stored so that any example can be drawn at any time."""

import collections
import dataclasses
import inspect
import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from tcjax.data.annotations import Annotations, Query
from tcjax.data.features import Features
from tcjax.data.grounding.example import Encoder, Rows
from tcjax.data.grounding.records import stored_clips, stored_rows
from tcjax.data.grounding.survey import Survey
from tcjax.data.grounding.variants import Variants, make_variants
from tcjax.errors import InputError
from tcjax.io.digests import digest, noted

_logger = logging.getLogger(__name__)

_TEXTS_PER_CALL = 1024


@dataclasses.dataclass(frozen=True)
class Event:
    """A sentence with every window in which it happens, in clips."""

    sentence: str
    windows: Float[np.ndarray, "windows 2"]


@dataclasses.dataclass(frozen=True)
class Timeline:
    """A training video, without its features.

    If it is not `timed`, only the order of its events is known: each has one window, which is a guess, and a
    sentence may come several times.
    """

    id: str
    clips: int
    events: Sequence[Event]
    timed: bool = True


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Annotations in memory; features and encoded texts on disk, behind `clips(index)` and `tokens(text)`."""

    timelines: Sequence[Timeline]
    variants: Mapping[str, Variants]
    clips: Callable[[int], Rows]
    tokens: Callable[[str], Rows]
    max_tokens: int
    feature_mean: Float[np.ndarray, " width"]
    feature_std: Float[np.ndarray, " width"]
    features_fingerprint: str

    @property
    def event_count(self) -> int:
        return sum(len(timeline.events) for timeline in self.timelines)

    def pooled(self, text: str) -> Float[np.ndarray, " token_width"]:
        """The text's mean token vector, scaled to length 1."""
        mean = self.tokens(text).mean(0, dtype=np.float32)
        return mean / np.linalg.norm(mean)


def prepare_corpus(
    annotations: Annotations,
    features: Features,
    variants: Mapping[str, Variants],
    encoder: Encoder,
    untimed: Mapping[str, Sequence[str]] | None = None,
) -> Corpus:
    """Checks every training video, so that bad data stops the run before its first step.

    Args:
        untimed: The videos whose spans are not to be read, each with its sentences in order.
    """
    by_video, timelines, notes = annotations.by_video(), [], collections.Counter[str]()
    survey = Survey(features, by_video, annotations.durations)
    read = stored_clips(survey, features.width)
    for name, queries in by_video.items():
        (clips, *times), order = survey.findings.videos[name], (untimed or {}).get(name)
        if events := _equal_parts(order, clips) if order else _events(queries, notes, clips, *times):
            timelines.append(Timeline(name, clips, events, timed=not order))
    for note, count in notes.items():
        _logger.warning("%s: %s: %d", annotations.path, note, count)
    if not timelines:
        raise InputError(
            f"{annotations.path}: no span lies within its video, so there is nothing to train on"
        )

    names = [timeline.id for timeline in timelines]
    records = np.searchsorted(np.array(list(survey.findings.videos), object), names).tolist()
    if len(names) < len(by_video):  # the others are no part of the run
        survey = Survey(features, names, annotations.durations)
    tokens, max_tokens = _store_texts(variants, encoder)
    mean, square = np.array(survey.findings.sums) / sum(timeline.clips for timeline in timelines)
    std, fingerprint = np.sqrt(np.maximum(square - mean**2, 0)), survey.findings.fingerprint
    return Corpus(timelines, variants, lambda i: read(records[i]), tokens, max_tokens, mean, std, fingerprint)


def kept_variants(sentences: Sequence[str], count: int) -> dict[str, Variants]:
    """`make_variants`, through the cache."""

    def make() -> str:
        return json.dumps([list(vars(own).values()) for own in make_variants(sentences, count).values()])

    rules = Path(inspect.getfile(make_variants)).read_bytes()
    groups = json.loads(noted("variants", digest(rules, sentences, count), make))
    return {
        own: Variants(own, *map(tuple, texts)) for own, (_, *texts) in zip(sentences, groups, strict=True)
    }


def _equal_parts(sentences: Sequence[str], clips: int) -> list[Event]:
    edges = np.linspace(0, clips, len(sentences) + 1)
    return [Event(sentence, edges[None, index : index + 2]) for index, sentence in enumerate(sentences)]


def _events(
    queries: Sequence[Query], notes: collections.Counter[str], clips: int, duration: float, row_seconds: float
) -> list[Event]:
    """Merges the repeats of a sentence, and counts in `notes` each span that is cut or left out."""
    windows, covered = collections.defaultdict(set), clips * row_seconds
    for query in queries:
        if not query.windows:
            notes["sentences without a span, left out of training"] += 1
        for start, end in query.windows:
            inside = max(start, 0), min(end, duration)
            if end <= start:
                notes["reversed or empty spans, left out of training"] += 1
            elif inside[0] >= min(inside[1], covered):
                notes["spans outside their video, left out of training"] += 1
            else:
                if inside != (start, end):
                    notes["spans that overrun their video, cut to its length for training"] += 1
                windows[query.sentence].add(inside)
    return [
        Event(sentence, np.minimum(sorted(spans), covered) / row_seconds)
        for sentence, spans in windows.items()
    ]


def _store_texts(variants: Mapping[str, Variants], encoder: Encoder) -> tuple[Callable[[str], Rows], int]:
    texts = list(dict.fromkeys(text for group in variants.values() for text in group.texts()))
    key = digest(texts, encoder.fingerprint)
    parts = [texts[start : start + _TEXTS_PER_CALL] for start in range(0, len(texts), _TEXTS_PER_CALL)]
    longest = noted(
        "lengths", key, lambda: str(max(len(ids) for part in parts for ids in encoder.tokenize(part)))
    )

    def encoded() -> Iterator[Rows]:
        _logger.info("Encoding %d sentences and variants; later runs reuse them", len(texts))
        for part in parts:
            yield from encoder.encode(part)

    read = stored_rows(f"tokens-{key}", encoded(), width=encoder.width, dtype=np.float16)
    index = {text: position for position, text in enumerate(texts)}
    return lambda text: read(index[text]), int(longest)
