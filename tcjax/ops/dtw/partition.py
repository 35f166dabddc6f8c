"""log Z, where Z sums exp(Σ score) over the monotone paths through a matrix, and its derivatives.

Soft-DTW is -γ log Z at score = -cost / γ. The gradient of log Z is the probability that a path visits each
cell, which the hand-written backward sweep gives. Stating that as a JVP serves reverse and forward mode both.
Higher derivatives are rare, and come from differentiating the textbook recursion.
"""

import functools
from types import ModuleType
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tcjax.ops.arguments import nan_unless
from tcjax.ops.dtw import layout, scan
from tcjax.ops.dtw.layout import Lengths, Scores

Implementation = Literal["scan", "pallas"]
Values = Float[Array, " batch"]


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def log_partition(scores: Scores, lengths: Lengths | None, band: int | None, using: Implementation) -> Values:
    """log Z of each matrix. The shorter side comes first, and cells beyond the lengths score -∞."""
    return _sweep(scores, lengths, band, using)[0]  # XLA drops the unused backward sweep


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def with_visits(
    scores: Scores, lengths: Lengths | None, band: int | None, using: Implementation
) -> tuple[Values, Scores]:
    """log Z and its gradient."""
    return _sweep(scores, lengths, band, using)


@log_partition.defjvp
def _first_derivative(band: int | None, using: Implementation, primals: Any, tangents: Any) -> Any:
    scores, lengths = primals
    value, visits = with_visits(scores, lengths, band, using)
    return value, jnp.sum(visits * tangents[0], axis=(1, 2))


@with_visits.defjvp
def _second_derivative(band: int | None, using: Implementation, primals: Any, tangents: Any) -> Any:
    scores, lengths = primals
    value, visits = with_visits(scores, lengths, band, using)
    gradient = jax.grad(lambda scores: _textbook(scores, lengths, band).sum())
    _, change = jax.jvp(gradient, (scores,), (tangents[0],))
    change = jnp.where(value[:, None, None] == -jnp.inf, 0, change)
    return (value, visits), (jnp.sum(visits * tangents[0], axis=(1, 2)), change)


def _sweep(
    scores: Scores, lengths: Lengths | None, band: int | None, using: Implementation
) -> tuple[Values, Scores]:
    sweeps = _sweeps(using)
    plan = layout.choose(scores.shape, lengths, band, chained=using == "scan")
    corners = plan.corners()
    totals = sweeps.forward(plan.pack(scores), plan.offsets)
    value = sweeps.logarithm(totals[corners])
    # -∞ says that every path is closed, and +∞ that one met a NaN.
    value = jnp.where(value < jnp.inf, value, jnp.nan)
    reached = (value > -jnp.inf).astype(value.dtype)
    # Zeros that depend on the forward sweep are allocated after it, and so can reuse the cost's memory.
    seeds = jnp.full_like(totals, 0 * reached[0]).at[corners].set(reached)
    visits = plan.unpack(sweeps.backward(totals, seeds, plan.offsets))
    return value, visits * nan_unless(~jnp.isnan(value), value.dtype)[:, None, None]


def _sweeps(using: Implementation) -> ModuleType:
    if using == "scan":
        return scan
    from tcjax.ops.dtw import pallas  # slow to import, and experimental: only for those who ask

    return pallas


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
