"""Puts the grounder, its data and its objective together into a task for the loop."""

import dataclasses
import functools
import logging
from pathlib import Path

import jax

from tcjax.data.annotations import Annotations
from tcjax.data.grounding.corpus import kept_variants, prepare_corpus
from tcjax.data.grounding.sampling import GrounderSampler
from tcjax.data.grounding.splits import read_splits
from tcjax.data.paragraphs import paragraphs
from tcjax.models.grounder.model import Grounder
from tcjax.models.grounder.predictor import GrounderPredictor
from tcjax.models.grounder.towers import Towers
from tcjax.training.checkpoints import finished_variables
from tcjax.training.grounder.earlier import Earlier
from tcjax.training.grounder.fitting import FOLDS, fit_towers
from tcjax.training.grounder.objective import grounder_loss
from tcjax.training.grounder.recipe import GrounderRecipe
from tcjax.training.grounder.start import kept_start, new_start
from tcjax.training.preparation import describe_run, grounding_task
from tcjax.training.run import Run
from tcjax.training.tasks import Task
from tcjax.training.text_encoder import TEXT_ENCODER, default_encoder, new_encoder, stored_encoder, text_side

_logger = logging.getLogger(__name__)


def grounder_task(recipe: GrounderRecipe, out: Path) -> Task:
    """Checks and prepares the data, and creates the run folder `out` or makes sure that it can resume."""
    splits = read_splits(recipe.data, timed=False)
    earlier = Earlier(Run.open(recipe.init), splits) if recipe.init else None
    sentences = sorted({query.sentence for query in splits.train.queries})
    config = earlier.config(recipe.model) if earlier else recipe.model
    config = config.suited(repeats=2 * len(sentences) < len(splits.train.queries))
    variants = kept_variants(sentences, recipe.data.text_variants)
    if earlier:
        encoder = stored_encoder(config.text_encoder or "", earlier.run)
    else:
        texts = (text for group in variants.values() for text in group.texts())
        encoder = new_encoder(config.text_encoder or default_encoder(splits.features.encoder), texts)
    text = text_side(encoder, config, splits.features.encoder)
    corpus = prepare_corpus(splits.train, splits.features, variants, text, _untimed(splits.train, recipe))
    steps = recipe.train.steps_for(corpus.event_count, sum(timeline.clips for timeline in corpus.timelines))
    train = dataclasses.replace(recipe.train, steps=steps)
    run = describe_run(dataclasses.replace(recipe, model=config, train=train), out, splits, corpus, text)
    if earlier:
        inputs = {**run.inputs, "run to start from": earlier.run.fingerprint}
        run = dataclasses.replace(
            run, inputs=inputs, trained_videos=run.trained_videos | earlier.run.trained_videos
        )
    run.begin({TEXT_ENCODER: text.save})

    grounder, frozen = Grounder(config, text.shared), {}
    if not (variables := finished_variables(out, steps)):
        fit = functools.partial(
            fit_towers, config=config, text_width=encoder.width, earlier=earlier.fit() if earlier else None
        )
        start = kept_start(out, functools.partial(new_start, corpus, Towers(config, text.shared), fit))
        (towers, frozen[FOLDS]), corpus = start.fits, start.guessed(corpus)
        params = grounder.initial_params({"towers": towers}, text.width, jax.random.key(recipe.seed))
        variables = {"params": earlier.params(params) if earlier else params, "constants": {"towers": towers}}
    return grounding_task(
        recipe,
        dataclasses.replace(splits, validation=_timed(splits.validation, recipe)),
        corpus,
        GrounderSampler(corpus, recipe.data),
        lambda own: GrounderPredictor(grounder, own, text),
        variables=variables,
        loss=functools.partial(grounder_loss, grounder, recipe.loss),
        frozen=frozen,
        settings={"steps": steps},
    )


def _untimed(annotations: Annotations, recipe: GrounderRecipe) -> dict[str, tuple[str, ...]]:
    timed = {query.video for query in annotations.queries if query.windows and recipe.data.times}
    return {video: order for video, order in paragraphs(annotations).items() if video not in timed}


def _timed(validation: Annotations | None, recipe: GrounderRecipe) -> Annotations | None:
    """The part of the validation data that can choose a checkpoint."""
    if validation is None:
        return None
    queries = [query for query in validation.queries if query.windows and recipe.data.times]
    if not queries:
        _logger.info("Validation has no times to use, so the last checkpoint counts as the best")
    elif left_out := len(validation.queries) - len(queries):
        _logger.warning("%s: sentences without a span, left out of validation: %d", validation.path, left_out)
    return dataclasses.replace(validation, queries=queries) if queries else None
