"""Grounding without generation: spans are read off where a few heads look, less where they look anyway."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from tcjax.data.annotations import Query
from tcjax.decoding.curves import curve_moments
from tcjax.errors import InputError
from tcjax.evaluation import asking
from tcjax.evaluation.analysis import measures
from tcjax.evaluation.analysis.sources import checked_attention
from tcjax.io import fields, files
from tcjax.timeline import Attention, Grounding, Moment, Question, Verdict, Video

EMPTY_QUERIES = (
    "something",
    "a video",
    "a person is doing something",
    "someone is talking about something in a place",
)
"""They say next to nothing, so what they draw on average is the video's own pull on each head."""
HEADS = 6
"""How many heads are chosen."""

Gains = Float[np.ndarray, "layers heads times"]

_VERSION_KEY, _VERSION = "tcjax_heads", 1
_MOMENTS = 10
# Attention piles up on an event's first frames, so it is compared by its square root, and a span reaches
# down almost to the mean. These choices and those above are from SmolVLM2 on joined tuning clips.
_LEVEL = 0.1


@dataclasses.dataclass(frozen=True)
class HeadChoice:
    """The `(layer, head)` of each head to read, best first, in a model whose `shape` is `(layers, heads)`."""

    shape: tuple[int, ...]
    heads: tuple[tuple[int, ...], ...]
    source: str = "the heads"

    @classmethod
    def read(cls, path: Path) -> "HeadChoice":
        content, pair = files.read_text(path), fields.list_of(fields.index)
        with fields.at(path):
            entry = files.json_record(content)
            if _VERSION_KEY not in entry:
                raise InputError("not a choice of heads; `tcjax analyze --save-heads FILE` writes one")
            files.check_version(entry, _VERSION_KEY, _VERSION)
            shape = fields.required(entry, "shape", pair)
            heads = fields.required(entry, "heads", fields.list_of(pair))
            if {len(place) for place in (shape, *heads)} != {2} or not (
                heads and np.less(heads, shape).all()
            ):
                raise InputError("expected 'heads' to list [layer, head] pairs, from 0 and within 'shape'")
        return cls(shape, heads, str(path))

    def write(self, path: Path) -> None:
        files.write_text(
            path, files.json_lines([{_VERSION_KEY: _VERSION, "shape": self.shape, "heads": self.heads}])
        )


@dataclasses.dataclass(frozen=True)
class AttentionReader:
    """A model that grounds by another's `attend`, and leaves yes/no questions to it.

    Attributes:
        choice: Left out, each sentence is read from the heads in which it attends most to the video.
    """

    model: Any
    choice: HeadChoice | None = None

    def ground(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        found = _with_gains(self.model, video, sentences)
        return [Grounding(_moments(self._curve(own, gains), own.times)) for own, gains in found]

    def verify(self, video: Video, questions: Sequence[Question]) -> Sequence[Verdict]:
        return self.model.verify(video, questions)

    @property
    def reads_swap(self) -> bool:
        return getattr(self.model, "reads_swap", False)

    @property
    def fingerprint(self) -> str:
        heads = json.dumps(self.choice and self.choice.heads, separators=(",", ":"))
        return f"{getattr(self.model, 'fingerprint', '')} attention:{heads}"

    def _curve(self, attention: Attention, gains: Gains) -> Float[np.ndarray, " times"]:
        if self.choice is None:
            return gains[measures.key_heads(measures.cross_modal_scores(attention.weights))].mean(0)
        if gains.shape[:2] != self.choice.shape:
            raise InputError(
                f"{self.choice.source}: chosen for a model with (layers, heads) = {self.choice.shape}, "
                f"and this one has {gains.shape[:2]}"
            )
        return gains[*np.transpose(self.choice.heads)].mean(0)


def choose_heads(model: Any, labelled: Iterable[tuple[Video, Sequence[Query]]]) -> HeadChoice:
    """The heads in which a sentence draws the most attention into its true span, beyond an empty query's."""
    inside = []
    for video, queries in labelled:
        queries = [query for query in queries if query.windows and not query.is_reversed]
        found = _with_gains(model, video, [query.sentence for query in queries])
        for query, (own, gains) in zip(queries, found, strict=True):
            covered = measures.coverage(own.times, query.windows)
            inside.append(gains @ (covered - covered.mean()))
    means = np.mean(inside, axis=0)
    best = sorted(np.ndindex(means.shape), key=lambda place: -means[place])
    return HeadChoice(means.shape, tuple(best[:HEADS]))


def _with_gains(model: Any, video: Video, sentences: Sequence[str]) -> list[tuple[Attention, Gains]]:
    """Each sentence's attention, and how far it exceeds the empty queries': 0 if a head ignores the video."""
    asked = [*sentences, *EMPTY_QUERIES]
    results = model.attend(video, asked)
    with fields.at(f"video {fields.quote(video.id)}: the model's `attend`"):
        asking.check_results(results, Attention, len(asked))
        attentions = [checked_attention(result.weights, result.times) for result in results]
    roots = np.sqrt([measures.over_time(each.weights) for each in attentions])
    own, empty = np.split(roots, [len(sentences)])
    return list(zip(attentions[: len(own)], np.nan_to_num(own - empty.mean(0)), strict=True))


def _moments(curve: Float[np.ndarray, " times"], times: Float[np.ndarray, "times 2"]) -> list[Moment]:
    in_timestamps = itertools.islice(curve_moments(curve, Video("", len(curve)), _LEVEL), _MOMENTS)
    return [
        Moment(float(times[round(first), 0]), float(times[round(last) - 1, 1]), score)
        for first, last, score in in_timestamps
    ]
