"""Finds a sentence in what is said, by its words and by its meaning, and adds that to what is seen."""

import bisect
import collections
import dataclasses
import functools
import itertools
import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from tcjax.errors import InputError
from tcjax.io.digests import digest
from tcjax.media.timed_text import Cue
from tcjax.models.answering import sigmoid
from tcjax.pretrained.cache import cached_rows
from tcjax.timeline import Grounding, Moment
from tcjax.timeline.occurrences import disjoint, occurrences, overlap, overlapping

if TYPE_CHECKING:
    from tcjax.pretrained.sentence_encoder import SentenceEncoder

_logger = logging.getLogger(__name__)

# The share of the sentence's words, and the cosine, that give even odds. Set by hand, and not calibrated.
_EVEN_SHARE, _PER_SHARE = 0.75, 12.0
_EVEN_COSINE, _PER_COSINE = 0.45, 14.0
_PAUSE_SECONDS = 2.0  # cues that are closer than this belong together

_SAYING = re.compile(
    r"^(?:\w+ ){0,4}?(?:says?|said|saying|mention(?:s|ed)?|discuss(?:es|ed)?|explain(?:s|ed)?"
    r"|(?:talk|speak)(?:s|ed|ing)? (?:about|of))[:,]? (?:that )?(?=\S)",
    re.I,
)
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+")  # Chinese and Japanese go by character
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")
_FUNCTION_WORDS = frozenset(
    _WORD.findall(
        "a an the and or but of to in on at by for from with about into as is are was were be been do does "
        "did has have had it its this that these those there he she they we you i his her their our your "
        "my s t someone somebody something person when where what who how"
    )
)


class Speech:
    """A video's cues, from `file`. Those after its end are left out, with a warning."""

    def __init__(self, cues: Sequence[Cue], duration: float, file: Path | None = None) -> None:
        self.file = file
        self.cues = sorted(
            cue._replace(start=max(cue.start, 0), end=min(max(cue.end, cue.start + 0.1), duration))
            for cue in cues
            if cue.start < duration and cue.end >= 0
        )
        if len(self.cues) < len(cues):
            _logger.warning("subtitles outside the video, left out: %d", len(cues) - len(self.cues))

    @functools.cached_property
    def vectors(self) -> Float[np.ndarray, "cues width"] | None:
        """None if there are no cues, or the sentence encoder cannot be had."""
        if not self.cues or not (encoder := sentence_encoder()):
            return None
        texts = [cue.text for cue in self.cues]
        return cached_rows("speech", digest(encoder.fingerprint, texts), lambda: encoder.embed(texts))

    def find(self, sentence: str) -> list[Moment]:
        """Where it is probably said or spoken of. Cues that follow one another make one moment."""
        chances = self.by_words(sentence)
        if self.vectors is not None:
            cosines = self.vectors @ meaning(sentence)
            chances = np.maximum(chances, sigmoid(log_odds(cosines)))
        moments: list[Moment] = []
        for index in np.flatnonzero(chances > 0.5):
            start, end, _ = self.cues[index]
            moment = Moment(start, end, float(chances[index]))
            if moments and start - moments[-1].end < _PAUSE_SECONDS:
                last = moments.pop()
                moment = Moment(last.start, max(last.end, end), max(last.score, moment.score))
            moments.append(moment)
        return moments

    def said(self, moment: Moment) -> str:
        first = bisect.bisect_right(self._latest_ends, moment.start)
        near = self.cues[first : bisect.bisect_left(self.cues, moment.end, key=lambda cue: cue.start)]
        return " ".join(cue.text for cue in near if overlap(Moment(cue.start, cue.end), moment))

    @functools.cached_property
    def _latest_ends(self) -> list[float]:
        return list(itertools.accumulate((cue.end for cue in self.cues), max))

    @property
    def vocabulary(self) -> str:
        """The stems of all that is said, each between spaces."""
        return f" {' '.join(self._cues_with)} "

    @functools.cached_property
    def _cues_with(self) -> dict[str, list[int]]:
        found = collections.defaultdict(list)
        for index, cue in enumerate(self.cues):
            for stem in stems(cue.text):
                found[stem].append(index)
        return dict(found)

    def by_words(self, sentence: str) -> Float[np.ndarray, " cues"]:
        """Rare words count most. A phrase may run on into the next cue."""
        words, count = sorted(stems(topic(sentence))), len(self.cues)
        if not words or not count:
            return np.zeros(count)
        has = np.zeros((len(words), count), bool)
        for row, word in zip(has, words, strict=True):
            row[self._cues_with.get(word, [])] = True
        weights = np.log(1 + count / has.sum(1).clip(1))
        weights /= weights.sum()
        alone, paired = weights @ has, weights @ (has[:, :-1] | has[:, 1:])
        pauses = np.subtract([cue.start for cue in self.cues[1:]], [cue.end for cue in self.cues[:-1]])
        paired *= (pauses < _PAUSE_SECONDS) & (paired > np.maximum(alone[:-1], alone[1:]))
        shares = np.max([alone, np.append(paired, 0), np.append(0, paired)], axis=0)
        return sigmoid(_PER_SHARE * (shares - _EVEN_SHARE))


def may_say(vocabulary: str, words: set[str]) -> bool:
    """False only if `by_words` finds nothing, since a word that is never said weighs as much as any."""
    return sum(f" {word} " in vocabulary for word in words) > _EVEN_SHARE * len(words)


def with_speech(sentence: str, seen: Grounding, heard: Sequence[Moment]) -> Grounding:
    """Either is enough for a moment to be present, and where both match it is likelier than by each.

    The picture's moments come first, and keep their spans; unless the sentence asks what is said.
    """
    if not heard:
        return seen
    shown = occurrences(seen)
    first, second = (shown, heard) if topic(sentence) == sentence else (heard, shown)
    leading = [_either(moment, overlapping(second, moment)) for moment in first]
    least = min((moment.score for moment in leading), default=1.0)
    others = [moment._replace(score=min(moment.score, least)) for moment in second]
    moments = sorted([*leading, *others], key=lambda moment: -moment.score)
    unlikely = [moment for moment in seen.moments if moment.score <= 0.5]
    return dataclasses.replace(seen, moments=disjoint([*moments, *unlikely]), probability=moments[0].score)


def _either(moment: Moment, others: Sequence[Moment]) -> Moment:
    other = max((other.score for other in others), default=0.0)
    return moment._replace(score=1 - (1 - moment.score) * (1 - other))


def log_odds(cosine: Any) -> Any:
    """That a cue is about the sentence, from the cosine of their meanings."""
    return _PER_COSINE * (cosine - _EVEN_COSINE)


def topic(sentence: str) -> str:
    """The budget, in "when do they talk about the budget"."""
    return _SAYING.sub("", sentence)


def stems(text: str) -> set[str]:
    """The words that carry meaning, without case, accents or English endings."""
    plain = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return {_ENDING.sub("", word) for word in _WORD.findall(plain) if word not in _FUNCTION_WORDS}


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
