"""Cues to how far an event reaches, taken from how a video's clips resemble each other. Nothing is learned.

A sentence usually finds its event, but cannot say where it ends. The video's self-similarity can: it
shows which clips resemble the event's, and where the scene changes.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float

from tcjax.models.layers.clips import MASKED, masked_mean, shift, standard_scores, unit

_OFFSETS = np.array([0, *(sign * reach for reach in (1, 2, 3, 4, 6, 9, 14) for sign in (1, -1))])
# Stored runs were trained with these.
_FILTERS = (3.0, 3.0), (5.0, 12.0)  # bilateral: the gain on the cosine, and the decay length in clips
_SCENE_REACHES = 2, 5, 12  # clips averaged on each side of a boundary
_FEEDBACK_SHARPNESS = 1.5, 4  # inverse temperatures of the softmax that picks the most relevant clips


@struct.dataclass
class Context:
    """The self-similarity of one video.

    Attributes:
        directions: Unit features, less the video's mean.
        affinities: For each bilateral filter, a clip's weights on the clips at `_OFFSETS` from it.
        scenes: At each end of a clip, the cosine of what precedes and follows it; and the autocorrelation.
        mask: True within the video.
    """

    directions: Float[Array, "clips features"]
    affinities: Float[Array, "clips filters offsets"]
    scenes: Float[Array, "clips cues"]
    mask: Bool[Array, " clips"]

    @classmethod
    def of(cls, features: Float[Array, "clips features"], mask: Bool[Array, " clips"]) -> Self:
        directions = unit(jnp.where(mask[:, None], features - masked_mean(features, mask)[None], 0))
        cosines = _cosines(directions)
        present = _neighbours(mask)
        affinities = [
            jax.nn.softmax(jnp.where(present, gain * cosines - np.abs(_OFFSETS)[None] / decay, MASKED))
            for gain, decay in _FILTERS
        ]

        sums, edges = jnp.pad(directions.cumsum(0), [(1, 0), (0, 0)]), np.arange(len(mask) + 1)
        scenes = []
        for reach in _SCENE_REACHES:
            before, after = (
                sums - sums[(edges - reach).clip(0)],
                sums[(edges + reach).clip(0, len(mask))] - sums,
            )
            across = (unit(before) * unit(after)).sum(-1)
            scenes += [across[:-1], across[1:]]
        autocorrelation = 3 * masked_mean(cosines[:, np.isin(_OFFSETS, (1, 6))], mask) - 0.5
        return cls(
            directions,
            jnp.stack(affinities, 1),
            jnp.column_stack([*scenes, jnp.tile(autocorrelation, (len(mask), 1))]),
            mask,
        )

    def curves(self, relevance: Float[Array, "sentences clips"]) -> Float[Array, "sentences clips curves"]:
        """The relevance in standard scores, plain and filtered; the cosine with the best clips; `scenes`."""
        scores = standard_scores(relevance.T, self.mask)
        smoothed = jnp.where(
            self.mask[:, None], (2 * scores + shift(scores, 1) + shift(scores, -1)) / 4, MASKED
        )
        best = [jax.nn.softmax(gain * smoothed, axis=0).T @ self.directions for gain in _FEEDBACK_SHARPNESS]
        persistence = masked_mean(scores * shift(scores, 1), self.mask)
        own = [
            scores.T / 3,
            *(1.5 * unit(centroid) @ self.directions.T for centroid in best),
            *jnp.einsum("cko,cos->ksc", self.affinities, _neighbours(scores)) / 2,
            jnp.broadcast_to(2 * persistence[:, None] - 1, relevance.shape),
        ]
        return jnp.dstack([*own, jnp.tile(self.scenes, (len(relevance), 1, 1))])


def activity(
    features: Float[Array, "clips features"], mask: Bool[Array, " clips"]
) -> Float[Array, "clips 4"]:
    """The change into each clip and out of it, its distance from the video's mean, and whether it is blank.

    The first three are against the video's usual ones, and bounded, so they suit any encoder.
    """
    rows, follows = unit(features), mask & (jnp.arange(len(mask)) > 0)

    def relative(offsets: Float[Array, "clips features"], known: Bool[Array, " clips"]) -> Array:
        size = jnp.square(offsets).sum(-1, keepdims=True)
        share = jnp.where(known[:, None], size / (masked_mean(size, known)[None] + 0.01), 1)
        return 4 * (jnp.tanh(share / 2) - np.tanh(0.5))

    change, novelty = (
        relative(rows - shift(rows, 1), follows),
        relative(rows - masked_mean(rows, mask)[None], mask),
    )
    return jnp.hstack([change, shift(change, -1), novelty, 2.0 * ~features.any(-1, keepdims=True)])


def _cosines(directions: Float[Array, "clips features"]) -> Float[Array, "clips offsets"]:
    """The cosine with the clip at each offset. It is symmetric, so only one direction is computed."""
    ahead = {
        by: (directions * shift(directions, -by)).sum(-1, keepdims=True)
        for by in _OFFSETS.tolist()
        if by >= 0
    }
    return jnp.hstack([ahead[by] if by >= 0 else shift(ahead[-by], -by) for by in _OFFSETS.tolist()])


def _neighbours(rows: Array) -> Array:
    """[clips, ...] to [clips, offsets, ...], with zeros beyond the ends."""
    reach = int(_OFFSETS.max())
    padded = jnp.pad(rows, [(reach, reach)] + [(0, 0)] * (rows.ndim - 1))
    return padded[np.arange(len(rows))[:, None] + reach + _OFFSETS]
