"""A trained grounder behind the model protocol: text and seconds in, text and seconds out."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from tcjax.data.grounding.example import Encoder, pad_rows
from tcjax.decoding.candidates import candidate_lengths
from tcjax.decoding.order import posteriors
from tcjax.decoding.overlap import ranked_spans
from tcjax.decoding.scores import SpanTable
from tcjax.decoding.steps import listed_presence, ordered_spans
from tcjax.models.answering import aligned, checked_rows, row_edges, sigmoid, verdicts
from tcjax.models.compiling import Call, each_row, jit_model, padded_length
from tcjax.models.grounder.embedding import Inputs
from tcjax.models.grounder.heads import SpanTerms
from tcjax.models.grounder.model import Grounder
from tcjax.models.grounder.paragraph import REACH, SKIP_COST, Placement
from tcjax.timeline import (
    Attention,
    Grounding,
    Intervention,
    Moment,
    OrderQuestion,
    Question,
    Span,
    Verdict,
    Video,
)

_MOMENTS = 10
_SENTENCES_PER_CALL, _STEPS_PER_CALL, _LEAST_CLIPS = 4, 16, 64
_LEAST_ODDS, _MOST_ODDS = -3.0, 6.0  # of a step's presence, as they add to the cost of leaving it out


class _Reading(NamedTuple):
    """What the model gives for one sentence, without the padding."""

    video: Video
    terms: SpanTerms
    relevance: Float[np.ndarray, " clips"]
    present: float
    happens: float
    attention: Float[np.ndarray, "layers heads tokens clips"] | None

    @property
    def log_probs(self) -> Float[np.ndarray, "lengths clips"]:
        """Made anew each time, as the tables of many steps in a long video would not fit in memory."""
        clips = len(self.relevance)
        return np.asarray(_table(self.terms, clips))[: len(candidate_lengths(clips)), :clips]


class Predictor:
    """Grounds, verifies and aligns any sentences in a video's features.

    Videos go in whole. Lengths are padded to a few sizes, so compilations are few. Padding does not change
    an answer, and nor do the other sentences of a call, except in `align`.
    """

    def __init__(self, grounder: Grounder, variables: dict[str, Any], encoder: Encoder) -> None:
        self._grounder, self._variables, self._encoder = grounder, variables, encoder
        self._width = len(variables["constants"]["towers"]["clip_mean"])
        self._layers = grounder.config.depth * (1 if grounder.config.routes_alone else 2)

    def ground(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        """Up to ten ranked spans for each sentence, and for each row the probability that it shows it."""
        return [_grounding(reading) for reading in self._read(video, sentences)]

    def ground_across_videos(self, asked: Iterable[tuple[Video, str]]) -> list[Grounding]:
        """`ground` for one sentence in each of many videos, without waiting for the device after each."""
        calls = (call for video, sentence in asked for call in self._calls(video, [sentence]))
        return [_grounding(reading) for reading in _readings(calls)]

    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        """Routes each question to its span. A negation flips the answer, and an order is two groundings."""
        return verdicts(video, questions, self._happens, self.ground)

    def relevance(self, video: Video, sentences: Sequence[str]) -> Float[np.ndarray, "sentences rows"]:
        """The curves that `ground` gives."""
        curves = [sigmoid(reading.relevance) for reading in self._read(video, sentences)]
        return np.array(curves, np.float32).reshape(len(curves), len(np.asarray(video.features)))

    def align(self, video: Video, steps: Sequence[str]) -> list[Grounding]:
        """One span for each step, in order, with background between them. A skipped step is not `present`."""
        if not (readings := list(self._read(video, steps, proposals=True))):
            return []
        skip = np.full(len(steps), SKIP_COST)
        placed = [
            (step.voters.spans[step.voters.log_weights.argmax()], step.coverage)
            for step in posteriors(lambda step: SpanTable(readings[step].log_probs), skip)
        ]
        readings.clear()
        readings += self._read(video, steps, placed=placed)
        skip += np.clip([reading.present for reading in readings], _LEAST_ODDS, _MOST_ODDS)
        spans, scores = ordered_spans(lambda step: SpanTable(readings[step].log_probs), skip)
        chances = listed_presence(np.array([reading.happens for reading in readings]))
        return aligned(video, spans, scores, [sigmoid(reading.relevance) for reading in readings], chances)

    def check_sentences(self, sentences: Sequence[str]) -> None:
        self._encoder.tokenize(sentences)

    def attend(self, video: Video, sentences: Sequence[str]) -> list[Attention]:
        """Each block's attention from the sentence's tokens to the rows.

        Blocks that are routed to the model's own answer are left out: they would only repeat it.
        """
        times = np.lib.stride_tricks.sliding_window_view(row_edges(video), 2)
        return [
            Attention(np.asarray(reading.attention)[: self._layers], times)
            for reading in self._read(video, sentences, attention=True)
        ]

    def attend_order(self, video: Video, questions: Sequence[OrderQuestion]) -> list[list[Attention]]:
        """An order is two groundings, so each event attends as it does alone."""
        found = iter(self.attend(video, [event for q in questions for event in (q.first, q.second)]))
        return [list(pair) for pair in zip(found, found, strict=True)]

    def ground_redirected(
        self, video: Video, sentences: Sequence[str], interventions: Sequence[Intervention]
    ) -> list[Grounding]:
        """`ground`, with one intervention for each sentence. It is for analysis, and never for scoring."""
        if len(interventions) != len(sentences):
            raise ValueError(f"got {len(interventions)} interventions for {len(sentences)} sentences")
        wanted = (self._layers, self._grounder.config.heads), (len(np.asarray(video.features)),)
        for change in interventions:
            if (found := (np.shape(change.heads), np.shape(change.target))) != wanted:
                raise ValueError(f"expected heads and a target of the shapes {wanted}, got {found}")
        return [_grounding(r) for r in self._read(video, sentences, interventions=interventions)]

    def _happens(self, video: Video, texts: Sequence[str], spans: Sequence[Span]) -> list[float]:
        rows = len(checked_rows(video, self._width))
        asked = np.reshape(spans, (-1, 2)) / video.row_seconds
        asked = asked.clip([0, 0.5], [rows - 0.5, rows])
        asked[:, 1] = np.maximum(asked[:, 1], asked[:, 0] + 0.25)  # an instant is asked of its own row
        return [float(sigmoid(reading.happens)) for reading in self._read(video, texts, asked=asked)]

    def _read(self, video: Video, texts: Sequence[str], **options: Any) -> Iterator[_Reading]:
        return _readings(self._calls(video, texts, **options))

    def _calls(
        self,
        video: Video,
        texts: Sequence[str],
        *,
        asked: Any = (),
        placed: Sequence[tuple[np.ndarray, np.ndarray]] = (),
        interventions: Sequence[Intervention] = (),
        proposals: bool = False,
        attention: bool = False,
    ) -> Iterator[Call]:
        """
        Args:
            placed: For the steps of a paragraph, each one's segment and coverage.
            proposals: Give the spans of the unrouted blocks.
        """
        if isinstance(texts, str):
            raise TypeError("pass a list of sentences, not one string")
        rows, tokens = checked_rows(video, self._width), self._encoder.encode(texts)
        (features,), (mask,) = pad_rows([rows], 1, padded_length(clips := len(rows), _LEAST_CLIPS))
        seen = jax.device_put((features, mask, np.array([0, clips], np.float32)))
        # A step needs its neighbours in the same call, so a paragraph's calls overlap.
        size, reach = (_STEPS_PER_CALL, REACH) if placed else (_SENTENCES_PER_CALL, 0)

        def block(values: Sequence[Any], first: int, *shape: int) -> np.ndarray:
            padded = np.zeros((size, *shape), np.float32)
            for row, value in zip(padded, values[first : first + size], strict=False):
                row[: len(value)] = value
            return padded

        config = self._grounder.config
        shares = [change.alpha * np.asarray(change.heads) for change in interventions]
        targets = [change.target for change in interventions]
        segments, coverage = zip(*placed, strict=True) if placed else ((), ())
        for start in range(0, len(texts), size - 2 * reach):
            first, stop = max(start - reach, 0), min(start + size - 2 * reach, len(texts))
            ordered = np.int32(min(len(placed[first:]), size))
            inputs = Inputs._make(
                [*seen, block(tokens, first, *tokens[0].shape), block(asked, first, 2), ordered]
            )
            placement = Placement._make([block(segments, first, 2), block(coverage, first, len(mask))])
            redirect = shares and (
                block(shares, first, 2 * config.depth, config.heads),
                block(targets, first, len(mask)),
            )
            out = _run(self._grounder)(self._variables, inputs, placement, redirect)
            spans = out["proposed" if proposals else "found"]
            results = [
                *spans,
                out["present"],
                out["happens"],
                *([out["attention"], out["words"]] * attention),
            ]
            yield [None] * (start - first) + [video] * (stop - start), results


def _readings(calls: Iterable[Call]) -> Iterator[_Reading]:
    for video, *results in each_row(calls):
        if video is not None:
            clips, count = len(video.features), len(SpanTerms._fields)
            curve, present, happens, *heads = results[count:]
            attention = heads[0][:, :, heads[1], :clips] if heads else None
            yield _Reading(video, SpanTerms(*results[:count]), curve[:clips], present, happens, attention)


def _grounding(reading: _Reading) -> Grounding:
    spans, scores = ranked_spans(SpanTable(reading.log_probs), _MOMENTS)
    seconds = row_edges(reading.video)[spans].tolist()
    moments = [
        Moment(start, end, score) for (start, end), score in zip(seconds, scores.tolist(), strict=True)
    ]
    return Grounding(
        [moment for moment in moments if moment.end > moment.start],  # a row may lie past the video's end
        sigmoid(reading.relevance),
        probability=float(sigmoid(reading.present)),
    )


@functools.cache
def _run(grounder: Grounder) -> Any:
    def run(variables: dict[str, Any], inputs: Inputs, placement: Placement, redirect: Any) -> dict[str, Any]:
        def edit(layer: int, weights: jax.Array) -> jax.Array:
            share, target = redirect
            aimed = weights.sum(-1, keepdims=True) * target[:, None, None]
            return weights + share[:, layer, :, None, None] * (aimed - weights)

        out: Any = grounder.apply(variables, inputs, placement, edit=edit if redirect else None)
        stages = {
            name: (*getattr(out, name).terms, getattr(out, name).relevance) for name in ("proposed", "found")
        }
        return stages | {
            "present": out.present,
            "happens": out.happens,
            "attention": out.attention,
            "words": out.match.token_mask,
        }

    return jit_model(run)


@jax.jit
def _table(terms: SpanTerms, clips: jax.Array) -> jax.Array:
    return jax.tree.map(lambda term: term[None], terms).log_probs(clips)[0]
