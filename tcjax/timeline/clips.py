"""How a video is cut into the clips that its rows of features stand for."""

import math

import numpy as np
from jaxtyping import Float

from tcjax.errors import InputError

DEFAULT_CLIP_SECONDS = 0.5  # four rows for an event of two seconds
MAX_CLIPS = 1_000_000


def clip_edges(duration: float, clip_seconds: float) -> Float[np.ndarray, " edges"]:
    """The times between clips, from 0 to `duration`. There is at least one clip; the last may be shorter."""
    if not 0 < clip_seconds < math.inf:
        raise InputError(f"clip_seconds must be above 0, not {clip_seconds}")
    clips = (duration - 1e-3) / clip_seconds  # a rounded timestamp does not start another clip
    if clips > MAX_CLIPS:
        raise InputError(
            f"{duration:g} s in clips of {clip_seconds:g} s is over the limit of {MAX_CLIPS:,} rows"
        )
    return np.append(np.arange(max(1, math.ceil(clips))) * clip_seconds, duration)
