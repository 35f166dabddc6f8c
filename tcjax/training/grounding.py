"""Puts the grounder, its data and its objective together into a task for the loop."""

import dataclasses
import functools
import logging
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float

from tcjax.data.annotations import Annotations
from tcjax.data.batches import batches
from tcjax.data.corpus import Corpus, digest, prepare_corpus
from tcjax.data.example import Encoder
from tcjax.data.splits import Splits, absolute_paths, read_splits
from tcjax.data.variants import make_variants
from tcjax.evaluation import grounding_scores
from tcjax.models.config import LEARNED_WORDS
from tcjax.models.grounder import Grounder
from tcjax.models.predictor import Predictor
from tcjax.models.words import WordEncoder
from tcjax.pretrained.sentence_encoder import SentenceEncoder
from tcjax.training.loop import Task
from tcjax.training.objective import grounder_loss
from tcjax.training.recipe import Recipe
from tcjax.training.run import Run
from tcjax.training.step import Variables

_logger = logging.getLogger(__name__)


def grounding_task(recipe: Recipe, out: Path) -> Task:
    """Checks and prepares the data, and creates the run folder `out` or makes sure that it can resume."""
    splits = read_splits(recipe.data)
    sentences = sorted({query.sentence for query in splits.train.queries})
    variants = make_variants(sentences, recipe.data.text_variants)
    encoder: Encoder = (
        WordEncoder.fit(text for group in variants.values() for text in group.texts())
        if recipe.model.text_encoder == LEARNED_WORDS
        else SentenceEncoder(recipe.model.text_encoder)
    )
    corpus = prepare_corpus(splits.train, splits.features, variants, encoder)
    if validation := splits.validation:
        # Reading each video now finds a bad one before the first step, not at the first validation.
        for video in validation.by_video():
            splits.features.video(video, validation.durations.get(video))
    _describe(recipe, out, splits, corpus, encoder).begin(encoder)

    grounder = Grounder(recipe.model)
    references = _references(corpus, recipe.model.references)
    variables = grounder.initialise(
        jax.random.key(recipe.seed), corpus.feature_mean, corpus.feature_std, references
    )
    _logger.info(
        "Training %s parameters on %d sentences in %d %svideos",
        f"{sum(leaf.size for leaf in jax.tree.leaves(variables['params'])):,}",
        sum(len(timeline.events) for timeline in corpus.timelines),
        len(corpus.timelines),
        "synthetic " if splits.train.synthetic else "",
    )

    def validate(annotations: Annotations, variables: Variables) -> dict[str, float]:
        on_one_device = jax.device_put(variables, jax.local_devices()[0])
        return grounding_scores(Predictor(grounder, on_one_device, encoder), annotations, splits.features)

    return Task(
        variables,
        loss=functools.partial(grounder_loss, grounder, recipe.loss),
        batches=functools.partial(batches, corpus, recipe.data, recipe.train.batch_size, recipe.seed),
        validate=functools.partial(validate, validation) if validation else None,
    )


def _references(corpus: Corpus, most: int) -> Float[np.ndarray, "references token_width"]:
    sentences = np.random.default_rng(0).permutation(list(corpus.variants))[:most]
    pooled = np.stack([corpus.tokens(sentence).mean(0, dtype=np.float32) for sentence in sentences])
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def _describe(recipe: Recipe, out: Path, splits: Splits, corpus: Corpus, encoder: Encoder) -> Run:
    def contents(annotations: Annotations) -> str:
        queries = annotations.queries
        return digest([(q.video, annotations.durations.get(q.video), q.sentence, q.windows) for q in queries])

    features, validation = splits.features, splits.validation
    inputs = {
        "training annotations": contents(splits.train),
        "training features": corpus.features_fingerprint,
        "validation data": digest(
            validation and (contents(validation), features.fingerprint(validation.by_video()))
        ),
        "text encoder": encoder.fingerprint,
    }
    return Run(
        out,
        dataclasses.replace(recipe, data=absolute_paths(recipe.data)),
        features.width,
        features.encoder,
        features.clip_seconds,
        frozenset(timeline.id for timeline in corpus.timelines),
        inputs,
    )
