"""log Z, where Z sums exp(Σ score) over the monotone paths through a matrix, and its derivatives.

Soft-DTW is -γ log Z at score = -cost / γ. Its gradient in the cost is the probability that a path visits each
cell, which the hand-written backward sweep gives, and in γ it is minus the entropy of the paths. Stating that
as a JVP serves reverse and forward mode both. Higher derivatives are rare, and come from differentiating the
textbook recursion.
"""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from tcjax.ops.arguments import nan_unless
from tcjax.ops.dtw import kernels, layout, scan
from tcjax.ops.dtw.layout import Lengths, Scores

Implementation = Literal["scan", "cpp", "cuda"]
Values = Float[Array, " batch"]
Gamma = Float[Array, ""]


class Paths(NamedTuple):
    """Statistics of the distribution over paths. XLA drops the work for those that are not used."""

    log_partition: Values
    visits: Scores
    entropy: Values


@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def soft_minimum(
    cost: Scores, gamma: Gamma, lengths: Lengths | None, band: int | None, using: Implementation
) -> Values:
    """-γ log Z of each matrix. The shorter side comes first, and cells beyond the lengths cost +∞."""
    return -gamma * path_statistics(scores(cost, gamma), lengths, band, using).log_partition


@functools.partial(soft_minimum.defjvp, symbolic_zeros=True)
def _first_derivative(band: int | None, using: Implementation, primals: Any, tangents: Any) -> Any:
    (cost, gamma, lengths), (d_cost, d_gamma, _) = primals, tangents
    paths = path_statistics(scores(cost, gamma), lengths, band, using)
    change = jnp.zeros_like(paths.entropy)
    if not isinstance(d_cost, SymbolicZero):
        change += jnp.sum(paths.visits * d_cost, axis=(1, 2))
    if not isinstance(d_gamma, SymbolicZero):
        change -= paths.entropy * d_gamma
    return -_scaled(paths.log_partition, gamma), change


def scores(cost: Scores, gamma: Gamma) -> Scores:
    return _scaled(cost, -1 / gamma)


@jax.custom_jvp
def _scaled(array: Array, factor: Array) -> Array:
    """A product whose derivative in the factor is not spoilt by padding or closed cells, at 0 · ∞."""
    return array * factor


_scaled.defjvps(
    lambda change, _, array, factor: change * factor,
    lambda change, _, array, factor: _finite(array) * change,
)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def path_statistics(
    scores: Scores, lengths: Lengths | None, band: int | None, using: Implementation
) -> Paths:
    """One sweep forward and one back."""
    sweep = scan.sweep if using == "scan" else functools.partial(kernels.sweep, using=using)
    value, totals, visits = sweep(scores, lengths, band)
    # -∞ says that every path is closed, and +∞ that one met a NaN.
    value = jnp.where(value < jnp.inf, value, jnp.nan)
    visits *= nan_unless(~jnp.isnan(value), value.dtype)[:, None, None]
    return Paths(value, visits, jnp.sum(visits * _step_entropy(totals), (1, 2)))


@path_statistics.defjvp
def _second_derivative(band: int | None, using: Implementation, primals: Any, tangents: Any) -> Any:
    scores, lengths = primals
    paths = path_statistics(scores, lengths, band, using)
    gradient = jax.grad(lambda scores: _textbook(scores, lengths, band).sum())
    _, change = jax.jvp(gradient, (scores,), (tangents[0],))
    change = jnp.where(paths.log_partition[:, None, None] == -jnp.inf, 0, change)
    total = functools.partial(jnp.sum, axis=(1, 2))
    return paths, Paths(total(paths.visits * tangents[0]), change, -total(change * _finite(scores)))


def _step_entropy(totals: Scores) -> Scores:
    """The entropy of each cell's choice among its predecessors.

    Read backwards, a path is a Markov chain, so its entropy is the expected sum of these. They are never
    negative, whereas log Z less the expected score is a difference of two numbers that grow as 1 / γ.
    """
    padded = jnp.pad(totals, ((0, 0), (1, 0), (1, 0)), constant_values=-jnp.inf)
    arrivals = padded[:, :-1, :-1], padded[:, :-1, 1:], padded[:, 1:, :-1]
    peak = _finite(functools.reduce(jnp.maximum, arrivals))
    terms = [jnp.exp(arrival - peak) for arrival in arrivals]
    shares = [term / jnp.maximum(sum(terms), 1) for term in terms]  # the sum is 0 if no path arrives
    return functools.reduce(jnp.add, [jnp.where(share > 0, -share * jnp.log(share), 0) for share in shares])


def _finite(array: Array) -> Array:
    return jnp.where(jnp.isfinite(array), array, 0)


def _textbook(scores: Scores, lengths: Lengths | None, band: int | None) -> Values:
    plan = layout.Full(scores.shape, jnp.array([scores.shape[1:]]) if lengths is None else lengths, band)
    table = plan.pack(scores)
    table = jnp.where(table == -jnp.inf, -1e30, table)  # ∞ - ∞ would spoil the derivatives

    def step(previous: tuple[Array, Array], diagonal: Array) -> tuple[tuple[Array, Array], Array]:
        older, newer = previous
        arriving = jax.nn.logsumexp(jnp.stack([older[:-2], newer[:-2], newer[1:-1]]), axis=0)
        total = diagonal + jnp.pad(arriving, ((1, 1), (0, 0)))
        return (newer, total), total

    _, totals = jax.lax.scan(step, (table[0], table[1]), table[2:])
    diagonal, slot, lane = plan.corners()
    return totals[diagonal - 2, slot, lane]
