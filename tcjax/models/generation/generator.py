"""What all generators share: a timeline becomes a checked plan, and a plan becomes a video."""

import abc
import dataclasses
import functools
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
from jaxtyping import Array, ArrayLike, Float, UInt8

from tcjax.data.prompt_timeline import PromptTimeline
from tcjax.errors import InputError
from tcjax.io.fields import at, quote
from tcjax.io.files import file_errors
from tcjax.io.progress import progress_bar
from tcjax.models.generation.clock import Clock
from tcjax.models.generation.prompts import Tokens, tokenize
from tcjax.models.generation.sampler import TIMESTEPS, Sampler
from tcjax.ops import routing_penalty
from tcjax.pretrained.wan.transformer import Routing, Text, Transformer
from tcjax.settings import check_range
from tcjax.timeline import Span

Latents = Float[Array, "batch latent_frames height width channels"]

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Sampler):
    """How to generate.

    Attributes:
        guidance: The classifier-free guidance scale, or one for each expert. At 1 there is none.
        routed: If False, the prompts are merely joined, and the model is told no times.
        epsilon: A prompt's prior at the two ends of its span.
        decay: How many seconds before an end the prior starts to fall.
        sigma: The width of that fall in seconds, in place of `epsilon`.
    """

    height: int
    width: int
    guidance: float | Sequence[float]
    routed: bool = True
    epsilon: float = 0.1
    decay: float
    sigma: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "height", "width", low=1, high=8192)
        check_range(self, "epsilon", low=1e-30, high=1 - 1e-6)
        check_range(self, "sigma", low=1e-6, high=1e6)
        check_range(self, "decay", low=0 if self.sigma else 1e-6, high=1e6)
        if not all(1 <= scale <= 100 for scale in np.atleast_1d(self.guidance)):
            raise InputError(f"guidance must be from 1 to 100, not {self.guidance}")

    @property
    def prior(self) -> dict[str, Any]:
        """As the keywords of `routing_penalty`."""
        return {"epsilon": self.epsilon, "decay": self.decay, "sigma": self.sigma}


@dataclasses.dataclass(frozen=True)
class Plan:
    """A timeline laid out for one model, with everything checked that can be without its weights.

    Attributes:
        texts: The timed prompts, in the order of `spans`.
        times: The centre of each latent frame, in seconds.
        frames: The pictures in the video.
    """

    settings: Settings
    texts: list[str]
    spans: list[Span]
    times: Float[np.ndarray, " latent_frames"]
    frames: int
    fps: float
    tokens: Tokens
    negative: Tokens

    def prior(self, times: Float[ArrayLike, " times"]) -> Float[np.ndarray, "times prompts"]:
        """The factor by which routing scales each prompt's attention, before the softmax normalises it."""
        return np.exp(-np.asarray(routing_penalty(times, np.array(self.spans), **self.settings.prior)))

    def summary(self) -> str:
        """The video's size, and each prompt's seconds, latent frames and tokens."""
        lines = [
            f"{self.frames} frames of {self.settings.width}x{self.settings.height} at {self.fps:g} fps, "
            f"from {len(self.times)} latent frames and {self.tokens.mask.sum()} tokens"
        ]
        for index, (text, (start, end)) in enumerate(zip(self.texts, self.spans, strict=True)):
            frames = np.flatnonzero((start <= self.times) & (self.times <= end))
            tokens = np.flatnonzero(self.tokens.owners == index)
            ranges = f"latent frames {frames[0]}-{frames[-1]}", f"tokens {tokens[0]}-{tokens[-1]}"
            lines.append(f"{start:6.2f} to {end:5.2f} s  {ranges[0]:20} {ranges[1]:15} {quote(text)}")
        return "\n".join(lines)


class Expert(NamedTuple):
    """A transformer, what fetches its variables, and the lowest noise level at which it is used."""

    transformer: Transformer
    load: Callable[[], Any]
    boundary: float = 0.0


class Generator(abc.ABC):
    """A text-to-video model. Making one loads no weights, and neither does `plan`.

    Attributes:
        text_length: The tokens that the model reads.
        space_stride: The pixels to a side of one latent.
        experts: From high noise to low.
        negative: The negative prompt of a timeline that has none.
    """

    clock: Clock
    defaults: Settings
    tokenizer: tokenizers.Tokenizer
    text_length: int
    space_stride: int
    experts: Sequence[Expert]
    negative: str = ""

    @abc.abstractmethod
    def encode(self, *batches: Tokens) -> list[Text]:
        """What the transformer attends to, for each batch."""

    @abc.abstractmethod
    def clean(self, prediction: Latents, sample: Latents, sigma: float) -> Latents:
        """The clean latents that the transformer's output stands for."""

    @abc.abstractmethod
    def decode(self, latents: Latents) -> Iterator[Float[Array, "batch pictures height width 3"]]:
        """Consecutive stretches of the video, with values from 0 to 1."""

    def plan(self, timeline: PromptTimeline, **changes: Any) -> Plan:
        """Checks the timeline against the model. The keywords replace fields of `defaults`."""
        settings = self.settings(**changes)
        times, spans = self.clock.place(timeline)
        texts = [prompt.text for prompt in timeline.prompts]
        tokens = tokenize(self.tokenizer, self.text_length, timeline.global_prompt, texts)
        with at("the negative prompt"):
            unwanted = self.negative if timeline.negative is None else timeline.negative
            negative = tokenize(self.tokenizer, self.text_length, unwanted)
        if (frames := self.clock.frames(len(times))) > self.clock.usual_frames:
            _logger.warning(
                "the video has %d frames; the model was trained on %d, and may do worse beyond them",
                frames,
                self.clock.usual_frames,
            )
        return Plan(settings, texts, spans, times, frames, self.clock.fps, tokens, negative)

    def settings(self, **changes: Any) -> Settings:
        settings = dataclasses.replace(self.defaults, **changes)
        for name, patch in zip(("height", "width"), self.experts[0].transformer.config.patch, strict=True):
            if (size := getattr(settings, name)) % (unit := patch * self.space_stride):
                raise InputError(f"{name} must be a multiple of {unit}, not {size}")
        if np.size(settings.guidance) not in (1, len(self.experts)):
            most = "one scale" if len(self.experts) == 1 else "one scale, or one for each of its experts"
            raise InputError(f"guidance has {np.size(settings.guidance)} scales, but this model takes {most}")
        return settings

    def noise(self, plan: Plan, seed: int, batch: int = 1) -> Latents:
        size = plan.settings.height // self.space_stride, plan.settings.width // self.space_stride
        channels = self.experts[0].transformer.config.channels
        return jax.random.normal(jax.random.key(seed), (batch, len(plan.times), *size, channels))

    def generate(
        self, plan: Plan, seed: int = 0, on_step: Callable[[], Any] = lambda: None
    ) -> Iterator[UInt8[np.ndarray, "height width 3"]]:
        """The video's RGB frames. Sampling happens now, and decoding as they are asked for."""
        stretches = self.decode(self.sample([plan], self.noise(plan, seed), on_step))
        return (np.rint(frame * 255).astype(np.uint8) for each in stretches for frame in np.asarray(each)[0])

    def write(self, plan: Plan, path: str | Path, seed: int = 0) -> None:
        """Generates the video into an mp4 file, behind a progress bar."""
        from tcjax.media.video_writer import write_video

        with file_errors(path := Path(path)):  # a folder that cannot be written is better found now
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
        try:
            with progress_bar("Sampling", plan.settings.steps, "steps") as advance:
                frames = self.generate(plan, seed, lambda: advance(1))
            write_video(path, frames, plan.fps)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise InputError("the device ran out of memory; try a smaller model, size or duration") from error

    def sample(
        self, plans: Sequence[Plan], noise: Latents, on_step: Callable[[], Any] = lambda: None
    ) -> Latents:
        """Clean latents for a batch of plans that agree in settings, length and number of prompts."""
        settings = plans[0].settings
        if any(plan.settings != settings for plan in plans):
            raise ValueError("plans that are sampled together must have the same settings")
        tokens = Tokens.stack([plan.tokens for plan in plans])
        wanted, unwanted = self.encode(tokens, Tokens.stack([plan.negative for plan in plans]))
        if settings.routed:
            times = jnp.array([plan.times for plan in plans], jnp.float32)
            spans = jnp.array([plan.spans for plan in plans], jnp.float32)
            routing = Routing(times, jnp.asarray(tokens.owners), spans, **settings.prior)
            wanted = dataclasses.replace(wanted, routing=routing)
        scales = np.broadcast_to(settings.guidance, len(self.experts)).tolist()
        loaded: dict[int, Any] = {}

        def denoise(sample: Latents, sigma: float, timestep: float) -> Latents:
            index = next(n for n, each in enumerate(self.experts) if timestep >= each.boundary * TIMESTEPS)
            if index not in loaded:
                loaded.clear()  # first, so that the device never holds two experts
                loaded[index] = self.experts[index].load()
            apply, timesteps = compiled(self.experts[index].transformer), np.full(len(sample), timestep, "f4")
            prediction = apply(loaded[index], sample, timesteps, wanted)
            if scales[index] > 1:
                baseline = apply(loaded[index], sample, timesteps, unwanted)
                prediction = baseline + scales[index] * (prediction - baseline)
            if not jnp.isfinite(prediction).all():
                raise InputError(f"the output at noise level {sigma:.3f} is not finite; check the weights")
            on_step()
            return self.clean(prediction, sample, sigma)

        return settings.solve(denoise, noise)


@functools.cache
def compiled(network: Any) -> Any:
    """A network's `apply`. Equal networks, such as Wan 2.2's experts, share their programs."""
    # A CPU widens bfloat16 to multiply it. Hoisted out of the loop over layers, that triples the weights.
    options = {"xla_disable_hlo_passes": "while-loop-invariant-code-motion"}
    return jax.jit(network.apply, compiler_options=options if jax.default_backend() == "cpu" else None)
