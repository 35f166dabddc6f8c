"""Turns the recipes that earlier releases read and wrote into today's. No other code knows their spellings.

A recipe passes through here as it is read, whether from a TOML file, a run folder or a sweep's folder.
"""

import logging
from collections.abc import Mapping
from typing import Any

from tcjax.errors import InputError

VERSION = 2

IMPLIED: Mapping[str, Mapping[str, Any]] = {
    "closed_set": {"model.prototypes": 0.0, "model.context": False, "model.word_check": False},
    "open_vocabulary": {
        "model.pooled_tokens": True,
        "model.tokens_first": False,
        "model.coverage": False,
        "model.convolutions": 2,
        "model.activity": False,
        "model.whitening": False,
        "data.fill": 0.0,
        "loss.span_temperature": 0.08,
    },
}
"""For each task, what a run was trained with before a setting existed, where that is not today's default."""

_logger = logging.getLogger(__name__)


def upgraded(values: Mapping[str, Any]) -> dict[str, Any]:
    """A recipe's values as `VERSION` spells them, less the version. One that states none has version 1."""
    values = dict(values)
    version = values.pop("version", 1)
    if type(version) is not int or not 1 <= version <= VERSION:
        raise InputError(f"the recipe has version {version!r}, and this tcjax reads versions 1 to {VERSION}")
    if version == 1:
        if "task" not in values:
            _logger.info("The recipe names no task, which in version 1 means closed_set")
        if values.get("task", "grounding") == "grounding":
            values["task"] = "closed_set"
    if isinstance(train := values.get("train"), Mapping) and values.get("task") == "open_vocabulary":
        values["train"] = train = dict(train)
        if train.pop("full_rate_sentences", 500) != 500:  # every run stored that default
            _logger.warning("train.full_rate_sentences has no effect, as little data now shortens a run")
    return values
