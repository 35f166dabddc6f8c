"""A trained grounder behind the model protocol: text and seconds in, text and seconds out."""

import abc
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Bool, Float

from tcjax.data.grounding.example import Encoder, Rows, pad_rows
from tcjax.decoding.seconds import row_edges
from tcjax.models.answering import checked_rows
from tcjax.models.compiling import padded_length
from tcjax.timeline import Attention, Grounding, Intervention, OrderQuestion, Question, Verdict, Video

MOMENTS = 10
# Each further shape takes as long to trace as a hundred calls, and longer to compile.
SENTENCES_PER_CALL, _LEAST_CLIPS = 4, 64
_CALLS_PER_FETCH = 32  # bounds the results that wait on the device

Wanted = Literal["spans", "relevance", "attention"]
Results = dict[str, Any]
Call = tuple[Video, int, Results]
"""A started program: its video, its number of sentences before the padding, and its results."""


class Predictor(abc.ABC):
    """Grounds, verifies and aligns sentences in a video's features. A subclass runs one network.

    Videos go in whole. Lengths are padded to a few sizes, so compilations are few. Padding does not change
    an answer, and nor do the other sentences of a call, except in `align`.

    Args:
        width: Of a row of features.
        heads: How many layers and heads show their attention.
        rows_per_key: How many rows one key of that attention pools.
    """

    def __init__(self, encoder: Encoder, width: int, heads: tuple[int, int], rows_per_key: int = 1) -> None:
        self._encoder, self._width, self._heads, self._rows_per_key = encoder, width, heads, rows_per_key

    def ground(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        """Up to ten ranked spans for each sentence, and for each row the probability that it shows it."""
        return self._groundings(self._calls(video, sentences, "spans"))

    def ground_across_videos(self, asked: Iterable[tuple[Video, str]]) -> list[Grounding]:
        """`ground` for one sentence in each of many videos, without waiting for the device after each."""
        return self._groundings(call for video, text in asked for call in self._calls(video, [text], "spans"))

    @abc.abstractmethod
    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        """A negation flips the answer, and a question of order is answered by grounding both events."""

    @abc.abstractmethod
    def align(self, video: Video, steps: Sequence[str]) -> list[Grounding]:
        """One span for each step, in order, with background between them. A skipped step is not `present`."""

    def relevance(self, video: Video, sentences: Sequence[str]) -> Float[np.ndarray, "sentences rows"]:
        """The curves that `ground` gives, without the work of decoding spans."""
        found, rows = (
            list(each_row(self._calls(video, sentences, "relevance"))),
            len(np.asarray(video.features)),
        )
        return np.array([results["relevance"][:rows] for _, results in found], np.float32).reshape(-1, rows)

    def check_sentences(self, sentences: Sequence[str]) -> None:
        self._encoder.tokenize(sentences)

    def attend(self, video: Video, sentences: Sequence[str]) -> list[Attention]:
        """Each layer's attention from the sentence's tokens to the video."""
        found = [results for _, results in each_row(self._calls(video, sentences, "attention"))]
        times = np.lib.stride_tricks.sliding_window_view(row_edges(video, self._rows_per_key), 2)
        return [
            Attention(own["attention"][: self._heads[0], :, own["words"], : len(times)], times)
            for own in found
        ]

    def attend_order(self, video: Video, questions: Sequence[OrderQuestion]) -> list[list[Attention]]:
        """The two events of a question are grounded separately, so each attends as it does alone."""
        events = list(dict.fromkeys(sentence for q in questions for sentence in (q.first, q.second)))
        found = dict(zip(events, self.attend(video, events), strict=True))
        return [[found[question.first], found[question.second]] for question in questions]

    def ground_redirected(
        self, video: Video, sentences: Sequence[str], interventions: Sequence[Intervention]
    ) -> list[Grounding]:
        """`ground`, with one intervention for each sentence. It is for analysis, and never for scoring."""
        if len(interventions) != len(sentences):
            raise ValueError(f"got {len(interventions)} interventions for {len(sentences)} sentences")
        keys = (len(row_edges(video, self._rows_per_key)) - 1,)
        for change in interventions:
            if (found := (np.shape(change.heads), np.shape(change.target))) != (self._heads, keys):
                raise ValueError(f"expected heads of shape {self._heads} and a target of {keys}, got {found}")
        return self._groundings(self._calls(video, sentences, "spans", interventions))

    @abc.abstractmethod
    def _calls(
        self, video: Video, sentences: Sequence[str], wanted: Wanted, changes: Sequence[Intervention] = ()
    ) -> Iterator[Call]:
        """Starts the network on a few sentences at a time.

        For "relevance", the results have that. For "attention", they have that and the mask `words`.
        """

    @abc.abstractmethod
    def _grounding(self, video: Video, results: Results) -> Grounding:
        """From one sentence's results for "spans"."""

    def _groundings(self, calls: Iterable[Call]) -> list[Grounding]:
        return list(itertools.starmap(self._grounding, each_row(calls)))

    def _encode(self, sentences: Sequence[str]) -> list[Rows]:
        if isinstance(sentences, str):
            raise TypeError("pass a list of sentences, not one string")
        return self._encoder.encode(sentences)

    def _padded(self, video: Video) -> tuple[Float[np.ndarray, "clips width"], Bool[np.ndarray, " clips"]]:
        rows = checked_rows(video, self._width)
        (features,), (mask,) = pad_rows([rows], 1, padded_length(len(rows), _LEAST_CLIPS))
        return features, mask

    def _redirection(
        self, changes: Sequence[Intervention], layers: int, clips: int
    ) -> tuple[Float[Any, "n layers heads"], Float[Any, "n keys"]]:
        """For one call, the share of its attention that each head moves, and where to."""
        shares = [change.alpha * np.asarray(change.heads) for change in changes]
        targets = block([c.target for c in changes], SENTENCES_PER_CALL, -(-clips // self._rows_per_key))
        return block(shares, SENTENCES_PER_CALL, layers, self._heads[1]), targets


def block(values: Iterable[Any], size: int, *shape: int) -> Float[np.ndarray, "size ..."]:
    """The values stacked, with zeros after them and after the end of each."""
    padded = np.zeros((size, *shape), np.float32)
    for row, value in zip(padded, values, strict=False):
        row[: len(value)] = value
    return padded


def each_row(calls: Iterable[Call]) -> Iterator[tuple[Video, Results]]:
    """Each sentence's video and results. Many calls start before one fetch, so the device stays busy."""
    calls = iter(calls)
    while started := list(itertools.islice(calls, _CALLS_PER_FETCH)):
        videos, counts, results = zip(*started, strict=True)
        for video, count, arrays in zip(videos, counts, jax.device_get(results), strict=True):
            yield from ((video, jax.tree.map(operator.itemgetter(row), arrays)) for row in range(count))
