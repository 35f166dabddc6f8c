"""What a run takes over from the one that `--init` names."""

import dataclasses
import logging
import math
from typing import Any

from flax import traverse_util

from tcjax.data.features.encoder_names import same_encoder
from tcjax.data.grounding.splits import Splits
from tcjax.errors import InputError
from tcjax.models.grounder.config import GrounderConfig
from tcjax.models.grounder.towers import Fit
from tcjax.training.grounder.recipe import GrounderRecipe
from tcjax.training.run import Run

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Earlier:
    """A run of the grounder, on features of the same kind and rate as `splits` has."""

    run: Run
    splits: Splits

    def __post_init__(self) -> None:
        run, features, validation = self.run, self.splits.features, self.splits.validation
        if not isinstance(run.recipe, GrounderRecipe):
            raise InputError(
                f"{run.path}: --init needs a run of the open-vocabulary grounder, and this is not one"
            )
        if run.feature_width != features.width or not same_encoder(run.feature_encoder, features.encoder):
            kinds = [(run.feature_width, run.feature_encoder), (features.width, features.encoder)]
            old, new = (f"rows {width} wide from {name or 'an unrecorded encoder'}" for width, name in kinds)
            raise InputError(f"{run.path}: it was trained on {old}, and these are {new}")
        then, now = run.clip_seconds, features.clip_seconds
        if then and now and not math.isclose(then, now, rel_tol=0.01):
            raise InputError(f"{run.path}: it was trained on rows of {then:g} s, and these cover {now:g} s")
        if validation and (seen := len(run.trained_videos & validation.by_video().keys())):
            _logger.warning(
                "%s was trained on %d of the validation videos, which flatters the scores", run.path, seen
            )

    def config(self, given: GrounderConfig) -> GrounderConfig:
        """The earlier shape and text encoder, wherever `given` has the default."""
        assert isinstance(self.run.recipe, GrounderRecipe)
        old = {name: getattr(self.run.recipe.model, name) for name in (*given.SHAPE, "text_encoder")}
        for name, value in old.items():
            if getattr(given, name) not in (value, getattr(GrounderConfig, name)):
                raise InputError(
                    f"{self.run.path}: its model.{name} is {value}; to start from it, this run's must be too"
                )
        if given.content_dropout is None:  # or the weights that read the vectors might be left behind
            old["content_dropout"] = self.run.recipe.model.content_dropout
        return dataclasses.replace(given, **old)

    def params(self, new: Any) -> Any:
        """Its weights, and those of `new` for any branch that it lacks. Such a branch starts at zero."""
        old = traverse_util.flatten_dict(self.run.variables["params"])
        return traverse_util.path_aware_map(old.get, new)

    def fit(self) -> Fit:
        """Its sentences are forgotten if it saw any of these videos, as no fold could then be held out."""
        fit = Fit(**self.run.variables["constants"]["towers"])
        if self.run.trained_videos.isdisjoint(self.splits.train.by_video()):
            return fit
        _logger.warning(
            "%s was trained on some of these videos, so its towers are fitted afresh", self.run.path
        )
        return fit._replace(
            **{name: 0 * getattr(fit, name) for name in ("text_variances", "moments", "change_moments")}
        )
