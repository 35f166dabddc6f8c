"""A trained grounder behind the model protocol: text and seconds in, text and seconds out."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tcjax.data.example import Encoder, pad_rows
from tcjax.errors import InputError
from tcjax.models.alignment import align_steps
from tcjax.models.attention import Redirection
from tcjax.models.compiling import jit_model
from tcjax.models.grounder import Clips, Grounder
from tcjax.models.key_times import key_times, padded_redirection
from tcjax.models.span_head import elect
from tcjax.timeline import (
    Attention,
    EventQuestion,
    Grounding,
    Intervention,
    Moment,
    OrderQuestion,
    Question,
    Verdict,
    Video,
    iou,
)

_SENTENCES_PER_CALL = 8
_MOMENTS = 10


class Predictor:
    """Grounds, verifies and aligns sentences in a video's features.

    Videos go in whole. Lengths are padded to a few sizes, so compilations are few; padding, and the other
    sentences of a call, do not change an answer.
    """

    def __init__(self, grounder: Grounder, variables: dict[str, Any], encoder: Encoder) -> None:
        self._grounder, self._variables, self._encoder = grounder, variables, encoder
        self._width = len(variables["constants"]["clip_encoder"]["mean"])

    def ground(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        """Up to ten ranked spans for each sentence, and for each row the probability that it shows it."""
        return self._groundings(video, sentences, None)

    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        """Reads each question's structure: a negation flips the answer, and an order is two groundings."""
        within = [question for question in questions if not isinstance(question, OrderQuestion)]
        texts = [q.sentence if isinstance(q, EventQuestion) else q.question for q in within]
        happens = iter(self._happens(video, texts, [question.span for question in within]))
        ordered = [s for q in questions if isinstance(q, OrderQuestion) for s in (q.first, q.second)]
        ordered = list(dict.fromkeys(ordered))
        found = dict(zip(ordered, self.ground(video, ordered) if ordered else [], strict=True))

        def probability(question: Question) -> float:
            if isinstance(question, OrderQuestion):
                earlier = _chance_earlier(found[question.first].moments, found[question.second].moments)
                return earlier if question.asks_if_earlier else 1 - earlier
            negated = isinstance(question, EventQuestion) and question.negated
            return 1 - next(happens) if negated else next(happens)

        return [Verdict(p > 0.5, p) for p in map(probability, questions)]

    def align(self, video: Video, steps: Sequence[str]) -> list[Grounding]:
        """One span for each step, in the order given, with room for background between them.

        Every step gets a span, whether it happens or not; its score is its mean relevance there.
        """
        relevance = [np.asarray(grounding.relevance) for grounding in self.ground(video, steps)]
        if not relevance:
            return []
        aligned = []
        for (first, last), curve in zip(align_steps(np.stack(relevance)).tolist(), relevance, strict=True):
            start, end = (min(row * video.row_seconds, video.duration) for row in (first, last))
            aligned.append(Grounding([Moment(start, end, float(curve[first:last].mean()))], curve))
        return aligned

    def attend(self, video: Video, sentences: Sequence[str]) -> list[Attention]:
        """The one layer of text-to-video attention, in which a timestamp is a few rows."""
        clips, times, found = self._encode_video(video), key_times(video), []
        for chunk, tokens, mask in self._chunks(sentences):
            weights = jax.device_get(_attend(self._grounder, self._variables, clips, tokens, mask))
            for _, heads, real in zip(sentences[chunk], weights, mask, strict=False):
                found.append(Attention(heads[None, :, real, : len(times)], times))
        return found

    def attend_order(self, video: Video, questions: Sequence[OrderQuestion]) -> list[list[Attention]]:
        """An order is two groundings, so each event attends as it does alone."""
        events = list(dict.fromkeys(sentence for q in questions for sentence in (q.first, q.second)))
        found = dict(zip(events, self.attend(video, events), strict=True))
        return [[found[question.first], found[question.second]] for question in questions]

    def ground_redirected(
        self, video: Video, sentences: Sequence[str], interventions: Sequence[Intervention]
    ) -> list[Grounding]:
        """`ground`, with one intervention for each sentence. It is for analysis, and never for scoring."""
        if len(interventions) != len(sentences):
            raise ValueError(f"got {len(interventions)} interventions for {len(sentences)} sentences")
        return self._groundings(video, sentences, interventions)

    def _groundings(
        self, video: Video, sentences: Sequence[str], interventions: Sequence[Intervention] | None
    ) -> list[Grounding]:
        clips, rows = self._encode_video(video), len(np.asarray(video.features))
        groundings = []
        for chunk, tokens, mask in self._chunks(sentences):
            redirect = None
            if interventions:
                shape = len(tokens), self._grounder.config.heads, len(clips.mask)
                redirect = padded_redirection(interventions[chunk], video, *shape)
            found = jax.device_get(_ground(self._grounder, self._variables, clips, tokens, mask, redirect))
            for _, spans, scores, relevance in zip(sentences[chunk], *found, strict=False):
                seconds = np.clip(spans.astype(np.float64) * video.row_seconds, 0, video.duration)
                groundings.append(Grounding(_ranked(seconds, scores), relevance[:rows]))
        return groundings

    def _happens(self, video: Video, texts: Sequence[str], spans: Sequence[Sequence[float]]) -> list[float]:
        for start, end in spans:
            if not (start <= end and start <= video.duration and end >= 0):
                raise InputError(
                    f"video {video.id!r} lasts {video.duration:g} s and has no span {start:g} to {end:g}"
                )
        clips, chances = self._encode_video(video), []
        for chunk, tokens, mask in self._chunks(texts):
            block = np.zeros((_SENTENCES_PER_CALL, 2), np.float32)
            block[: len(spans[chunk])] = np.clip(spans[chunk], 0, video.duration) / video.row_seconds
            chances += _verify(self._grounder, self._variables, clips, tokens, mask, block).tolist()
        return chances[: len(texts)]

    def _encode_video(self, video: Video) -> Clips:
        shape = np.shape(video.features) if video.features is not None else None
        if shape is None or len(shape) != 2 or not shape[0] or shape[1] != self._width:
            raise InputError(
                f"video {video.id!r}: the model needs features [clips, {self._width}], not {shape}"
            )
        rows = np.asarray(video.features, np.float32)
        if len(bad := np.flatnonzero(~np.isfinite(rows).all(1))):
            raise InputError(f"video {video.id!r}: feature row {bad[0]} holds NaN or infinity")
        features, mask = pad_rows([rows], 1, _padded(len(rows), least=64))
        return _encode_video(self._grounder, self._variables, features[0], mask[0])

    def _chunks(self, sentences: Sequence[str]) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        if isinstance(sentences, str):
            raise TypeError("pass a list of sentences, not one string")
        tokens = self._encoder.encode(sentences)
        length = _padded(max(map(len, tokens), default=1), least=64)
        for start in range(0, len(tokens), _SENTENCES_PER_CALL):
            chunk = slice(start, start + _SENTENCES_PER_CALL)
            yield chunk, *pad_rows(tokens[chunk], _SENTENCES_PER_CALL, length)


def _padded(length: int, *, least: int) -> int:
    """Grows fourfold while a compilation costs more than the padding, and twofold from there on."""
    while least < length:
        least *= 4 if least < 1024 else 2
    return least


def _ranked(spans: Float[np.ndarray, "moments 2"], scores: Float[np.ndarray, " moments"]) -> list[Moment]:
    """Best first, without the spans that got no vote, or that refinement has made into duplicates."""
    moments: list[Moment] = []
    for index in np.argsort(-scores, kind="stable"):
        start, end = spans[index].tolist()
        if (
            scores[index] > 0
            and end > start
            and all(iou((start, end), moment.span) < 0.8 for moment in moments)
        ):
            moments.append(Moment(start, end, float(scores[index])))
    return moments


def _chance_earlier(first: Sequence[Moment], second: Sequence[Moment]) -> float:
    pairs = [(a.score * b.score, np.sign(sum(b.span) - sum(a.span))) for a in first for b in second]
    total = sum(weight for weight, _ in pairs)
    return float(0.5 + sum(weight * sign for weight, sign in pairs) / (2 * total)) if total else 0.5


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
) -> tuple[Float[Array, "n moments 2"], Float[Array, "n moments"], Float[Array, "n clips"]]:
    text = model.encode_text(tokens, mask)
    proposals, _ = model.propose(clips, text, redirect=redirect)
    spans, support = jax.vmap(functools.partial(elect, count=_MOMENTS))(proposals.spans, proposals.logits)
    reading = jax.vmap(lambda spans: model.read(clips, text, spans), 1, 1)(spans)
    refined = jnp.where(reading.spans[..., 1:] > reading.spans[..., :1], reading.spans, spans)
    scores = support * jax.nn.sigmoid(reading.quality) ** 0.5
    return (spans + refined) / 2, scores, jax.nn.sigmoid(clips.relevance(text))


@_compiled
def _verify(
    model: Grounder,
    clips: Clips,
    tokens: Float[Array, "n tokens width"],
    mask: Bool[Array, "n tokens"],
    spans: Float[Array, "n 2"],
) -> Float[Array, " n"]:
    return jax.nn.sigmoid(model.read(clips, model.encode_text(tokens, mask), spans).happens)
