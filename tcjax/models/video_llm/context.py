"""The key-value cache of one sequence, and the jitted step that extends it.

Reading a video, reading questions and decoding are all that one step. Its sizes come from short lists, so
that videos and questions of any length share a few compiled programs.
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
from tcjax.pretrained.decoder import Decoder, Heads

_CHUNKS = (4, 16, 64, 256)  # the tokens of one step; the largest bounds the memory that attention takes
_ROOM = 256  # the slots that a cache starts with beyond its prefix

Cache = tuple[Float[Array, "layers 1 slots heads depth"], Float[Array, "layers 1 slots heads depth"]]


class Redirection(NamedTuple):
    """For each token, the `share` of its attention on the video that each head moves to `target`."""

    share: Float[np.ndarray, "tokens layers heads"]
    target: Float[np.ndarray, "tokens times"]


class Context:
    """A sequence that the decoder has read. It starts with a video's prefix, and is forked for questions."""

    def __init__(
        self, decoder: Decoder, variables: Any, prefix: Tokens, visual: Float[np.ndarray, "tokens width"]
    ) -> None:
        config, slots = decoder.config, _bucket(len(prefix.ids) + _ROOM)
        self._decoder, self._variables = decoder, variables
        self._times = int(prefix.timestamps.max()) + 1
        self.next_position = int(prefix.positions.max()) + 1
        shape = (config.layers, 1, slots, config.key_heads, config.depth)
        self._cache: Cache = jnp.zeros(shape, decoder.dtype), jnp.zeros(shape, decoder.dtype)
        self._segments = self._timestamps = np.zeros(0, np.int32)
        for part, size in _chunks(len(prefix.ids)):
            self._step(prefix, part, size, visual=pad(visual[part], size)[None])

    def fork(self) -> Self:
        """A copy to go on with, which leaves this one as it is."""
        fork = copy.copy(self)
        fork._cache = jax.tree.map(jnp.copy, self._cache)
        return fork

    def read(
        self, tokens: Tokens, redirection: Redirection | None = None
    ) -> Float[np.ndarray, "tokens width"]:
        """Appends text, and returns its last hidden states."""
        hidden = []
        for part, size in _chunks(len(tokens.ids)):
            moves = None
            if redirection and redirection.share[part].any():
                share, target = (pad(x[part], size).astype(np.float32) for x in redirection)
                moves = share.transpose(1, 2, 0), pad(target.T, _bucket(self._times)).T
            states, _ = self._step(tokens, part, size, moves=moves)
            hidden.append(np.asarray(states)[0, : part.stop - part.start])
        return np.concatenate(hidden)

    def watch(self, tokens: Tokens) -> Float[np.ndarray, "layers heads tokens times"]:
        """Appends text, and returns its attention on each timestamp."""
        rows = []
        for part, size in _chunks(len(tokens.ids)):
            _, found = self._step(tokens, part, size, times=_bucket(self._times))
            rows.append(np.asarray(found)[:, 0, :, : part.stop - part.start, : self._times])
        return np.concatenate(rows, axis=2)

    def logits(self, hidden: Float[np.ndarray, "tokens width"]) -> Float[Array, "padded vocabulary"]:
        """For up to one chunk of hidden states. The rows beyond them are padding."""
        size = next(size for size in _CHUNKS if size >= len(hidden))
        return _jitted(_logits)(self._decoder, self._variables, pad(hidden, size))

    def _step(self, tokens: Tokens, part: slice, size: int, **options: Any) -> tuple[Array, Array | None]:
        new, filled = Tokens(*(x[part] for x in tokens)), len(self._segments)
        if filled + size > self._cache[0].shape[2]:
            more = [(0, 0), (0, 0), (0, _bucket(filled + size) - self._cache[0].shape[2]), (0, 0), (0, 0)]
            self._cache = jax.tree.map(lambda x: jnp.pad(x, more), self._cache)
        slots = self._cache[0].shape[2]
        past = pad(self._segments, slots, PADDING)[None], pad(self._timestamps, slots, NOT_VIDEO)[None]
        batch = Tokens(*(x[None] for x in new.padded(size)))
        extend = _jitted(_extend, static_argnames=("decoder", "times"), donate_argnames="cache")
        self._cache, hidden, rows = extend(
            self._decoder, self._variables, self._cache, filled, *past, batch, **options
        )
        # The padding's keys were written too, but they count as empty slots, and the next step replaces them.
        self._segments = np.concatenate([self._segments, new.segments], dtype=np.int32)
        self._timestamps = np.concatenate([self._timestamps, new.timestamps], dtype=np.int32)
        return hidden, rows


def _extend(
    decoder: Decoder,
    variables: Any,
    cache: Cache,
    filled: Int[Array, ""],
    segments: Int[Array, "1 slots"],
    timestamps: Int[Array, "1 slots"],
    tokens: Tokens,
    visual: Float[Array, "1 tokens width"] | None = None,
    moves: tuple[Float[Array, "layers heads tokens"], Float[Array, "tokens times"]] | None = None,
    times: int | None = None,
) -> tuple[Cache, Array, Array | None]:
    mask = attention.visible(jnp.concatenate([segments, tokens.segments], axis=1), tokens.ids.shape[1])
    timestamps = jnp.concatenate([timestamps, tokens.timestamps], axis=1)
    shares, target = moves or (None, None)

    def attend(query: Heads, key: Heads, value: Heads, inputs: Any) -> tuple[Heads, Any]:
        (keys, values), share = inputs
        weights = attention.attention_weights(query, jnp.concatenate([keys, key], axis=1), mask)
        if target is not None:
            weights = attention.redirect(weights, jax.nn.one_hot(timestamps, target.shape[1]), share, target)
        shows = jax.nn.one_hot(timestamps, times) if times else None
        attended, rows = attention.mix(weights, jnp.concatenate([values, value], axis=1), shows)
        return attended, ((key, value), rows)

    bound = decoder.bind(variables)
    x = attention.embed(bound, tokens, visual)
    hidden, (new, rows) = bound(x, jnp.asarray(tokens.positions), attend, (cache, shares))
    write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=filled, axis=2)
    return jax.tree.map(write, cache, new), hidden, rows


def _logits(decoder: Decoder, variables: Any, hidden: Array) -> Array:
    return decoder.bind(variables).logits(hidden)


@functools.cache
def _jitted(function: Callable[..., Any], static_argnames: Any = "decoder", **options: Any) -> Any:
    """On first use, because choosing the compiler's options starts JAX's backend."""
    return jit_model(function, static_argnames=static_argnames, **options)


def _chunks(count: int) -> Iterator[tuple[slice, int]]:
    """Divides `count` tokens into steps. Two steps of 64 cost less than a half-empty one of 256."""
    start = 0
    while (left := count - start) > 0:
        size = next((size for size in _CHUNKS if left <= (2 * size if size > 16 else size)), _CHUNKS[-1])
        yield slice(start, start := start + min(size, left)), size


def _bucket(count: int) -> int:
    """The next of 16, 24, 32, 48, 64, 96 and so on."""
    power = max(16, 1 << (count - 1).bit_length())
    return power * 3 // 4 if 16 < count <= power * 3 // 4 else power
