"""An encoded video, and the curves over its clips that say where a sentence is shown."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

from tcjax.models.attention import MASKED
from tcjax.models.clips import masked_mean, shift, unit
from tcjax.models.encoders import Text

SHARPNESS = 12.0  # the inverse temperature of cosines


@struct.dataclass
class Clips:
    """An encoded video.

    Attributes:
        embeddings: From the clip tower.
        features: Standardised.
        rivalry: The log-sum-exp of each embedding's similarity to the reference sentences.
        mask: True within the video.
        fitted: From the prototypes, if there are any.
        share: How much their opinion counts.
    """

    embeddings: Float[Array, "clips embedding"]
    features: Float[Array, "clips features"]
    rivalry: Float[Array, " clips"]
    mask: Bool[Array, " clips"]
    fitted: Float[Array, "clips width"] | None = None
    share: float = struct.field(pytree_node=False, default=0.0)

    def opinions(self, text: Text) -> list[Float[Array, "sentences clips"]]:
        """The relevance by the towers, and by the prototypes if there are any."""
        learned = SHARPNESS * text.embeddings @ self.embeddings.T - self.rivalry[None]
        if self.fitted is None or text.expectation is None:
            return [learned]
        return [learned, text.expectation.look @ self.fitted.T]

    def relevance(self, text: Text) -> Float[Array, "sentences clips"]:
        """The log-odds that a clip shows the sentence rather than any of the references."""
        learned, *fitted = self.opinions(text)
        return (1 - self.share) * learned + self.share * fitted[0] if fitted else learned

    def within(self, spans: Float[Array, "*shape 2"]) -> Float[Array, "*shape 2"]:
        """The spans moved into the video, and made at least half a clip long."""
        length = self.mask.sum().astype(jnp.float32)
        start = jnp.clip(spans[..., 0], 0, length - 0.5)
        return jnp.stack([start, jnp.clip(spans[..., 1], start + 0.5, length)], axis=-1)


def curves_of(clips: Clips, text: Text, *, feedback: bool) -> Float[Array, "sentences clips curves"]:
    """The relevance on several scales, absolute and against the sentence's best clip.

    The gradient stops here: on training videos the towers could learn to signal the exact answer through
    these curves, and the heads would come to rely on a precision that new videos never have.
    """
    relevance = jax.lax.stop_gradient(jnp.where(clips.mask[None], clips.relevance(text), -30))
    below_best = relevance - relevance.max(-1, keepdims=True)
    curves = [
        jnp.tanh(relevance / 8),
        jax.nn.sigmoid(relevance + 1),
        jnp.exp(below_best),
        jnp.exp(below_best / 3),
        *(_feedback(clips, relevance) if feedback else ()),
    ]
    return 2 * jnp.stack(curves, axis=-1)


def _feedback(
    clips: Clips, relevance: Float[Array, "sentences clips"]
) -> list[Float[Array, "sentences clips"]]:
    """The relevance in standard scores, and each clip's likeness to the best clips, taken in two measures.

    The video's own clips show how the event looks in this room, which no sentence can say.
    """
    valid = clips.mask[:, None]
    scores = jnp.where(valid, relevance.T - masked_mean(relevance.T, clips.mask)[None], 0)
    scores *= jax.lax.rsqrt(masked_mean(jnp.square(scores), clips.mask) + 1e-4)[None]
    steady = (2 * scores + shift(scores, 1) + shift(scores, -1)) / 4
    looks = unit(jnp.where(valid, clips.features - masked_mean(clips.features, clips.mask)[None], 0))
    best = [jax.nn.softmax(jnp.where(valid, focus * steady, MASKED), axis=0).T @ looks for focus in (1.5, 4)]
    return [scores.T / 3, *(1.5 * unit(look) @ looks.T for look in best)]
