"""Puts the tiny generator, its clips and the flow-matching loss together into a task for the loop."""

import functools
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from tcjax.data.synthetic import clips as shapes_clips
from tcjax.models.compiling import jit_model
from tcjax.models.generation.pixels import PixelNetworks, word_tokenizer
from tcjax.models.generation.prompts import tokenize
from tcjax.models.generation.sampler import TIMESTEPS, shifted
from tcjax.training import hosts
from tcjax.training.generation.recipe import TOKENIZER_FILE, TOKENIZER_FOLDER, GenerationRecipe
from tcjax.training.run import Run
from tcjax.training.step import Metrics, Variables
from tcjax.training.tasks import Task

_logger = logging.getLogger(__name__)

_LONGEST_PROMPT = 15  # tokens; padding is masked, so sampling may use more


class Batch(NamedTuple):
    pixels: Float[ArrayLike, "batch frames size size 3"]
    ids: Int[ArrayLike, "batch text"]
    mask: Bool[ArrayLike, "batch text"]


def generation_task(recipe: GenerationRecipe, out: Path) -> Task:
    """Creates the run folder `out`, or makes sure that it can resume."""
    tokenizer = word_tokenizer(shapes_clips.WORDS)
    Run(out, recipe, {"synthetic clips": str(shapes_clips.VERSION)}).begin(
        {TOKENIZER_FOLDER: lambda folder: tokenizer.save(str(folder / TOKENIZER_FILE))}
    )
    networks = PixelNetworks(recipe.model, tokenizer.get_vocab_size())
    params = jit_model(networks.initialise)(jax.random.key(recipe.seed))
    size = sum(leaf.size for leaf in jax.tree.leaves(params))
    _logger.info("Training %s parameters on synthetic clips", f"{size:,}")
    return Task(
        {"params": params},
        loss=functools.partial(_flow_loss, networks, recipe.model.shift),
        batches=functools.partial(batches, recipe, tokenizer),
    )


def batches(recipe: GenerationRecipe, tokenizer: tokenizers.Tokenizer, start: int) -> Iterator[Batch]:
    """Every clip is new, and depends on nothing but the seed, the step and its row."""

    def example(step: int, row: int) -> tuple[np.ndarray, ...]:
        rng = np.random.default_rng([recipe.seed, step, row])
        clip = shapes_clips.random_clip(rng, recipe.model.frames)
        prompt = "" if rng.random() < recipe.prompt_dropout else clip.prompt
        tokens = tokenize(tokenizer, _LONGEST_PROMPT, prompt)
        return clip.events, clip.path, tokens.ids, tokens.mask

    mine = hosts.my_rows(recipe.train.batch_size, recipe.mesh)
    for step in itertools.count(start):
        rows = [example(step, row) for row in mine]
        events, paths, ids, mask = map(np.array, zip(*rows, strict=True))
        yield Batch(shapes_clips.render(events, paths, recipe.model.size), ids, mask)


def _flow_loss(
    networks: PixelNetworks, shift: float, variables: Variables, batch: Batch, key: Array
) -> tuple[Float[Array, ""], Metrics]:
    """The squared error of the predicted clip, at noise levels spread as the sampler's are."""
    clean, ids, mask = map(jnp.asarray, batch)
    level_key, noise_key = jax.random.split(key)
    sigma = shifted(jax.random.uniform(level_key, (len(clean), 1, 1, 1, 1)), shift)
    noisy = (1 - sigma) * clean + sigma * jax.random.normal(noise_key, clean.shape)
    predicted = networks.denoise(variables["params"], noisy, sigma.ravel() * TIMESTEPS, ids, mask)
    return jnp.square(predicted - clean).mean(), {}
