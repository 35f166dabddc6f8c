"""The memory that Wan needs on a GPU, from compiling each stage for it. It needs no GPU and no weights.

    JAX_PLATFORMS=cpu python -m benchmarks.memory.wan_memory [--card NAME] [--height N] [--width N] ...

The stages take turns on the card, so the largest decides. Attention is XLA's, since cuDNN's needs a card.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tcjax.models.generation.wan import WanGenerator, decode_frame, wan_clock
from tcjax.pretrained.wan.presets import PRESETS, UMT5_XXL, VAE
from tcjax.pretrained.wan.transformer import Routing, Text, Transformer
from tcjax.pretrained.wan.umt5 import Umt5
from tcjax.pretrained.wan.vae import VaeDecoder
from tcjax.pretrained.wan.weights import parameter_shapes
from tcjax.training.machines import CARDS, Machine
from tcjax.training.sharding import Layout, MeshConfig

DTYPE, TOKENS, PROMPTS = "bfloat16", WanGenerator.text_length, 4


def array(*shape: int, dtype: Any = np.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((1, *shape), dtype)


def report(machine: Machine, name: str, function: Callable[..., Any], *arguments: Any) -> None:
    """The first argument holds the weights."""
    card = Layout(MeshConfig(), machine.devices).replicated
    placed = jax.tree.map(lambda x: x.update(sharding=card), jax.eval_shape(lambda *given: given, *arguments))
    cost, leaves = machine.cost(jax.jit(function).trace(*placed)), jax.tree.leaves(arguments[0])
    weights = sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
    sizes = " | ".join(f"{size / 2**30:.1f}" for size in (weights, cost.memory - weights, cost.memory))
    print(f"| {name} | {sum(leaf.size for leaf in leaves):,} | {sizes} | {cost.flops:.2g} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--height", type=int, default=480, metavar="N")
    parser.add_argument("--width", type=int, default=832, metavar="N")
    parser.add_argument("--seconds", type=float, default=5.0, metavar="S")
    parser.add_argument("--card", choices=list(CARDS), default="h100")
    options = parser.parse_args()
    machine = Machine(options.card)
    frames = len(wan_clock(VAE).centres(options.seconds))
    frame = options.height // VAE.space_stride, options.width // VAE.space_stride, len(VAE.mean)
    print(f"{machine.card.name}; {options.width}×{options.height}, {frames} latent frames\n")
    print(
        f"| Stage | Parameters | Weights, GiB | Working memory, GiB | Total, GiB | FLOPs |\n|---{'|--:' * 5}|"
    )

    encoder = Umt5(UMT5_XXL, DTYPE)
    variables = {"params": parameter_shapes(encoder)}
    tokens = array(TOKENS, dtype=np.int32), array(TOKENS, dtype=bool)
    report(machine, "umT5-XXL", encoder.apply, variables, *tokens)

    routing = Routing(array(frames), array(TOKENS, dtype=np.int32), array(PROMPTS, 2), epsilon=0.1, decay=0.5)
    text = Text(array(TOKENS, UMT5_XXL.width), routing=routing)
    for config in dict.fromkeys(expert for preset in PRESETS.values() for expert in preset.experts):
        transformer = Transformer(config, DTYPE)
        variables = {"params": parameter_shapes(transformer)}
        names = ", ".join(name for name, preset in PRESETS.items() if config in preset.experts)
        inputs = array(frames, *frame), array(), text
        report(machine, f"Routed transformer of {names}", transformer.apply, variables, *inputs)

    decoder = VaeDecoder(VAE)
    variables = {"params": parameter_shapes(decoder)}
    _, past = decode_frame.eval_shape(decoder, variables, {}, array(1, *frame))
    report(
        machine, "VAE decoder", functools.partial(decode_frame, decoder), variables, past, array(1, *frame)
    )


if __name__ == "__main__":
    main()
