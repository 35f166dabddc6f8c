"""Puts the questions about one video to a model, in as few calls as the protocol allows."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from tcjax.data.annotations import Probes, Query
from tcjax.data.annotations.queries import SALIENCY_SECONDS
from tcjax.data.probes import order_questions, seeded
from tcjax.errors import InputError
from tcjax.evaluation.prediction import (
    CON_THRESHOLD,
    Answer,
    Check,
    Prediction,
    best_span,
    check_texts,
    clipped,
    is_probed,
)
from tcjax.io import fields
from tcjax.media.shifted_video import without_swap
from tcjax.models.chat_model import TextModel
from tcjax.timeline import EventQuestion, Grounding, Model, Moment, Question, Verdict, Video


def as_model(model: Any) -> Model:
    """From a function to text, or from an object, which needs `verify` only for yes/no questions."""
    if hasattr(model, "ground"):
        return model
    if not callable(model):
        raise InputError(
            f"a {type(model).__name__} is not a model: expected an object with `ground` and `verify`, "
            "or a function from (video, prompt) to text"
        )
    return TextModel(model)


def ask(
    model: Model,
    video: Video,
    queries: Sequence[Query],
    duration: float | None,
    *,
    seed: int = 0,
    order: bool = False,
    relevance: bool = False,
    threshold: float = CON_THRESHOLD,
    checks: bool = True,
) -> list[Prediction]:
    """Grounds each query and, where it has probes and reaches `threshold`, runs the rest of the CON protocol.

    It makes one `ground` call on the video, one on each shifted copy, and at most one `verify` call. A model
    that is asked `one_by_one` gets its rephrasings in a second call, which spares it those of the misses.

    Args:
        duration: The annotated one, which decides, as it will in scoring, which queries are probed.
        checks: Whether H-Verify and C-Verify are asked.
    """

    def grounded(sentences: Sequence[str]) -> dict[str, Grounding]:
        return dict(zip(sentences, ground(model, video, sentences, relevance=relevance), strict=True))

    early = [] if getattr(model, "one_by_one", False) else _rephrasings(queries)
    found = grounded([query.sentence for query in queries] + early)
    predictions = [Prediction(found[query.sentence]) for query in queries]
    probed = [
        (query, query.probes, prediction)
        for query, prediction in zip(queries, predictions, strict=True)
        if query.probes and is_probed(query, prediction.grounding, duration, threshold)
    ]
    found |= grounded([text for text in _rephrasings(q for q, *_ in probed) if text not in found])
    shifts = [(query, prediction) for query, _, prediction in probed if has_shift(query)]
    copies = ((shifted(model, video, query, duration), query.sentence) for query, _ in shifts)
    for (_, prediction), grounding in zip(shifts, _ground_across_videos(model, copies), strict=True):
        prediction.shifted = grounding

    orders = order_questions(queries) if order else [{} for _ in queries]
    questions = [_questions(query, own.grounding, seed) if checks else {} for query, _, own in probed]
    asked = [question for kinds in questions for group in kinds.values() for question in group]
    verdicts = verify(model, video, [*asked, *itertools.chain(*orders)])
    for (_, probes, prediction), kinds in zip(probed, questions, strict=True):
        prediction.rephrased = [found[text] for text in probes.rephrasings]
        prediction.checks = {
            check: [Answer(verdicts[q], isinstance(q, EventQuestion) and q.negated) for q in group]
            for check, group in kinds.items()
        }
    for prediction, ordered in zip(predictions, orders, strict=True):
        prediction.order = [verdicts[question] for question in ordered]
    return predictions


def count_questions(queries: Sequence[Query], *, order: bool) -> tuple[int, int]:
    """How many distinct questions `ask` puts if no query is probed, and at most if all are."""
    fewest = len({query.sentence for query in queries})
    fewest += len(set().union(*order_questions(queries))) if order else 0
    checks = sum(len(texts) for query in queries for texts in check_texts(query).values())
    return fewest, fewest + len(_rephrasings(queries)) + sum(map(has_shift, queries)) + checks


def ground(
    model: Model, video: Video, sentences: Sequence[str], *, relevance: bool = False
) -> list[Grounding]:
    """The model's groundings, checked and in plain floats; on request, with relevance every two seconds."""
    distinct = list(dict.fromkeys(sentences))
    results = model.ground(video, distinct) if distinct else []
    with fields.at(f"video {fields.quote(video.id)}: the model's `ground`"):
        check_results(results, Grounding, len(distinct))
        found = {
            sentence: Grounding(
                plain_moments(result), _relevance(result, video) if relevance else None, result.text
            )
            for sentence, result in zip(distinct, results, strict=True)
        }
    return [found[sentence] for sentence in sentences]


def _ground_across_videos(model: Model, asked: Iterable[tuple[Video, str]]) -> list[Grounding]:
    """In one call if the class that defines `ground` offers that. A wrapper or a subclass may change it."""
    owner = next((kind for kind in type(model).__mro__ if "ground" in vars(kind)), object)
    if at_once := vars(owner).get("ground_across_videos"):
        return [Grounding(plain_moments(found)) for found in at_once(model, asked)]
    return [found for video, sentence in asked for found in ground(model, video, [sentence])]


def verify(model: Model, video: Video, questions: Sequence[Question]) -> dict[Question, Verdict]:
    # Sorted, so that a question's place in the call says nothing about its answer.
    distinct = sorted(set(questions), key=repr)
    if distinct and not hasattr(model, "verify"):
        raise InputError("the model has no `verify`, which yes/no questions need")
    results = model.verify(video, distinct) if distinct else []
    with fields.at(f"video {fields.quote(video.id)}: the model's `verify`"):
        check_results(results, Verdict, len(distinct))
        if odd := [verdict.yes for verdict in results if verdict.yes not in (True, False, None)]:
            raise InputError(f"expected `yes` to be True, False or None, found {fields.quote(odd[0])}")
    return dict(zip(distinct, results, strict=True))


def _rephrasings(queries: Iterable[Query]) -> list[str]:
    return [text for query in queries for text in (query.probes or Probes()).rephrasings]


def _questions(query: Query, grounding: Grounding, seed: int) -> dict[Check, list[Question]]:
    """About the model's own span, so there are none without one."""
    draws, span = seeded(seed, query), best_span(grounding)
    return {
        check: [check.question(text, span, negated=draws.random() < 0.5) for text in texts]
        for check, texts in check_texts(query).items()
        if grounding.moments
    }


def has_shift(query: Query) -> bool:
    return bool(query.probes and query.probes.shifted and query.windows) and not query.is_reversed


def shifted(model: Any, video: Video, query: Query, duration: float | None) -> Video:
    """The video as S-Ground shows it. It keeps `swap` only for a model that must move the frames itself."""
    assert query.probes
    assert query.probes.shifted
    moved = video.move_event(clipped(query.windows[0], duration), query.probes.shifted)
    if moved.features is None and (moved.path is None or getattr(model, "reads_swap", False)):
        return moved
    return without_swap(moved)


def check_results(results: Any, kind: type, count: int) -> None:
    if not isinstance(results, Sequence) or not all(isinstance(result, kind) for result in results):
        raise InputError(f"expected a list of tcjax.timeline.{kind.__name__}, found {fields.quote(results)}")
    if len(results) != count:
        raise InputError(f"expected {count} results, found {len(results)}")


def plain_moments(grounding: Grounding) -> list[Moment]:
    if not all(isinstance(moment, Sequence) and len(moment) in (2, 3) for moment in grounding.moments):
        raise InputError(f"expected a list of tcjax.timeline.Moment, found {fields.quote(grounding.moments)}")
    return [Moment(*map(fields.number, moment)) for moment in grounding.moments]


def _relevance(grounding: Grounding, video: Video) -> Float[np.ndarray, " clips"] | None:
    if grounding.relevance is None or math.isnan(video.duration):
        return None
    values = np.asarray(grounding.relevance, np.float64)
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise InputError("expected `relevance` to be one finite number for each row")
    row_centres = (np.arange(len(values)) + 0.5) * (video.clip_seconds or video.duration / len(values))
    clips = min(max(1, int(video.duration / SALIENCY_SECONDS)), fields.MAX_ITEMS)
    return np.interp((np.arange(clips) + 0.5) * SALIENCY_SECONDS, row_centres, values)
