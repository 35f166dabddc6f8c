"""The table of candidate spans: every start, with lengths that grow geometrically. Time is in clips."""

import functools

import numpy as np
from jaxtyping import Int

_GROWTH = 1.12  # so every span has a candidate with an IoU of about 0.94 or more


@functools.cache
def candidate_lengths(clips: int) -> Int[np.ndarray, " lengths"]:
    """Those of a shorter video are a prefix of those of a longer one, so padding changes nothing."""
    lengths = [1]
    while (longer := max(lengths[-1] + 1, round(lengths[-1] * _GROWTH))) <= clips:
        lengths.append(longer)
    return np.array(lengths)


def candidates(clips: int) -> Int[np.ndarray, "lengths clips 2"]:
    """Starts and ends. Those that end after the video does are to be masked."""
    starts, lengths = np.meshgrid(np.arange(clips), candidate_lengths(clips))
    return np.stack([starts, starts + lengths], axis=-1)
