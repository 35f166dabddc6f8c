"""What the models that read features share: checking rows, and answering by a question's structure."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from tcjax.errors import InputError
from tcjax.timeline import EventQuestion, Grounding, Moment, OrderQuestion, Question, Span, Verdict, Video


def checked_rows(video: Video, width: int) -> Float[np.ndarray, "clips width"]:
    shape = np.shape(video.features) if video.features is not None else None
    if shape is None or len(shape) != 2 or not shape[0] or shape[1] != width:
        raise InputError(f"video {video.id!r}: the model needs features [clips, {width}], not {shape}")
    rows = np.asarray(video.features, np.float32)
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(1))):
        raise InputError(f"video {video.id!r}: feature row {bad[0]} holds NaN or infinity")
    if video.clip_seconds and abs(len(rows) - video.duration / video.clip_seconds) > 3 + 0.02 * len(rows):
        raise InputError(
            f"video {video.id!r} lasts {video.duration:g} s, but its {len(rows):,} rows of "
            f"{video.clip_seconds:g} s cover {len(rows) * video.clip_seconds:g} s"
        )
    return rows


def sigmoid(log_odds: ArrayLike) -> np.ndarray:
    return np.exp(-np.logaddexp(0, np.negative(log_odds)))


def verdicts(
    video: Video,
    questions: Sequence[Question],
    happens: Callable[[Video, Sequence[str], Sequence[Span]], Sequence[float]],
    ground: Callable[[Video, Sequence[str]], Sequence[Grounding]],
) -> list[Verdict]:
    """A negation flips the answer, and a question of order is answered by grounding both events.

    Args:
        happens: The probability that each text happens within its span.
    """
    within = [question for question in questions if not isinstance(question, OrderQuestion)]
    for start, end in (spans := [question.span for question in within]):
        if not (start <= end and start <= video.duration and end >= 0):
            raise InputError(
                f"video {video.id!r} lasts {video.duration:g} s and has no span {start:g} to {end:g}"
            )
    texts = [q.sentence if isinstance(q, EventQuestion) else q.question for q in within]
    chances = iter(happens(video, texts, spans))
    ordered = [s for q in questions if isinstance(q, OrderQuestion) for s in (q.first, q.second)]
    ordered = list(dict.fromkeys(ordered))
    found = dict(zip(ordered, ground(video, ordered) if ordered else [], strict=True))

    def probability(question: Question) -> float:
        if isinstance(question, OrderQuestion):
            earlier = _chance_earlier(found[question.first].moments, found[question.second].moments)
            return earlier if question.asks_if_earlier else 1 - earlier
        negated = isinstance(question, EventQuestion) and question.negated
        return 1 - next(chances) if negated else next(chances)

    return [Verdict(p > 0.5, p) for p in map(probability, questions)]


def _chance_earlier(first: Sequence[Moment], second: Sequence[Moment]) -> float:
    pairs = [(a.score * b.score, np.sign(sum(b.span) - sum(a.span))) for a in first for b in second]
    total = sum(weight for weight, _ in pairs)
    return float(0.5 + sum(weight * sign for weight, sign in pairs) / (2 * total)) if total else 0.5
