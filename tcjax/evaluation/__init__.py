"""Grounding metrics and the CON protocol, for any model. Nothing here needs JAX."""

from tcjax.evaluation.api import evaluate, grounding_scores, score_predictions

__all__ = ["evaluate", "grounding_scores", "score_predictions"]
