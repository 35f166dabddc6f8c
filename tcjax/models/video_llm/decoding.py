"""Greedy decoding of many questions at once, after the prefix that they share.

It is one jitted loop. The cache of the video and the questions is only read, and each answer has a fixed one
of its own, so the host waits once for a whole batch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tcjax.models.video_llm import attention
from tcjax.models.video_llm.attention import SHARED, Tokens, pad
from tcjax.models.video_llm.context import TOGETHER, Cache, Context, Redirection, bucket, jitted
from tcjax.pretrained.decoder.model import Decoder, Heads

_NO_TOKEN = -1
_USUAL_TOKENS = 64
_FEW = 4  # a batch has this size or the full one


class Reply(NamedTuple):
    """An answer.

    Attributes:
        first_logits: Those of its first token.
        finished: Whether it came to its end, and not to the limit.
    """

    first_logits: Float[np.ndarray, " vocabulary"]
    ids: list[int]
    finished: bool


class _Answers(NamedTuple):
    """The state of the loop, after `step` tokens. `seen` marks those of each prompt and its answer."""

    step: Int[Array, ""]
    ids: Int[Array, "batch room"]
    finished: Bool[Array, " batch"]
    seen: Bool[Array, "batch vocabulary"]
    cache: Cache


def packed(questions: Sequence[list[int]], position: int) -> Tokens:
    """The questions one after another, each a segment that starts at `position`."""
    return Tokens.joined([Tokens.of_text(ids, position, index + 1) for index, ids in enumerate(questions)])


def decode(
    video: Context,
    questions: Sequence[list[int]],
    *,
    max_tokens: int,
    stops: Sequence[int],
    enough: Sequence[list[int]] = (),
    repetition_penalty: float = 1.0,
    redirection: Redirection | None = None,
    penalty: Float[np.ndarray, "questions times"] | None = None,
) -> list[Reply]:
    """An answer ends with one of the `stops`, or as soon as it is one of those that are `enough`.

    The `penalty` routes a question and its answer alike, in every head of every layer. The
    `repetition_penalty` is that of CTRL (Keskar et al., 2019), on the tokens of the prompt too.
    """
    context, count = video.fork(), len(questions)
    if penalty is not None:
        penalty = pad(pad(penalty.T, bucket(penalty.shape[1])).T, TOGETHER)
    context.read(packed(questions, context.next_position), redirection, penalty)
    batch = _FEW if count <= _FEW else TOGETHER
    starts = pad(context.next_position + np.array([len(ids) for ids in questions]), batch)
    prompts = context.cache, context.latest, context.segments, starts, np.arange(batch) >= count
    seen = np.zeros((batch, context.decoder.config.vocabulary_size), bool)
    for row, ids in zip(seen, questions, strict=False):
        row[context.prefix_ids] = row[ids] = True
    routing = context.timestamps[None], None if penalty is None else penalty[:batch]

    def run(limit: int) -> Any:
        room = bucket(limit)
        whole = [pad(np.array(ids), room, _NO_TOKEN) for ids in enough if len(ids) <= room]
        endings = limit, np.array(stops), np.array(whole, int).reshape(-1, room), seen, repetition_penalty
        return jax.device_get(
            jitted(_decode)(context.decoder, context.variables, *prompts, *routing, *endings)
        )

    # Every step pays for the whole cache, so a generous limit is granted only to answers that need it.
    logits, ids, finished = run(limit := min(max_tokens, _USUAL_TOKENS))
    while limit < max_tokens and not finished.all():
        logits, ids, finished = run(limit := min(max_tokens, 4 * limit))
    return [Reply(logits[i], ids[i, ids[i] != _NO_TOKEN].tolist(), bool(finished[i])) for i in range(count)]


def _decode(
    decoder: Decoder,
    variables: Any,
    prompts: Cache,
    latest: Float[Array, "together width"],
    segments: Int[Array, " slots"],
    starts: Int[Array, " batch"],
    is_padding: Bool[Array, " batch"],
    timestamps: Int[Array, "1 slots"],
    penalty: Float[Array, "batch times"] | None,
    max_tokens: Int[Array, ""],
    stops: Int[Array, " stops"],
    enough: Int[Array, "enough room"],
    seen: Bool[Array, "batch vocabulary"],
    repetition_penalty: Float[Array, ""],
) -> tuple[Float[Array, "batch vocabulary"], Int[Array, "batch room"], Bool[Array, " batch"]]:
    batch, room = len(starts), enough.shape[1]
    in_prompt = (segments == SHARED) | (segments == jnp.arange(1, batch + 1)[:, None])

    def choose(answers: _Answers, logits: Float[Array, "batch vocabulary"]) -> _Answers:
        lowered = jnp.where(logits < 0, logits * repetition_penalty, logits / repetition_penalty)
        token = jnp.where(answers.finished, _NO_TOKEN, jnp.where(answers.seen, lowered, logits).argmax(-1))
        seen = answers.seen.at[jnp.arange(batch), token].set(True)
        ids = answers.ids.at[:, answers.step].set(token)
        ends = jnp.isin(token, stops) | (ids[:, None] == enough).all(-1).any(-1)
        return _Answers(answers.step + 1, ids, answers.finished | ends, seen, answers.cache)

    def advance(answers: _Answers) -> _Answers:
        newest, bound = answers.step - 1, decoder.bind(variables)
        in_answer = jnp.broadcast_to(jnp.arange(room) <= newest, (batch, 1, room))

        def attend(query: Heads, key: Heads, value: Heads, caches: Any) -> tuple[Heads, Any]:
            """To the prompts the batch is one sequence of queries, and to the answers a query each."""
            (keys, values), own = caches
            own_keys, own_values = (x.at[:, newest].set(y[0]) for x, y in zip(own, (key, value), strict=True))
            on_prompt, on_answer = attention.joint_softmax(
                attention.routed(attention.logits(query, keys, in_prompt[None]), penalty, timestamps),
                attention.logits(query.swapaxes(0, 1), own_keys, in_answer).swapaxes(0, 2),
            )
            from_answer, _ = attention.mix(on_answer.swapaxes(0, 2), own_values)
            return attention.mix(on_prompt, values)[0] + from_answer.swapaxes(0, 1), (key[0], value[0])

        x = bound.embed(jnp.maximum(answers.ids[None, :, newest], 0))
        positions = jnp.broadcast_to((starts + newest)[None, :, None], (1, batch, 3))
        hidden, new = bound(x, positions, attend, (prompts, answers.cache))
        cache = jax.tree.map(lambda old, new: old.at[:, :, newest].set(new), answers.cache, new)
        return choose(answers._replace(cache=cache), bound.logits(hidden[0]))

    cache = jax.tree.map(lambda x: jnp.zeros((len(x), batch, room, *x.shape[3:]), x.dtype), prompts)
    logits = decoder.bind(variables).logits(latest[:batch])
    empty = _Answers(jnp.int32(0), jnp.full((batch, room), _NO_TOKEN), is_padding, seen, cache)
    first = choose(empty, logits)
    answers = jax.lax.while_loop(lambda a: (a.step < max_tokens) & ~a.finished.all(), advance, first)
    return logits, answers.ids, answers.finished
