"""How the closed-set grounder answers: it proposes spans, and a reader refines and verifies them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tcjax.data.grounding.example import Encoder, pad_rows
from tcjax.decoding.seconds import aligned, moments
from tcjax.decoding.steps import listed_presence, rows_of, spans_by_gains
from tcjax.models.answering import sigmoid, verdicts
from tcjax.models.closed_set.attention import Redirection
from tcjax.models.closed_set.grounder import KEY_STRIDE, Grounder
from tcjax.models.closed_set.relevance import Clips
from tcjax.models.closed_set.rewording import as_reference
from tcjax.models.closed_set.span_head import mbr_decode
from tcjax.models.closed_set.word_check import WordCheck
from tcjax.models.compiling import jit_model, padded_length
from tcjax.models.predictor import (
    MOMENTS,
    SENTENCES_PER_CALL,
    Call,
    Predictor,
    Results,
    Wanted,
    block,
    each_row,
)
from tcjax.timeline import (
    Grounding,
    Intervention,
    Moment,
    OrderQuestion,
    Question,
    Span,
    SubQuestion,
    Verdict,
    Video,
    iou,
)

_LEAST_TOKENS = 64
_DUPLICATE_IOU = 0.8  # a span that overlaps a better one by this much is suppressed
_QUALITY_POWER = 0.5  # of the reader's estimate of a span's IoU, in the span's score

# Chosen on the cooking validation set. For alignment:
_BACKGROUND = 0.15  # a row joins a step when its relevance exceeds this share of the step's peak
_LEAST_PEAK = 0.05  # a lower peak counts as this, so that a step that is not seen claims no rows
_LEAST_SHARE = 0.02  # bounds what one poor row costs its step
_GAP_COST = 2.0
# For the log-odds that a sentence happens, which are linear in two logits:
_READER_WEIGHT, _PEAK_WEIGHT, _PRESENCE_BIAS = 0.5, 0.8, 2


Tokens = Float[Array, "n tokens width"]
TokenMask = Bool[Array, "n tokens"]


class ClosedSetPredictor(Predictor):
    def __init__(
        self, grounder: Grounder, variables: dict[str, Any], encoder: Encoder, words: WordCheck | None = None
    ) -> None:
        width = len(variables["constants"]["clip_encoder"]["mean"])
        super().__init__(encoder, width, heads=(1, grounder.config.heads), rows_per_key=KEY_STRIDE)
        self._grounder, self._variables, self._words = grounder, variables, words
        self._references = np.asarray(variables["constants"]["sentence_tower"]["references"])

    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        """A negation flips the answer, and a question of order is answered by grounding both events."""
        are_questions = [isinstance(q, SubQuestion) for q in questions if not isinstance(q, OrderQuestion)]
        return verdicts(video, questions, functools.partial(self._happens, are_questions), self.ground)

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

    def _calls(
        self, video: Video, sentences: Sequence[str], wanted: Wanted, changes: Sequence[Intervention] = ()
    ) -> Iterator[Call]:
        program = {"spans": _ground, "relevance": _relevance, "attention": _attend}[wanted]
        clips, rewording = self._clips(video), self._grounder.config.rewording
        encoded = [as_reference(rows, self._references, rewording) for rows in self._encode(sentences)]
        for own, *text in _chunks(encoded):
            redirect = []
            if changes:
                share, target = self._redirection(changes[own], 1, len(clips.mask))
                redirect = [Redirection(share[:, 0], target)]
            yield video, len(encoded[own]), program(self._grounder, self._variables, clips, *text, *redirect)

    def _grounding(self, video: Video, results: Results) -> Grounding:
        relevance, scores = results["relevance"][: len(np.asarray(video.features))], results["scores"]
        # A span beyond the video, as in a last row that is not full, keeps the nearest half row.
        half = min(0.5, rows := video.duration / video.row_seconds)
        spans = results["spans"].astype(np.float64).clip([0, half], [rows - half, np.inf])
        order, kept = np.argsort(-scores, kind="stable"), list[Moment]()
        for moment in moments(video, spans[order], scores[order]):
            if moment.score > 0 and all(iou(moment.span, better.span) < _DUPLICATE_IOU for better in kept):
                kept.append(moment)
        odds = _READER_WEIGHT * results["happens"][order[0]] + _PEAK_WEIGHT * _log_odds(relevance.max())
        return Grounding(kept, relevance, probability=float(sigmoid(odds + _PRESENCE_BIAS)))

    def _happens(
        self, are_questions: Sequence[bool], video: Video, texts: Sequence[str], spans: Sequence[Span]
    ) -> list[float]:
        if not texts:
            return []
        verify = functools.partial(_verify, self._grounder, self._variables, self._clips(video))
        asked = np.clip(spans, 0, video.duration) / video.row_seconds
        calls = (
            (video, len(texts[own]), verify(*text, block(asked[own], SENTENCES_PER_CALL, 2)))
            for own, *text in _chunks(self._encode(texts))
        )
        found = [results for _, results in each_row(calls)]
        happens, seen = (np.array([own[name] for own in found], np.float64) for name in ("happens", "seen"))
        if self._words:
            return self._words.chances(texts, are_questions, happens, seen).tolist()
        return sigmoid(happens).tolist()

    def _clips(self, video: Video) -> Clips:
        return _encode_video(self._grounder, self._variables, *self._padded(video))


def _chunks(encoded: Sequence[np.ndarray]) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Each call's sentences, with their padded tokens and mask."""
    length = padded_length(max(map(len, encoded), default=1), _LEAST_TOKENS)
    for start in range(0, len(encoded), SENTENCES_PER_CALL):
        own = slice(start, start + SENTENCES_PER_CALL)
        yield own, *pad_rows(encoded[own], SENTENCES_PER_CALL, length)


def _log_odds(chances: Any) -> np.ndarray:
    chances = np.clip(np.asarray(chances, np.float64), 1e-9, 1 - 1e-9)
    return np.log(chances / (1 - chances))


def _compiled(method: Callable[..., Any]) -> Callable[..., Any]:
    """Turns a function of a bound grounder into a compiled one of the grounder and its variables."""
    program = functools.cache(lambda grounder: jit_model(nn.apply(method, grounder)))
    return lambda grounder, variables, *arguments: program(grounder)(variables, *arguments)


_encode_video = _compiled(Grounder.encode_video)


@_compiled
def _relevance(model: Grounder, clips: Clips, tokens: Tokens, mask: TokenMask) -> Results:
    return {"relevance": jax.nn.sigmoid(clips.relevance(model.encode_text(tokens, mask)))}


@_compiled
def _attend(model: Grounder, clips: Clips, tokens: Tokens, mask: TokenMask) -> Results:
    return {"attention": model.propose(clips, model.encode_text(tokens, mask))[1][:, None], "words": mask}


@_compiled
def _ground(
    model: Grounder, clips: Clips, tokens: Tokens, mask: TokenMask, redirect: Redirection | None = None
) -> Results:
    text = model.encode_text(tokens, mask)
    proposals, _ = model.propose(clips, text, redirect=redirect)
    decode = jax.vmap(functools.partial(mbr_decode, count=MOMENTS))
    spans, expected_iou = decode(proposals.spans, proposals.logits)
    reading = jax.vmap(lambda spans: model.read(clips, text, spans), 1, 1)(spans)
    refined = jnp.where(reading.spans[..., 1:] > reading.spans[..., :1], reading.spans, spans)
    return {
        "spans": (spans + refined) / 2,
        "scores": expected_iou * jax.nn.sigmoid(reading.quality) ** _QUALITY_POWER,
        "happens": reading.happens,
        "relevance": jax.nn.sigmoid(clips.relevance(text)),
    }


@_compiled
def _verify(
    model: Grounder, clips: Clips, tokens: Tokens, mask: TokenMask, spans: Float[Array, "n 2"]
) -> Results:
    reading = model.read(clips, model.encode_text(tokens, mask), spans)
    return {"happens": reading.happens, "seen": model.recognise(clips, spans)}
