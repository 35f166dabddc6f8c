"""All that evaluation and the commands know of a model."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from tcjax.timeline.questions import Question
from tcjax.timeline.spans import Span
from tcjax.timeline.video import Video


class Moment(NamedTuple):
    """A span in seconds with the model's confidence in it."""

    start: float
    end: float
    score: float = 1.0

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Grounding:
    """Where a sentence happens.

    Attributes:
        moments: The candidates, best first. Empty when the model gave no span, which is a miss.
        relevance: A score for each row of the video's features, if the model has one.
        text: The model's own words, if it answers in words.
        probability: That the sentence happens at all, if the model can tell.
    """

    moments: Sequence[Moment]
    relevance: Float[np.ndarray, " clips"] | None = None
    text: str | None = None
    probability: float | None = None

    @property
    def present(self) -> bool:
        """Whether the sentence seems to happen. If not, any moments are only the least unlikely."""
        return bool(self.moments) and (self.probability is None or self.probability > 0.5)


@dataclasses.dataclass(frozen=True, slots=True)
class Verdict:
    """The answer to a yes/no question as it was asked, negation included.

    Attributes:
        yes: None when the model gave no verdict, which is a miss.
        probability: The model's probability of "yes", if it has one.
        text: The model's own words, if it answers in words.
    """

    yes: bool | None
    probability: float | None = None
    text: str | None = None


@runtime_checkable
class Model(Protocol):
    """A model that can be scored. Both calls are batched over one video and answer in the order asked."""

    def ground(self, video: Video, sentences: Sequence[str]) -> Sequence[Grounding]:
        """Finds each sentence in the video."""
        ...

    def verify(self, video: Video, questions: Sequence[Question]) -> Sequence[Verdict]:
        """Answers each yes/no question about the video."""
        ...
