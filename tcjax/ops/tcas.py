"""The attention-sharpening loss of TCAS (Li et al., arXiv 2510.08138)."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Real

from tcjax.ops.arguments import Nested, Scalar, broadcasts_to, mask_or_all, nan_unless, widened
from tcjax.ops.extremes import largest


def tcas_loss(
    attention: Float[ArrayLike, "*batch heads tokens times"],
    *,
    top_heads: int = 32,
    threshold: Scalar = 0.1,
    margin: Scalar = 0.2,
    token_mask: Bool[ArrayLike, "*batch tokens"] | None = None,
    time_mask: Bool[ArrayLike, "*batch times"] | None = None,
) -> Float[Array, "*batch"]:
    """Widens the gap between the times that a text token attends to and the rest. It needs no labels.

    A row is one token's attention over time in one head. Its entries split at their mean into P (above)
    and N (the others), and it costs max(0, margin + max N - min P).

    Args:
        attention: Attention from text tokens to the video, summed within each timestamp. Do not
            renormalise it over the video: heads are ranked by how much of their attention lands there.
        top_heads: How many heads count, chosen per example and without gradient; all, if there are fewer.
        threshold: A row counts only if its peak exceeds this. Over hundreds of timestamps none does, so
            pool time with `bin_attention`, and watch the share that `tcas_rows` reports.
        margin: The gap to reach.
        token_mask: True on the valid tokens. Padding may hold anything.
        time_mask: True on the valid timestamps.

    Returns:
        The mean cost of the rows that count; 0 where there is none.

    Examples:
        >>> sharp, diffuse = jnp.array([[[0.9, 0.05, 0.05]]]), jnp.array([[[0.4, 0.3, 0.3]]])
        >>> print(f"{tcas_loss(sharp):.2f} {tcas_loss(diffuse):.2f}")
        0.00 0.10
    """
    loss, _ = tcas_rows(
        attention,
        top_heads=top_heads,
        threshold=threshold,
        margin=margin,
        token_mask=token_mask,
        time_mask=time_mask,
    )
    return loss


def tcas_rows(
    attention: Float[ArrayLike, "*batch heads tokens times"],
    *,
    top_heads: int = 32,
    threshold: Scalar = 0.1,
    margin: Scalar = 0.2,
    token_mask: Bool[ArrayLike, "*batch tokens"] | None = None,
    time_mask: Bool[ArrayLike, "*batch times"] | None = None,
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """`tcas_loss`, and the share of the top heads' valid rows that it kept.

    Examples:
        >>> attention = jnp.array([[[0.4, 0.3, 0.3], [0.03, 0.01, 0.01]]])  # one row is below the threshold
        >>> loss, share = tcas_rows(attention)
        >>> print(f"{loss:.2f} {share:.2f}")
        0.10 0.50
    """
    (rows,) = widened(attention)
    if rows.ndim < 3:
        raise ValueError(f"attention must have shape [..., heads, tokens, times], got {rows.shape}")
    if top_heads < 1:
        raise ValueError(f"top_heads must be at least 1, got {top_heads}")
    *batch, _, tokens, times = rows.shape
    valid_token = mask_or_all("token_mask", token_mask, (*batch, tokens))
    valid_time = mask_or_all("time_mask", time_mask, (*batch, times))
    return _loss_and_share(
        rows, valid_token[..., None, :], valid_time[..., None, None, :], threshold, margin, top_heads
    )


def bin_attention(
    attention: Float[ArrayLike, "*batch heads tokens clips"],
    clip_times: Real[ArrayLike, "... clips"] | Nested,
    *,
    bins: int,
    clip_mask: Bool[ArrayLike, "*batch clips"] | None = None,
) -> Float[Array, "*batch heads tokens bins"]:
    """Sums attention over clips into bins of equal duration, for `tcas_loss`.

    A clip lasts until halfway to its neighbours, and the bins divide the time that an example's valid clips
    cover. A clip that straddles bins is shared among them in proportion. So each row keeps its sum, and
    attention that is even over time stays even, whatever the number of clips.

    Args:
        attention: Attention from text tokens to the clips.
        clip_times: The middle of each clip, in any order. They may repeat, as for the patches of one frame.
        bins: How many bins; a Python integer.
        clip_mask: True on the valid clips. Padding may hold anything.

    Examples:
        >>> attention = jnp.array([[[0.1, 0.2, 0.3, 0.4]]])
        >>> print(bin_attention(attention, [1, 3, 5, 7], bins=2).round(2))
        [[[0.3 0.7]]]
    """
    rows, times = widened(attention, clip_times)
    if rows.ndim < 3:
        raise ValueError(f"attention must have shape [..., heads, tokens, clips], got {rows.shape}")
    shape = (*rows.shape[:-3], rows.shape[-1])
    if times.shape[-1:] != shape[-1:] or not broadcasts_to(times.shape, shape):
        raise ValueError(f"clip_times must have shape {shape}, got {times.shape}")
    if bins < 1:
        raise ValueError(f"bins must be at least 1, got {bins}")
    valid = mask_or_all("clip_mask", clip_mask, shape)
    shares = jnp.vectorize(_shares, excluded={2}, signature="(c),(c)->(c,n)")(
        jnp.broadcast_to(jax.lax.stop_gradient(times), shape), valid, bins
    )
    rows = jnp.where(valid[..., None, None, :], rows, 0)
    return jnp.einsum("...htc,...cn->...htn", rows, shares, precision="highest")


@functools.partial(jax.jit, static_argnums=2)
def _shares(times: Float[Array, " c"], valid: Bool[Array, " c"], bins: int) -> Float[Array, "c bins"]:
    """The share of each clip's duration that lies in each bin."""
    ordered = jnp.pad(jnp.sort(jnp.where(valid, times, jnp.inf)), 1, constant_values=(-jnp.inf, jnp.inf))
    before = times - ordered[jnp.searchsorted(ordered, times, side="left") - 1]
    after = ordered[jnp.searchsorted(ordered, times, side="right")] - times
    # The first and last clips reach as far outwards as inwards, and a lone one has any length.
    inwards = jnp.nan_to_num(jnp.minimum(before, after), posinf=1)
    start = times - jnp.where(jnp.isinf(before), inwards, before) / 2
    end = times + jnp.where(jnp.isinf(after), inwards, after) / 2

    first, last = start.min(where=valid, initial=jnp.inf), end.max(where=valid, initial=-jnp.inf)
    edges = jnp.linspace(first, last, bins + 1, dtype=times.dtype)
    elapsed = jnp.clip((edges[None] - start[:, None]) / (end - start)[:, None], 0, 1)
    return jnp.where(valid[:, None], jnp.diff(elapsed), 0)


@functools.partial(jax.jit, static_argnames="top_heads")
def _loss_and_share(
    rows: Array, valid_token: Array, valid_time: Array, threshold: Scalar, margin: Scalar, top_heads: int
) -> tuple[Array, Array]:
    heads, dtype = rows.shape[-3], rows.dtype
    rows = jnp.where(valid_token[..., None] & valid_time, rows, 0)

    video_mass = jax.lax.stop_gradient(rows).sum((-2, -1))
    if top_heads < heads:
        _, chosen = jax.lax.top_k(video_mass, top_heads)
        rows = jnp.take_along_axis(rows, chosen[..., None, None], axis=-3)

    mean = rows.sum(-1, keepdims=True) / jnp.maximum(valid_time.sum(-1, keepdims=True, dtype=dtype), 1)
    above = valid_time & (rows > mean)
    below = valid_time & ~above
    gap = -largest(-rows, where=above) - largest(rows, where=below)
    # A flat row, or a single timestamp, leaves one side empty and has no gap to widen.
    kept = above.any(-1) & below.any(-1) & (rows.max(-1) > jnp.asarray(threshold, dtype))
    hinge = jax.nn.relu(jnp.asarray(margin, dtype) - jnp.where(kept, gap, 0))

    count = kept.sum((-2, -1), dtype=dtype)
    loss = hinge.sum((-2, -1), where=kept) / jnp.maximum(count, 1)
    share = count / jnp.maximum(rows.shape[-3] * valid_token.sum((-2, -1), dtype=dtype), 1)
    # NaN fails every comparison above, and would otherwise pass for a row that was not kept.
    return loss * nan_unless(jnp.isfinite(video_mass).all(-1), dtype), share
