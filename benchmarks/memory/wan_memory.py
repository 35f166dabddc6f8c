"""The device memory that Wan needs, from compiling each stage ahead of time. No weights are loaded.

    python -m benchmarks.memory.wan_memory [--height N] [--width N] [--seconds S]

The stages take turns on the device, so the largest decides. The figures are those of the compiler for the
device that this runs on.
"""

import argparse
from typing import Any

import jax
import numpy as np

from benchmarks.measure import hardware
from tcjax.models.generation.generator import compiled
from tcjax.models.generation.wan import WanGenerator, decode_frame, wan_clock
from tcjax.pretrained.kernels import fastest_kernel
from tcjax.pretrained.wan.presets import PRESETS, UMT5_XXL, VAE
from tcjax.pretrained.wan.transformer import Routing, Text, Transformer
from tcjax.pretrained.wan.umt5 import Umt5
from tcjax.pretrained.wan.vae import VaeDecoder
from tcjax.pretrained.wan.weights import parameter_shapes

DTYPE, TOKENS, PROMPTS = "bfloat16", WanGenerator.text_length, 4


def array(*shape: int, dtype: Any = np.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((1, *shape), dtype)


def report(name: str, variables: Any, lowered: Any) -> None:
    memory, leaves = lowered.compile().memory_analysis(), jax.tree.leaves(variables)
    weights = sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
    total = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    total += memory.output_size_in_bytes - memory.alias_size_in_bytes
    sizes = " | ".join(f"{size / 2**30:.1f}" for size in (weights, total - weights, total))
    print(f"| {name} | {sum(leaf.size for leaf in leaves):,} | {sizes} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--height", type=int, default=480, metavar="N")
    parser.add_argument("--width", type=int, default=832, metavar="N")
    parser.add_argument("--seconds", type=float, default=5.0, metavar="S")
    options = parser.parse_args()
    frames = len(wan_clock(VAE).centres(options.seconds))
    frame = options.height // VAE.space_stride, options.width // VAE.space_stride, len(VAE.mean)
    print(f"{hardware()}; {options.width}×{options.height}, {frames} latent frames\n")
    print("| Stage | Parameters | Weights, GiB | Working memory, GiB | Total, GiB |\n|---|--:|--:|--:|--:|")

    encoder = Umt5(UMT5_XXL, DTYPE)
    variables = {"params": parameter_shapes(encoder)}
    tokens = array(TOKENS, dtype=np.int32), array(TOKENS, dtype=bool)
    report("umT5-XXL", variables, compiled(encoder).lower(variables, *tokens))

    routing = Routing(array(frames), array(TOKENS, dtype=np.int32), array(PROMPTS, 2), epsilon=0.1, decay=0.5)
    text = Text(array(TOKENS, UMT5_XXL.width), routing=routing)
    for config in dict.fromkeys(expert for preset in PRESETS.values() for expert in preset.experts):
        transformer = Transformer(config, DTYPE, fastest_kernel(config.width // config.heads, DTYPE))
        variables = {"params": parameter_shapes(transformer)}
        names = ", ".join(name for name, preset in PRESETS.items() if config in preset.experts)
        step = compiled(transformer).lower(variables, array(frames, *frame), array(), text)
        report(f"Routed transformer of {names}", variables, step)

    decoder = VaeDecoder(VAE)
    variables = {"params": parameter_shapes(decoder)}
    _, past = decode_frame.eval_shape(decoder, variables, {}, array(1, *frame))
    report("VAE decoder", variables, decode_frame.lower(decoder, variables, past, array(1, *frame)))


if __name__ == "__main__":
    main()
