"""Puts a Video-LLM, its pairs and its objective together into a task for the loop."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tcjax.data.pairs import read_pair_splits
from tcjax.data.prompt_files import taught_prompts, write_prompts
from tcjax.io.digests import digest, file_digest
from tcjax.models.compiling import jit_model
from tcjax.models.video_llm.checkpoint import open_backbone
from tcjax.models.video_llm.lora import adapted_decoder, new_adapters
from tcjax.pretrained.decoder.model import Decoder
from tcjax.pretrained.precision import compute_dtype
from tcjax.pretrained.video_tokens import VideoTokens
from tcjax.timeline import Video
from tcjax.timeline.prompts import Prompts
from tcjax.training import hosts
from tcjax.training.run import Run
from tcjax.training.sharding import Layout
from tcjax.training.step import Variables
from tcjax.training.tasks import Task
from tcjax.training.tuning.examples import Examples
from tcjax.training.tuning.objective import FROZEN, Batch, predict, tuning_loss
from tcjax.training.tuning.recipe import BASE_MODEL, PROMPTS, TuningRecipe

_logger = logging.getLogger(__name__)


def tuning_task(recipe: TuningRecipe, out: Path) -> Task:
    """Checks the data, creates the run folder `out` or checks that it can resume, and encodes the videos."""
    data, name = recipe.data.absolute(), recipe.model.name
    video_tokens = VideoTokens(open_backbone(name), recipe.video, compute_dtype(recipe.model.precision))
    splits = read_pair_splits(
        data, lambda path: video_tokens.view(_video(path)).footage.duration, recipe.seed
    )
    videos = {video: _video(path) for video, path in sorted(splits.videos.items())}
    examples = functools.partial(
        Examples, video_tokens, videos, text_tokens=data.text_tokens, seed=recipe.seed
    )
    train, validation = examples(splits.train), examples(splits.validation) if splits.validation else None

    inputs = {
        BASE_MODEL: video_tokens.backbone.fingerprint,
        "training pairs": digest(sorted(splits.train)),
        "validation pairs": digest(sorted(splits.validation)),
        "videos": digest([file_digest(splits.videos[video]) for video in videos]),
    }
    model = dataclasses.replace(recipe.model, name=str(Path(name).resolve()) if Path(name).is_dir() else name)
    stored = dataclasses.replace(recipe, data=data, model=model)
    taught = taught_prompts((pair.question, pair.answer) for pair in splits.train)
    if "grounding" not in taught:
        _logger.warning("No pair asks when a quoted sentence happens; give `ground` and `eval` --prompts")
    Run(out, stored, inputs, frozenset(pair.video for pair in splits.train)).begin(
        {PROMPTS.parent.name: lambda folder: write_prompts(folder / PROMPTS.name, Prompts(**taught))}
    )
    _logger.info(
        "Tuning on %d pairs in %d examples of %d tokens for the video and %d of text; an epoch is %.1f steps",
        *(len(splits.train), len(train), *train.sizes[:2], len(train) / recipe.train.batch_size),
    )
    _encode_all(video_tokens, list(videos.values()))
    return task_on(recipe, video_tokens, train, validation)


def task_on(
    recipe: TuningRecipe, video_tokens: VideoTokens, train: Examples, validation: Examples | None
) -> Task:
    """The task for examples from any source."""
    backbone = video_tokens.backbone
    decoder = adapted_decoder(backbone.decoder, recipe.lora, video_tokens.dtype, remat=recipe.model.remat)
    return Task(
        {"params": new_adapters(recipe.lora, backbone.decoder, recipe.seed).params},
        loss=functools.partial(tuning_loss, decoder, recipe.tcas),
        batches=functools.partial(train.batches, recipe.train.batch_size, mesh=recipe.mesh),
        validate=_validator(recipe, decoder, validation) if validation else None,
        goal="likelihood",
        frozen={FROZEN: backbone.decoder_params(video_tokens.dtype)},
    )


def _validator(
    recipe: TuningRecipe, decoder: Decoder, examples: Examples
) -> Callable[[Variables], dict[str, float]]:
    """Scores the given answers token by token, which unlike decoding can leave the weights sharded."""
    layout = Layout(recipe.mesh)

    def sums(variables: Variables, batch: Batch) -> Float[Array, " 3"]:
        with jax.sharding.use_abstract_mesh(layout.mesh.abstract_mesh):
            surprise, right, _ = predict(decoder, variables, batch)
        return jnp.stack([(x * batch.weights).sum() for x in (surprise, right.astype(jnp.float32), 1.0)])

    summed = jit_model(sums, out_shardings=layout.replicated)

    def validate(variables: Variables) -> dict[str, float]:
        batches = examples.once(recipe.train.batch_size // recipe.train.accumulate)
        surprise, right, total = np.sum([summed(variables, layout.assemble(b)).tolist() for b in batches], 0)
        return {"likelihood": 100 * float(np.exp(-surprise / total)), "accuracy": 100 * float(right / total)}

    return validate


def _encode_all(video_tokens: VideoTokens, videos: Sequence[Video]) -> None:
    """Each process starts on its own share, so that processes with a common cache divide the work."""
    ordered = dict.fromkeys([*hosts.my_share(videos), *videos])
    pending = [video for video in ordered if not video_tokens.is_cached(video)]
    for done, video in enumerate(pending):
        if done % 100 == 0:
            _logger.info("Encoding videos into the cache: %d to go", len(pending) - done)
        video_tokens(video)
    video_tokens.release()


def _video(path: Path) -> Video:
    return Video(path.stem, float("nan"), path=path)
