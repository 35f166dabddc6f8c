"""Soft-DTW."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from tcjax.ops.arguments import Scalar, known, nan_unless, positive, widened

FAR = 1e30


def _sweep(cost: Array, lengths: Array) -> tuple[Array, Array]:
    batch, n, m = cost.shape
    rows = jnp.pad(cost.transpose(1, 2, 0), ((0, 0), (0, n), (0, 0)), constant_values=FAR)
    diagonals = rows.reshape(-1, batch)[: n * (n + m - 1)].reshape(n, -1, batch).swapaxes(0, 1)
    far = jnp.full((n + 1, batch), FAR, cost.dtype)

    def forward(carry: tuple[Array, Array], cells: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        older, newer = carry
        options = jnp.stack([older[:-1], newer[:-1], newer[1:]])
        total = jnp.minimum(cells - jax.nn.logsumexp(-options, 0), FAR)
        return (newer, jnp.concatenate([far[:1], total])), (total, jax.nn.softmax(-options, 0))

    _, (totals, weights) = jax.lax.scan(forward, (far.at[0].set(0), far), diagonals)
    corner = (lengths.sum(-1) - 2, lengths[:, 0] - 1, jnp.arange(batch))

    def backward(
        carry: tuple[Array, Array], inputs: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        visits = carry[0] + inputs[1]
        both, up, left = inputs[0] * visits[None]
        both, up = (jnp.pad(flow[1:], ((0, 1), (0, 0))) for flow in (both, up))
        return (carry[1] + up + left, both), visits

    zero = jnp.zeros((n, batch), cost.dtype)
    seed = jnp.zeros_like(totals).at[corner].set(1)
    _, visits = jax.lax.scan(backward, (zero, zero), (weights, seed), reverse=True)
    flat = jnp.pad(visits.swapaxes(0, 1).reshape(-1, batch), ((0, n), (0, 0)))
    return totals[corner], flat.reshape(n, n + m, batch)[:, :m].transpose(2, 0, 1)


@jax.custom_jvp
def _value(cost: Array, lengths: Array) -> Array:
    return _sweep(cost, lengths)[0]


@_value.defjvp
def _value_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    value, alignment = _sweep(*primals)
    return value, (alignment * tangents[0]).sum((1, 2))


def soft_dtw(
    cost: ArrayLike, *, gamma: Scalar = 1.0, lengths: ArrayLike | None = None, band: int | None = None
) -> Float[Array, "..."]:
    """The soft minimum over monotone paths of their summed cost."""
    (cost,) = widened(cost)
    *batch, n, m = cost.shape
    gamma = positive("gamma", gamma, cost.dtype)
    if lengths is not None and (sizes := known(lengths)) is not None:
        if ((sizes < 1) | (sizes > (n, m))).any():
            raise ValueError(f"lengths must lie between 1 and {(n, m)}")
    lengths = jnp.broadcast_to(jnp.asarray((n, m) if lengths is None else lengths), (*batch, 2)).reshape(
        -1, 2
    )
    rows, columns = lengths[:, 0, None, None], lengths[:, 1, None, None]
    i, j = jnp.arange(n)[None, :, None], jnp.arange(m)[None, None, :]
    inside = (i < rows) & (j < columns)
    if band is not None:
        reach = max(2 * band, 1) * (jnp.maximum(rows, columns) - 1)
        inside &= 2 * jnp.abs(j * (rows - 1) - i * (columns - 1)) <= reach
    scaled = jnp.where(inside, jnp.where(inside, cost.reshape(-1, n, m), 0) / gamma, FAR)
    value = _value(scaled, lengths) if n <= m else _value(scaled.swapaxes(1, 2), lengths[:, ::-1])
    valid = ((lengths >= 1) & (lengths <= jnp.array([[n, m]]))).all(-1)
    return (gamma * value * nan_unless(valid, cost.dtype)).reshape(batch)


def soft_dtw_alignment(
    cost: ArrayLike, *, gamma: Scalar = 1.0, lengths: ArrayLike | None = None, band: int | None = None
) -> Float[Array, "... n m"]:
    """The probability that the path visits each cell."""
    return jax.grad(lambda c: soft_dtw(c, gamma=gamma, lengths=lengths, band=band).sum())(widened(cost)[0])


def squared_distances(x: ArrayLike, y: ArrayLike) -> Float[Array, "... n m"]:
    """Squared Euclidean distances between the rows of x and of y."""
    x, y = widened(x, y)
    dots = jnp.einsum("...nd,...md->...nm", x, y, precision="highest")
    return (x * x).sum(-1)[..., :, None] + (y * y).sum(-1)[..., None, :] - 2 * dots


def soft_dtw_divergence(
    x: ArrayLike,
    y: ArrayLike,
    *,
    gamma: Scalar = 1.0,
    lengths: ArrayLike | None = None,
    band: int | None = None,
) -> Float[Array, "..."]:
    """sdtw(x, y) - (sdtw(x, x) + sdtw(y, y)) / 2."""
    pair = widened(x, y)
    sizes = jnp.broadcast_to(
        jnp.asarray([z.shape[-2] for z in pair] if lengths is None else lengths), (*pair[0].shape[:-2], 2)
    )
    for side, z in enumerate(pair):
        step = jax.lax.broadcasted_iota(int, z.shape, z.ndim - 2)
        pair[side] = jnp.where(step < sizes[..., side, None, None], z, 0)

    def between(a: int, b: int) -> Array:
        cost = squared_distances(pair[a], pair[b])
        return soft_dtw(cost, gamma=gamma, lengths=sizes[..., (a, b)], band=band)

    return between(0, 1) - (between(0, 0) + between(1, 1)) / 2
