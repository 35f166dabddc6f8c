"""What both grounders do before their first step: describe the run, and put the task together."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optax

from tcjax.data.annotations import Annotations
from tcjax.data.grounding.batches import batches
from tcjax.data.grounding.corpus import Corpus
from tcjax.data.grounding.example import Encoder
from tcjax.data.grounding.splits import Splits, absolute_paths
from tcjax.data.grounding.survey import Survey
from tcjax.evaluation.validation import validation_scores
from tcjax.io.digests import digest
from tcjax.training import hosts
from tcjax.training.run import Run
from tcjax.training.sharding import on_this_host
from tcjax.training.step import Variables
from tcjax.training.tasks import Task

_logger = logging.getLogger(__name__)


def describe_run(recipe: Any, out: Path, splits: Splits, corpus: Corpus, encoder: Encoder) -> Run:
    """It reads each validation video, so that a bad one is found before the first step."""

    def contents(annotations: Annotations) -> str:
        queries = annotations.queries
        return digest([(q.video, annotations.durations.get(q.video), q.sentence, q.windows) for q in queries])

    features, validation = splits.features, splits.validation
    survey = validation and Survey(features, validation.by_video(), validation.durations)
    inputs = {
        "training annotations": contents(splits.train),
        "training features": corpus.features_fingerprint,
        "validation data": digest(
            validation and survey and (contents(validation), survey.findings.fingerprint)
        ),
        "text encoder": encoder.fingerprint,
    }
    return Run(
        out,
        dataclasses.replace(recipe, data=absolute_paths(recipe.data)),
        inputs,
        trained_videos=frozenset(timeline.id for timeline in corpus.timelines),
        feature_width=features.width,
        feature_encoder=features.encoder,
        clip_seconds=features.clip_seconds,
    )


def grounding_task(
    recipe: Any,
    splits: Splits,
    corpus: Corpus,
    sampler: Callable[..., Any],
    predictor: Callable[[Variables], Any],
    **parts: Any,
) -> Task:
    """The `Task` of these `parts`, with batches from the corpus and validation through the predictor."""
    size, validation = recipe.train.batch_size, splits.validation
    _logger.info(
        "Training %s parameters on %d sentences in %d %svideos",
        f"{optax.tree.size(parts['variables']['params']):,}",
        corpus.event_count,
        len(corpus.timelines),
        "synthetic " if splits.train.synthetic else "",
    )

    def validate(annotations: Annotations, variables: Variables) -> dict[str, float]:
        model = predictor(on_this_host({name: variables[name] for name in ("params", "constants")}))
        return validation_scores(model, annotations, splits.features, hosts)

    rows = hosts.my_rows(size, recipe.mesh)
    return Task(
        batches=functools.partial(
            batches, corpus, recipe.data, size, recipe.seed, rows=rows, sampler=sampler
        ),
        validate=functools.partial(validate, validation) if validation else None,
        **parts,
    )
