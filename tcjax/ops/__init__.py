"""Pure functions that align, route and sharpen. They need only JAX and work under jit, vmap and grad."""

from tcjax.ops.bridge import bridge_loss
from tcjax.ops.dtw import (
    soft_dtw,
    soft_dtw_alignment,
    soft_dtw_divergence,
    soft_dtw_pairwise,
    soft_dtw_spans,
    squared_distances,
)
from tcjax.ops.info_nce import info_nce_loss
from tcjax.ops.routing import routed_attention, routed_attention_fn, routing_penalty
from tcjax.ops.tcas import bin_attention, tcas_loss, tcas_rows

__all__ = [
    "bin_attention",
    "bridge_loss",
    "info_nce_loss",
    "routed_attention",
    "routed_attention_fn",
    "routing_penalty",
    "soft_dtw",
    "soft_dtw_alignment",
    "soft_dtw_divergence",
    "soft_dtw_pairwise",
    "soft_dtw_spans",
    "squared_distances",
    "tcas_loss",
    "tcas_rows",
]
