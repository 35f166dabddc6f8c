"""The attention-sharpening loss of TCAS (Li et al., arXiv 2510.08138)."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from tcjax.ops.arguments import Scalar, mask_or_all, nan_unless, widened


def tcas_loss(
    attention: Float[ArrayLike, "b heads tokens times"],
    *,
    top_heads: int = 32,
    threshold: Scalar = 0.1,
    margin: Scalar = 0.2,
    token_mask: Bool[ArrayLike, "b tokens"] | None = None,
    time_mask: Bool[ArrayLike, "b times"] | None = None,
) -> Float[Array, " b"]:
    """Widens the gap between the times that a text token attends to and the rest. It needs no labels.

    A row is one token's attention over time in one head. Its entries split at their mean into P (above)
    and N (the others), and it costs max(0, margin + max N - min P).

    Args:
        attention: Attention from text tokens to the video, summed within each timestamp. Do not
            renormalise it over the video: heads are ranked by how much of their attention lands there.
        top_heads: How many heads count, chosen per example and without gradient; all, if there are fewer.
        threshold: A row counts only if its peak exceeds this. Over hundreds of timestamps none does, so
            pool time into bins, and watch the share that `tcas_rows` reports.
        margin: The gap to reach.
        token_mask: True on the valid tokens. Padding may hold anything.
        time_mask: True on the valid timestamps.

    Returns:
        The mean cost of the rows that count; 0 where there is none.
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
    attention: Float[ArrayLike, "b heads tokens times"],
    *,
    top_heads: int = 32,
    threshold: Scalar = 0.1,
    margin: Scalar = 0.2,
    token_mask: Bool[ArrayLike, "b tokens"] | None = None,
    time_mask: Bool[ArrayLike, "b times"] | None = None,
) -> tuple[Float[Array, " b"], Float[Array, " b"]]:
    """`tcas_loss`, and the share of the top heads' valid rows that it kept."""
    (rows,) = widened(attention)
    if rows.ndim != 4:
        raise ValueError(f"attention must have shape [b, heads, tokens, times], got {rows.shape}")
    if top_heads < 1:
        raise ValueError(f"top_heads must be at least 1, got {top_heads}")
    batch, _, tokens, times = rows.shape
    valid_token = mask_or_all("token_mask", token_mask, (batch, tokens))
    valid_time = mask_or_all("time_mask", time_mask, (batch, times))
    return _loss_and_share(
        rows, valid_token[:, None], valid_time[:, None, None], threshold, margin, top_heads
    )


@functools.partial(jax.jit, static_argnames="top_heads")
def _loss_and_share(
    rows: Array, valid_token: Array, valid_time: Array, threshold: Scalar, margin: Scalar, top_heads: int
) -> tuple[Array, Array]:
    heads, dtype = rows.shape[1], rows.dtype
    rows = jnp.where(valid_token[..., None] & valid_time, rows, 0)

    video_mass = jax.lax.stop_gradient(rows).sum((2, 3))
    if top_heads < heads:
        _, chosen = jax.lax.top_k(video_mass, top_heads)
        rows = jnp.take_along_axis(rows, chosen[:, :, None, None], axis=1)

    mean = rows.sum(-1, keepdims=True) / jnp.maximum(valid_time.sum(-1, keepdims=True, dtype=dtype), 1)
    above = valid_time & (rows > mean)
    below = valid_time & ~above
    gap = rows.min(-1, where=above, initial=jnp.inf) - rows.max(-1, where=below, initial=-jnp.inf)
    # A flat row, or a single timestamp, leaves one side empty and has no gap to widen.
    kept = above.any(-1) & below.any(-1) & (rows.max(-1) > jnp.asarray(threshold, dtype))
    hinge = jax.nn.relu(jnp.asarray(margin, dtype) - jnp.where(kept, gap, 0))

    count = kept.sum((1, 2), dtype=dtype)
    loss = hinge.sum((1, 2), where=kept) / jnp.maximum(count, 1)
    share = count / jnp.maximum(rows.shape[1] * valid_token.sum((1, 2), dtype=dtype), 1)
    # NaN fails every comparison above, and would otherwise pass for a row that was not kept.
    return loss * nan_unless(jnp.isfinite(video_mass).all(-1), dtype), share
