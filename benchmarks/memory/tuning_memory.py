"""What one device needs for a step of the Qwen2.5-VL 7B recipe, with TCAS and without.

    python -m benchmarks.memory.tuning_memory --devices 8

The real training step is compiled for that many simulated CPU devices, from shapes alone: no weights are read
and nothing runs. An accelerator's compiler lays memory out differently, so the figures are estimates.
"""

import argparse
import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tcjax.models.video_llm.attention import Tokens
from tcjax.models.video_llm.lora import adapted_decoder, new_adapters
from tcjax.pretrained.decoder.model import Decoder
from tcjax.pretrained.precision import compute_dtype
from tcjax.pretrained.qwen_vl.presets import PRESETS
from tcjax.training.recipe import read_recipe
from tcjax.training.step import Stepper
from tcjax.training.tuning import TuningRecipe
from tcjax.training.tuning.objective import FROZEN, Batch, tuning_loss

_OPENING = 16  # the tokens of the prompt around the video


def compiled_step(recipe: TuningRecipe) -> jax.stages.Compiled:
    """With every video at the recipe's limits, and half of the text as answers."""
    (config, vision), dtype = PRESETS[recipe.model.name], compute_dtype(recipe.model.precision)
    decoder = adapted_decoder(config, recipe.lora, dtype, remat=recipe.model.remat)
    stepper = Stepper(functools.partial(tuning_loss, decoder, recipe.tcas), recipe.train, recipe.mesh)

    def sharded(tree: Any) -> Any:
        return jax.tree.map(lambda x, s: x.update(sharding=s), tree, stepper.layout.shardings(tree))

    def rows(*shape: int, dtype: Any = np.int32) -> Any:
        shape = (recipe.train.batch_size, *shape)
        return jax.ShapeDtypeStruct(shape, dtype, sharding=stepper.layout.by_example)

    per_timestamp = recipe.video.max_pixels // (vision.patch_size * vision.merge * recipe.video.pool) ** 2
    prefix = _OPENING + recipe.video.max_frames // vision.patch_frames * per_timestamp
    length, answers = prefix + recipe.data.text_tokens, recipe.data.text_tokens // 2
    tokens = Tokens(rows(length), rows(length, 3), rows(length), rows(length))
    visual = rows(prefix, config.width, dtype=dtype)
    batch = Batch(tokens, visual, rows(answers), rows(answers), rows(answers, dtype=np.float32))

    variables = {"params": new_adapters(recipe.lora, config, 0).params}
    state = jax.eval_shape(stepper.create, variables, np.uint32(0))
    frozen = {FROZEN: jax.eval_shape(functools.partial(_weights, decoder))}
    return stepper.step.lower(sharded(state), batch, sharded(frozen)).compile()


def _weights(decoder: Decoder) -> Any:
    x, positions = jnp.zeros((1, 1, decoder.config.width), decoder.dtype), jnp.zeros((1, 1, 3), int)
    plain = Decoder(decoder.config, decoder.dtype)
    params = plain.init(jax.random.key(0), x, positions, lambda query, *_: (query, None))["params"]
    return jax.tree.map(lambda leaf: leaf.astype(decoder.dtype), params)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--devices", type=int, default=8)
    parser.add_argument("--recipe", type=Path, default=Path("charades_vtune"))
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", options.devices)

    recipe = read_recipe(options.recipe)
    train = dataclasses.replace(recipe.train, accumulate=recipe.train.batch_size // options.devices)
    print(f"{recipe.model.name}, {options.devices} devices, fsdp {recipe.mesh.fsdp}, one example at a time\n")
    print("| | weights, state and batch | scratch | total |\n|---|--:|--:|--:|")
    for name, weight in (("plain", 0.0), ("TCAS", recipe.tcas.weight)):
        tcas = dataclasses.replace(recipe.tcas, weight=weight)
        memory = compiled_step(dataclasses.replace(recipe, train=train, tcas=tcas)).memory_analysis()
        held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
        sizes = held, memory.temp_size_in_bytes, held + memory.temp_size_in_bytes
        print(f"| {name} | {' | '.join(f'{size / 1e9:.2f} GB' for size in sizes)} |", flush=True)


if __name__ == "__main__":
    main()
