"""The key-value cache of one sequence: a video, read in one pass, and the questions that follow it.

The sizes of every program come from short lists, so that videos and questions of any length share a few.
"""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tcjax.models.compiling import jit_model
from tcjax.models.video_llm import attention
from tcjax.models.video_llm.attention import NOT_VIDEO, PADDING, Tokens, pad
from tcjax.pretrained.decoder.model import Decoder, Heads

TOGETHER = 16
"""The most questions in one context."""

_CHUNKS = (16, 64, 256)  # the tokens of text in one step; the largest bounds the memory that attention takes
_ROOM = 256  # the slots that a cache starts with beyond its prefix

Cache = tuple[Float[Array, "layers batch slots heads depth"], Float[Array, "layers batch slots heads depth"]]


class Redirection(NamedTuple):
    """For each token, the `share` of its attention on the video that each head moves to `target`."""

    share: Float[np.ndarray, "tokens layers heads"]
    target: Float[np.ndarray, "tokens times"]


class Context:
    """A sequence that the decoder has read. It starts with a video's prefix, and is forked for questions.

    Attributes:
        prefix_ids: The tokens that open the sequence.
        latest: The hidden state of each question's last token.
    """

    def __init__(
        self, decoder: Decoder, variables: Any, prefix: Tokens, visual: Float[np.ndarray, "tokens width"]
    ) -> None:
        self.decoder, self.variables, self.prefix_ids = decoder, variables, prefix.ids
        self.next_position = int(prefix.positions.max()) + 1
        self.latest: Array | np.ndarray = np.zeros((TOGETHER, decoder.config.width), decoder.dtype)
        self._times = int(prefix.timestamps.max()) + 1
        self._segments, self._timestamps = prefix.segments, prefix.timestamps
        size = bucket(len(prefix.ids), in_octave=4)
        self.cache: Cache = jitted(_prefill)(
            decoder, variables, _batch(prefix, size), pad(visual, size)[None]
        )
        self._make_room(_ROOM)

    @property
    def segments(self) -> Int[np.ndarray, " slots"]:
        """Keys were written for padding too. They count as empty slots, and the next step replaces them."""
        return pad(self._segments, self.cache[0].shape[2], PADDING)

    @property
    def timestamps(self) -> Int[np.ndarray, " slots"]:
        return pad(self._timestamps, self.cache[0].shape[2], NOT_VIDEO)

    def fork(self) -> Self:
        """A copy to go on with, which leaves this one as it is."""
        fork = copy.copy(self)
        fork.cache = jax.tree.map(jnp.copy, self.cache)
        return fork

    def read(
        self,
        tokens: Tokens,
        redirection: Redirection | None = None,
        penalty: Float[np.ndarray, "together times"] | None = None,
    ) -> None:
        """Appends text. Each question's tokens are routed by its row of the `penalty`."""
        for part, size in _chunks(len(tokens.ids)):
            moves = None
            if redirection and redirection.share[part].any():
                share, target = (pad(x[part], size).astype(np.float32) for x in redirection)
                moves = share.transpose(1, 2, 0), pad(target.T, bucket(self._times)).T
            self._step(tokens, part, size, moves=moves, penalty=penalty)

    def watch(self, tokens: Tokens) -> Float[np.ndarray, "layers heads tokens times"]:
        """Appends text, and returns its attention on each timestamp."""
        chunks = list(_chunks(len(tokens.ids)))
        found = jax.device_get([self._step(tokens, *chunk, times=bucket(self._times)) for chunk in chunks])
        return np.concatenate(found, axis=3)[:, 0, :, : len(tokens.ids), : self._times]

    def _step(self, tokens: Tokens, part: slice, size: int, **options: Any) -> Array | None:
        new, filled = Tokens(*(x[part] for x in tokens)), len(self._segments)
        self._make_room(size)
        past = self.segments[None], self.timestamps[None]
        extend = jitted(_extend, static_argnames=("decoder", "times"), donate_argnames="cache")
        self.cache, self.latest, rows = extend(
            self.decoder, self.variables, self.cache, self.latest, filled, *past, _batch(new, size), **options
        )
        self._segments = np.concatenate([self._segments, new.segments])
        self._timestamps = np.concatenate([self._timestamps, new.timestamps])
        return rows

    def _make_room(self, count: int) -> None:
        if (needed := len(self._segments) + count) > (slots := self.cache[0].shape[2]):
            more = [(0, 0), (0, 0), (0, bucket(needed) - slots), (0, 0), (0, 0)]
            self.cache = jax.tree.map(lambda x: jnp.pad(x, more), self.cache)


def _prefill(decoder: Decoder, variables: Any, tokens: Tokens, visual: Float[Array, "1 n width"]) -> Cache:
    def attend(query: Heads, key: Heads, value: Heads, _: None) -> tuple[Heads, tuple[Heads, Heads]]:
        return attention.causal(decoder, query, key, value), (key, value)

    bound = decoder.bind(variables)
    return bound(attention.embed(bound, tokens, visual), jnp.asarray(tokens.positions), attend)[1]


def _extend(
    decoder: Decoder,
    variables: Any,
    cache: Cache,
    latest: Float[Array, "together width"],
    filled: Int[Array, ""],
    segments: Int[Array, "1 slots"],
    timestamps: Int[Array, "1 slots"],
    tokens: Tokens,
    moves: tuple[Float[Array, "layers heads tokens"], Float[Array, "tokens times"]] | None = None,
    penalty: Float[Array, "together times"] | None = None,
    times: int | None = None,
) -> tuple[Cache, Array, Array | None]:
    own, slots = jnp.asarray(tokens.segments), segments.shape[1]
    mask = attention.visible(jnp.concatenate([segments, own], axis=1), own.shape[1])
    shares, target = moves or (None, None)
    penalty = None if penalty is None else penalty[own[0] - 1]

    def attend(query: Heads, key: Heads, value: Heads, inputs: Any) -> tuple[Heads, Any]:
        (keys, values), share = inputs
        on_past, on_new = attention.joint_softmax(
            attention.routed(attention.logits(query, keys, mask[..., :slots]), penalty, timestamps),
            attention.logits(query, key, mask[..., slots:]),
        )
        if target is not None:
            on_past = attention.redirect(on_past, jax.nn.one_hot(timestamps, target.shape[1]), share, target)
        attended, rows = attention.mix(on_past, values, jax.nn.one_hot(timestamps, times) if times else None)
        return attended + attention.mix(on_new, value)[0], ((key, value), rows)

    bound = decoder.bind(variables)
    x = bound.embed(jnp.asarray(tokens.ids))
    hidden, (new, rows) = bound(x, jnp.asarray(tokens.positions), attend, (cache, shares))
    write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=filled, axis=2)
    is_last = (own[0] != jnp.append(own[0, 1:], PADDING)) & (own[0] != PADDING)
    latest = latest.at[jnp.where(is_last, own[0] - 1, TOGETHER)].set(hidden[0], mode="drop")
    return jax.tree.map(write, cache, new), latest, rows


@functools.cache
def jitted(function: Callable[..., Any], static_argnames: Any = "decoder", **options: Any) -> Any:
    """On first use, because choosing the compiler's options starts JAX's backend."""
    return jit_model(function, effort=3, static_argnames=static_argnames, **options)


def bucket(count: int, in_octave: int = 2) -> int:
    """The next of 16, 24, 32, 48, 64, 96 and so on, or of a list with more sizes `in_octave`."""
    stride = (1 << (count - 1).bit_length()) // (2 * in_octave)
    return 16 if count <= 16 else -(-count // stride) * stride


def _batch(tokens: Tokens, size: int) -> Tokens:
    return Tokens(*(x[None] for x in tokens.padded(size)))


def _chunks(count: int) -> Iterator[tuple[slice, int]]:
    """Divides `count` tokens into steps, all full but the last. Two of 64 cost less than half of 256."""
    start = 0
    while (left := count - start) > 0:
        size = next((size for size in _CHUNKS if left <= (2 * size if size > 16 else size)), _CHUNKS[-1])
        yield slice(start, start := start + min(size, left)), size
