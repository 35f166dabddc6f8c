"""The forward and backward sweeps as `lax.scan`s over anti-diagonals, which run on any device.

Both update their table in place, so a step moves no more memory than its own diagonals. `layout` defines a
table's slots and lanes. Z is exp(-R / γ), which overflows a float, so it is held as one of the `codes`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tcjax.ops.arguments import on_one_cpu
from tcjax.ops.dtw import codes, layout
from tcjax.ops.dtw.layout import Lengths, Offsets, Scores, Swept, Table

# Slots and lanes share one axis here: a CPU vectorises only the last, and there may be too few lanes.
Flat = Float[Array, "diagonals size"]
Cells = Float[Array, "1 cells"]
Step = Int[Array, ""]


def sweep(scores: Scores, lengths: Lengths | None, band: int | None) -> Swept:
    """On one CPU, the matrices share a table. Elsewhere each has its own, so that they can be sharded."""
    if on_one_cpu(scores):
        return _sweep(scores, lengths, band)
    each = jax.vmap(functools.partial(_sweep, band=band))
    return jax.tree.map(lambda x: x[:, 0], each(*jax.tree.map(lambda x: x[:, None], (scores, lengths))))


def _sweep(scores: Scores, lengths: Lengths | None, band: int | None) -> Swept:
    plan = layout.choose(scores.shape, lengths, band)
    corners = plan.corners()
    totals = forward(plan.pack(scores), plan.offsets)
    value = codes.logarithm(totals[corners])
    reached = jnp.isfinite(value).astype(value.dtype)
    # Zeros that depend on the forward sweep are allocated after it, and so can reuse the cost's memory.
    seeds = jnp.full_like(totals, 0 * reached[0]).at[corners].set(reached)
    visits = backward(totals, seeds, plan.offsets)
    return Swept(value, codes.logarithm(plan.unpack(totals, -jnp.inf)), plan.unpack(visits, 0.0))


def forward(scores: Table, offsets: Offsets | None) -> Table:
    """Replaces each cell's score by the code of Z = exp(score) · (Z_diagonal + Z_above + Z_left)."""
    stencil = Stencil(scores.shape, offsets)

    def step(carry: tuple[Flat, Array], t: Step) -> tuple[tuple[Flat, Array], None]:
        table, totals = carry
        total = codes.weighted_sum(stencil.read(table, t), stencil.predecessors(table, t))
        # Written straight to the table, it would make XLA copy the three predecessors out first.
        totals = jax.lax.dynamic_update_slice(totals, total, (0, 0))
        return (stencil.write(table, totals[:1], t), totals), None

    start = jax.lax.collapse(scores, 1), jnp.zeros_like(scores, shape=(2, stencil.cells))
    (table, _), _ = jax.lax.scan(step, start, jnp.arange(2, len(scores)))
    return table.reshape(scores.shape)


def backward(totals: Table, seeds: Table, offsets: Offsets | None) -> Table:
    """Spreads the probability in `seeds` back along the paths, to give that of visiting each cell.

    A cell hands its probability to its predecessors in proportion to their Z. The shares are normalised
    here, not taken from the cell's own rounded total, so no mass is gained or lost however large the costs.
    """
    stencil = Stencil(totals.shape, offsets)
    flat_totals = jax.lax.collapse(totals, 1)

    def step(carry: tuple[Flat, Array], t: Step) -> tuple[tuple[Flat, Array], None]:
        visits, shares = carry
        _, terms = codes.align(stencil.predecessors(flat_totals, t))
        share = stencil.read(visits, t) / jnp.maximum(sum(terms), 1)  # the sum is 0 if no path arrives
        # As a partial update it stays on one thread. XLA would split a new array over two, which is slower.
        shares = jax.lax.dynamic_update_slice(shares, share, (0, 0))
        for move, term in zip(stencil.moves(t), terms, strict=True):
            visits = stencil.write(visits, stencil.read(visits, t, move) + shares[:1] * term, t, move)
        return (visits, shares), None

    start = jax.lax.collapse(seeds, 1), jnp.zeros_like(seeds, shape=(2, stencil.cells))
    (visits, _), _ = jax.lax.scan(step, start, jnp.arange(2, len(seeds)), reverse=True)
    return visits.reshape(seeds.shape)


class Move(NamedTuple):
    """The way from each cell of a diagonal to one of its predecessors."""

    back: int  # diagonals
    aside: int | Step  # slots
    applies: bool | Bool[Array, "1 cells"] = True


_STAY = Move(0, 0)


class Stencil:
    """Finds a diagonal's cells, and their predecessors, in a flat table."""

    def __init__(self, shape: tuple[int, ...], offsets: Offsets | None) -> None:
        _, width, self.lanes = shape
        self.cells = (width - 2) * self.lanes
        self.slides = None
        if offsets is not None:
            # How far the window has slid over the last two diagonals, and in the lowest bit over the last.
            slides = 2 * (offsets[2:] - offsets[:-2]) + offsets[2:] - offsets[1:-1]
            self.slides = slides if slides.shape[1] == 1 else jnp.tile(slides, (1, width - 2))

    def moves(self, t: Step) -> list[Move]:
        if self.slides is None:
            return [Move(2, -1), Move(1, -1), Move(1, 0)]
        slides = jax.lax.dynamic_slice_in_dim(self.slides, t - 2, 1, allow_negative_indices=False)
        two, one = slides >> 1, slides & 1
        if slides.size == 1:
            return [Move(2, two[0, 0] - 1), Move(1, one[0, 0] - 1), Move(1, one[0, 0])]
        # The lanes slide apart, so every place where a predecessor can lie is read, under a mask.
        diagonal = [Move(2, aside, two - 1 == aside) for aside in (-1, 0, 1)]
        return [*diagonal, Move(1, -1, one == 0), Move(1, 0), Move(1, 1, one == 1)]

    def predecessors(self, table: Flat, t: Step) -> list[Cells]:
        return [jnp.where(move.applies, self.read(table, t, move), -jnp.inf) for move in self.moves(t)]

    def read(self, table: Flat, t: Step, move: Move = _STAY) -> Cells:
        return jax.lax.dynamic_slice(table, self._at(t, move), (1, self.cells), allow_negative_indices=False)

    def write(self, table: Flat, cells: Cells, t: Step, move: Move = _STAY) -> Flat:
        return jax.lax.dynamic_update_slice(table, cells, self._at(t, move), allow_negative_indices=False)

    def _at(self, t: Step, move: Move) -> tuple[Step, Step]:
        return t - move.back, jnp.asarray((1 + move.aside) * self.lanes, t.dtype)
