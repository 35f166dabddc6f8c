"""The arithmetic of routed attention, and its pull-back, on a block of queries and keys held whole."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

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


def _each_example(function: Callable[..., Any]) -> Callable[..., Any]:
    """`vmap`, but not over a batch of one: on a CPU, such an axis stops XLA fusing softmax and products."""

    @functools.wraps(function)
    def batched(*arguments: Any) -> Any:
        if len(arguments[0]) > 1:
            return jax.vmap(function)(*arguments)
        return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], arguments)))

    return batched


@_each_example
def attend(query: Rows, table: Table, keys: Keys) -> Float[Array, "*b h q d"]:
    """The result, heads first: transposed before its batch axis is back, it would not be vectorised."""
    weights, total = _weights(query, table, keys)
    mixed = _product("hqk,hkd->hqd", weights, keys.value)
    return (mixed / total).astype(query.dtype)


@_each_example
def pull_back(query: Rows, table: Table, keys: Keys, output: Rows, cotangent: Rows) -> tuple[Array, ...]:
    """The cotangents of query as [h, q, d], of table, and of key and value as [h, d, k]."""
    weights, total = _weights(query, table, keys)
    dtype, scale = weights.dtype, query.shape[-1] ** -0.5
    d_mixed = cotangent.swapaxes(0, 1).astype(dtype) / total
    # Σ_k softmax · d softmax, which the softmax's derivative subtracts, is also output · cotangent.
    mean = (d_mixed * output.swapaxes(0, 1).astype(dtype)).sum(-1, keepdims=True)
    d_logits = weights * (_product("hqd,hkd->hqk", d_mixed, keys.value) - mean)

    # Transposing the two small factors first lets a CPU use its fastest product.
    query_t, d_mixed_t = jax.lax.optimization_barrier((query.transpose(1, 2, 0), d_mixed.mT))
    d_query = _product("hqk,hkd->hqd", d_logits, keys.key) * scale
    d_key = _product("hdq,hqk->hdk", query_t, d_logits.astype(query.dtype))
    d_value = _product("hdq,hqk->hdk", d_mixed_t, weights.astype(query.dtype))
    d_table = jnp.matmul(d_logits.sum(0).astype(table.dtype), _members(keys, table), precision="highest")
    return d_query.astype(query.dtype), -d_table, d_key * scale, d_value


def wide(dtype: Any) -> Any:
    """The type of sums over arrays of this type."""
    return jnp.float64 if dtype == jnp.float64 else jnp.float32


def _weights(query: Rows, table: Table, keys: Keys) -> tuple[Float[Array, "h q k"], Float[Array, "h q 1"]]:
    """The softmax's numerators and denominator. It is cheaper to divide after the product with the values."""
    scale = query.shape[-1] ** -0.5
    if query.dtype == wide(query.dtype):  # cheaper here than on the logits, but it would round 16 bits again
        query, scale = query * scale, 1.0
    logits = _product("hqd,hkd->hqk", query.swapaxes(0, 1), keys.key) * scale
    logits -= jnp.matmul(table, _members(keys, table).T, precision="highest").astype(logits.dtype)[None]
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits).max(-1, keepdims=True))
    return weights, weights.sum(-1, keepdims=True)


def _members(keys: Keys, table: Table) -> Float[Array, "k groups"]:
    return jax.nn.one_hot(keys.groups, table.shape[-1], dtype=table.dtype)


def _product(subscripts: str, left: Array, right: Array) -> Array:
    """In the type of the right factor, and summed in a wide one."""
    return jnp.einsum(subscripts, left.astype(right.dtype), right, preferred_element_type=wide(right.dtype))
