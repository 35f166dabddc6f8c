"""All that a model said about one query, and the rules of the CON protocol that asking and scoring share."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tcjax.data.annotations import Annotations, Query
from tcjax.timeline import EventQuestion, Grounding, Question, Span, SubQuestion, Verdict
from tcjax.timeline.prompts import Prompts
from tcjax.timeline.replies import CUT_OFF, FAILED

CON_THRESHOLD = 0.5


class Check(NamedTuple):
    """A kind of verification probe, named by where the official format keeps its answers."""

    task: str
    group: str

    @property
    def true(self) -> bool:
        return self.group != "misaligned"

    def question(self, text: str, span: Span, negated: bool) -> Question:
        return EventQuestion(text, span, negated) if self.task == "holistic" else SubQuestion(text, span)


CHECKS = ORIGINAL, REPHRASED, MISALIGNED, TRUE_PART, FALSE_PART = (
    Check("holistic", "original"),
    Check("holistic", "aligned"),
    Check("holistic", "misaligned"),
    Check("compositional", "aligned"),
    Check("compositional", "misaligned"),
)


def check_texts(query: Query) -> dict[Check, Sequence[str]]:
    """The sentences and questions to verify, for each kind that the query has."""
    if (probes := query.probes) is None:
        return {}
    texts = {
        ORIGINAL: (query.sentence,) if probes.rephrasings or probes.misaligned else (),
        REPHRASED: probes.rephrasings,
        MISALIGNED: probes.misaligned,
        TRUE_PART: probes.true_questions,
        FALSE_PART: probes.false_questions,
    }
    return {check: found for check, found in texts.items() if found}


class Answer(NamedTuple):
    """A verdict, and whether its question was put in the negative."""

    verdict: Verdict
    negated: bool = False

    def is_right(self, true: bool) -> bool:
        return self.verdict.yes == (true != self.negated)


@dataclasses.dataclass(slots=True)
class Prediction:
    """The answers follow the order of the query's probes; those that were not asked are absent.

    Attributes:
        grounding: Its `relevance`, if any, has a value for every two seconds.
        order: The verdicts on the query's event-order questions.
    """

    grounding: Grounding
    rephrased: Sequence[Grounding] = ()
    shifted: Grounding | None = None
    checks: Mapping[Check, Sequence[Answer]] = dataclasses.field(default_factory=dict)
    order: Sequence[Verdict] = ()

    def lost_replies(self) -> Iterator[str]:
        """The text of each reply that failed or was cut off."""
        verdicts = (answer.verdict for answers in self.checks.values() for answer in answers)
        for answer in (self.grounding, *self.rephrased, self.shifted, *verdicts, *self.order):
            if (text := getattr(answer, "text", None)) and text.startswith((FAILED, CUT_OFF)):
                yield text


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """A prediction, or None, for each query of `annotations`.

    Attributes:
        trained_on: The videos that the model is known to have trained on.
        prompts: The wording that it was asked in, if it reads words.
        iou_threshold: What a query's span must reach for its probes to be scored.
    """

    annotations: Annotations
    items: Sequence[Prediction | None]
    trained_on: frozenset[str] = frozenset()
    prompts: Prompts | None = None
    iou_threshold: float = CON_THRESHOLD

    def filled(self) -> list[Prediction]:
        """The items, each missing one as a prediction that misses everything."""
        nothing = Prediction(Grounding(()))
        return [item or nothing for item in self.items]


def best_span(grounding: Grounding | None) -> Span:
    """The first span; an empty one, which overlaps nothing, if there is none."""
    return grounding.moments[0].span if grounding and grounding.moments else Span(0.0, 0.0)


def con_iou(a: Span, b: Span) -> float:
    """IoU rounded to two decimals, as CON's scorer has it. NumPy would round some halves the other way."""
    shared = min(a.end, b.end) - max(a.start, b.start)
    return round(shared / (max(a.end, b.end) - min(a.start, b.start)), 2) if shared > 0 else 0.0


def clipped(span: Span, duration: float | None) -> Span:
    return span if duration is None or span.end <= duration else Span(min(span.start, duration), duration)


def is_probed(
    query: Query, grounding: Grounding, duration: float | None, threshold: float = CON_THRESHOLD
) -> bool:
    """Whether the protocol goes on to the probes: the span fits the truth, here clipped to the video."""
    if not query.windows:
        return False
    return con_iou(best_span(grounding), clipped(query.windows[0], duration)) >= threshold
