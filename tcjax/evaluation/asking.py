"""Puts the questions about one video to a model, in as few calls as the protocol allows."""

import dataclasses
import itertools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from tcjax.data.annotations import Probes, Query
from tcjax.data.annotations.queries import SALIENCY_SECONDS
from tcjax.data.probes import order_questions, seeded
from tcjax.errors import InputError
from tcjax.evaluation.prediction import (
    Answer,
    Check,
    Prediction,
    best_span,
    check_texts,
    clipped,
    grounding_from_text,
    is_probed,
    verdict_from_text,
)
from tcjax.io import fields
from tcjax.io.digests import digest
from tcjax.timeline import EventQuestion, Grounding, Model, Moment, Question, Span, Verdict, Video
from tcjax.timeline.prompts import Prompts

TextFunction = Callable[[Video, str], str]


@dataclasses.dataclass(frozen=True)
class TextModel:
    """Makes a function from (video, prompt) to text meet the model protocol."""

    function: TextFunction
    prompts: Prompts = dataclasses.field(default_factory=Prompts)

    def prompted(self, prompts: Prompts) -> "TextModel":
        return TextModel(self.function, prompts)

    def ground(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        return [grounding_from_text(self._ask(video, self.prompts.to_ground(s).text)) for s in sentences]

    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        return [verdict_from_text(self._ask(video, self.prompts.to_verify(q).text)) for q in questions]

    def _ask(self, video: Video, prompt: str) -> str:
        answer = self.function(video, prompt)
        with fields.at(f"video {fields.quote(video.id)}: the model's answer"):
            return fields.text(answer)


def as_model(model: Model | TextFunction) -> Model:
    if isinstance(model, Model):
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
    seed: int,
    order: bool,
    relevance: bool,
) -> list[Prediction]:
    """Grounds each query and, where it has probes and is found, runs the rest of the CON protocol.

    It makes one `ground` call on the video, one on each shifted copy, and at most one `verify` call.
    `duration` is the annotated one, which decides, as it will in scoring, which queries are probed.
    """
    probes = [query.probes or Probes() for query in queries]
    sentences = [query.sentence for query in queries] + [text for p in probes for text in p.rephrasings]
    found = iter(ground(model, video, sentences, relevance=relevance))
    predictions = [Prediction(next(found)) for _ in queries]
    checks: list[dict[Check, list[Question]]] = [{} for _ in queries]
    shifts = []
    for index, (query, probe, prediction) in enumerate(zip(queries, probes, predictions, strict=True)):
        rephrased = list(itertools.islice(found, len(probe.rephrasings)))
        if query.probes and is_probed(query, prediction.grounding, duration):
            prediction.rephrased = rephrased
            checks[index] = _questions(query, best_span(prediction.grounding), seed)
            if probe.shifted:
                shifts.append(
                    (prediction, clipped(query.windows[0], duration), probe.shifted, query.sentence)
                )
    copies = _shifted(model, video, [shift[1:] for shift in shifts])
    for (prediction, *_), grounding in zip(shifts, _ground_across_videos(model, copies), strict=True):
        prediction.shifted = grounding

    orders = order_questions(queries) if order else [{} for _ in queries]
    asked = [question for kinds in checks for group in kinds.values() for question in group]
    verdicts = verify(model, video, [*asked, *itertools.chain(*orders)])
    for prediction, kinds, ordered in zip(predictions, checks, orders, strict=True):
        prediction.order = [verdicts[question] for question in ordered]
        prediction.checks = {
            check: [Answer(verdicts[q], isinstance(q, EventQuestion) and q.negated) for q in group]
            for check, group in kinds.items()
        }
    return predictions


def ground(
    model: Model, video: Video, sentences: Sequence[str], *, relevance: bool = False
) -> list[Grounding]:
    """The model's groundings, checked and in plain floats; on request, with relevance every two seconds."""
    distinct = list(dict.fromkeys(sentences))
    results = model.ground(video, distinct)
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
    """In one call if the model's own class offers that. A wrapper or a subclass may have changed `ground`."""
    if at_once := vars(type(model)).get("ground_across_videos"):
        return [Grounding(plain_moments(found)) for found in at_once(model, asked)]
    return [found for video, sentence in asked for found in ground(model, video, [sentence])]


def verify(model: Model, video: Video, questions: Sequence[Question]) -> dict[Question, Verdict]:
    # Sorted, so that a question's place in the call says nothing about its answer.
    distinct = sorted(set(questions), key=repr)
    results = model.verify(video, distinct) if distinct else []
    with fields.at(f"video {fields.quote(video.id)}: the model's `verify`"):
        check_results(results, Verdict, len(distinct))
        if odd := [verdict.yes for verdict in results if verdict.yes not in (True, False, None)]:
            raise InputError(f"expected `yes` to be True, False or None, found {fields.quote(odd[0])}")
    return dict(zip(distinct, results, strict=True))


def _questions(query: Query, span: Span, seed: int) -> dict[Check, list[Question]]:
    draws = seeded(seed, query)
    return {
        check: [check.question(text, span, negated=draws.random() < 0.5) for text in texts]
        for check, texts in check_texts(query).items()
    }


def moved(video: Video, event: Span, target: Span) -> Video:
    """Features are moved, under a new id. Without any, `swap` says what the model has to move."""
    copy = video.move_event(event, target)
    if copy.features is None:
        return copy
    # `swap` spells out the answer, and the file would show the event where it was.
    return dataclasses.replace(copy, id=_shifted_id(copy), swap=None, path=None)


def _shifted(
    model: Model, video: Video, shifts: Sequence[tuple[Span, Span, str]]
) -> Iterator[tuple[Video, str]]:
    """A model that opens the file gets one with the event moved, unless it says that it `reads_swap`."""
    for event, target, sentence in shifts:
        copy = moved(video, event, target)
        if copy.path is None or getattr(model, "reads_swap", False):
            yield copy, sentence
            continue
        from tcjax.media.excerpts import write_excerpt

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"shifted-{digest(video.id, copy.swap)}.mp4")
            write_excerpt(copy.path, Span(0, video.duration), path, copy.source_times)
            yield dataclasses.replace(copy, id=_shifted_id(copy), swap=None, path=path), sentence


def _shifted_id(video: Video) -> str:
    return f"{video.id}-shifted-{digest(video.swap)[:8]}"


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
