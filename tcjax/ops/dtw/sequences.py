"""Soft-DTW between sequences of vectors, at squared Euclidean cost."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Integer, Real

from tcjax.ops.arguments import Nested, Numbers, Scalar, on_cpu, on_one_cpu, positive, widened
from tcjax.ops.dtw.matrices import checked_lengths, per_example, per_step, soft_dtw
from tcjax.ops.dtw.partition import Implementation

_LONG = 512  # rows from which a CPU transposes a cost matrix more slowly than it multiplies one


def squared_distances(
    x: Real[ArrayLike, "... n d"], y: Real[ArrayLike, "... m d"]
) -> Float[Array, "... n m"]:
    """‖x_i - y_j‖² for x [..., n, d] and y [..., m, d], whose leading axes broadcast.

    It expands the square, so there is no n × m × d array, and multiplies at the highest precision, where an
    accelerator would round. The error is relative to ‖x‖² + ‖y‖²: centre data that lie far from the origin.

    Examples:
        >>> print(squared_distances(jnp.array([[0.0, 0.0]]), jnp.array([[3.0, 4.0], [1.0, 0.0]])))
        [[25.  1.]]
    """
    return _squared_distances(*_paired(x, y))


def soft_dtw_divergence(
    x: Real[ArrayLike, "... n d"],
    y: Real[ArrayLike, "... m d"],
    *,
    gamma: Scalar = 1.0,
    lengths: Integer[ArrayLike, "... 2"] | Nested | None = None,
    band: int | None = None,
    normalize: bool = False,
    implementation: Implementation | None = None,
) -> Float[Array, "..."]:
    """sdtw(x, y) - (sdtw(x, x) + sdtw(y, y)) / 2, which is 0, with zero gradient, at x = y.

    Args:
        x: [..., n, d].
        y: [..., m, d]. The leading axes of the two broadcast.
        gamma: As in `soft_dtw`.
        lengths: The steps that count in x and in y, as in `soft_dtw`. The padding may hold anything.
        band: As in `soft_dtw`; it applies to all three terms.
        normalize: Divides the whole by the sum of the two lengths.
        implementation: As in `soft_dtw`.

    Reference:
        Blondel, Mensch and Vert, Differentiable Divergences Between Time Series, AISTATS 2021.

    Examples:
        >>> rising, falling = jnp.array([[0.0], [1.0]]), jnp.array([[1.0], [0.0]])
        >>> print(f"{soft_dtw_divergence(rising, rising):.2f} {soft_dtw_divergence(rising, falling):.2f}")
        0.00 1.45
    """
    pair = _paired(x, y)
    sizes, batch, limit = None, pair[0].shape[:-2], tuple(z.shape[-2] for z in pair)
    if (lengths := per_example(lengths)) is not None:
        sizes = checked_lengths("lengths", lengths, (*batch, 2), limit)
        pair = [_zero_padding(z, sizes[..., side]) for side, z in enumerate(pair)]

    def between(a: int, b: int) -> Array:
        cost = _squared_distances(pair[a], pair[b])
        own = None if sizes is None else jnp.stack([sizes[..., a], sizes[..., b]], axis=-1)
        return soft_dtw(cost, gamma=gamma, lengths=own, band=band, implementation=implementation)

    value = between(0, 1) - (between(0, 0) + between(1, 1)) / 2
    return per_step(value, limit if sizes is None else sizes) if normalize else value


def soft_dtw_pairwise(
    x: Real[ArrayLike, "a n d"],
    y: Real[ArrayLike, "b m d"],
    *,
    gamma: Scalar = 1.0,
    x_lengths: Integer[ArrayLike, " a"] | Nested | None = None,
    y_lengths: Integer[ArrayLike, " b"] | Nested | None = None,
    band: int | None = None,
    normalize: bool = False,
    implementation: Implementation | None = None,
) -> Float[Array, "a b"]:
    """Soft-DTW between every sequence of x and every sequence of y, for retrieval.

    The pairs go through a tile at a time, so that only the result grows with their number. That holds under
    `grad` too, which recomputes each tile.

    Args:
        x: [a, n, d].
        y: [b, m, d].
        gamma: As in `soft_dtw`.
        x_lengths: int [a], the steps that count in each x. The padding may hold anything.
        y_lengths: int [b], likewise.
        band: As in `soft_dtw`.
        normalize: As in `soft_dtw`.
        implementation: As in `soft_dtw`.

    Examples:
        >>> paragraphs = jnp.array([[[0.0], [1.0]], [[1.0], [0.0]]])
        >>> videos = jnp.array([[[1.0], [1.0], [0.0]], [[0.0], [1.0], [1.0]]])
        >>> print(soft_dtw_pairwise(paragraphs, videos).argmin(axis=1))  # each paragraph's best video
        [1 0]
    """
    x, y = widened(x, y)
    if x.ndim != 3 or y.ndim != 3 or x.shape[-1] != y.shape[-1] or 0 in x.shape + y.shape:
        raise ValueError(f"x and y must be non-empty, [a, n, d] and [b, m, d], got {x.shape} and {y.shape}")

    def checked(name: str, lengths: Numbers | None, z: Array) -> Array | None:
        return None if lengths is None else checked_lengths(name, lengths, z.shape[:1], z.shape[1])

    sizes = checked("x_lengths", x_lengths, x), checked("y_lengths", y_lengths, y)
    gamma = positive("gamma", gamma, x.dtype)
    return _pairwise(x, y, *sizes, gamma, band=band, normalize=normalize, using=implementation)


@functools.partial(jax.jit, static_argnames=("band", "normalize", "using"))
def _pairwise(
    x: Array,
    y: Array,
    x_lengths: Array | None,
    y_lengths: Array | None,
    gamma: Array,
    *,
    band: int | None,
    normalize: bool,
    using: Implementation | None,
) -> Array:
    (a, n, d), (b, m, _) = x.shape, y.shape
    ragged = x_lengths is not None or y_lengths is not None
    # One CPU wants a tile that stays in its cache. Elsewhere a tile has all of x, which may be sharded.
    pairs = max((2**19 if on_cpu(x) else 2**25) // (n * m), 1)
    rows = min(a, max(math.isqrt(pairs), pairs // b)) if on_one_cpu(x) else a
    columns = min(b, max(pairs // rows, 1))

    def tiles(z: Array, lengths: Array | None, size: int) -> tuple[Array, Array]:
        lengths = jnp.full(len(z), z.shape[1]) if lengths is None else lengths
        spare = (0, -len(z) % size)
        z = jnp.pad(_zero_padding(z, lengths), (spare, (0, 0), (0, 0)))
        return z.reshape(-1, size * z.shape[1], d), jnp.pad(lengths, spare, constant_values=1).reshape(
            -1, size
        )

    @jax.checkpoint
    def tile(left: tuple[Array, Array], right: tuple[Array, Array]) -> Array:
        cost = _squared_distances(left[0], right[0]).reshape(rows, n, columns, m).swapaxes(1, 2)
        lengths = jnp.stack(jnp.meshgrid(left[1], right[1], indexing="ij"), axis=-1) if ragged else None
        return soft_dtw(
            cost, gamma=gamma, lengths=lengths, band=band, normalize=normalize, implementation=using
        )

    lefts, rights = tiles(x, x_lengths, rows), tiles(y, y_lengths, columns)
    values = jax.lax.map(lambda left: jax.lax.map(functools.partial(tile, left), rights), lefts)
    return values.swapaxes(1, 2).reshape(-1, len(rights[0]) * columns)[:a, :b]


def _paired(x: Numbers, y: Numbers) -> list[Array]:
    """The two with their leading axes broadcast."""
    x, y = widened(x, y)
    if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-1]:
        raise ValueError(f"x and y must have shapes [..., n, d] and [..., m, d], got {x.shape} and {y.shape}")
    batch = jnp.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return [jnp.broadcast_to(z, (*batch, *z.shape[-2:])) for z in (x, y)]


def _zero_padding(z: Float[Array, "*batch t d"], lengths: Int[Array, "*batch"]) -> Float[Array, "*batch t d"]:
    """A NaN in the padding would reach the other sequence's gradient through the matrix product."""
    step = jax.lax.broadcasted_iota(lengths.dtype, z.shape, z.ndim - 2)
    return jnp.where(step < lengths[..., None, None], z, 0)


@jax.custom_jvp
def _squared_distances(
    x: Float[Array, "*batch n d"], y: Float[Array, "*batch m d"]
) -> Float[Array, "*batch n m"]:
    half = ((x * x).sum(-1) / 2)[..., :, None] + ((y * y).sum(-1) / 2)[..., None, :] - _dots(x, y)
    return 2 * jnp.where(half < 0, 0, half)


@_squared_distances.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The clamp above only undoes rounding, so it has no part in the derivative."""
    (x, y), (dx, dy) = primals, tangents

    def change(moved: Array, by: Array, other: Array) -> Array:
        return (moved * by).sum(-1, keepdims=True) - _dots(by, other)

    barrier = jax.lax.optimization_barrier
    if not on_cpu(x):
        from_y = change(y, dy, x).mT
    elif x.shape[-2] < _LONG:
        # In reverse mode this transposes the cotangent first. The product is then twice as fast.
        from_y = barrier(change(y, dy, x)).mT
    else:  # and this transposes only the two sequences
        products = jnp.einsum("...dn,...dm->...nm", barrier(-x.mT), barrier(dy.mT), precision="highest")
        from_y = (y * dy).sum(-1)[..., None, :] + products
    return _squared_distances(x, y), 2 * barrier(change(x, dx, y) + from_y)


def _dots(x: Array, y: Array) -> Array:
    return jnp.einsum("...nd,...md->...nm", x, y, precision="highest")
