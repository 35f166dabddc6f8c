"""Soft dynamic time warping (Cuturi and Blondel, ICML 2017).

From the outside in: `matrices` and `sequences` are the public functions; `partition` holds the derivative
rules; `scan` sweeps the tables of anti-diagonals that `layout` makes, and `kernels` the matrices themselves.
`spans` is the form with background, and stands alone.
"""

from tcjax.ops.dtw.matrices import soft_dtw, soft_dtw_alignment
from tcjax.ops.dtw.sequences import soft_dtw_divergence, soft_dtw_pairwise, squared_distances
from tcjax.ops.dtw.spans import soft_dtw_spans

__all__ = [
    "soft_dtw",
    "soft_dtw_alignment",
    "soft_dtw_divergence",
    "soft_dtw_pairwise",
    "soft_dtw_spans",
    "squared_distances",
]
