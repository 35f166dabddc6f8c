"""A transformer block between clips and tokens, with temporal routing."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Integer, Real

from tcjax.models.layers.clips import MASKED
from tcjax.ops import bin_attention, routing_penalty
from tcjax.ops.arguments import known, mask_or_all, nan_unless
from tcjax.ops.routing.penalty import check_segments

Weights = Float[Array, "b heads k t"]


class CrossModalBlock(nn.Module):
    """Clips and tokens attend to each other, and then each passes through an MLP. Both are pre-norm residual.

        softmax(Q Kᵀ / √d + similarity - penalty) V

    The penalty is the `routing_penalty` between a clip's time and a token's segment, in both directions. A
    clip attends to the tokens, or rests on a learned key that is never routed. A token attends to the clips
    and the tokens in one softmax, so its share on the video is what TCAS ranks heads by. A segment's
    tokens reach no clip far outside it.

    Clips do not attend to clips: put a temporal layer between blocks. Memory grows with clips × tokens.

    Attributes:
        num_heads: It must divide the width.
        mlp_ratio: The width of the MLPs, as a multiple of the inputs'.
        dropout_rate: On each of the four residual branches. It uses the "dropout" key.
        epsilon: As in `routing_penalty`.
        decay: As in `routing_penalty`, in the unit of `clip_times`.
        sigma: As in `routing_penalty`.
        attention_bins: The returned attention is summed into this many stretches of equal duration, as
            `tcas_loss` needs it. None leaves one for each clip.
        dtype: Of the activations. The softmax is in float32.
        tokens_first: The clips read the tokens after these have read the clips, with the same parameters. A
            routed token is then read only by those of its own segment. By default both read the inputs.

    Examples:
        >>> block = CrossModalBlock(num_heads=2)
        >>> clips, tokens = jnp.ones((1, 6, 8)), jnp.ones((1, 2, 8))
        >>> params = jax.jit(block.init)(jax.random.key(0), clips, tokens)
        >>> routing = dict(token_segments=jnp.array([[0, 1]]), segments=jnp.array([[[0, 3], [3, 6]]]))
        >>> clips, tokens = jax.jit(block.apply)(params, clips, tokens, **routing)
        >>> clips.shape, tokens.shape
        ((1, 6, 8), (1, 2, 8))
    """

    num_heads: int
    mlp_ratio: float = 2.0
    dropout_rate: float = 0.0
    epsilon: float = 0.1
    decay: float = 2.0
    sigma: float | None = None
    attention_bins: int | None = 8
    dtype: DTypeLike | None = None
    tokens_first: bool = False

    @nn.compact
    def __call__(
        self,
        clips: Float[Array, "b t d"],
        tokens: Float[Array, "b k d"],
        *,
        clip_times: Real[Array, "b t"] | None = None,
        token_segments: Integer[Array, "b k"] | None = None,
        segments: Real[Array, "b s 2"] | None = None,
        clip_mask: Bool[Array, "b t"] | None = None,
        token_mask: Bool[Array, "b k"] | None = None,
        similarity: Float[Array, "b k t"] | None = None,
        deterministic: bool = True,
        return_attention: bool = False,
        edit_attention: Callable[[Weights], Weights] | None = None,
    ) -> Any:
        """The new clips and tokens; and with `return_attention`, a third result, [b, heads, k, bins].

        Args:
            clips: [b, t, d].
            tokens: [b, k, d].
            clip_times: The middle of each clip; 0.5, 1.5, … by default.
            token_segments: Each token's index into `segments`; -1 for an unrouted token.
            segments: Starts and ends. One to which no valid token belongs may hold anything.
            clip_mask: True on the valid clips. The others may hold anything, and come out as zeros.
            token_mask: The same for the tokens.
            similarity: Added to the logits, such as a dual encoder's. Each head learns a gain, from 1.
            deterministic: False switches dropout on.
            return_attention: Also return the tokens' attention on the video.
            edit_attention: Replaces that attention before it is used, for interventions.

        Raises:
            ValueError: If a token's segment is empty, reversed or missing. Traced, that example gives NaN.
        """
        clips, tokens = jnp.asarray(clips), jnp.asarray(tokens)
        if (clips.ndim, tokens.ndim) != (3, 3) or clips.shape[::2] != tokens.shape[::2]:
            raise ValueError(
                f"expected clips [b, t, d] and tokens [b, k, d], got {clips.shape}, {tokens.shape}"
            )
        (batch, length, width), count = clips.shape, tokens.shape[1]
        if width % self.num_heads:
            raise ValueError(f"num_heads is {self.num_heads}, which does not divide the width, {width}")
        seen = mask_or_all("clip_mask", clip_mask, (batch, length))
        read = mask_or_all("token_mask", token_mask, (batch, count))
        times = jnp.arange(0.5, length)[None] if clip_times is None else jnp.asarray(clip_times)
        if times.shape not in ((batch, length), (1, length)):
            raise ValueError(f"clip_times must have shape {(batch, length)}, got {times.shape}")
        times = jnp.where(seen, times, 0)
        clips, tokens = jnp.where(seen[..., None], clips, 0), jnp.where(read[..., None], tokens, 0)

        bias = -self._penalty(times, token_segments, segments, read)[:, None]
        gain = self.param("similarity_gain", nn.initializers.ones, (1, self.num_heads, 1, 1))
        if similarity is not None:
            bias += gain * jnp.where(read[..., None] & seen[:, None], similarity, 0)[:, None]
        project_tokens = self._projection(width, "token")
        clip_query, clip_key, clip_value = self._projection(width, "clip")(clips)
        token_query, token_key, token_value = project_tokens(tokens)
        rest = self.param("rest", nn.initializers.normal(0.02), (1, *clip_query.shape[1:3], 1))

        # The tokens read the clips. Time is the last axis in both directions, as it is the longest.
        visible = read[:, None]
        if self.tokens_first and token_segments is not None:
            owners = jnp.asarray(token_segments)
            visible &= (owners[:, None] < 0) | (owners[:, None] == owners[..., None])
        on_clips, among = _softmax_beside(
            jnp.where(seen[:, None, None], _logits(token_query, clip_key) + bias, MASKED),
            jnp.where(visible[:, None], _logits(token_query, token_key), MASKED),
            axis=-1,
        )
        on_clips = edit_attention(on_clips) if edit_attention else on_clips
        from_clips = jnp.einsum("bhdt,bhkt->bhdk", clip_value, on_clips.astype(clip_value.dtype))
        from_clips += jnp.einsum("bhdj,bhkj->bhdk", token_value, among.astype(token_value.dtype))
        tokens = jnp.where(read[..., None], self._update(tokens, from_clips, "token", deterministic), 0)

        # The clips read the tokens.
        if self.tokens_first:
            _, token_key, token_value = project_tokens(tokens)
        on_tokens = jnp.where(read[:, None, :, None], _logits(token_key, clip_query) + bias, MASKED)
        weights = _softmax_beside(on_tokens, (rest * clip_query).sum(-2, keepdims=True), axis=-2)[0]
        from_tokens = jnp.einsum("bhdk,bhkt->bhdt", token_value, weights.astype(token_value.dtype))
        clips = jnp.where(seen[..., None], self._update(clips, from_tokens, "clip", deterministic), 0)
        if not return_attention:
            return clips, tokens
        attention = jnp.where(read[:, None, :, None], on_clips, 0)
        if self.attention_bins:
            attention = bin_attention(attention, times, bins=self.attention_bins, clip_mask=seen)
        return clips, tokens, attention

    def _projection(self, width: int, name: str) -> Callable[[Array], tuple[Array, ...]]:
        """From [b, n, d] to queries, keys and values, each [b, heads, depth, n]."""
        norm = nn.RMSNorm(dtype=self.dtype, name=f"{name}_norm")
        dense = nn.Dense(3 * width, use_bias=False, dtype=self.dtype, name=f"{name}_qkv")
        return lambda x: jnp.unstack(
            dense(norm(x)).mT.reshape(len(x), 3, self.num_heads, -1, x.shape[1]), axis=1
        )

    def _update(
        self,
        x: Float[Array, "b n d"],
        attended: Float[Array, "b heads depth n"],
        name: str,
        deterministic: bool,
    ) -> Float[Array, "b n d"]:
        width, drop = x.shape[-1], nn.Dropout(self.dropout_rate, deterministic=deterministic)
        x += drop(nn.Dense(width, dtype=self.dtype, name=f"{name}_out")(attended.reshape(x.mT.shape).mT))
        hidden = nn.RMSNorm(dtype=self.dtype, name=f"{name}_mlp_norm")(x)
        hidden = nn.Dense(round(self.mlp_ratio * width), dtype=self.dtype, name=f"{name}_mlp_in")(hidden)
        return x + drop(nn.Dense(width, dtype=self.dtype, name=f"{name}_mlp_out")(nn.relu(hidden)))

    def _penalty(
        self,
        times: Float[Array, "b t"],
        owners: Integer[Array, "b k"] | None,
        segments: Real[Array, "b s 2"] | None,
        read: Bool[Array, "b k"],
    ) -> Float[Array, "#b #k #t"]:
        if owners is None and segments is None:
            return jnp.zeros((1, 1, 1))
        if owners is None or segments is None:
            raise ValueError("token_segments and segments go together: give both or neither")
        owners, segments = jnp.asarray(owners), jnp.asarray(segments)
        if owners.shape != read.shape or segments.ndim != 3 or segments.shape[::2] != (len(read), 2):
            raise ValueError(
                f"expected token_segments {read.shape} and segments [b, s, 2], "
                f"got {owners.shape} and {segments.shape}"
            )
        count = segments.shape[1]
        sound = ~read | ((owners >= -1) & (owners < count))
        members = jax.nn.one_hot(jnp.where(read, owners, -1), count)
        used = members.any(1)
        if (given := known(sound)) is not None and not given.all():
            raise ValueError(
                f"token_segments{np.argwhere(~given)[0].tolist()} must be from -1 to {count - 1}"
            )
        if (given := known(used)) is not None:
            check_segments(segments, given)
        spans = jnp.where(used[..., None], segments, jnp.array([[[0, 1]]]))
        table = routing_penalty(times, spans, epsilon=self.epsilon, decay=self.decay, sigma=self.sigma)
        table *= nan_unless(sound.all(1), table.dtype)[:, None, None]
        return jnp.einsum("bks,bts->bkt", members, table, precision="highest")


def _logits(a: Float[Array, "b h d m"], b: Float[Array, "b h d n"]) -> Float[Array, "b h m n"]:
    return jnp.einsum("bhdm,bhdn->bhmn", a * a.shape[2] ** -0.5, b, preferred_element_type=jnp.float32)


def _softmax_beside(first: Array, second: Array, *, axis: int) -> tuple[Array, Array]:
    """One softmax over two sets of logits, without joining them."""
    top = jax.lax.stop_gradient(jnp.maximum(first.max(axis, keepdims=True), second.max(axis, keepdims=True)))
    first, second = jnp.exp(first - top), jnp.exp(second - top)
    share = 1 / (first.sum(axis, keepdims=True) + second.sum(axis, keepdims=True))
    return first * share, second * share
