"""A run folder: the recipe, what it was trained on, the text encoder and the weights."""

import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import jax

from tcjax.data import splits
from tcjax.data.example import Encoder
from tcjax.data.features import Features
from tcjax.errors import InputError
from tcjax.models.config import LEARNED_WORDS
from tcjax.models.grounder import Grounder
from tcjax.models.predictor import Predictor
from tcjax.models.words import WordEncoder
from tcjax.pretrained.sentence_encoder import SentenceEncoder
from tcjax.training import checkpoints
from tcjax.training.recipe import Recipe, from_plain, to_plain

_logger = logging.getLogger(__name__)

_FORMAT, _VERSION = "tcjax-run", 1

# What may differ when a run resumes. Files may move, because their contents are compared instead.
_FREE = {"train.steps", "train.log_every", "train.checkpoint_every", "train.validate_every"}
_FREE |= {f"data.{name}" for name in ("root", "train", "validation", "evaluation", "durations", "features")}
_FREE |= {"data.leave_out", "model.text_encoder"}


@dataclasses.dataclass(frozen=True)
class Run:
    """A run folder.

    Attributes:
        path: The folder.
        recipe: With every setting spelled out, so that a later change of a default does not reach it.
        feature_width: Of the features that it was trained on.
        feature_encoder: What made them, if their files recorded it.
        clip_seconds: The time that a row covered, if it was known.
        trained_videos: The ids of the videos that it was trained on.
        inputs: A fingerprint for each kind of input, by a name that a message can use.
    """

    path: Path
    recipe: Recipe
    feature_width: int
    feature_encoder: str | None
    clip_seconds: float | None
    trained_videos: frozenset[str]
    inputs: Mapping[str, str]

    @classmethod
    def open(cls, path: str | Path) -> Self:
        file = Path(path) / "run.json"
        if not file.is_file():
            raise InputError(f"{path}: not a run folder, as it has no run.json")
        try:
            stored = json.loads(file.read_bytes())
            if (found := (stored.pop("format"), stored.pop("version"))) != (_FORMAT, _VERSION):
                raise InputError(
                    f"it is {found[0]} version {found[1]}, and this tcjax reads version {_VERSION}"
                )
            stored |= {
                "recipe": from_plain(stored["recipe"]),
                "trained_videos": frozenset(stored["trained_videos"]),
            }
            return cls(Path(path), **stored)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{file}: damaged: {error!r}") from error

    def begin(self, encoder: Encoder) -> None:
        """Creates the folder or, if a run is there, checks that this one continues it."""
        file, draft = self.path / "run.json", self.path / "run.json.part"
        if file.exists():
            self._check_continues(Run.open(self.path))
        elif self.path.exists() and not draft.exists() and (self.path.is_file() or any(self.path.iterdir())):
            raise InputError(
                f"{self.path}: it exists and is not a run; choose a new or empty folder for --out"
            )
        self.path.mkdir(parents=True, exist_ok=True)
        stored = {"format": _FORMAT, "version": _VERSION, **vars(self)}
        stored |= {"recipe": to_plain(self.recipe), "trained_videos": sorted(self.trained_videos)}
        del stored["path"]
        draft.write_text(json.dumps(stored, indent=1) + "\n")
        if not file.exists():
            encoder.save(self.path / "text_encoder")
        draft.replace(file)

    def _check_continues(self, old: "Run") -> None:
        before, after = dict(_settings(to_plain(old.recipe))), dict(_settings(to_plain(self.recipe)))
        changes = [
            f"{name} was {before[name]} and is now {after[name]}"
            for name in after
            if before[name] != after[name] and name not in _FREE
        ]
        changes += [
            f"the {name} changed" for name in self.inputs if self.inputs[name] != old.inputs.get(name)
        ]
        steps = old.recipe.train.steps, self.recipe.train.steps
        if steps[1] < steps[0]:
            changes.append(f"train.steps fell from {steps[0]} to {steps[1]}")
        if changes:
            raise InputError(
                f"{self.path}: cannot resume: {'; '.join(changes)}. Undo that, or choose a new --out"
            )
        if steps[1] > steps[0]:
            _logger.warning(
                "train.steps rose from %d to %d, which changes the learning-rate schedule", *steps
            )

    def text_encoder(self) -> Encoder:
        folder = self.path / "text_encoder"
        if not folder.is_dir():
            raise InputError(f"{folder}: missing; copy the whole run folder")
        return (
            WordEncoder.load(folder)
            if self.recipe.model.text_encoder == LEARNED_WORDS
            else SentenceEncoder(folder)
        )

    def model(self) -> Predictor:
        """The model that validated best."""
        return Predictor(Grounder(self.recipe.model), jax.device_put(self._variables), self.text_encoder())

    @functools.cached_property
    def _variables(self) -> dict[str, Any]:
        return checkpoints.best_variables(self.path)

    @property
    def fingerprint(self) -> str:
        """A digest of the best weights."""
        return hashlib.sha256(
            b"".join(leaf.tobytes() for leaf in jax.tree.leaves(self._variables))
        ).hexdigest()

    def check_features(self, features: Features) -> None:
        """Refuses features of another kind than the run was trained on."""
        if features.width != self.feature_width:
            raise InputError(
                f"{self.path} was trained on rows {self.feature_width} wide, and these are {features.width}"
            )
        if self.feature_encoder and features.encoder and features.encoder != self.feature_encoder:
            raise InputError(
                f"{self.path} was trained on features from {self.feature_encoder!r}, "
                f"and these are from {features.encoder!r}"
            )

    def evaluation_annotations(self) -> Path:
        return splits.evaluation_file(self.recipe.data)

    def evaluation_features(self) -> list[Path]:
        return splits.feature_paths(self.recipe.data)


def load(run_or_name: str | Path) -> Predictor:
    """The best model of a run folder, with `ground`, `verify` and `align`."""
    return Run.open(run_or_name).model()


def _settings(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        yield from _settings(value, f"{name}.") if isinstance(value, dict) else [(prefix + name, value)]
