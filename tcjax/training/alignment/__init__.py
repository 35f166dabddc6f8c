"""Training the dual encoder from the order of a video's sentences, with no time labels."""

from tcjax.training.alignment.recipe import AlignmentRecipe

__all__ = ["AlignmentRecipe"]
