"""The arithmetic of routed attention, and its pull-back, on a block of queries and keys held whole."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Rows = Float[Array, "*b q h d"]
Table = Float[Array, "*b q groups"]


class Keys(NamedTuple):
    """Keys with the heads first, as the products want them, so that a loop over tiles transposes none."""

    key: Float[Array, "*b h k d"]
    value: Float[Array, "*b h k d"]
    groups: Int[Array, "*b k"]


class Softmax(NamedTuple):
    """What the backward pass learns from the forward one. XLA drops the work where it is not used."""

    log_total: Float[Array, "*b q h"]
    shares: Float[Array, "*b q groups"]  # each group's summed weight, in the head that gives it the most


def _each_example(function: Callable[..., Any]) -> Callable[..., Any]:
    """`vmap`, but not over a batch of one: on a CPU, such an axis stops XLA fusing softmax and products."""

    @functools.wraps(function)
    def batched(*arguments: Any) -> Any:
        if len(arguments[0]) > 1:
            return jax.vmap(function)(*arguments)
        return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], arguments)))

    return batched


@_each_example
def attend(query: Rows, table: Table, keys: Keys) -> tuple[Float[Array, "*b h q d"], Softmax]:
    """The result, heads first: transposed before its batch axis is back, it would not be vectorised."""
    logits = _logits(query, table, keys, "qk")
    peak = jax.lax.stop_gradient(logits).max(-1, keepdims=True)
    weights = jnp.exp(logits - peak)
    total = weights.sum(-1, keepdims=True)  # it is cheaper to divide after the product with the values
    mixed = _product("hqk,hkd->hqd", weights, keys.value)
    shares = jnp.matmul(weights, _members(keys, table).astype(total.dtype)[None], precision="highest") / total
    return (mixed / total).astype(query.dtype), Softmax((peak + jnp.log(total))[..., 0].T, shares.max(0))


@_each_example
def pull_back(
    query: Rows,
    table: Table,
    keys: Keys,
    log_total: Float[Array, "*b q h"],
    output: Rows,
    cotangent: Rows,
) -> tuple[Array, ...]:
    """The cotangents of query, table, key and value.

    The logits have the keys first here, so that four of the five products need no transposed factor.
    """
    weights = jnp.exp(_logits(query, table, keys, "kq") - log_total.T[:, None])
    dtype, scale = weights.dtype, query.shape[-1] ** -0.5
    # Σ_k softmax · d softmax, which the softmax's derivative subtracts, is also output · cotangent.
    mean = (cotangent.astype(dtype) * output.astype(dtype)).sum(-1).T[:, None]
    query, cotangent = query.swapaxes(0, 1), cotangent.swapaxes(0, 1)
    d_logits = weights * (_product("hkd,hqd->hkq", keys.value, cotangent) - mean)

    d_query = _product("hdk,hkq->hdq", keys.key.mT, d_logits.astype(query.dtype)).transpose(2, 0, 1) * scale
    d_key = _product("hkq,hqd->hkd", d_logits, query) * scale
    d_value = _product("hkq,hqd->hkd", weights, cotangent)
    d_table = jnp.matmul(d_logits.sum(0).T.astype(table.dtype), _members(keys, table), precision="highest")
    return d_query.astype(query.dtype), -d_table, d_key, d_value


def wide(dtype: Any) -> Any:
    """The type of sums over arrays of this type."""
    return jnp.float64 if dtype == jnp.float64 else jnp.float32


def _logits(query: Rows, table: Table, keys: Keys, axes: Literal["qk", "kq"]) -> Float[Array, "h _ _"]:
    scale = query.shape[-1] ** -0.5
    if query.dtype == wide(query.dtype):  # cheaper here than on the logits, but it would round 16 bits again
        query, scale = query * scale, 1.0
    sides = {"q": (query.swapaxes(0, 1), table), "k": (keys.key, _members(keys, table))}
    (rows, row_groups), (columns, column_groups) = (sides[axis] for axis in axes)
    logits = _product("hid,hjd->hij", rows, columns) * scale
    return logits - jnp.matmul(row_groups, column_groups.T, precision="highest").astype(logits.dtype)[None]


def _members(keys: Keys, table: Table) -> Float[Array, "k groups"]:
    return jax.nn.one_hot(keys.groups, table.shape[-1], dtype=table.dtype)


def _product(subscripts: str, left: Array, right: Array) -> Array:
    """In the type of the right factor, and summed in a wide one."""
    return jnp.einsum(subscripts, left.astype(right.dtype), right, preferred_element_type=wide(right.dtype))
