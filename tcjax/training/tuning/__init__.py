"""Tuning a Video-LLM's adapters on questions and answers, with or without TCAS."""

from tcjax.training.tuning.recipe import TuningRecipe

__all__ = ["TuningRecipe"]
