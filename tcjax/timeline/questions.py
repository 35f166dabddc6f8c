"""Yes/no questions. Each carries its structure and its text, so every kind of model reads what it needs."""

import dataclasses
from typing import Literal

from tcjax.timeline.spans import Span


def _during(span: Span) -> str:
    return f"from {span[0]:.1f} to {span[1]:.1f} seconds"


def grounding_prompt(sentence: str) -> str:
    """How a model that reads text is asked to ground `sentence`."""
    return f"At what time does '{sentence}' take place in the video? Answer as 'start - end seconds'."


@dataclasses.dataclass(frozen=True)
class EventQuestion:
    """Does `sentence` happen within `span`? When `negated`: is it absent from there?"""

    sentence: str
    span: Span
    negated: bool = False

    @property
    def text(self) -> str:
        state = "absent" if self.negated else "present"
        return f"Is the event '{self.sentence}' {state} {_during(self.span)} in the video? Answer yes or no."


@dataclasses.dataclass(frozen=True)
class SubQuestion:
    """A free yes/no `question` about what happens within `span`."""

    question: str
    span: Span

    @property
    def text(self) -> str:
        return f"Consider the video {_during(self.span)}. {self.question} Answer yes or no."


@dataclasses.dataclass(frozen=True)
class OrderQuestion:
    """Does `first` happen before (or after) `second`?"""

    first: str
    second: str
    relation: Literal["before", "earlier than", "after", "later than"] = "before"

    @property
    def asks_if_earlier(self) -> bool:
        """Whether "yes" means that `first` comes first."""
        return self.relation in ("before", "earlier than")

    @property
    def text(self) -> str:
        return f"Does the event '{self.first}' happen {self.relation} '{self.second}'? Answer yes or no."


Question = EventQuestion | SubQuestion | OrderQuestion
