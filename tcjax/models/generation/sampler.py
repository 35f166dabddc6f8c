"""Flow-matching samplers. A sample at noise level σ is (1 - σ) clean + σ noise, and σ falls from 1 to 0."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import Array, Float

from tcjax.errors import InputError
from tcjax.settings import check_range

Latents = Float[Array, "*shape"]
Denoiser = Callable[[Latents, float, float], Latents]
"""From a sample, its σ and its timestep to the clean one."""

TIMESTEPS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampler:
    """A solver and its noise levels, which are those of the diffusers scheduler of the same name.

    Attributes:
        solver: "unipc" is the second-order predictor and corrector of Zhao et al. (2023) that Wan ships with.
        steps: How many times the model is asked.
        shift: Above 1, more of the steps are spent at high noise, where the layout is decided.
    """

    solver: Literal["unipc", "euler"] = "unipc"
    steps: int = 50
    shift: float = 3.0

    def __post_init__(self) -> None:
        if self.solver not in ("unipc", "euler"):
            raise InputError(f"solver must be 'unipc' or 'euler', not {self.solver!r}")
        check_range(self, "steps", low=1, high=TIMESTEPS)
        check_range(self, "shift", low=0.01, high=100)

    def levels(self) -> tuple[list[float], list[float]]:
        """Each step's σ, and the timestep by which the model is told it."""
        if self.solver == "euler":
            sigmas = shifted(np.linspace(1, shifted(1 / TIMESTEPS, self.shift), self.steps), self.shift)
            return sigmas.tolist(), (sigmas * TIMESTEPS).tolist()
        sigmas = shifted(np.linspace(1, 1 / TIMESTEPS, self.steps + 1)[:-1], self.shift)
        sigmas[0] -= 1e-6  # or the first step would be infinitely long in log signal-to-noise ratio
        return sigmas.astype(np.float32).tolist(), np.floor(sigmas * TIMESTEPS).tolist()

    def solve(self, denoise: Denoiser, noise: Latents) -> Latents:
        """Carries `noise` to a clean sample."""
        sigmas, timesteps = self.levels()
        sample, before, history = noise, noise, list[tuple[float, Latents]]()
        for sigma, timestep, following in zip(sigmas, timesteps, [*sigmas[1:], 0.0], strict=True):
            clean = denoise(sample, sigma, timestep)
            if not following:  # the last step of either solver lands on the prediction
                break
            if self.solver == "euler":
                sample = clean + following / sigma * (sample - clean)
                continue
            if history:  # the step just taken is taken again, now that the prediction at its end is known
                sample = _unipc_step(before, sigma, history, [(sigma, clean)])
            before, history = sample, [(sigma, clean), *history[:1]]
            sample = _unipc_step(sample, following, history)
        return clean


def shifted(sigma: Any, shift: float) -> Any:
    """The noise level whose odds, σ / (1 - σ), are `shift` times as high."""
    return shift * sigma / (1 + (shift - 1) * sigma)


def _unipc_step(
    sample: Latents,
    target: float,
    history: Sequence[tuple[float, Latents]],
    ahead: Sequence[tuple[float, Latents]] = (),
) -> Latents:
    """Moves `sample` from the σ of `history[0]` to `target`, given predictions at earlier and later σ.

    In λ = log((1 - σ) / σ) the flow is linear but for the prediction, so a step of length h is exact once
    that is known as a polynomial in λ. This is UniPC's B(h) = expm1(h) variant, on predictions of the data.
    """
    (sigma, clean), others = history[0], [*history[1:], *ahead]
    h = _log_ratio(target) - _log_ratio(sigma)
    offsets = [(_log_ratio(level) - _log_ratio(sigma)) / h for level, _ in others]
    decay = math.expm1(-h)
    weights = [0.5] * len(others)
    if len(others) == 2:
        first = decay / -h - 1
        moments = np.array([first, 2 * (first / -h - 0.5)]) / decay
        weights = np.linalg.solve(np.array([[1, 1], offsets]), moments).tolist()
    mean = clean
    for weight, offset, (_, other) in zip(weights, offsets, others, strict=True):
        mean = mean + weight / offset * (other - clean)
    return target / sigma * sample - (1 - target) * decay * mean


def _log_ratio(sigma: float) -> float:
    return math.log((1 - sigma) / sigma)
