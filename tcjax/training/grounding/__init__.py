"""Training the grounder on clip features and timed sentences."""

from tcjax.training.grounding.recipe import GroundingRecipe

__all__ = ["GroundingRecipe"]
