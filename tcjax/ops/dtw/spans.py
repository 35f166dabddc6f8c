"""Soft-DTW over spans: each step takes one run of clips, in order, with background between them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer, Real

from tcjax.ops.arguments import Nested, Scalar, broadcasts_to, nan_unless, positive, widened
from tcjax.ops.dtw.matrices import checked_lengths, per_example

_CLOSED = -1e30  # the log-weight of what cannot be; finite, so that gradients are too


def soft_dtw_spans(
    cost: Any,
    span_lengths: Sequence[int] | np.ndarray | None = None,
    *,
    gamma: Scalar = 1.0,
    skip: Real[ArrayLike, "..."] | Nested = np.inf,
    gap: Scalar = 0.0,
    lengths: Integer[ArrayLike, "*#batch 2"] | Nested | None = None,
    cost_fn: Callable[[Any], Array] | None = None,
) -> Float[Array, "..."]:
    """The soft minimum, over the ways to give the steps spans in order and without overlap, of their cost.

        F[0, t] = 0        F[i, t] = softmin over s < e ≤ t of  F[i-1, s] + cost_i(s, e)

    With γ = 1, and the negative log-probability of each span as its cost, the value is -log P(the steps'
    independent answers come in order). Its gradient in `cost` is each step's posterior over spans, and in
    `skip` the probability that the step is left out.

    Args:
        cost: [..., n, l, t], for step n's span of `span_lengths[l]` clips that starts at clip t. A cost of +∞
            closes a span, and one that runs past the last clip is never read.
        span_lengths: Static integers; 1 to l by default.
        gamma: The smoothness, positive. As it nears 0 the value nears the cost of the best placement.
        skip: [..., n] or a scalar, the cost of leaving a step out.
        gap: The cost of each stretch of background, whatever its length.
        lengths: int [..., 2], the steps and the clips that count; or a tuple (steps, clips). There may be no
            steps. The padding may hold anything, and its gradient is 0.
        cost_fn: Forms one step's [l, t] costs inside the scan, and again for the gradient, so that memory
            grows with n × t alone. `cost` is then a tree of arrays [n, ...]; use `jax.vmap` for a batch.

    Returns:
        [...]. It is +∞, with zero gradient, where no placement is open.

    Raises:
        ValueError: If `gamma`, `gap` or `lengths` is out of range. Traced, they give NaN instead.

    Reference:
        It is a segmental form of Drop-DTW (Dvornik et al., NeurIPS 2021).

    Examples:
        >>> cost = np.full((2, 1, 3), np.log(3))  # two steps, each equally likely on any one of three clips
        >>> print(f"{np.exp(-soft_dtw_spans(cost)):.3f}")
        0.333
        >>> print((3 * jax.grad(soft_dtw_spans)(cost)[:, 0]).round().astype(int))  # of three placements
        [[2 1 0]
         [0 1 2]]
    """
    if cost_fn is None:
        (cost,) = widened(cost)
        if cost.ndim < 3 or 0 in cost.shape[-3:]:
            raise ValueError(f"cost must have shape [..., n, l, t] with n, l, t ≥ 1, got {cost.shape}")
        batch, steps, table = (
            cost.shape[:-3],
            cost.shape[-3],
            jax.ShapeDtypeStruct(cost.shape[-2:], cost.dtype),
        )
    else:
        batch, steps = (), len(jax.tree.leaves(cost)[0])
        table = jax.eval_shape(lambda: widened(cost_fn(jax.tree.map(lambda leaf: leaf[0], cost)))[0])
        if table.ndim != 2:
            raise ValueError(f"cost_fn must give one step's costs [l, t], got {table.shape}")
    choices = np.arange(1, table.shape[0] + 1) if span_lengths is None else np.asarray(span_lengths)
    if choices.shape != table.shape[:1] or choices.dtype.kind not in "iu" or choices.min() < 1:
        raise ValueError(f"span_lengths must be {table.shape[0]} positive integers, got {choices.tolist()}")
    if not broadcasts_to(jnp.asarray(skip).shape, (*batch, steps)):
        raise ValueError(f"skip must have shape {(*batch, steps)}, got {jnp.asarray(skip).shape}")
    limit = steps, table.shape[1]
    sizes = per_example(lengths)
    return _batched(
        cost,
        jnp.broadcast_to(jnp.asarray(skip, table.dtype), (*batch, steps)),
        checked_lengths("lengths", np.array(limit) if sizes is None else sizes, (*batch, 2), limit, least=0),
        positive("gamma", gamma, table.dtype),
        positive("gap", gap, table.dtype, or_zero=True),
        span_lengths=tuple(choices.tolist()),
        clips=table.shape[1],
        cost_fn=cost_fn,
    )


@functools.partial(jax.jit, static_argnames=("span_lengths", "clips", "cost_fn"))
def _batched(cost: Any, skip: Array, sizes: Array, gamma: Array, gap: Array, **static: Any) -> Array:
    value: Callable[..., Array] = functools.partial(_value, gamma=gamma, gap=gap, **static)
    for _ in skip.shape[:-1]:
        value = jax.vmap(value)
    return value(cost, skip, sizes)


def _value(
    cost: Any,
    skip: Float[Array, " n"],
    sizes: Integer[Array, " 2"],
    *,
    gamma: Float[Array, ""],
    gap: Float[Array, ""],
    span_lengths: tuple[int, ...],
    clips: int,
    cost_fn: Callable[[Any], Array] | None,
) -> Float[Array, ""]:
    """It runs from the last step to the first, so that a span's start indexes both its cost and the result.

    `rest[t]` is the log-weight of the later steps, where the first that is placed starts at edge t.
    """
    edges, choices = jnp.arange(clips + 1), np.minimum(span_lengths, clips + 1)
    fits = edges[None, :-1] + choices[:, None] <= sizes[1]

    def scaled(price: Array, counts: Array) -> Array:
        counts &= price != jnp.inf
        return jnp.where(counts, -jnp.where(counts, price, 0) / gamma, _CLOSED)

    def after_background(rest: Float[Array, " edges"]) -> Float[Array, " edges"]:
        return _log_sum(jnp.stack([rest, _sums_beyond(rest) - gap / gamma]))

    def place(rest: Array, step: tuple[Any, Array, Array]) -> tuple[Array, None]:
        own, price, counts = step
        after = jnp.pad(after_background(rest), (0, clips), constant_values=_CLOSED)
        # The gradient of whole slices is far cheaper than a gather's.
        at_ends = jax.vmap(lambda length: jax.lax.dynamic_slice_in_dim(after, length, clips))(choices)
        table = scaled((cost_fn(own) if cost_fn else own).astype(rest.dtype), fits & counts)
        placed = jnp.append(_log_sum(table + at_ends), _CLOSED)
        return jnp.where(counts, _log_sum(jnp.stack([placed, rest + scaled(price, counts)])), rest), None

    steps = cost, skip, jnp.arange(len(skip)) < sizes[0]
    rest = jnp.where(edges == sizes[1], 0, _CLOSED).astype(skip.dtype)
    rest, _ = jax.lax.scan(jax.checkpoint(place) if cost_fn else place, rest, steps, reverse=True)
    total = after_background(rest)[0]
    sound = (sizes >= 0).all() & (sizes[0] <= len(skip)) & (sizes[1] <= clips)
    closed = total < _CLOSED / 2
    return jnp.where(closed, jnp.inf, -gamma * jnp.where(closed, 0, total)) * nan_unless(sound, skip.dtype)


def _log_sum(weights: Float[Array, "terms edges"]) -> Float[Array, " edges"]:
    """The terms' shares of the gradient add up to 1 however large the sum, which a long scan needs."""
    top = jax.lax.stop_gradient(weights.max(0))
    return top + jnp.log(jnp.exp((weights - top[None]).clip(max=1)).sum(0))


def _sums_beyond(weights: Float[Array, " edges"]) -> Float[Array, " edges"]:
    """For each edge, the log-sum over the later ones. A loop that doubles its reach compiles quickly."""
    size = len(weights)

    def later(values: Array, by: Array | int) -> Array:
        return jax.lax.dynamic_slice_in_dim(jnp.pad(values, (0, size), constant_values=_CLOSED), by, size)

    def double(sums: Array, reach: Array) -> tuple[Array, None]:
        return _log_sum(jnp.stack([sums, later(sums, reach)])), None

    return jax.lax.scan(
        double, later(weights, 1), jnp.asarray(2 ** np.arange(max(size - 1, 1).bit_length()))
    )[0]
