"""Reads and redirects the attention of any PyTorch model, by intercepting `scaled_dot_product_attention`.

The weights are never formed here. The same call is made again with other values: one-hot timestamps give the
attention on each timestamp, under whatever mask, scale and grouping of heads the model uses.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch.nn.functional import one_hot, scaled_dot_product_attention

from tcjax.timeline import Intervention


class Watcher(torch.overrides.TorchFunctionMode):
    """Within this context, each call with that many `queries` counts as the next layer of the language model.

    Args:
        timestamps: The one that each token of the prompt shows; -1 for text.
        events: For each, its tokens, counted back from the end of the prompt.
        change: What is done to the first event's attention.
    """

    def __init__(
        self,
        timestamps: Int[np.ndarray, " tokens"],
        queries: int,
        events: Sequence[Int[np.ndarray, " rows"]],
        change: Intervention | None = None,
    ) -> None:
        super().__init__()
        self._shows = one_hot(torch.as_tensor(timestamps) + 1)[:, 1:].float()
        self._queries, self._events, self._change = queries, events, change
        self.layers: list[list[Float[np.ndarray, "heads rows times"]]] = []

    def weights(self) -> list[Float[np.ndarray, "layers heads rows times"]]:
        """For each event."""
        return [np.stack(event) for event in zip(*self.layers, strict=True)]

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        output = function(*arguments, **(options := options or {}))
        if function is not scaled_dot_product_attention or arguments[0].shape[2] != self._queries:
            return output
        query, key, value = (x.float() for x in arguments[:3])
        if (mask := options.get("attn_mask")) is not None and mask.is_floating_point():
            options = options | {"attn_mask": mask.float()}
        attend = functools.partial(function, query, key, **options)
        shows = self._shows[-key.shape[2] :].to(key.device)  # a sliding window keeps only the last keys
        weights = attend(shows.expand(*key.shape[:2], -1, -1).contiguous())[0]
        if change := self._change:
            rows, groups = self._events[0], query.shape[1] // key.shape[1]
            spread = shows / shows.sum(0).clamp(min=1) @ torch.as_tensor(change.target).to(shows)
            on_target = (spread @ value[0]).repeat_interleave(groups, 0)[:, None]
            on_video = attend(value * shows.sum(1, keepdim=True))[0][:, rows]
            share = torch.as_tensor(change.alpha * change.heads[len(self.layers)]).to(shows)[:, None, None]
            moved = share * (weights[:, rows].sum(-1, keepdim=True) * on_target - on_video)
            output[0][:, rows] += moved.to(output.dtype)
        self.layers.append([weights[:, rows].cpu().numpy() for rows in self._events])
        return output
