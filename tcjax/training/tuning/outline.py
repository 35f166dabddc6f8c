"""The tuning task as shapes alone, for a dry run. It reads no weights and no video."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from tcjax.models.video_llm.attention import Tokens
from tcjax.models.video_llm.checkpoint import open_backbone
from tcjax.models.video_llm.lora import adapted_decoder, new_adapters
from tcjax.pretrained.backbone import Footage
from tcjax.pretrained.decoder.model import Decoder, DecoderConfig
from tcjax.pretrained.qwen_vl.presets import PRESETS
from tcjax.pretrained.sampling import Sampling
from tcjax.training.tasks import Task
from tcjax.training.tuning.objective import FROZEN, Batch, tuning_loss
from tcjax.training.tuning.recipe import TuningRecipe

_OPENING = 16  # the tokens of Qwen's prompt around the video
_ONE_PAIR = 128  # tokens, assumed; an example holds a pair however low its limit is
_LONG_VIDEO = Footage(duration=36_000, width=3840, height=2160, fps=30)


def tuning_outline(recipe: TuningRecipe, _out: Path) -> Task:
    """With every video at the recipe's limits, and all of the text as answers."""
    config, prefix = _sizes(recipe.model.name, recipe.video)
    dtype = "float32" if recipe.model.precision == "float32" else "bfloat16"
    text = max(recipe.data.text_tokens, _ONE_PAIR)

    def rows(*shape: int, dtype: str = "int32") -> Any:
        return jax.ShapeDtypeStruct((recipe.train.batch_size, *shape), dtype)

    def weights() -> Any:
        x, positions = jnp.zeros((1, 1, config.width)), jnp.zeros((1, 1, 3), int)
        made = Decoder(config).init(jax.random.key(0), x, positions, lambda query, *_: (query, None))
        return jax.tree.map(lambda leaf: leaf.astype(dtype), made["params"])

    tokens = Tokens(*(rows(prefix + text, *more) for more in ((), (3,), (), ())))
    visual = rows(prefix, config.width, dtype=dtype)
    batch = Batch(tokens, visual, rows(text), rows(text), rows(text, dtype="float32"))
    decoder = adapted_decoder(config, recipe.lora, jnp.dtype(dtype), remat=recipe.model.remat)
    return Task(
        {"params": new_adapters(recipe.lora, config, recipe.seed).params},
        loss=functools.partial(tuning_loss, decoder, recipe.tcas),
        batches=lambda _: iter([batch]),
        frozen={FROZEN: jax.eval_shape(weights)},
    )


def _sizes(name: str, video: Sampling) -> tuple[DecoderConfig, int]:
    """The language model, and the most tokens up to the end of a video."""
    if name not in PRESETS:
        backbone = open_backbone(name, weights=False)
        return backbone.decoder, len(backbone.prefix(backbone.view(_LONG_VIDEO, video)))
    config, vision = PRESETS[name]
    per_timestamp = video.max_pixels // (vision.patch_size * vision.merge * video.pool) ** 2
    return config, _OPENING + max(video.max_frames // vision.patch_frames, 1) * per_timestamp
