"""What a video's speech says of each span, by a sentence's words and by its meaning."""

import collections
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from tcjax.decoding.evidence import Curve, Evidence, placed_steps, ranked_occurrences
from tcjax.decoding.lattice import Lattice, PerSpan, Terms, weighted
from tcjax.decoding.seconds import aligned, moments
from tcjax.errors import InputError
from tcjax.io.digests import digest
from tcjax.media.timed_text import Cue
from tcjax.models.answering import sigmoid
from tcjax.models.zero_shot import weights
from tcjax.models.zero_shot.words import stems, topic
from tcjax.pretrained.cache import cached_rows
from tcjax.timeline import Grounding, Moment, Span, Video
from tcjax.timeline.clips import clip_edges

if TYPE_CHECKING:
    from tcjax.pretrained.sentence_encoder import SentenceEncoder

_logger = logging.getLogger(__name__)

ROW_SECONDS = 1.0
_USUAL_SECONDS = 15.0  # of a step
_MARGIN_SECONDS = 4.0  # words are often said just outside the step that they name
_NEAR_SECONDS = 6.0  # a sentence's words may run on into other cues
_LEAST_CUES = 5
_NEARLY = -2.2  # the least log-odds at which a step is found, among others that are
_PAUSE_SECONDS = 2.0  # cues that are closer than this belong together


class Speech:
    """A video's cues, from `file`. Those after its end are left out, with a warning."""

    def __init__(self, cues: Sequence[Cue], duration: float, file: Path | None = None) -> None:
        self.file, self.duration = file, duration
        self.cues = sorted(
            cue._replace(start=max(cue.start, 0), end=min(max(cue.end, cue.start + 0.1), duration))
            for cue in cues
            if cue.start < duration and cue.end >= 0
        )
        if len(self.cues) < len(cues):
            _logger.warning("subtitles outside the video, left out: %d", len(cues) - len(self.cues))
        self._starts, self._ends = np.array([cue[:2] for cue in self.cues]).reshape(-1, 2).T
        self._match = functools.lru_cache(64)(self._matched)

    @functools.cached_property
    def vectors(self) -> Float[np.ndarray, "cues width"] | None:
        """None if there are no cues, or the sentence encoder cannot be had."""
        if not self.cues or not (encoder := sentence_encoder()):
            return None
        texts = [cue.text for cue in self.cues]
        return cached_rows("speech", digest(encoder.fingerprint, texts), lambda: encoder.embed(texts))

    @property
    def vocabulary(self) -> str:
        """The stems of all that is said, each between spaces."""
        return f" {' '.join(self._words)} "

    def within(self, span: Span) -> "Speech | None":
        """What is said in a stretch, if anything, on a clock that starts with it."""
        if span.length <= 0 or not len(kept := self._during(span)):
            return None
        cues = [
            Cue(cue.start - span.start, cue.end - span.start, cue.text)
            for cue in map(self.cues.__getitem__, kept)
        ]
        part = Speech(cues, span.length, self.file)
        places = {self.cues[cue].text: cue for cue in kept}
        part.vectors = None if self.vectors is None else self.vectors[[places[cue.text] for cue in part.cues]]
        return part

    def ground(self, sentence: str) -> Grounding:
        """The stretches that it is about; or, if it asks what is said, the cues themselves."""
        if topic(sentence) != sentence and (said := self.mentions(sentence)).present:
            return said
        spans, odds = ranked_occurrences(self._evidence(sentence), weights.AGAIN)
        return Grounding(moments(self._clock, spans, sigmoid(odds)), probability=float(sigmoid(odds[0])))

    def align(self, steps: Sequence[str]) -> list[Grounding]:
        odds = np.array([self.odds(step, self.lattice.rows, ROW_SECONDS) for step in steps])
        spans, within, chances = placed_steps(lambda step: self._evidence(steps[step]).spans, odds)
        return aligned(self._clock, spans, sigmoid(within), list(sigmoid(odds)), chances)

    def _evidence(self, sentence: str) -> Evidence:
        spans = self.lattice.distribution(np.add(*self.scores(sentence, self.lattice, ROW_SECONDS)))
        return Evidence(spans, self.odds(sentence, spans.rows, ROW_SECONDS))

    @functools.cached_property
    def lattice(self) -> Lattice:
        """For speech on its own. Spans begin and end with cues, where they can."""
        edges = len(clip_edges(self.duration, ROW_SECONDS))
        return Lattice(np.bincount(_rows_at(self._starts + ROW_SECONDS / 2, edges, ROW_SECONDS), None, edges))

    @property
    def _clock(self) -> Video:
        return Video("", self.duration, np.empty((self.lattice.rows, 0)), ROW_SECONDS)

    def presence_terms(self, sentence: str) -> Terms:
        """For each cue."""
        return presence_terms(*self._match(sentence), len(self.cues))

    def cue_odds(self, sentence: str) -> Float[np.ndarray, " cues"]:
        """The log-odds that the sentence is spoken of, were each cue the best."""
        return presence(*self._match(sentence), len(self.cues))

    def mentions(self, sentence: str) -> Grounding:
        """Where it is probably said. Cues that follow one another make one moment."""
        chances, found = sigmoid(self.cue_odds(sentence)), list[Moment]()
        for index in np.flatnonzero(chances > 0.5):
            start, end, _ = self.cues[index]
            moment = Moment(start, end, float(chances[index]))
            if found and start - found[-1].end < _PAUSE_SECONDS:
                last = found.pop()
                moment = Moment(last.start, max(last.end, end), max(last.score, moment.score))
            found.append(moment)
        return Grounding(sorted(found, key=lambda m: -m.score), probability=float(chances.max(initial=0)))

    def said(self, sentences: Sequence[str], span: Span) -> str:
        """The cues within a span that speak of a sentence; or else the nearest to it, if one comes near."""
        cues = self._during(span)
        odds = np.max([self.cue_odds(sentence)[cues] for sentence in sentences], 0, initial=-np.inf)
        chosen = cues[odds >= np.clip(odds.max(initial=-np.inf), _NEARLY, 0)] if sentences else []
        return " ".join(self.cues[cue].text for cue in chosen)

    def odds(self, sentence: str, rows: int, row_seconds: float) -> Curve:
        """As `Evidence.odds`. Silence has those of a cue that has nothing to do with the sentence."""
        odds = np.full(rows, presence(0.0, 0.0, len(self.cues)))
        times, cues = self._spoken
        np.maximum.at(odds, _rows_at(times, rows, row_seconds), self.cue_odds(sentence)[cues])
        return odds

    def scores(self, sentence: str, spans: Lattice, row_seconds: float) -> tuple[PerSpan, PerSpan]:
        """Two parts of the log-probability of each span: a prior on its length, and what is said in it."""
        prior = weighted(weights.SPEECH, length_terms(spans, row_seconds)) + spans.log_counts()
        return prior, weighted(weights.SPEECH, self.sentence_terms(sentence, spans, row_seconds))

    def sentence_terms(self, sentence: str, spans: Lattice, row_seconds: float) -> Terms:
        def counts(times: np.ndarray, amounts: np.ndarray | None = None) -> Curve:
            return np.bincount(_rows_at(times, spans.rows, row_seconds), amounts, spans.rows)

        cosines, (times, cues) = self._match(sentence)[0], self._spoken
        standard = (cosines - cosines.mean()) / np.hypot(cosines.std(), 0.02)
        mass = np.exp(standard.clip(max=6)) * (self._ends - self._starts) / np.bincount(cues)
        words, margin = stems(topic(sentence)), round(_MARGIN_SECONDS / row_seconds)
        covered = density = np.zeros(len(spans.starts))
        for said in (self._words[word][0] for word in sorted(words) if word in self._words):
            rarity, curve = np.log1p(self.duration / _USUAL_SECONDS / len(said)), counts(said)
            covered = covered + rarity * (spans.sums(curve) > 0)
            share = (spans.lengths + 2 * margin) / spans.rows
            density = density + np.log1p(0.3 * spans.sums(curve, margin) / len(said) / share)
        return {
            "meaning": np.log(0.3 + spans.means(counts(times, mass[cues])).clip(0) / row_seconds),
            "words covered": covered / np.sqrt(len(words) or 1),
            "words' density": density / np.sqrt(len(words) or 1),
        }

    def _matched(self, sentence: str) -> tuple[Float[np.ndarray, " cues"], Float[np.ndarray, " cues"]]:
        """Each cue's cosine with the sentence, and the share of its words that the cue and those near it say.

        Rare words count most. Without the encoder, the words stand in for the meaning.
        """
        words, count = sorted(stems(topic(sentence))), len(self.cues)
        own, near, rarity = np.zeros((len(words), count)), np.zeros((len(words), count)), np.ones(len(words))
        for place, word in enumerate(words):
            times, cues = self._words.get(word, (np.empty(0), np.empty(0, int)))
            own[place, cues], rarity[place] = 1, np.log1p(max(count, 1) / max(len(cues), 1))
            last = np.searchsorted(times, self._ends + _NEAR_SECONDS)
            near[place] = last > np.searchsorted(times, self._starts - _NEAR_SECONDS)
        rarity /= rarity.sum()
        cosines = 0.5 * rarity @ own if self.vectors is None else self.vectors @ meaning(sentence)
        return cosines, rarity @ near * own.any(0)

    def _during(self, span: Span) -> Int[np.ndarray, " some"]:
        return np.flatnonzero((self._starts < span.end) & (self._ends > span.start))

    @functools.cached_property
    def _spoken(self) -> tuple[Float[np.ndarray, " words"], Int[np.ndarray, " words"]]:
        """The time of each word, as if a cue were spoken at an even pace, and its cue."""
        counts = np.array([len(cue.text.split()) or 1 for cue in self.cues], int)
        cues = np.arange(len(counts)).repeat(counts)
        shares = (np.arange(len(cues)) - (counts.cumsum() - counts)[cues] + 0.5) / counts[cues]
        return self._starts[cues] + shares * (self._ends - self._starts)[cues], cues

    @functools.cached_property
    def _words(self) -> dict[str, tuple[Float[np.ndarray, " times"], Int[np.ndarray, " times"]]]:
        """The same for each stem, in the order of time."""
        (times, cues), found = self._spoken, collections.defaultdict(list)
        words = [word for cue in self.cues for word in cue.text.split() or [""]]
        for place in np.argsort(times).tolist():
            for stem in stems(words[place]):
                found[stem].append(place)
        return {stem: (times[places], cues[places]) for stem, places in found.items()}


def presence_terms(cosine: Any, share: Any, cues: float) -> Terms:
    """A few of a sentence's words say little, and nearly all of them much."""
    return {"constant": 1.0, "cosine": cosine, "words": share**3, "log cues": np.log(max(cues, _LEAST_CUES))}


def presence(cosine: Any, share: Any, cues: float) -> Any:
    return weighted(weights.HEARD, presence_terms(cosine, share, cues))


def length_terms(spans: Lattice, row_seconds: float) -> Terms:
    log_length = np.log(spans.lengths * row_seconds / _USUAL_SECONDS)
    return {"log length": log_length, "odd length": log_length**2}


def _rows_at(times: Float[np.ndarray, " n"], rows: int, row_seconds: float) -> Int[np.ndarray, " n"]:
    return (times / row_seconds).astype(int).clip(0, rows - 1)


@functools.lru_cache(maxsize=64)
def meaning(sentence: str) -> Float[np.ndarray, " width"]:
    encoder = sentence_encoder()
    assert encoder is not None
    return encoder.embed_query(topic(sentence))


@functools.cache
def sentence_encoder() -> "SentenceEncoder | None":
    """Subtitles that happen to lie beside a video must not stop a machine without a network."""
    from tcjax.pretrained.sentence_encoder import DEFAULT_TEXT_ENCODER, SentenceEncoder

    try:
        return SentenceEncoder(DEFAULT_TEXT_ENCODER)
    except InputError as error:
        _logger.warning("%s; speech is matched by its words alone", error)
        return None
