"""Asks a model how well sentences fit each row of one video, and answers the tasks from those curves."""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from tcjax.data.annotations import Annotations, Query
from tcjax.decoding.curves import curve_moments
from tcjax.errors import InputError
from tcjax.evaluation import asking
from tcjax.evaluation.tasks import choice
from tcjax.io import fields
from tcjax.timeline import Grounding, Model, Span, Video
from tcjax.timeline.curves import span_mean

Curves = Float[np.ndarray, "sentences rows"]

Answers = dict[str, np.ndarray]
"""For one video, by task: every paragraph's cost, or a span or the credits for each of its own queries."""

_NO_SPAN = Span(0.0, 0.0)


@dataclasses.dataclass(frozen=True)
class Questions:
    """What the tasks ask about the videos of one file.

    Attributes:
        positions: For each video, its queries in the order in which they happen.
        distractors: For each query, if multiple choice is among the tasks.
    """

    tasks: Collection[str]
    annotations: Annotations
    positions: Mapping[str, Sequence[int]]
    distractors: Sequence[choice.Distractors]

    def ask(self, model: Model, name: str, video: Video) -> Answers:
        """The model gets the whole video and sentences in alphabetical order; it never gets a span."""
        if math.isnan(video.duration):
            raise InputError(f"video {fields.quote(name)}: its duration is unknown; give --durations")
        queries = [self.annotations.queries[position] for position in self.positions[name]]
        steps, answers = [query.sentence for query in queries], {}
        wrong = [self.distractors[position] for position in self.positions[name]] if self.distractors else []
        if "retrieval" in self.tasks:
            rows = self._every_sentence
        else:
            rows = _numbered({*steps, *(text for kinds in wrong for texts in kinds for text in texts)})
        curves = functools.cache(lambda: relevance(model, video, list(rows)))

        def curves_of(sentences: Sequence[str]) -> Curves:
            return curves()[[rows[sentence] for sentence in sentences]]

        def credit(query: Query, others: Sequence[str]) -> float:
            if not others or (clip := query.windows[0]).length <= 0 or clip.start >= video.duration:
                return 0.0
            return choice.credit(span_mean(curves_of([query.sentence, *others]), video, *clip))

        # Imported late, as they need JAX and the other tasks do not.
        if "retrieval" in self.tasks:
            from tcjax.models.dual_encoder.warping import paragraph_costs

            answers["retrieval"] = paragraph_costs(curves(), self._paragraphs)
        if "alignment" in self.tasks and hasattr(model, "align"):
            answers["alignment"] = _aligned(model, video, steps)
        elif "alignment" in self.tasks:
            from tcjax.models.dual_encoder.warping import step_edges

            answers["alignment"] = _between(step_edges(curves_of(steps), video))
        if "moments" in self.tasks:
            best = (next(curve_moments(curve, video), _NO_SPAN) for curve in curves_of(steps))
            answers["moments"] = np.array([moment[:2] for moment in best])
        if wrong:
            pairs = zip(queries, wrong, strict=True)
            answers["choice"] = np.array(
                [[credit(query, texts) for texts in kinds] for query, kinds in pairs]
            )
        return answers | {"equal_parts": _between(np.linspace(0, video.duration, len(steps) + 1))}

    @functools.cached_property
    def _every_sentence(self) -> dict[str, int]:
        return _numbered({query.sentence for query in self.annotations.queries})

    @functools.cached_property
    def _paragraphs(self) -> list[list[int]]:
        rows = [self._every_sentence[query.sentence] for query in self.annotations.queries]
        return [[rows[position] for position in positions] for positions in self.positions.values()]


def relevance(model: Model, video: Video, sentences: Sequence[str]) -> Curves:
    """From the model's `relevance` method if it has one, and otherwise from its groundings."""
    if not sentences:
        return np.zeros((0, 0 if video.features is None else len(video.features)), np.float32)
    with fields.at(f"video {fields.quote(video.id)}"):
        if hasattr(model, "relevance"):
            found: list[Any] = list(model.relevance(video, sentences))
        else:
            asking.check_results(groundings := model.ground(video, sentences), Grounding, len(sentences))
            found = [grounding.relevance for grounding in groundings]
        if any(curve is None for curve in found):
            raise InputError("the model gives no relevance curves, which every task but grounding reads")
        # Without features, the curves themselves say how many rows there are.
        rows = len(video.features) if video.features is not None else np.size(found[:1] and found[0])
        regular = rows and [np.shape(curve) for curve in found] == [(rows,)] * len(sentences)
        if not (regular and np.isfinite(curves := np.asarray(found, np.float32)).all()):
            raise InputError(
                "expected the model's `relevance` to be a finite number for each sentence and row"
            )
    return curves


def _aligned(model: Any, video: Video, steps: Sequence[str]) -> Float[np.ndarray, "steps 2"]:
    results = model.align(video, steps)
    with fields.at(f"video {fields.quote(video.id)}: the model's `align`"):
        asking.check_results(results, Grounding, len(steps))
        return np.array([next(iter(asking.plain_moments(result)), _NO_SPAN)[:2] for result in results])


def _between(edges: Float[np.ndarray, " edges"]) -> Float[np.ndarray, "spans 2"]:
    return np.stack([edges[:-1], edges[1:]], axis=1)


def _numbered(sentences: set[str]) -> dict[str, int]:
    return {sentence: number for number, sentence in enumerate(sorted(sentences))}
