"""Puts an ordered list of steps on the timeline with soft-DTW."""

import numpy as np
from jaxtyping import Float, Int

from tcjax import ops

_BACKGROUND = 0.3  # a clip joins a step when its relevance exceeds this share of the step's best
_GAMMA = 0.05


def align_steps(relevance: Float[np.ndarray, "steps clips"]) -> Int[np.ndarray, "steps 2"]:
    """Each step's first clip and the clip after its last. Neighbours may share the clip where they meet."""
    # Soft-DTW visits every row, so a row of free background stands before, between and after the steps.
    cost = np.zeros((2 * len(relevance) + 1, relevance.shape[1]), np.float32)
    cost[1::2] = _BACKGROUND - relevance / relevance.max(-1, keepdims=True).clip(1e-30)
    expected = np.asarray(ops.soft_dtw_alignment(cost, gamma=_GAMMA))[1::2]
    visited = expected >= expected.max(-1, keepdims=True) / 2
    return np.stack([visited.argmax(-1), visited.shape[1] - visited[:, ::-1].argmax(-1)], axis=-1)
