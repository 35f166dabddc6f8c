"""Puts the grounder, its data and its objective together into a task for the loop."""

import collections
import functools
from pathlib import Path

import jax
import numpy as np

from tcjax.data.grounding.corpus import Corpus, kept_variants, prepare_corpus
from tcjax.data.grounding.sampling import ClosedSetSampler
from tcjax.data.grounding.splits import read_splits
from tcjax.models.closed_set.grounder import Grounder
from tcjax.models.closed_set.predictor import ClosedSetPredictor
from tcjax.models.closed_set.word_check import WordCheck
from tcjax.training import hosts
from tcjax.training.checkpoints import finished_variables
from tcjax.training.closed_set.fitting import fit_prototypes
from tcjax.training.closed_set.objective import FOLDS, grounder_loss
from tcjax.training.closed_set.recipe import WORD_CHECK, ClosedSetRecipe
from tcjax.training.preparation import describe_run, grounding_task
from tcjax.training.tasks import Task
from tcjax.training.text_encoder import TEXT_ENCODER, new_encoder


def closed_set_task(recipe: ClosedSetRecipe, out: Path) -> Task:
    """Checks and prepares the data, and creates the run folder `out` or makes sure that it can resume."""
    splits = read_splits(recipe.data)
    sentences = sorted({query.sentence for query in splits.train.queries})
    variants = kept_variants(sentences, recipe.data.text_variants)
    texts = (text for group in variants.values() for text in group.texts())
    encoder = new_encoder(recipe.model.text_encoder, texts)
    corpus = prepare_corpus(splits.train, splits.features, variants, encoder)
    known = np.random.default_rng(0).permutation(list(corpus.variants))[: recipe.model.references].tolist()
    folders = {TEXT_ENCODER: encoder.save}
    if recipe.model.word_check:
        folders[WORD_CHECK] = lambda folder: WordCheck.fit(known, _sample(corpus), encoder).save(folder)
    describe_run(recipe, out, splits, corpus, encoder).begin(folders)

    grounder, references = Grounder(recipe.model), np.stack([corpus.pooled(sentence) for sentence in known])
    prototypes, frozen = None, {}
    if not (variables := finished_variables(out, recipe.train.steps)):
        if recipe.model.prototypes:
            fitted = fit_prototypes(corpus, references, recipe.model.centering)
            prototypes, frozen[FOLDS] = hosts.of_first(fitted)
        variables = grounder.initialise(
            jax.random.key(recipe.seed), corpus.feature_mean, corpus.feature_std, references, prototypes
        )
    return grounding_task(
        recipe,
        splits,
        corpus,
        ClosedSetSampler(corpus, recipe.data),
        lambda own: ClosedSetPredictor(grounder, own, encoder),
        variables=variables,
        loss=functools.partial(grounder_loss, grounder, recipe.loss),
        frozen=frozen,
    )


def _sample(corpus: Corpus) -> list[tuple[str, bool]]:
    """The sentences of some events, and whether another video has each."""
    sentences = [event.sentence for timeline in corpus.timelines for event in timeline.events]
    videos = collections.Counter(sentences)
    return [(sentence, videos[sentence] > 1) for sentence in sentences[:: len(sentences) // 256 + 1]]
