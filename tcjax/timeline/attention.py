"""The optional part of the model protocol: showing attention, and answering with it redirected."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float

from tcjax.timeline.protocol import Grounding, Model
from tcjax.timeline.questions import OrderQuestion
from tcjax.timeline.video import Video


@dataclasses.dataclass(frozen=True, eq=False)
class Attention:
    """How the tokens of one event's sentence attend to a video.

    Attributes:
        weights: Summed within each timestamp. A row adds up to at most 1; the rest of it went to text.
        times: The start and end of each timestamp, in seconds and in order. They are the same for every
            sentence about a video, and for its shifted copies.

    Examples:
        >>> attention = Attention(np.array([[[[0.1, 0.6]]]]), times=np.array([[0.0, 4.0], [4.0, 8.0]]))
        >>> attention.times[attention.weights.mean((0, 1, 2)).argmax()].tolist()  # where it peaks
        [4.0, 8.0]
    """

    weights: Float[np.ndarray, "layers heads tokens times"]
    times: Float[np.ndarray, "times 2"]


def nearest_spans(times: Float[np.ndarray, " times"], duration: float) -> Float[np.ndarray, "times 2"]:
    """A video, divided into the stretch that is nearest to each of the `times`."""
    edges = np.concatenate([[0], (times[:-1] + times[1:]) / 2, [duration]])
    return np.stack([edges[:-1], edges[1:]], axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class Intervention:
    """In `heads`, the event's tokens move the share `alpha` of their attention on the video to `target`.

    `target` adds up to 1 over the timestamps of `Attention.times`. Each row keeps its total on the video.

    Examples:
        >>> first_head = np.array([[True, False]])  # of a model with one layer
        >>> halfway_to_the_end = Intervention(first_head, alpha=0.5, target=np.array([0.0, 0.0, 1.0]))
    """

    heads: Bool[np.ndarray, "layers heads"]
    alpha: float
    target: Float[np.ndarray, " times"]


@runtime_checkable
class AttentiveModel(Model, Protocol):
    """A model whose attention `tcjax analyze` can read.

    Examples:
        >>> import tcjax
        >>> isinstance(tcjax.load("runs/lamps").model, AttentiveModel)
        True
    """

    def attend(self, video: Video, sentences: Sequence[str]) -> Sequence[Attention]:
        """The attention of each sentence's tokens while the model grounds it."""
        ...

    def attend_order(self, video: Video, questions: Sequence[OrderQuestion]) -> Sequence[Sequence[Attention]]:
        """For each question, the attention of its first and of its second event while the model answers.

        A model that cannot tell the two apart gives an empty list for each question.
        """
        ...

    def ground_redirected(
        self, video: Video, sentences: Sequence[str], interventions: Sequence[Intervention]
    ) -> Sequence[Grounding]:
        """`ground`, with one intervention for each sentence. A sentence may come several times.

        The targets give the true span away, so nothing that scores a model calls this.
        """
        ...
