"""What both grounders do before their first step: describe the run, and say what will be trained."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax

from tcjax.data.annotations import Annotations
from tcjax.data.grounding.corpus import Corpus
from tcjax.data.grounding.example import Encoder
from tcjax.data.grounding.splits import Splits, absolute_paths
from tcjax.data.grounding.survey import Survey
from tcjax.io.digests import digest
from tcjax.training.run import Run
from tcjax.training.step import Variables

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


def log_size(variables: Variables, corpus: Corpus, splits: Splits) -> None:
    _logger.info(
        "Training %s parameters on %d sentences in %d %svideos",
        f"{sum(leaf.size for leaf in jax.tree.leaves(variables['params'])):,}",
        corpus.event_count,
        len(corpus.timelines),
        "synthetic " if splits.train.synthetic else "",
    )
