"""What a published Video-LLM has to supply: how it looks at a video, and how it lays one out in a prompt."""

import abc
import dataclasses
import functools
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt8

from tcjax.errors import InputError
from tcjax.io import fields
from tcjax.pretrained import hub
from tcjax.pretrained.chat import Chat, Template
from tcjax.pretrained.decoder import weights as decoder_weights
from tcjax.pretrained.decoder.model import DecoderConfig
from tcjax.pretrained.sampling import Sampling
from tcjax.timeline.attention import nearest_spans


class Footage(NamedTuple):
    """What a backbone needs to know of a video file to choose its frames."""

    duration: float
    width: int
    height: int
    fps: float

    @property
    def frames(self) -> int:
        return max(1, round(self.duration * self.fps))


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """How one video is shown. A timestamp is the one or two frames that become one grid of tokens.

    Attributes:
        times: When each frame begins, in seconds.
        size: The height and width that frames are resized to.
        grid: The rows and columns of a timestamp's tokens, after pooling.
    """

    footage: Footage
    times: Float[np.ndarray, "timestamps frames"]
    size: tuple[int, int]
    grid: tuple[int, int]

    @property
    def spans(self) -> Float[np.ndarray, "timestamps 2"]:
        """The video, divided into the stretch that is nearest to each timestamp."""
        return nearest_spans(self.times.mean(1), self.footage.duration)


@dataclasses.dataclass(frozen=True, eq=False)
class Prefix:
    """The prompt up to the end of the video, which all questions about it share.

    Attributes:
        positions: For rotary embeddings: time, row and column, which are all the same for text.
        timestamps: The timestamp that each token shows; -1 for text.
    """

    ids: Int[np.ndarray, " tokens"]
    positions: Int[np.ndarray, "tokens 3"]
    timestamps: Int[np.ndarray, " tokens"]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def next_position(self) -> int:
        return int(self.positions.max()) + 1


class Generation(NamedTuple):
    """What greedy decoding takes from `generation_config.json`."""

    stops: tuple[int, ...]
    repetition_penalty: float
    max_new_tokens: int | None

    @classmethod
    def read(cls, settings: fields.Record) -> "Generation":
        def ids(value: Any) -> tuple[int, ...]:
            return fields.list_of(fields.index)(value if isinstance(value, list) else [value])

        return cls(
            fields.optional(settings, "eos_token_id", ids) or (),
            fields.optional(settings, "repetition_penalty", fields.positive) or 1.0,
            fields.optional(settings, "max_new_tokens", fields.size),
        )


def text_positions(start: int, count: int) -> Int[np.ndarray, "count 3"]:
    return np.repeat(start + np.arange(count)[:, None], 3, axis=1)


class Backbone(abc.ABC):
    """A checkpoint. Opening it checks its settings and that no shard is missing, and reads no tensor.

    Attributes:
        name: The name on the hub, or the folder.
        video_settings: Those of its video processor or, where it has none, of its image processor.
    """

    template: ClassVar[Template]
    stored_as: ClassVar[tuple[str, ...]]
    """The modules in which checkpoints keep the language model. The last is its name in transformers."""
    grounding_heads: ClassVar[dict[tuple[int, int], tuple[tuple[int, int], ...]]] = {}
    """By a published size's numbers of layers and heads: each `(layer, head)` that follows a sentence."""

    def __init__(self, name: str | Path, *, weights: bool = True) -> None:
        folder = hub.model_folder(name, ["config.json", "tokenizer.json"], hub.SETTINGS)
        config, tokenizer = folder / "config.json", folder / "tokenizer.json"
        settings, (preprocessor, for_images) = hub.settings(name), hub.image_settings(name)
        self.name, self._files = str(name), (config, preprocessor, tokenizer)
        with fields.at(config):
            self.decoder = self._configure(settings["config"])
        with fields.at(folder / "generation_config.json"):
            self.generation = Generation.read(settings["generation_config"])
        with fields.at(f"{folder}: the processor's settings"):
            nested = fields.optional(settings["processor_config"], "video_processor", fields.record)
            for_videos = nested or settings["video_preprocessor_config"]
            self.video_settings = for_videos if "image_mean" in for_videos else for_images | for_videos
            self._configure_preprocessing(self.video_settings)
        self.chat = Chat(tokenizer, self.template, self.decoder.vocabulary_size, self.generation.stops)
        if weights:  # without them, it can only lay a video out
            self._weights = hub.weights(name)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hub.sampled_digest(self._weights.files, b"".join(file.read_bytes() for file in self._files))

    def decoder_params(self, dtype: DTypeLike) -> dict[str, Any]:
        found = (module for module in self.stored_as if f"{module}.norm.weight" in self._weights)
        module = next(found, self.stored_as[0])
        return decoder_weights.decoder_params(self._weights.astype(dtype), module, self.decoder)

    def room_after(self, prefix: int, text: int) -> int:
        """How many tokens may follow a prompt with parts of these lengths. There is at least one."""
        if (room := self.decoder.max_tokens - prefix - text) < 1:
            raise InputError(
                f"the video takes {prefix:,} tokens and the text {text:,}, but the model's context holds "
                f"{self.decoder.max_tokens:,}; use fewer frames, pool their tokens, or shorten the text"
            )
        return room

    @abc.abstractmethod
    def _configure(self, settings: fields.Record) -> DecoderConfig:
        """Takes in `config.json`."""

    @abc.abstractmethod
    def _configure_preprocessing(self, settings: fields.Record) -> None:
        """Takes in the `video_settings`."""

    @abc.abstractmethod
    def view(self, footage: Footage, sampling: Sampling) -> View:
        """Chooses the frames and their size."""

    @abc.abstractmethod
    def prefix(self, view: View) -> Prefix:
        """The opening of the prompt."""

    @abc.abstractmethod
    def pixels(self, frame: UInt8[np.ndarray, "h w 3"], view: View) -> Float[np.ndarray, "height width 3"]:
        """A frame, resized and normalised."""

    @abc.abstractmethod
    def vision(self, dtype: DTypeLike) -> nn.Module:
        """Maps a timestamp's pixels `[frames, height, width, 3]` to its tokens `[rows, columns, width]`."""

    @abc.abstractmethod
    def vision_params(self, dtype: DTypeLike) -> dict[str, Any]:
        """The parameters of `vision`."""


@dataclasses.dataclass(frozen=True)
class Normaliser:
    """The mean and the deviation of each colour, on a scale from 0 to 1."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def read(cls, settings: fields.Record) -> "Normaliser":
        return cls(
            fields.required(settings, "image_mean", fields.list_of(fields.number)),
            fields.required(settings, "image_std", fields.list_of(fields.positive)),
        )

    def __call__(self, image: Any) -> Float[np.ndarray, "height width 3"]:
        mean, deviation = np.array([self.mean, self.deviation], np.float32)
        return (np.asarray(image, np.float32) / 255 - mean) / deviation
