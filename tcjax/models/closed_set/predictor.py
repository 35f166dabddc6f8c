"""A trained grounder behind the model protocol: text and seconds in, text and seconds out."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tcjax.data.grounding.example import Encoder, pad_rows
from tcjax.decoding.steps import listed_presence, rows_of, spans_by_gains
from tcjax.models.answering import aligned, checked_rows, sigmoid, verdicts
from tcjax.models.closed_set.attention import Redirection
from tcjax.models.closed_set.grounder import Grounder
from tcjax.models.closed_set.key_times import key_times, padded_redirection
from tcjax.models.closed_set.relevance import Clips
from tcjax.models.closed_set.rewording import as_reference
from tcjax.models.closed_set.span_head import mbr_decode
from tcjax.models.closed_set.word_check import WordCheck
from tcjax.models.compiling import Call, each_row, jit_model, padded_length
from tcjax.timeline import (
    Attention,
    Grounding,
    Intervention,
    Moment,
    OrderQuestion,
    Question,
    SubQuestion,
    Verdict,
    Video,
    iou,
)

# Each further shape takes as long to trace as a hundred calls, and longer to compile.
_SENTENCES_PER_CALL, _LEAST_CLIPS, _LEAST_TOKENS = 4, 64, 64
_MOMENTS = 10
_DUPLICATE_IOU = 0.8  # a span that overlaps a better one by this much is suppressed
_QUALITY_POWER = 0.5  # of the reader's estimate of a span's IoU, in the span's score

# Chosen on the cooking validation set. For alignment:
_BACKGROUND = 0.15  # a row joins a step when its relevance exceeds this share of the step's peak
_LEAST_PEAK = 0.05  # a lower peak counts as this, so that a step that is not seen claims no rows
_LEAST_SHARE = 0.02  # bounds what one poor row costs its step
_GAP_COST = 2.0
# For the log-odds that a sentence happens, which are linear in two logits:
_READER_WEIGHT, _PEAK_WEIGHT, _PRESENCE_BIAS = 0.5, 0.8, 2


class Predictor:
    """Grounds, verifies and aligns sentences in a video's features.

    Videos go in whole. Lengths are padded to a few sizes, so compilations are few; padding, and the other
    sentences of a call, do not change an answer.
    """

    def __init__(
        self, grounder: Grounder, variables: dict[str, Any], encoder: Encoder, words: WordCheck | None = None
    ) -> None:
        self._grounder, self._variables, self._encoder, self._words = grounder, variables, encoder, words
        self._width = len(variables["constants"]["clip_encoder"]["mean"])
        self._references = np.asarray(variables["constants"]["sentence_tower"]["references"])

    def ground(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        """Up to ten ranked spans for each sentence, and for each row the probability that it shows it."""
        return _groundings(self._ground_calls(video, sentences))

    def ground_across_videos(self, asked: Iterable[tuple[Video, str]]) -> list[Grounding]:
        """`ground` for one sentence in each of many videos, without waiting for the device after each."""
        return _groundings(call for video, text in asked for call in self._ground_calls(video, [text]))

    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        """A negation flips the answer, and a question of order is answered by grounding both events."""
        are_questions = [isinstance(q, SubQuestion) for q in questions if not isinstance(q, OrderQuestion)]
        return verdicts(video, questions, functools.partial(self._happens, are_questions), self.ground)

    def relevance(self, video: Video, sentences: Sequence[str]) -> Float[np.ndarray, "sentences rows"]:
        """The curves that `ground` gives, without the work of finding spans."""
        clips, rows = self._encode_video(video), len(np.asarray(video.features))
        calls = (
            (sentences[chunk], [_relevance(self._grounder, self._variables, clips, tokens, mask)])
            for chunk, tokens, mask in self._chunks(sentences)
        )
        return np.array([curve[:rows] for _, curve in each_row(calls)], np.float32).reshape(-1, rows)

    def align(self, video: Video, steps: Sequence[str]) -> list[Grounding]:
        """One span for each step, in order, with background between them. A skipped step is not `present`.

        A step's score is its mean relevance in its span.
        """
        if not (found := self.ground(video, steps)):
            return []
        relevance = [np.asarray(grounding.relevance) for grounding in found]
        shares = np.stack([curve / max(curve.max(), _LEAST_PEAK) for curve in relevance])
        odds = _log_odds([grounding.probability for grounding in found])
        spans = spans_by_gains(np.log(shares.clip(_LEAST_SHARE) / _BACKGROUND), odds, _GAP_COST)
        own = [curve[rows] for curve, rows in zip(relevance, rows_of(spans), strict=True)]
        # A step's odds in its place are those anywhere, less by how far its peak there falls short.
        shortfall = [
            _log_odds(curve.max()) - _log_odds(part.max(initial=0))
            for curve, part in zip(relevance, own, strict=True)
        ]
        scores = [part.mean() if len(part) else 0 for part in own]
        return aligned(
            video, spans, scores, relevance, listed_presence(odds - _PEAK_WEIGHT * np.array(shortfall))
        )

    def check_sentences(self, sentences: Sequence[str]) -> None:
        self._encoder.encode(sentences)

    def attend(self, video: Video, sentences: Sequence[str]) -> list[Attention]:
        """The one layer of text-to-video attention, in which a timestamp is a few rows."""
        clips, times = self._encode_video(video), key_times(video)
        calls = (
            (sentences[chunk], [_attend(self._grounder, self._variables, clips, tokens, mask), mask])
            for chunk, tokens, mask in self._chunks(sentences)
        )
        return [Attention(heads[None, :, real, : len(times)], times) for _, heads, real in each_row(calls)]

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
        return _groundings(self._ground_calls(video, sentences, interventions))

    def _ground_calls(
        self, video: Video, sentences: Sequence[str], interventions: Sequence[Intervention] = ()
    ) -> Iterator[Call]:
        clips = self._encode_video(video)
        for chunk, tokens, mask in self._chunks(sentences):
            redirect = None
            if interventions:
                shape = len(tokens), self._grounder.config.heads, len(clips.mask)
                redirect = padded_redirection(interventions[chunk], video, *shape)
            found = _ground(self._grounder, self._variables, clips, tokens, mask, redirect)
            yield [video] * len(sentences[chunk]), found

    def _happens(
        self,
        are_questions: Sequence[bool],
        video: Video,
        texts: Sequence[str],
        spans: Sequence[Sequence[float]],
    ) -> list[float]:
        if not texts:
            return []
        clips, calls = self._encode_video(video), []
        for chunk, tokens, mask in self._chunks(texts, verbatim=True):
            block = np.zeros((len(tokens), 2), np.float32)
            block[: len(texts[chunk])] = np.clip(spans[chunk], 0, video.duration) / video.row_seconds
            calls.append((texts[chunk], _verify(self._grounder, self._variables, clips, tokens, mask, block)))
        _, *found = zip(*each_row(calls), strict=True)
        happens, seen = (np.array(values, np.float64) for values in found)
        if self._words:
            return self._words.chances(texts, are_questions, happens, seen).tolist()
        return sigmoid(happens).tolist()

    def _encode_video(self, video: Video) -> Clips:
        rows = checked_rows(video, self._width)
        features, mask = pad_rows([rows], 1, padded_length(len(rows), _LEAST_CLIPS))
        return _encode_video(self._grounder, self._variables, features[0], mask[0])

    def _chunks(
        self, sentences: Sequence[str], *, verbatim: bool = False
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        if isinstance(sentences, str):
            raise TypeError("pass a list of sentences, not one string")
        tokens = self._encoder.encode(sentences)
        if not verbatim:
            tokens = [
                as_reference(rows, self._references, self._grounder.config.rewording) for rows in tokens
            ]
        length = padded_length(max(map(len, tokens), default=1), _LEAST_TOKENS)
        for start in range(0, len(tokens), _SENTENCES_PER_CALL):
            chunk = slice(start, start + _SENTENCES_PER_CALL)
            yield chunk, *pad_rows(tokens[chunk], _SENTENCES_PER_CALL, length)


def _groundings(calls: Iterable[Call]) -> list[Grounding]:
    groundings = []
    for video, spans, scores, happens, padded in each_row(calls):
        relevance = padded[: len(video.features)]
        chance = _presence(happens[scores.argmax()], relevance)
        groundings.append(
            Grounding(_ranked(_in_seconds(spans, video), scores), relevance, probability=chance)
        )
    return groundings


def _in_seconds(spans: Float[np.ndarray, "moments 2"], video: Video) -> Float[np.ndarray, "moments 2"]:
    """Cut to the video. A span beyond it, as in a last row that is not full, keeps the nearest half row."""
    half = min(video.row_seconds / 2, video.duration)
    seconds = spans.astype(np.float64) * video.row_seconds
    return seconds.clip([0, half], [video.duration - half, video.duration])


def _ranked(spans: Float[np.ndarray, "moments 2"], scores: Float[np.ndarray, " moments"]) -> list[Moment]:
    """Best first, without the spans of score 0, or that refinement has made into duplicates."""
    moments: list[Moment] = []
    for index in np.argsort(-scores, kind="stable"):
        start, end = spans[index].tolist()
        if (
            scores[index] > 0
            and end > start
            and all(iou((start, end), moment.span) < _DUPLICATE_IOU for moment in moments)
        ):
            moments.append(Moment(start, end, float(scores[index])))
    return moments


def _presence(happens: float, relevance: Float[np.ndarray, " rows"]) -> float:
    """Joins the reader's logit for the best span with the relevance of the best row."""
    return float(
        sigmoid(_READER_WEIGHT * happens + _PEAK_WEIGHT * _log_odds(relevance.max()) + _PRESENCE_BIAS)
    )


def _log_odds(chances: Any) -> np.ndarray:
    chances = np.clip(np.asarray(chances, np.float64), 1e-9, 1 - 1e-9)
    return np.log(chances / (1 - chances))


def _compiled(method: Callable[..., Any]) -> Callable[..., Any]:
    """Turns a function of a bound grounder into a compiled one of the grounder and its variables."""
    program = functools.cache(lambda grounder: jit_model(nn.apply(method, grounder)))
    return lambda grounder, variables, *arguments: program(grounder)(variables, *arguments)


@_compiled
def _encode_video(
    model: Grounder, features: Float[Array, "clips width"], mask: Bool[Array, " clips"]
) -> Clips:
    return model.encode_video(features, mask)


@_compiled
def _attend(
    model: Grounder, clips: Clips, tokens: Float[Array, "n tokens width"], mask: Bool[Array, "n tokens"]
) -> Float[Array, "n heads tokens keys"]:
    return model.propose(clips, model.encode_text(tokens, mask))[1]


@_compiled
def _ground(
    model: Grounder,
    clips: Clips,
    tokens: Float[Array, "n tokens width"],
    mask: Bool[Array, "n tokens"],
    redirect: Redirection | None,
) -> tuple[
    Float[Array, "n moments 2"], Float[Array, "n moments"], Float[Array, "n moments"], Float[Array, "n clips"]
]:
    text = model.encode_text(tokens, mask)
    proposals, _ = model.propose(clips, text, redirect=redirect)
    decode = jax.vmap(functools.partial(mbr_decode, count=_MOMENTS))
    spans, expected_iou = decode(proposals.spans, proposals.logits)
    reading = jax.vmap(lambda spans: model.read(clips, text, spans), 1, 1)(spans)
    refined = jnp.where(reading.spans[..., 1:] > reading.spans[..., :1], reading.spans, spans)
    scores = expected_iou * jax.nn.sigmoid(reading.quality) ** _QUALITY_POWER
    return (spans + refined) / 2, scores, reading.happens, jax.nn.sigmoid(clips.relevance(text))


@_compiled
def _verify(
    model: Grounder,
    clips: Clips,
    tokens: Float[Array, "n tokens width"],
    mask: Bool[Array, "n tokens"],
    spans: Float[Array, "n 2"],
) -> tuple[Float[Array, " n"], Float[Array, "n references"]]:
    return model.read(clips, model.encode_text(tokens, mask), spans).happens, model.recognise(clips, spans)


@_compiled
def _relevance(
    model: Grounder, clips: Clips, tokens: Float[Array, "n tokens width"], mask: Bool[Array, "n tokens"]
) -> Float[Array, "n clips"]:
    return jax.nn.sigmoid(clips.relevance(model.encode_text(tokens, mask)))
