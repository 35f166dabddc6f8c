"""A trained grounder behind the model protocol: text and seconds in, text and seconds out."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from tcjax.data.grounding.example import Encoder, pad_rows
from tcjax.models.answering import checked_rows, row_edges, sigmoid, verdicts
from tcjax.models.compiling import Call, each_row, jit_model, padded_length
from tcjax.models.grounder.decoding import ordered_spans, ranked_spans
from tcjax.models.grounder.model import Grounder, Inputs
from tcjax.models.grounder.spans import candidate_lengths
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
_SENTENCES_PER_CALL, _LEAST_STEPS, _LEAST_CLIPS = 4, 32, 64


class _Reading(NamedTuple):
    """What the model gives for one sentence, without the padding."""

    video: Video
    log_probs: Float[np.ndarray, "lengths clips"]
    relevance: Float[np.ndarray, " clips"]
    present: float
    happens: float
    attention: Float[np.ndarray, "layers heads tokens clips"]


class Predictor:
    """Grounds, verifies and aligns any sentences in a video's features.

    Videos go in whole. Lengths are padded to a few sizes, so compilations are few. Padding does not change
    an answer, and nor do the other sentences of a call, except in `align`.
    """

    def __init__(self, grounder: Grounder, variables: dict[str, Any], encoder: Encoder) -> None:
        self._grounder, self._variables, self._encoder = grounder, variables, encoder
        self._width = len(variables["constants"]["towers"]["clip_mean"])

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
        if not (readings := list(self._read(video, steps, in_order=True))):
            return []
        spans, scores, kept = ordered_spans(
            np.stack([r.log_probs for r in readings]), np.array([r.present for r in readings])
        )
        seconds = row_edges(video)[spans.astype(int)].tolist()
        return [
            Grounding([Moment(start, end, score)], sigmoid(reading.relevance), probability=chance)
            for (start, end), score, reading, chance in zip(
                seconds, scores.tolist(), readings, kept.tolist(), strict=True
            )
        ]

    def check_sentences(self, sentences: Sequence[str]) -> None:
        self._encoder.tokenize(sentences)

    def attend(self, video: Video, sentences: Sequence[str]) -> list[Attention]:
        """Each block's attention from the sentence's tokens to the rows."""
        times = np.lib.stride_tricks.sliding_window_view(row_edges(video), 2)
        return [Attention(reading.attention, times) for reading in self._read(video, sentences)]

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
        config = self._grounder.config
        wanted = (2 * config.depth, config.heads), (len(np.asarray(video.features)),)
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
        asked: Float[np.ndarray, "texts 2"] | None = None,
        in_order: bool = False,
        interventions: Sequence[Intervention] = (),
    ) -> Iterator[Call]:
        if isinstance(texts, str):
            raise TypeError("pass a list of sentences, not one string")
        rows, tokens = checked_rows(video, self._width), self._encoder.encode(texts)
        clips = len(rows)
        (features,), (mask,) = pad_rows([rows], 1, padded_length(clips, _LEAST_CLIPS))
        seen = jax.device_put((features, mask, np.array([0, clips], np.float32)))
        size = padded_length(len(texts), _LEAST_STEPS) if in_order else _SENTENCES_PER_CALL
        asked = np.zeros((len(texts), 2)) if asked is None else asked

        def block(values: Any, start: int) -> np.ndarray:
            part = np.asarray(values[start : start + size], np.float32)
            return np.pad(part, [(0, size - len(part))] + [(0, 0)] * (part.ndim - 1))

        shares = [change.alpha * np.asarray(change.heads) for change in interventions]
        targets = [np.pad(change.target, (0, len(mask) - clips)) for change in interventions]
        ordered = np.int32(len(texts) if in_order else 0)
        for start in range(0, len(texts), size):
            inputs = Inputs._make([*seen, block(tokens, start), block(asked, start), ordered])
            redirect = (block(shares, start), block(targets, start)) if interventions else None
            yield (
                [video] * len(texts[start : start + size]),
                _run(self._grounder)(self._variables, inputs, redirect),
            )


def _readings(calls: Iterable[Call]) -> Iterator[_Reading]:
    for video, table, curve, present, happens, attention in each_row(calls):
        clips = len(video.features)
        table = table[: len(candidate_lengths(clips)), :clips]
        yield _Reading(video, table, curve[:clips], present, happens, attention[..., :clips])


def _grounding(reading: _Reading) -> Grounding:
    spans, scores = ranked_spans(reading.log_probs, _MOMENTS)
    seconds = row_edges(reading.video)[spans.astype(int)].tolist()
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
    def run(variables: dict[str, Any], inputs: Inputs, redirect: Any) -> tuple[jax.Array, ...]:
        def edit(layer: int, weights: jax.Array) -> jax.Array:
            share, target = redirect
            aimed = weights.sum(-1, keepdims=True) * target[:, None, None]
            return weights + share[:, layer, :, None, None] * (aimed - weights)

        out: Any = grounder.apply(variables, inputs, edit=edit if redirect else None)
        return *out.found, out.present, out.happens, jnp.asarray(out.attention)

    return jit_model(run)
