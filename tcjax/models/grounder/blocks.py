"""A stage of the grounder: cross-modal blocks between convolutions along time."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tcjax.models.grounder.config import GrounderConfig
from tcjax.models.grounder.embedding import Streams
from tcjax.models.grounder.paragraph import Routes
from tcjax.models.layers.clips import shift
from tcjax.models.layers.cross_modal import CrossModalBlock, Weights

Edit = Callable[[int, Weights], Weights]  # replaces the attention of a layer


class Blocks(nn.Module):
    """`first` numbers their layers. They give new streams, and the attention from words to clips."""

    config: GrounderConfig
    first: int

    @nn.compact
    def __call__(
        self,
        streams: Streams,
        mask: Bool[Array, " t"],
        train: bool,
        edit: Edit | None,
        routes: Routes | None = None,
    ) -> tuple[Streams, list[Float[Array, "n heads k t"]]]:
        config, (clips, tokens, token_mask, similarity) = self.config, streams
        (count, own), routing = token_mask.shape, {}
        if routes:
            tokens, token_mask = jnp.hstack([tokens, routes.tokens]), jnp.hstack([token_mask, routes.mask])
            similarity = jnp.pad(similarity, [(0, 0), (0, routes.mask.shape[1]), (0, 0)])
        if routes and config.routing:
            owners = np.arange(1 - own, routes.mask.shape[1] + 1).clip(0)[None]
            routing = {
                "token_segments": jnp.where(routes.routed[:, None], owners, -1),
                "segments": routes.segments,
            }

        def convolved(x: Float[Array, "n t width"]) -> Float[Array, "n t width"]:
            for level in range(config.convolutions):
                x += TemporalConv(3**level)(x, mask)
            return x

        attention = []
        for layer in range(self.first, self.first + config.depth):
            clips = clips if config.tokens_first else convolved(clips)
            weights = jnp.zeros((count, config.heads, own, len(mask)))
            if config.cross_attention:
                block = CrossModalBlock(
                    config.heads,
                    mlp_ratio=1,
                    dropout_rate=config.dropout,
                    attention_bins=None,
                    dtype=config.dtype,
                    tokens_first=config.tokens_first,
                )
                clips, tokens, weights = block(
                    clips,
                    tokens,
                    clip_mask=jnp.tile(mask, (count, 1)),
                    token_mask=token_mask,
                    similarity=similarity,
                    deterministic=not train,
                    return_attention=True,
                    edit_attention=edit and (lambda weights, layer=layer: edit(layer, weights)),
                    **routing,
                )
            clips = convolved(clips) if config.tokens_first else clips
            attention.append(weights[:, :, :own])
        return streams._replace(clips=clips, tokens=tokens[:, :own]), attention


class TemporalConv(nn.Module):
    """A convolution over three clips, written as shifts and one product, which a CPU does far faster."""

    dilation: int

    @nn.compact
    def __call__(self, x: Float[Array, "n t width"], mask: Bool[Array, " t"]) -> Float[Array, "n t width"]:
        x = jnp.where(mask[None, :, None], x, 0)
        around = jnp.dstack([shift(x, self.dilation), x, shift(x, -self.dilation)])
        return nn.relu(nn.Dense(x.shape[-1], dtype=x.dtype)(around)) / 2
