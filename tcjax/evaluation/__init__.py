"""Grounding metrics and the CON protocol, for any model. Nothing here needs JAX."""

from tcjax.evaluation.validation import grounding_scores

__all__ = ["grounding_scores"]
