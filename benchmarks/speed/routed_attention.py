"""Routed attention at Wan's shapes, beside JAX and PyTorch with a dense bias, forward and backward.

Times and segments are traced. The peers get their bias ready made, so building it is not in their time.

    python -m benchmarks.speed.routed_attention [--tokens-per-frame N]
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.measure import Contender, compare, compiled, hardware, peer
from tcjax import ops

FRAMES, KEYS, GLOBAL_KEYS, SEGMENTS, HEADS, WIDTH = 21, 512, 64, 4, 12, 128
Routing = dict[str, jax.Array]


def inputs(tokens_per_frame: int, dtype: Any = jnp.float32) -> tuple[list[jax.Array], jax.Array, Routing]:
    """Query, key and value; a cotangent for the result; and equal segments that tile the video."""
    rng, queries = np.random.default_rng(0), FRAMES * tokens_per_frame
    *arrays, cotangent = (
        jnp.asarray(rng.standard_normal((1, n, HEADS, WIDTH), np.float32), dtype)
        for n in (queries, KEYS, KEYS, queries)
    )
    edges = np.linspace(0, FRAMES, SEGMENTS + 1)
    routing = {
        "query_times": np.repeat(np.arange(FRAMES) + 0.5, tokens_per_frame),
        "key_segments": np.repeat(
            range(-1, SEGMENTS), [GLOBAL_KEYS] + [(KEYS - GLOBAL_KEYS) // SEGMENTS] * SEGMENTS
        ),
        "segments": np.stack([edges[:-1], edges[1:]], axis=-1),
    }
    return arrays, cotangent, {name: jnp.asarray(array[None]) for name, array in routing.items()}


def dense_bias(routing: Routing) -> jax.Array:
    owners = routing["key_segments"][0]
    penalty = ops.routing_penalty(routing["query_times"], routing["segments"])
    return jnp.where(owners >= 0, -penalty[..., owners], 0)[:, None]


def routed(arrays: list[jax.Array], routing: Routing, **options: Any) -> jax.Array:
    return ops.routed_attention(*arrays, **routing, **options)


def biased(arrays: list[jax.Array], bias: jax.Array | None, **options: Any) -> jax.Array:
    return jax.nn.dot_product_attention(*arrays, bias, **options)


def with_gradient(attention: Callable[..., jax.Array]) -> Callable[..., Any]:
    """The result, and its pull-back to query, key and value."""

    def run(arrays: list[jax.Array], extra: Any, cotangent: jax.Array) -> Any:
        output, pull = jax.vjp(lambda arrays: attention(arrays, extra), arrays)
        return output, pull(cotangent)

    return run


def with_torch(arrays: list[jax.Array], bias: jax.Array, cotangent: jax.Array | None) -> dict[str, Contender]:
    if (torch := peer("torch")) is None:
        return {}
    tensors = [torch.tensor(np.asarray(x), requires_grad=cotangent is not None) for x in arrays]
    mask, upstream = (None if x is None else torch.tensor(np.asarray(x)) for x in (bias, cotangent))

    def run() -> Any:
        heads_first = (x.transpose(1, 2) for x in tensors)
        output = torch.nn.functional.scaled_dot_product_attention(*heads_first, mask).transpose(1, 2)
        return (
            output if upstream is None else (output.detach(), torch.autograd.grad(output, tensors, upstream))
        )

    return {"PyTorch, fused, dense bias": Contender(run)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tokens-per-frame", type=int, default=390, help="Wan at 480p has 1560")
    arrays, cotangent, routing = inputs(parser.parse_args(argv).tokens_per_frame)
    bias, title = dense_bias(routing), f"{arrays[0].shape[1]} queries, {KEYS} keys, {HEADS} heads of {WIDTH}"
    print(hardware())

    forward = {
        "tcjax": compiled(routed, arrays, routing),
        "JAX, dense bias": compiled(biased, arrays, bias),
    }
    compare(f"{title}: forward", forward | with_torch(arrays, bias, None), tolerance=1e-5)

    backward = {
        "tcjax": compiled(with_gradient(routed), arrays, routing, cotangent),
        "JAX, dense bias": compiled(with_gradient(biased), arrays, bias, cotangent),
    }
    compare(f"{title}: forward and backward", backward | with_torch(arrays, bias, cotangent), tolerance=1e-5)

    sharpness = {
        "the default penalty": forward["tcjax"],
        "nearly a hard mask (σ = 0.145)": compiled(functools.partial(routed, sigma=0.145), arrays, routing),
        "too weak to leave a key out (σ = 100)": compiled(
            functools.partial(routed, sigma=100), arrays, routing
        ),
        "JAX, unrouted": compiled(biased, arrays, None),
    }
    compare(f"{title}: forward, by how sharp the routing is", sharpness)


if __name__ == "__main__":
    main()
