"""A trained dual encoder behind the model protocol. Every answer is read off its similarity curves."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import cachetools
import flax.linen as nn
import numpy as np
from jaxtyping import Float

from tcjax.data.grounding.example import Encoder
from tcjax.decoding.curves import curve_moments
from tcjax.models.answering import checked_rows, sigmoid, verdicts
from tcjax.models.compiling import jit_model
from tcjax.models.dual_encoder.model import DualEncoder, sentence_vectors
from tcjax.models.dual_encoder.warping import Curves, step_edges
from tcjax.timeline import Grounding, Moment, Question, Span, Verdict, Video
from tcjax.timeline.curves import means_between, span_mean

_MOMENTS = 10
_VECTORS_PER_CALL = 256
_REMEMBERED_SENTENCES = 1 << 17  # retrieval asks about every sentence of a file in every video
# A similarity is scored in standard deviations above the references'. No labels calibrated these two.
_EVEN_ODDS = 1.0  # the score at which the probability is a half
_SHARPNESS = 3.0  # log-odds for each standard deviation

Embeddings = Float[np.ndarray, "vectors width"]


class Matcher:
    """Grounds, verifies and aligns sentences in a video's features.

    A probability says how far a sentence stands out from the references, which are training sentences.
    No time label has calibrated it.
    """

    def __init__(self, model: DualEncoder, variables: dict[str, Any], encoder: Encoder) -> None:
        self._model, self._variables, self._encoder = model, variables, encoder
        self._width = len(variables["constants"]["video"]["mean"])
        self._known: cachetools.LRUCache = cachetools.LRUCache(_REMEMBERED_SENTENCES)

    def check_sentences(self, sentences: Sequence[str]) -> None:
        self._encoder.tokenize(sentences)

    def relevance(self, video: Video, sentences: Sequence[str]) -> Curves:
        """(1 + cosine) / 2 between each sentence and each row."""
        return _relevance(self._sentences(sentences), self._clips(video))

    def ground(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        """Up to ten disjoint spans for each sentence, best first; the whole video if its curve is flat."""
        groundings = []
        for curve, chances in zip(*self._curves(video, sentences), strict=True):
            found = list(itertools.islice(curve_moments(curve, video), _MOMENTS))
            found = found or [Moment(0.0, video.duration)]
            chance = _within(chances, video, found[0].span)
            moments = [moment._replace(score=chance * moment.score) for moment in found]
            groundings.append(Grounding(moments, curve, probability=chance))
        return groundings

    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        """A sentence happens within a span if it stands out there."""
        return verdicts(video, questions, self._happens, self.ground)

    def align(self, video: Video, steps: Sequence[str]) -> list[Grounding]:
        """Soft-DTW divides the whole video among the steps. One that fits its part badly is not `present`."""
        curves, chances = self._curves(video, steps)
        spans = itertools.pairwise(step_edges(curves, video).tolist()) if steps else ()
        groundings = []
        for curve, odds, span in zip(curves, chances, spans, strict=True):
            chance = _within(odds, video, span)
            groundings.append(Grounding([Moment(*span, chance)], curve, probability=chance))
        return groundings

    def _happens(self, video: Video, texts: Sequence[str], spans: Sequence[Span]) -> list[float]:
        _, chances = self._curves(video, texts)
        return [_within(curve, video, span) for curve, span in zip(chances, spans, strict=True)]

    def _curves(self, video: Video, sentences: Sequence[str]) -> tuple[Curves, Curves]:
        """The relevance of each row, and the probability that it shows the sentence."""
        clips = self._clips(video)
        own, others = _relevance(self._sentences(sentences), clips), _relevance(self._references, clips)
        scores = (own - others.mean(0)) / others.std(0).clip(1e-6)
        return own, sigmoid(_SHARPNESS * (scores - _EVEN_ODDS))

    def _clips(self, video: Video) -> Embeddings:
        """Each row stands for a stretch around it that is as long as a segment was in training."""
        rows = checked_rows(video, self._width)
        middles, reach = np.arange(len(rows)) + 0.5, max(len(rows) / self._model.config.segments, 1) / 2
        starts, ends = np.clip([middles - reach, middles + reach], 0, len(rows))
        return self._embed("video", means_between(rows, starts, ends))

    def _sentences(self, sentences: Sequence[str]) -> Embeddings:
        if isinstance(sentences, str):
            raise TypeError("pass a list of sentences, not one string")
        found = {sentence: self._known.get(sentence) for sentence in sentences}
        if new := [sentence for sentence, embedding in found.items() if embedding is None]:
            found.update(zip(new, self._embed("text", sentence_vectors(self._encoder, new)), strict=True))
            self._known.update(found)
        return np.array([found[sentence] for sentence in sentences]).reshape(-1, self._model.config.width)

    @functools.cached_property
    def _references(self) -> Embeddings:
        return self._embed("text", np.asarray(self._variables["constants"]["references"]))

    def _embed(self, tower: str, vectors: Float[np.ndarray, "vectors inputs"]) -> Embeddings:
        """In blocks of one size, so that a tower is compiled once."""
        padded = np.pad(vectors, [(0, -len(vectors) % _VECTORS_PER_CALL), (0, 0)])
        blocks = padded.reshape(-1, _VECTORS_PER_CALL, vectors.shape[1])
        embed = _compiled(self._model, tower)
        return np.concatenate([embed(self._variables, block) for block in blocks])[: len(vectors)]


@functools.cache
def _compiled(model: DualEncoder, tower: str) -> Callable[..., Any]:
    return jit_model(nn.apply(lambda bound, vectors: getattr(bound, tower)(vectors), model))


def _relevance(sentences: Embeddings, clips: Embeddings) -> Curves:
    """In float64, as in float32 a sentence's curve would depend on how many others are asked with it."""
    return ((1 + sentences.astype(np.float64) @ clips.T) / 2).astype(np.float32)


def _within(curve: Float[np.ndarray, " rows"], video: Video, span: tuple[float, float]) -> float:
    return float(span_mean(curve[None], video, *span)[0])
