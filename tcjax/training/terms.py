"""A loss as named terms, each a masked mean with a weight in the recipe."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tcjax.settings import check_range


@dataclasses.dataclass(frozen=True, kw_only=True)
class MethodSettings:
    """What both grounders' losses need of the published methods. A subclass adds each term's weight."""

    gamma: float = 0.5
    """Soft-DTW's smoothness."""
    bridge_margin: float = 0.2
    tcas_heads: int = 32
    """How many heads are sharpened; all of them, if there are fewer."""
    tcas_threshold: float = 0.1
    tcas_margin: float = 0.2
    tcas_bins: int = 8
    """Attention is summed into this many stretches of the video, or it would never reach the threshold."""

    def __post_init__(self) -> None:
        check_range(self, *(field.name for field in dataclasses.fields(self)))
        check_range(self, "gamma", low=1e-4)
        check_range(self, "tcas_heads", low=1)
        check_range(self, "tcas_bins", low=2)


class Term(NamedTuple):
    """Values, and how much each counts in their mean; padding counts 0."""

    values: Float[Array, "*shape"]
    counts: Float[Array, "*shape"] | Bool[Array, "*shape"]

    def mean(self) -> Float[Array, ""]:
        counts = self.counts.astype(jnp.float32)
        total = jnp.where(counts > 0, self.values.astype(jnp.float32) * counts, 0).sum()
        return total / counts.sum().clip(1e-6)


def weighted_sum(
    terms: Mapping[str, Term], config: MethodSettings
) -> tuple[Float[Array, ""], dict[str, Float[Array, ""]]]:
    """The sum of each `loss/NAME` times `config.NAME`, and the mean of each `…/NAME` that has a weight."""
    weights = {f"loss/{name}": weight for name, weight in dataclasses.asdict(config).items()}
    switched_on = {name: term for name, term in terms.items() if weights[f"loss/{name.partition('/')[2]}"]}
    metrics = {name: term.mean() for name, term in switched_on.items()}
    return jnp.asarray(sum(weights.get(name, 0) * value for name, value in metrics.items())), metrics
