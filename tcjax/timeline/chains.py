"""What a chain of steps costs, which ranks videos for a paragraph."""

import math
from collections.abc import Sequence

from tcjax.timeline.protocol import Grounding

_SMOOTHING = 0.01  # added to a score, so that one missing step does not outweigh all the others


def alignment_cost(steps: Sequence[Grounding]) -> float:
    """The mean of -log(score), from 0 to 4.6, which is the cost of a step with no span.

    It counts steps and not seconds, so it compares videos of any length.
    """
    scores = [step.moments[0].score if step.moments else 0.0 for step in steps]
    return sum(math.log((1 + _SMOOTHING) / (score + _SMOOTHING)) for score in scores) / len(scores)
