"""An encoded video, and the curves over its clips that say where a sentence is shown."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

from tcjax.models.closed_set.encoders import Text
from tcjax.models.closed_set.prototypes import word_curves
from tcjax.models.compiling import full_precision
from tcjax.models.layers.context import Context

SHARPNESS = 12.0  # the inverse temperature of cosines


@struct.dataclass
class Clips:
    """An encoded video.

    Attributes:
        embeddings: From the clip tower.
        features: Standardised.
        log_normaliser: The log-sum-exp of each embedding's similarity to the reference sentences.
        mask: True within the video.
        context: If the config asks for it.
        fitted: From the prototypes, if there are any.
        share: The prototypes' share in the relevance.
    """

    embeddings: Float[Array, "clips embedding"]
    features: Float[Array, "clips features"]
    log_normaliser: Float[Array, " clips"]
    mask: Bool[Array, " clips"]
    context: Context | None = None
    fitted: Float[Array, "clips width"] | None = None
    share: float = struct.field(pytree_node=False, default=0.0)

    @full_precision()
    def logits(self, text: Text) -> list[Float[Array, "sentences clips"]]:
        """The relevance by the towers, and by the prototypes if there are any."""
        learned = SHARPNESS * text.embeddings @ self.embeddings.T - self.log_normaliser[None]
        if text.reference is not None:  # takes the sentence's own term out of the normaliser
            own = jnp.exp(SHARPNESS * text.reference @ self.embeddings.T - self.log_normaliser[None])
            learned -= jnp.log((1 - text.reference.any(-1, keepdims=True) * own).clip(1e-3))
        if self.fitted is None or text.expectation is None:
            return [learned]
        return [learned, text.expectation.weights @ self.fitted.T]

    def relevance(self, text: Text) -> Float[Array, "sentences clips"]:
        """The log-odds that a clip shows the sentence rather than any of the references."""
        learned, *fitted = self.logits(text)
        return (1 - self.share) * learned + self.share * fitted[0] if fitted else learned

    def within(self, spans: Float[Array, "*shape 2"]) -> Float[Array, "*shape 2"]:
        """The spans moved into the video, and made at least half a clip long."""
        length = self.mask.sum().astype(jnp.float32)
        start = jnp.clip(spans[..., 0], 0, length - 0.5)
        return jnp.stack([start, jnp.clip(spans[..., 1], start + 0.5, length)], axis=-1)

    def curves(self, text: Text) -> Float[Array, "sentences clips curves"]:
        """What the heads see: the relevance on several scales, absolute and against the best clip.

        The gradient stops here: on training videos the towers could learn to signal the exact answer through
        these curves, and the heads would come to rely on a precision that new videos never have.
        """
        relevance = jax.lax.stop_gradient(jnp.where(self.mask[None], self.relevance(text), -30))
        below_best = relevance - relevance.max(-1, keepdims=True)
        curves = [
            jnp.tanh(relevance / 8),
            jax.nn.sigmoid(relevance + 1),
            jnp.exp(below_best),
            jnp.exp(below_best / 3),
        ]
        if self.context is not None:
            curves.append(self.context.curves(relevance))
        if self.fitted is not None and text.expectation is not None and text.expectation.words is not None:
            curves.append(word_curves(self.fitted, self.mask, text.expectation.words, text.mask))
        return 2 * jnp.dstack(curves)
