"""Greedy decoding of many questions at once, after the prefix that they share."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from tcjax.models.video_llm.attention import Tokens
from tcjax.models.video_llm.context import Context, Redirection


@dataclasses.dataclass
class Reply:
    """An answer as it grows.

    Attributes:
        first_logits: Those of its first token.
        finished: Whether it came to its end, and not to the limit.
    """

    first_logits: Float[np.ndarray, " vocabulary"]
    ids: list[int] = dataclasses.field(default_factory=list)
    finished: bool = False


def packed(questions: Sequence[list[int]], position: int) -> Tokens:
    """The questions one after another, each a segment that starts at `position`."""
    return Tokens.joined([Tokens.of_text(ids, position, index + 1) for index, ids in enumerate(questions)])


def decode(
    video: Context,
    questions: Sequence[list[int]],
    *,
    max_tokens: int,
    is_finished: Callable[[list[int]], bool],
    redirection: Redirection | None = None,
) -> list[Reply]:
    """Each step adds a token to every unfinished reply; finished ones leave the batch."""
    context, lengths = video.fork(), np.array([len(ids) for ids in questions])
    hidden = context.read(packed(questions, context.next_position), redirection)
    logits = context.logits(hidden[lengths.cumsum() - 1])
    replies = [Reply(row) for row in np.asarray(logits)[: len(questions)]]
    active, starts = list(range(len(questions))), context.next_position + lengths
    for step in range(max_tokens):
        for index, token in zip(active, logits.argmax(-1).tolist(), strict=False):
            replies[index].ids.append(token)
            replies[index].finished = is_finished(replies[index].ids)
        active = [index for index in active if not replies[index].finished]
        if not active or step + 1 == max_tokens:
            break
        newest = [Tokens.of_text(replies[i].ids[-1:], starts[i] + step, i + 1) for i in active]
        logits = context.logits(context.read(Tokens.joined(newest)))
    return replies
