"""All that a model said about one query, and the rules of the CON protocol that asking and scoring share."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tcjax.data.annotations import Annotations, Query
from tcjax.timeline import EventQuestion, Grounding, Moment, Question, Span, SubQuestion, Verdict
from tcjax.timeline.answers import parse_span, parse_verdict

CON_THRESHOLD = 0.5


class Check(enum.Enum):
    """A kind of verification probe. The value is where the official format keeps its answers."""

    ORIGINAL = ("holistic", "original")
    REPHRASED = ("holistic", "aligned")
    MISALIGNED = ("holistic", "misaligned")
    TRUE_PART = ("compositional", "aligned")
    FALSE_PART = ("compositional", "misaligned")

    def __init__(self, task: str, group: str) -> None:
        self.task, self.group, self.true = task, group, group != "misaligned"

    def texts(self, query: Query) -> Sequence[str]:
        """The query's sentences or questions of this kind."""
        if (probes := query.probes) is None:
            return ()
        match self:
            case Check.ORIGINAL:
                return (query.sentence,) if probes.rephrasings or probes.misaligned else ()
            case Check.REPHRASED:
                return probes.rephrasings
            case Check.MISALIGNED:
                return probes.misaligned
            case Check.TRUE_PART:
                return probes.true_questions
            case Check.FALSE_PART:
                return probes.false_questions

    def question(self, text: str, span: Span, negated: bool) -> Question:
        return EventQuestion(text, span, negated) if self.task == "holistic" else SubQuestion(text, span)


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


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """A prediction, or None, for each query of `annotations`.

    Attributes:
        trained_on: The videos that the model is known to have trained on.
    """

    annotations: Annotations
    items: Sequence[Prediction | None]
    trained_on: frozenset[str] = frozenset()

    def filled(self) -> list[Prediction]:
        """The items, each missing one as a prediction that misses everything."""
        nothing = Prediction(Grounding(()))
        return [item or nothing for item in self.items]


def grounding_from_text(answer: str) -> Grounding:
    span = parse_span(answer)
    return Grounding([Moment(*span)] if span else [], text=answer)


def verdict_from_text(answer: str) -> Verdict:
    return Verdict(parse_verdict(answer), text=answer)


def best_span(grounding: Grounding | None) -> Span:
    """The first span; an empty one, which overlaps nothing, if there is none."""
    return grounding.moments[0].span if grounding and grounding.moments else Span(0.0, 0.0)


def con_iou(a: Span, b: Span) -> float:
    """IoU rounded to two decimals, as CON's scorer has it. NumPy would round some halves the other way."""
    shared = min(a.end, b.end) - max(a.start, b.start)
    return round(shared / (max(a.end, b.end) - min(a.start, b.start)), 2) if shared > 0 else 0.0


def clipped(span: Span, duration: float | None) -> Span:
    return span if duration is None else Span(min(span.start, duration), min(span.end, duration))


def is_probed(query: Query, grounding: Grounding, duration: float | None) -> bool:
    """Whether the protocol goes on to the probes: the span fits the truth, here clipped to the video."""
    spans = (clipped(window, duration) for window in query.windows)
    return any(con_iou(best_span(grounding), span) >= CON_THRESHOLD for span in spans)
