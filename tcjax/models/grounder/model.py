"""The grounder. It reads one video and some sentences, and time is in clips."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from tcjax.models.compiling import full_precision, jit_model
from tcjax.models.grounder.blocks import Blocks, Edit
from tcjax.models.grounder.config import GrounderConfig
from tcjax.models.grounder.embedding import Embedding, Inputs
from tcjax.models.grounder.heads import SpanHead, Spans, YesNoHead, likeliest
from tcjax.models.grounder.paragraph import Paragraph, Placement, coverage_cues, place
from tcjax.models.grounder.towers import Match, Towers
from tcjax.ops.extremes import largest

# The zero-shot model's log-odds of presence for its best clip, in a video of a few scenes.
_PRESENCE_SLOPE, _PRESENCE_OFFSET = 0.53, -4.5


class Outputs(NamedTuple):
    """What the grounder finds.

    Attributes:
        proposed: The spans after the unrouted blocks.
        found: The spans after the routed ones. Those of a question mean nothing.
        present: The log-odds that the sentence happens anywhere.
        happens: The log-odds that it happens in its segment.
        attention: From its tokens to the clips.
    """

    match: Match
    proposed: Spans
    found: Spans
    present: Float[Array, " n"]
    happens: Float[Array, " n"]
    attention: Float[Array, "n layers heads k t"]


class Grounder(nn.Module):
    """`shared` is as in `Towers`."""

    config: GrounderConfig
    shared: float = 0.0

    @nn.compact
    @full_precision()
    def __call__(
        self,
        inputs: Inputs,
        placement: Placement | None = None,
        *,
        about: Int[Array, " n"] | None = None,
        train: bool = False,
        edit: Edit | None = None,
    ) -> Outputs:
        """
        Args:
            placement: Where a paragraph's sentences lie, if they are only a part of it.
            about: For a question that has no times, the sentence whose segment it asks about; otherwise -1.
        """
        config, mask, total = self.config, inputs.mask, inputs.extent[1] - inputs.extent[0]
        match = Towers(config, self.shared, name="towers")(inputs.features, mask, inputs.tokens, train=train)
        streams = Embedding(config, name="embedding")(inputs, match, train)

        # Each sentence on its own: its words read the clips, and the clips read its words.
        with full_precision(not train):  # training can bear rounding in the blocks, where its time goes
            streams, early = Blocks(config, 0, name="unrouted")(streams, mask, train, edit)
        proposed = SpanHead(name="proposals")(streams.clips, mask, match, total)
        best = likeliest(proposed.log_probs)
        present = YesNoHead(name="presence")(streams.clips, streams.summary(), mask, match, proposed, best)

        # Soft-DTW puts a paragraph's sentences in order. A question's segment is the span that it asks about.
        placement = placement or place(proposed.log_probs, inputs.ordered, mask.sum())
        in_paragraph, is_question = jnp.arange(len(best)) < inputs.ordered, inputs.asked[:, 1] > 0
        segments = jnp.where(in_paragraph[:, None], placement.segments, best)
        asked = (
            inputs.asked if about is None else jnp.where(about[:, None] < 0, inputs.asked, segments[about])
        )
        segments = jnp.where(is_question[:, None], asked, segments)

        # Each sentence again, confined to its segment and told of its neighbours'.
        routed = in_paragraph | is_question | config.routes_alone
        routes = Paragraph(name="paragraph")(streams.summary(), segments, routed, inputs.ordered)
        if config.coverage and config.routing:
            told = nn.Dense(
                config.width, False, config.dtype, kernel_init=nn.initializers.zeros, name="coverage"
            )
            streams = streams._replace(
                clips=streams.clips + told(coverage_cues(placement.coverage, inputs.ordered))
            )
        with full_precision(not train):
            streams, late = Blocks(config, config.depth, name="routed")(streams, mask, train, edit, routes)
        found = SpanHead(name="spans")(streams.clips, mask, match, total)
        happens = YesNoHead(name="verification")(
            streams.clips, streams.summary(), mask, match, proposed, segments
        )

        if self.shared:
            present += _zero_shot_presence(match, mask[None])
            times = jnp.arange(0.5, len(mask))[None]
            near = (times > segments[:, :1] - 0.5) & (times < segments[:, 1:] + 0.5)
            happens += _zero_shot_presence(match, mask[None] & near)
        return Outputs(match, proposed, found, present, happens, jnp.stack(early + late, axis=1))

    @nn.nowrap
    def initial_params(self, constants: dict[str, Any], token_width: int, key: Array) -> Any:
        """New parameters for the towers in `constants`."""
        width, count = len(constants["towers"]["clip_mean"]), self.config.tokens
        shapes = (4, width), (4,), (2,), (1, 1 + count, token_width), (1, 2), ()
        inputs = Inputs._make(map(np.ones, shapes, ("f", bool, "f", "f", "f", "i")))
        create = jit_model(functools.partial(self.apply, mutable="params"), effort=0)
        return create({"constants": constants}, inputs, rngs={"params": key})[1]["params"]


def _zero_shot_presence(match: Match, where: Bool[Array, "#n t"]) -> Float[Array, " n"]:
    return _PRESENCE_SLOPE * largest(match.similarities[..., -1], where=where, least=-10.0) + _PRESENCE_OFFSET
