"""A dense multi-scale span head: every point of a pyramid over time proposes one span and scores it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

from tcjax.models.closed_set.config import GrounderConfig
from tcjax.models.closed_set.prototypes import Expectation
from tcjax.models.layers.clips import MASKED, pool, shift, span_iou, unit

STRIDES_PER_SPAN = 4.0  # a point is best placed to propose spans this many of its strides long

_GAP = 2  # empty rows between the levels: the farthest that one convolution reaches
_CANDIDATES = 64  # the likeliest proposals, among which spans are decoded
_MERGE_POWER = 4  # a proposal's weight in a decoded span grows with this power of their IoU
_SUPPRESSION_IOU = 0.5  # a proposal that overlaps a decoded span by more counts for no later one


@struct.dataclass
class Proposals:
    spans: Float[Array, "sentences points 2"]
    logits: Float[Array, "sentences points"]
    centres: Float[Array, " points"]
    strides: Float[Array, " points"]
    mask: Bool[Array, " points"]


class SpanHead(nn.Module):
    """All levels share their weights and lie end to end on one axis.

    So a video of any length gets as many levels as it needs, and one convolution serves them all.
    """

    config: GrounderConfig

    @nn.compact
    def __call__(
        self,
        fused: Float[Array, "sentences clips width"],
        features: Float[Array, "clips features"],
        mask: Bool[Array, " clips"],
        expectation: Expectation | None = None,
    ) -> Proposals:
        config, dtype, length = self.config, self.config.dtype, mask.sum().astype(jnp.float32)
        x, fill = _pyramid(fused, mask)
        centres, strides = _points(len(mask))
        valid = (fill > 0) & ((strides == 1) | (2 * strides <= length))

        directions = unit(_pyramid(features, mask)[0])
        before, after = shift(directions, 1), shift(directions, -1)
        continuity = [
            (a * b).sum(-1) for a, b in ((directions, before), (directions, after), (before, after))
        ]
        cues = [*continuity, fill, jnp.log2(strides) / 4]
        if config.absolute_position:
            waves = [jnp.cos(turns * jnp.pi * centres / length) for turns in (1, 2, 3, 4, 6)]
            cues += [config.absolute_position * cue for cue in (*waves, jnp.log2(strides / length) / 2)]
        x += nn.Dense(config.width, dtype=dtype)(jnp.stack(cues, axis=-1))[None]
        if expectation is not None:
            deviations = [(jnp.log2(STRIDES_PER_SPAN * strides)[None] - expectation.log_length[:, None]) / 2]
            if config.absolute_position:
                places = (2 * centres / length - 1)[None]
                deviations.append(config.absolute_position * (places - expectation.place[:, None]))
            signed = jnp.stack(deviations, axis=-1)
            x += nn.Dense(config.width, dtype=dtype, name="expected")(jnp.dstack([signed, jnp.abs(signed)]))

        for layer in range(config.head_layers):
            hidden = jnp.where(valid[None, :, None], nn.relu(nn.RMSNorm(dtype=dtype)(x)), 0)
            reach = min(layer + 1, _GAP)
            taps = jnp.concatenate([shift(hidden, reach), hidden, shift(hidden, -reach)], axis=-1)
            x += nn.Dense(config.width, dtype=dtype)(taps)

        output = nn.Dense(3, kernel_init=nn.initializers.normal(0.01))(nn.relu(nn.RMSNorm()(x)))
        logits, offset, log_size = jnp.moveaxis(output, -1, 0)
        middle = centres[None] + offset * strides[None]
        half = STRIDES_PER_SPAN / 2 * strides[None] * jnp.exp(3 * jnp.tanh(log_size / 3))
        spans = jnp.stack([middle - half, middle + half], axis=-1)
        return Proposals(spans, jnp.where(valid[None], 3 * logits, MASKED), centres, strides, valid)


def _levels(clips: int) -> range:
    return range(max(1, clips.bit_length() - 1))


def _pyramid(
    x: Float[Array, "*batch clips width"], mask: Bool[Array, " clips"]
) -> tuple[Float[Array, "*batch points width"], Float[Array, " points"]]:
    """The means over 1, 2, 4, … clips, and how much of each lies within the video."""
    fill = mask.astype(jnp.float32)
    rows, fills = [], []
    for _ in _levels(len(mask)):
        rows += [x, jnp.zeros((*x.shape[:-2], _GAP, x.shape[-1]), x.dtype)]
        fills += [fill, jnp.zeros(_GAP)]
        x, fill = pool(x, fill, 2)
    return jnp.concatenate(rows, axis=-2), jnp.concatenate(fills)


def _points(clips: int) -> tuple[Float[Array, " points"], Float[Array, " points"]]:
    counts = {2**level: -(-clips // 2**level) + _GAP for level in _levels(clips)}
    centres = [jnp.arange(0.5, count) * stride for stride, count in counts.items()]
    strides = [jnp.full(count, float(stride)) for stride, count in counts.items()]
    return jnp.concatenate(centres), jnp.concatenate(strides)


def mbr_decode(
    spans: Float[Array, "points 2"], logits: Float[Array, " points"], count: int
) -> tuple[Float[Array, "count 2"], Float[Array, " count"]]:
    """One sentence's best `count` distinct spans, each with its expected IoU under the head's distribution.

    Minimum Bayes risk: the span that overlaps the likely proposals most is chosen, and averaged with those
    that it overlaps. That moves far less under a rewording than the single best proposal does.
    """
    mass, best = jax.lax.top_k(jax.nn.softmax(logits), min(_CANDIDATES, len(logits)))
    spans = spans[best]
    ious = span_iou(spans[:, None], spans[None, :])
    utility, explains = ious * (mass[:, None] > 0), jnp.where(ious > _SUPPRESSION_IOU, 1, ious)

    @jax.default_matmul_precision("highest")
    def next_span(mass: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        best = (expected := utility @ mass).argmax()
        weights = mass * ious[best] ** _MERGE_POWER
        merged = weights @ spans / jnp.maximum(weights.sum(), 1e-30)
        return mass * (1 - explains[best]), (merged, expected[best])

    return jax.lax.scan(next_span, mass, length=count)[1]
