"""Routed attention in plain XLA, a tile of queries at a time, each over only the keys that can matter to it.

Consecutive tiles that need the same groups of keys form a *run*, which gathers those keys once. Shapes are
static, so a run rounds its keys up to one of a few compiled counts. The backward pass recomputes each tile,
and so scratch memory is a tile's logits, whatever the length. The forward pass chooses keys by a bound on
their weights; the backward pass knows the weights, and leaves out more.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tcjax.ops.arguments import on_cpu
from tcjax.ops.routing import block
from tcjax.ops.routing.block import Softmax
from tcjax.ops.routing.relevance import above_rounding, needed_groups

State = TypeVar("State")
Chosen = Int[Array, "b count"] | None  # indices of keys; None for all of them
EachTile = Callable[[Callable[[Any, Array], Any], Any], Any]  # folds step(state, start) over a run's tiles
Results = tuple[Array, Softmax | None]
Sums = tuple[Any, ...]  # the cotangents of query, table, key and value

_FEW_KEYS = 128  # up to here, choosing keys costs more than it saves
_KEY_COUNTS = 8  # each is compiled

_rows = functools.partial(jax.lax.dynamic_slice_in_dim, axis=1)
_set_rows = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=1)


@jax.jit
def attend(
    query: Float[Array, "b q h d"],
    key: Float[Array, "b k h d"],
    value: Float[Array, "b k h d"],
    table: Float[Array, "b q groups"],
    groups: Int[Array, "b k"],
) -> Float[Array, "b q h d"]:
    """softmax(Q Kᵀ / √d - table[query, group of key]) V."""
    tile = tile_size(query, key.shape[1])
    if query.shape[1] < 2 * tile:
        return block.attend(query, table, _take(key, value, groups, None))[0].swapaxes(1, 2)
    return _attend_in_tiles(tile, query, key, value, table, groups)


def tile_size(query: Float[Array, "b q h d"], keys: int) -> int:
    """Enough queries to repay reading the keys; more, to fill a CPU's cache or an accelerator."""
    (batch, queries, heads, _), logits = query.shape, 2**20 if on_cpu(query) else 2**26
    largest = max(logits // (batch * heads * keys), min(max(keys // 2, 64), 256))
    return -(-queries // -(-queries // largest))  # evened out, so that the last tile repeats little


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend_in_tiles(tile: int, query: Array, key: Array, value: Array, table: Array, groups: Array) -> Array:
    return _sweep(tile, query, key, value, table, groups, None)[0]


def _sweep(
    tile: int, query: Array, key: Array, value: Array, table: Array, groups: Array, softmax: Softmax | None
) -> Results:
    """The result, and `softmax` filled in if it is given: XLA keeps whatever a nested loop carries."""

    def run(results: Results, chosen: Chosen, each_tile: EachTile) -> Results:
        keys = _take(key, value, groups, chosen)

        def step(results: Results, start: Array) -> Results:
            output, found = block.attend(_rows(query, start, tile), _rows(table, start, tile), keys)
            new = output.swapaxes(1, 2), softmax and found
            return jax.tree.map(lambda whole, rows: _set_rows(whole, rows, start), results, new)

        return each_tile(step, results)

    needed_by = functools.partial(needed_groups, query, key, table, groups)
    return _each_run(run, (jnp.zeros_like(query), softmax), tile, query.shape[1], groups, needed_by)


def _forward(tile: int, *primals: Any) -> tuple[Array, tuple[Any, ...]]:
    query, key, value, table, groups = arguments = [primal.value for primal in primals]
    blank = Softmax(*(jnp.zeros_like(like, block.wide(query.dtype)) for like in (query[..., 0], table)))
    output, softmax = _sweep(tile, query, key, value, table, groups, blank)
    # Times and segments are seldom learned, and their cotangent would take two fifths of the backward pass.
    # It is then empty, and not None: JAX expects residuals of one structure from every call of this shape.
    d_table = jnp.zeros_like(table if primals[3].perturbed else table[..., :0])
    return output, (*arguments, output, softmax, d_table)


def _backward(tile: int, saved: tuple[Any, ...], cotangent: Array) -> tuple[Array | None, ...]:
    """By hand, because the transpose of a slice would fill an array of every query for each tile."""
    query, key, value, table, groups, output, softmax, d_table = saved

    def run(sums: Sums, chosen: Chosen, each_tile: EachTile) -> Sums:
        keys = _take(key, value, groups, chosen)

        def step(sums: Sums, start: Array) -> Sums:
            rows = functools.partial(_rows, start_index=start, slice_size=tile)
            # The last tile may overlap the one before it, whose rows must count once.
            fresh = (jnp.arange(tile) >= -start % tile)[None, :, None, None]
            upstream = jnp.where(fresh, rows(cotangent), 0)
            d_query, d_table, d_key, d_value = block.pull_back(
                rows(query), rows(table), keys, rows(softmax.log_total), rows(output), upstream
            )
            return (
                _set_rows(sums[0], rows(sums[0]) + d_query, start),
                _set_rows(sums[1], rows(sums[1]) + d_table, start) if sums[1].size else sums[1],
                sums[2] + d_key,
                sums[3] + d_value,
            )

        zero = jnp.zeros_like(keys.key, sums[2].dtype)
        d_query, d_table, d_key, d_value = each_tile(step, (*sums[:2], zero, zero))
        return d_query, d_table, _add(sums[2], d_key, chosen), _add(sums[3], d_value, chosen)

    def needed_by(tiles: Int[Array, "tiles tile"]) -> Bool[Array, "b tiles groups"]:
        return above_rounding(jnp.log(softmax.shares[:, tiles]))

    zero = jnp.zeros_like(key, block.wide(key.dtype))
    zeros: Sums = jnp.zeros_like(query), d_table, zero, zero
    d_query, d_table, d_key, d_value = _each_run(run, zeros, tile, query.shape[1], groups, needed_by)
    return (
        d_query,
        d_key.astype(key.dtype),
        d_value.astype(value.dtype),
        d_table if d_table.size else None,
        None,
    )


_attend_in_tiles.defvjp(_forward, _backward, symbolic_zeros=True)


def _each_run(
    run: Callable[[State, Chosen, EachTile], State],
    state: State,
    tile: int,
    queries: int,
    groups: Int[Array, "b k"],
    needed_by: Callable[[Int[Array, "tiles tile"]], Bool[Array, "b tiles groups"]],
) -> State:
    """Folds `run` over the runs, in order of their key counts.

    A loop for each count, often empty, updates the state in place, where a `lax.switch` would copy it.
    """
    keys = groups.shape[1]
    starts = jnp.minimum(jnp.arange(0, queries, tile), queries - tile)

    def each_tile(first: int | Array, end: int | Array) -> EachTile:
        return lambda step, state: jax.lax.fori_loop(first, end, lambda t, s: step(s, starts[t]), state)

    if keys <= _FEW_KEYS:
        return run(state, None, each_tile(0, len(starts)))

    needs = needed_by(starts[:, None] + jnp.arange(tile)[None])
    needs = jnp.take_along_axis(needs, groups[:, None], axis=2)  # [b, tiles, keys]
    changes, needed = _schedule(needs)
    bounds = jnp.flatnonzero(changes, size=len(starts) + 1, fill_value=len(starts))

    def one_run(count: int, runs: Array, index: Array, state: State) -> State:
        first, end = bounds[runs[index]], bounds[runs[index] + 1]
        chosen = None if count >= keys else jnp.argsort(~needs[:, first])[:, :count]
        return run(state, chosen, each_tile(first, end))

    stride = 16 * -(-keys // (16 * _KEY_COUNTS))
    needed = needed.at[bounds].get(mode="fill", fill_value=0)
    for count in range(stride, keys + stride, stride):
        fits = (count - stride < needed) & (needed <= count)
        runs = jnp.flatnonzero(fits, size=len(starts))
        state = jax.lax.fori_loop(0, fits.sum(), functools.partial(one_run, count, runs), state)
    return state


@jax.custom_batching.custom_vmap
def _schedule(needs: Bool[Array, "b tiles k"]) -> tuple[Bool[Array, " tiles"], Int[Array, " tiles"]]:
    """Whether each tile begins a run, and the most keys that it needs in any example."""
    changes = (needs != jnp.roll(needs, 1, axis=1)).any((0, 2)).at[0].set(True)
    return changes, needs.sum(2).max(0)


@_schedule.def_vmap
def _(size: int, batched: list[bool], needs: Array) -> tuple[tuple[Array, Array], tuple[bool, bool]]:
    """One schedule serves a whole `vmap`: loops with batched bounds would copy their state at every step."""
    return _schedule(jax.lax.collapse(needs, 0, 2)), (False, False)


def _take(key: Array, value: Array, groups: Array, chosen: Chosen) -> block.Keys:
    if chosen is not None:
        key, value, groups = (jax.vmap(operator.getitem)(array, chosen) for array in (key, value, groups))
    return block.Keys(key.swapaxes(1, 2), value.swapaxes(1, 2), groups)


def _add(total: Float[Array, "b k h d"], part: Float[Array, "b h count d"], chosen: Chosen) -> Array:
    part = part.swapaxes(1, 2)
    if chosen is None:
        return total + part
    return jax.vmap(lambda own, rows, part: own.at[rows].add(part, unique_indices=True))(total, chosen, part)
