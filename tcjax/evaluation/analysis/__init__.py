"""Where a model's attention goes, and what that predicts: for a model, or as functions on plain arrays."""

from tcjax.evaluation.analysis.estimates import correlation
from tcjax.evaluation.analysis.measures import (
    by_timestamp,
    coverage,
    cross_modal_scores,
    discriminability,
    key_heads,
    order_discriminability,
    over_time,
    redirect,
    sample_consistency,
    span_target,
)
from tcjax.evaluation.analysis.running import analyze

__all__ = [
    "analyze",
    "by_timestamp",
    "correlation",
    "coverage",
    "cross_modal_scores",
    "discriminability",
    "key_heads",
    "order_discriminability",
    "over_time",
    "redirect",
    "sample_consistency",
    "span_target",
]
