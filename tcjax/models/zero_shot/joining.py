"""Joins what is seen with what is said. The picture leads where it shows a sentence, and speech elsewhere."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from tcjax.decoding.evidence import Curve, Evidence
from tcjax.decoding.lattice import PerSpan
from tcjax.decoding.scores import SpanList
from tcjax.models.answering import sigmoid
from tcjax.models.zero_shot.frames import Frames
from tcjax.models.zero_shot.speech import Speech
from tcjax.models.zero_shot.words import topic
from tcjax.timeline import Grounding, Moment, Span
from tcjax.timeline.occurrences import disjoint, occurrences, overlapping

Direction = Float[np.ndarray, " width"]

# These two are not fitted, for want of timed data with both pictures and speech.
_ON_TIME = 0.5  # the share of mentions of something seen that come as it is seen
_LEAD = 3.0  # how sharply the picture's log-odds hand the lead to speech


def seen(frames: Frames, direction: Direction, sentence: str, speech: Speech | None) -> Evidence:
    """A mention may be a stray one. So speech can raise a span, and never rule one out."""
    scores = frames.scores(logits := frames.logits(direction))
    if speech:
        prior, said = speech.scores(sentence, frames.lattice, frames.row_seconds)
        log_ratio = said - _log_sum(prior + said) + _log_sum(prior)
        on_time = _ON_TIME * sigmoid(speech.cue_odds(sentence).max())
        scores = scores + np.logaddexp(np.log1p(-on_time), np.log(on_time) + log_ratio)
    return Evidence(frames.lattice.distribution(scores), frames.odds(logits))


def either(frames: Frames, direction: Direction, sentence: str, speech: Speech | None) -> SpanList:
    """The spans of a step, which is seen or else spoken of."""
    shown = seen(frames, direction, sentence, speech)
    if not speech:
        return shown.spans
    heard = frames.lattice.distribution(np.add(*speech.scores(sentence, frames.lattice, frames.row_seconds)))
    lead = _LEAD * shown.odds.max() + np.logaddexp(0, -speech.cue_odds(sentence).max())
    return frames.lattice.distribution(np.logaddexp(shown.spans.log_weights + lead, heard.log_weights))


def either_odds(frames: Frames, direction: Direction, sentence: str, speech: Speech | None) -> Curve:
    odds = frames.odds(frames.logits(direction))
    return np.maximum(odds, speech.odds(sentence, len(odds), frames.row_seconds)) if speech else odds


def with_speech(sentence: str, shown: Grounding, heard: Grounding) -> Grounding:
    """Either is enough for a moment to be present, and where both match it is likelier than by each.

    The picture's moments come first, and keep their spans; unless the sentence asks what is said.
    """
    if not heard.present:
        likelier = shown.present or not heard.moments or (shown.probability or 0) >= (heard.probability or 0)
        return (
            shown
            if likelier
            else dataclasses.replace(shown, moments=heard.moments, probability=heard.probability)
        )
    first, second = map(occurrences, (shown, heard) if topic(sentence) == sentence else (heard, shown))
    leading = [_both(moment, overlapping(second, moment)) for moment in first]
    least = min((moment.score for moment in leading), default=1.0)
    others = [moment._replace(score=min(moment.score, least)) for moment in second]
    moments = sorted([*leading, *others], key=lambda moment: -moment.score)
    unlikely = [moment for moment in (*heard.moments, *shown.moments) if moment.score <= 0.5]
    return dataclasses.replace(shown, moments=disjoint([*moments, *unlikely]), probability=moments[0].score)


def with_spoken_steps(steps: Sequence[str], aligned: Sequence[Grounding], speech: Speech) -> list[Grounding]:
    """For a model that gives only answers: what it missed is looked for in the speech between the rest."""
    joined = list(aligned)
    found = [number for number, step in enumerate(aligned) if step.present]
    for last, first in itertools.pairwise([-1, *found, len(steps)]):
        start = aligned[last].moments[0].end if last >= 0 else 0.0
        end = aligned[first].moments[0].start if first < len(steps) else speech.duration
        if (missed := range(last + 1, first)) and (said := speech.within(Span(start, end))):
            for number, heard in zip(missed, said.align(steps[last + 1 : first]), strict=True):
                moments = [Moment(start + m.start, start + m.end, m.score) for m in heard.moments]
                joined[number] = dataclasses.replace(
                    aligned[number], moments=moments, probability=heard.probability
                )
    return joined


def _both(moment: Moment, others: Sequence[Moment]) -> Moment:
    other = max((other.score for other in others), default=0.0)
    return moment._replace(score=1 - (1 - moment.score) * (1 - other))


def _log_sum(scores: PerSpan) -> float:
    return scores.max() + np.log(np.exp(scores - scores.max()).sum())
