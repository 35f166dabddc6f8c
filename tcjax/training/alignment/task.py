"""Puts the dual encoder, its data and its objective together into a task for the loop."""

import dataclasses
import functools
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from tcjax import ops
from tcjax.data.grounding.splits import Splits, absolute_paths, read_splits
from tcjax.data.paragraphs import paragraphs
from tcjax.errors import InputError
from tcjax.evaluation.tasks import retrieval
from tcjax.io.digests import digest
from tcjax.models.compiling import jit_model
from tcjax.models.dual_encoder.model import DualEncoder
from tcjax.models.dual_encoder.warping import GAMMA
from tcjax.training import hosts
from tcjax.training.alignment.examples import Batch, Examples
from tcjax.training.alignment.objective import alignment_loss, cosines
from tcjax.training.alignment.recipe import AlignmentRecipe
from tcjax.training.run import Run
from tcjax.training.sharding import on_this_host
from tcjax.training.step import Metrics, Variables
from tcjax.training.tasks import Task
from tcjax.training.text_encoder import TEXT_ENCODER, new_encoder

_logger = logging.getLogger(__name__)

_REFERENCES = 256
_VALIDATION_VIDEOS = 256  # each is aligned with the paragraph of every other

Paragraphs = Mapping[str, Sequence[str]]


def alignment_task(recipe: AlignmentRecipe, out: Path) -> Task:
    """Checks and prepares the data, and creates the run folder `out` or makes sure that it can resume."""
    splits = read_splits(recipe.data, timed=False)
    train, held = _training_paragraphs(recipe, splits), _validation_paragraphs(splits)
    texts = (query.sentence for query in splits.train.queries)
    encoder = new_encoder(recipe.model.text_encoder, texts)
    read = functools.partial(
        Examples.read, features=splits.features, encoder=encoder, segments=recipe.model.segments
    )
    examples = read(train, splits.train.durations)
    validation = read(held, splits.validation.durations) if held and splits.validation else None
    Run(
        out,
        dataclasses.replace(recipe, data=absolute_paths(recipe.data)),
        {
            "training annotations": digest(train),
            "training features": splits.features.fingerprint(train),
            "validation data": digest(held, splits.features.fingerprint(held)),
            "text encoder": encoder.fingerprint,
        },
        trained_videos=frozenset(train),
        feature_width=splits.features.width,
        feature_encoder=splits.features.encoder,
        clip_seconds=splits.features.clip_seconds,
    ).begin({TEXT_ENCODER: encoder.save})

    model, size = DualEncoder(recipe.model), recipe.train.batch_size
    chosen = functools.partial(hosts.my_examples, len(train), size, seed=recipe.seed, mesh=recipe.mesh)
    initialise = jit_model(DualEncoder.initialise, static_argnums=0)
    variables = initialise(model, jax.random.key(recipe.seed), _constants(examples))
    _logger.info(
        "Training %s parameters on the order of %d sentences in %d %svideos",
        f"{sum(leaf.size for leaf in jax.tree.leaves(variables['params'])):,}",
        len(splits.train.queries),
        len(train),
        "synthetic " if splits.train.synthetic else "",
    )
    return Task(
        variables,
        loss=functools.partial(alignment_loss, model, recipe.loss),
        batches=lambda start: map(examples.batch, chosen(start)),
        validate=functools.partial(_validate, model, validation, held) if validation else None,
        goal="reciprocal_rank",
    )


def _training_paragraphs(recipe: AlignmentRecipe, splits: Splits) -> Paragraphs:
    found, path = paragraphs(splits.train), splits.train.path
    lengths, loss = np.array([len(sentences) for sentences in found.values()]), recipe.loss
    needs = {"soft-DTW": (loss.soft_dtw, 2), "the bridge": (loss.bridge, 3)}
    short = {term: (least, int((lengths < least).sum())) for term, (on, least) in needs.items() if on}
    if not loss.info_nce and all(count == len(found) for _, count in short.values()):
        least, _ = min(short.values())
        raise InputError(f"{path}: no video has {least} sentences, so there is no order to learn from")
    if loss.bridge and len(found) == 1:
        raise InputError(f"{path}: it has one training video, and the bridge needs negatives from another")
    for term, (least, count) in short.items():
        if count:
            message = "%s: %d of %d videos have fewer than %d sentences, and add nothing to %s"
            _logger.warning(message, path, count, len(found), least, term)
    return found


def _validation_paragraphs(splits: Splits) -> Paragraphs:
    found = paragraphs(splits.validation) if splits.validation else {}
    if len(found) <= _VALIDATION_VIDEOS:
        return found
    chosen = dict(list(found.items())[:: math.ceil(len(found) / _VALIDATION_VIDEOS)])
    _logger.info("Validating on %d of the %d validation videos", len(chosen), len(found))
    return chosen


def _constants(examples: Examples) -> dict[str, Any]:
    def moments(blocks: Float[np.ndarray, "blocks rows width"]) -> dict[str, np.ndarray]:
        """One scale for all channels: whitening would amplify those that hold only noise."""
        mean = blocks.mean((0, 1), dtype=np.float64)
        scale = math.sqrt(np.mean([np.square(block - mean).mean() for block in blocks]))
        return {"mean": mean.astype(np.float32), "scale": np.array(scale or 1, np.float32)}

    references = np.random.default_rng(0).permutation(examples.vectors)[:_REFERENCES]
    video, text = moments(examples.segments), moments(examples.vectors[None])
    return {"video": video, "text": text, "references": references}


def _validate(
    model: DualEncoder, examples: Examples, held: Paragraphs, variables: Variables
) -> dict[str, float]:
    """Paragraph-to-video retrieval, which needs no time labels either."""
    compare = jit_model(_compare, static_argnums=0)
    costs, collapse = jax.device_get(compare(model, on_this_host(variables), examples.batch(slice(None))))
    ranks = retrieval.rank(costs, retrieval.same_paragraphs(list(held.values())))
    scores = {"reciprocal_rank": 100 * np.mean(1 / ranks.expected), **collapse}
    return hosts.gather({name: float(value) for name, value in scores.items()})[0]


def _compare(
    model: DualEncoder, variables: Variables, batch: Batch
) -> tuple[Float[Array, "paragraphs videos"], Metrics]:
    embedded: Any = model.apply(variables, batch.segments, batch.sentences)
    (clips, sentences), real = embedded, jax.numpy.asarray(batch.ids) >= 0
    costs = ops.soft_dtw_pairwise(sentences, clips, gamma=GAMMA, x_lengths=real.sum(1))
    return costs, cosines(clips, sentences, real)
