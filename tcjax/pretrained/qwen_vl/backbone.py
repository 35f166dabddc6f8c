"""Qwen2.5-VL's choice of frames, its preprocessing and its prompt, all as transformers has them."""

import math
from typing import Any

import numpy as np
from jax.typing import DTypeLike
from PIL import Image

from tcjax.io import fields
from tcjax.pretrained.backbone import Backbone, Footage, Normaliser, Prefix, View, text_positions
from tcjax.pretrained.chat import Template
from tcjax.pretrained.decoder.model import DecoderConfig
from tcjax.pretrained.qwen_vl import weights
from tcjax.pretrained.qwen_vl.vision import QwenVision
from tcjax.pretrained.sampling import Sampling

_START, _VIDEO, _END = "<|vision_start|>", "<|video_pad|>", "<|vision_end|>"
_OPENING = f"<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n{_START}"


class QwenVl(Backbone):
    """Time reaches the model through rotary positions, one axis of which advances with the seconds."""

    template = Template(
        before_question="",
        after_question="<|im_end|>\n<|im_start|>assistant\n",
        before_answer="",
        stops=("<|im_end|>", "<|endoftext|>"),
        markers=("<|im_start|>", _START, _VIDEO, _END),
    )
    stored_as = ("model", "model.language_model")

    def _configure(self, settings: fields.Record) -> DecoderConfig:
        decoder, self._vision = weights.read_config(settings)
        return decoder

    def _configure_preprocessing(self, settings: fields.Record) -> None:
        self._normalise = Normaliser.read(settings)
        limits = fields.optional(settings, "size", fields.record) or {}
        self._min_pixels = (
            fields.optional(settings, "min_pixels", fields.size)
            or fields.optional(limits, "shortest_edge", fields.size)
            or 56 * 56
        )
        self._max_pixels = (
            fields.optional(settings, "max_pixels", fields.size)
            or fields.optional(limits, "longest_edge", fields.size)
            or math.inf
        )
        self._fps = fields.optional(settings, "fps", fields.positive) or 2.0
        self._min_frames = fields.optional(settings, "min_frames", fields.size) or 4
        self._max_frames = fields.optional(settings, "max_frames", fields.size) or math.inf

    def view(self, footage: Footage, sampling: Sampling) -> View:
        together, token = self._vision.patch_frames, self._vision.patch_size * self._vision.merge
        wanted = max(footage.frames / footage.fps * (sampling.fps or self._fps), self._min_frames)
        wanted = min(wanted, sampling.max_frames, self._max_frames, footage.frames)
        count, pixels = max(int(wanted) // together, 1) * together, min(sampling.max_pixels, self._max_pixels)
        frames = np.arange(count) * footage.frames // count
        rows, columns = _grid(
            footage.height / token,
            footage.width / token,
            min(self._min_pixels, pixels) / token**2,
            pixels / token**2,
        )
        times = frames.reshape(-1, together) / footage.fps
        return View(footage, times, (rows * token, columns * token), sampling.pooled(rows, columns))

    def prefix(self, view: View) -> Prefix:
        opening = self.chat.markup(_OPENING)
        timestamps, rows, columns = np.indices((len(view.times), *view.grid)).reshape(3, -1)
        # In float32, as in transformers, so that both round a whole number of positions the same way.
        seconds = np.float32(view.footage.frames / view.footage.fps / len(view.times))
        times = timestamps.astype(np.float32) * (seconds * np.float32(self._vision.positions_per_second))
        video = len(opening) + np.stack([times.astype(int), rows, columns], axis=1)
        return Prefix(
            np.array(opening + self.chat.markup(_VIDEO) * len(video) + self.chat.markup(_END)),
            np.concatenate([text_positions(0, len(opening)), video, text_positions(video.max() + 1, 1)]),
            np.pad(timestamps, (len(opening), 1), constant_values=-1),
        )

    def pixels(self, frame: np.ndarray, view: View) -> np.ndarray:
        return self._normalise(Image.fromarray(frame).resize(view.size[::-1], Image.Resampling.BICUBIC))

    def vision(self, dtype: DTypeLike) -> QwenVision:
        return QwenVision(self._vision, dtype)

    def vision_params(self, dtype: DTypeLike) -> dict[str, Any]:
        return weights.vision_params(self._weights.astype(dtype), self._vision)


def _grid(rows: float, columns: float, least: float, most: float) -> tuple[int, int]:
    """The whole numbers of rows and columns that keep a frame's shape, with `least` to `most` tokens."""
    nearest = round(rows) * round(columns)
    if least <= nearest <= most:
        return round(rows), round(columns)
    tokens, to_whole = (most, math.floor) if nearest > most else (least, math.ceil)
    scale = math.sqrt(tokens / (rows * columns))
    return max(to_whole(rows * scale), 1), max(to_whole(columns * scale), 1)
