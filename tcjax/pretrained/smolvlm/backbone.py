"""SmolVLM2's choice of frames, its preprocessing and its prompt, all as transformers has them."""

import datetime
from typing import Any, ClassVar

import numpy as np
from jax.typing import DTypeLike
from PIL import Image

from tcjax.io import fields
from tcjax.pretrained.backbone import Backbone, Footage, Normaliser, Prefix, View, text_positions
from tcjax.pretrained.chat import Template
from tcjax.pretrained.decoder.model import DecoderConfig
from tcjax.pretrained.sampling import Sampling
from tcjax.pretrained.smolvlm import weights
from tcjax.pretrained.smolvlm.vision import SmolVision

_AROUND, _WHOLE, _IMAGE = "<fake_token_around_image>", "<global-img>", "<image>"
_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_SMALL = f"{_UNITS} sixteen seventeen eighteen nineteen".split()
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")


class SmolVlm(Backbone):
    """Time reaches the model as text: each frame follows its clock time, in whole seconds."""

    template = Template(
        before_question="\n\n",
        after_question="<end_of_utterance>\nAssistant:",
        before_answer=" ",
        stops=("<end_of_utterance>",),
        markers=("<|im_start|>", _AROUND, _WHOLE, _IMAGE),
    )
    stored_as = ("model.text_model",)
    # Those of the 256M model, as benchmarks/accuracy/attention_reading.py chose them.
    grounding_heads: ClassVar = {(30, 9): ((15, 6), (21, 8), (23, 2), (17, 0), (18, 6), (22, 7))}

    def _configure(self, settings: fields.Record) -> DecoderConfig:
        decoder, self._vision = weights.read_config(settings)
        return decoder

    def _configure_preprocessing(self, settings: fields.Record) -> None:
        self._normalise = Normaliser.read(settings)
        limits = fields.required(settings, "size", fields.record)
        self._longest_edge = fields.required(limits, "longest_edge", fields.size)
        own = fields.optional(settings, "video_sampling", fields.record) or settings
        self._fps = fields.optional(own, "fps", fields.positive) or 1.0

    def view(self, footage: Footage, sampling: Sampling) -> View:
        rate = sampling.fps or self._fps
        count = min(max(round(rate * footage.duration), 1), sampling.max_frames)
        first, last = 0, footage.frames - 1
        if footage.duration - 2 > sampling.max_frames * rate:  # a long video loses a second at each end
            first, last = int(footage.fps), min(last, int(footage.frames - footage.fps))
        frames = np.unique(np.linspace(first, last, count, dtype=int))
        pixels, side = self._vision.tower.image_size, self._vision.side
        return View(footage, frames[:, None] / footage.fps, (pixels, pixels), sampling.pooled(side, side))

    def prefix(self, view: View) -> Prefix:
        length = datetime.timedelta(seconds=int(view.footage.duration))
        text = (
            f"<|im_start|>User: You are provided the following series of {_in_words(len(view.times))} "
            f"frames from a {length} [H:MM:SS] video.\n"
        )
        tokens = view.grid[0] * view.grid[1]
        for time in view.times[:, 0]:
            minutes, seconds = divmod(int(time), 60)
            text += f"\nFrame from {minutes:02}:{seconds:02}:{_AROUND}{_WHOLE}{_IMAGE * tokens}{_AROUND}"
        ids = np.array(self.chat.markup(text))
        shows = ids == self.chat.markup(_IMAGE)
        return Prefix(ids, text_positions(0, len(ids)), np.where(shows, (shows.cumsum() - 1) // tokens, -1))

    def pixels(self, frame: np.ndarray, view: View) -> np.ndarray:
        # Resized twice, as in transformers: in its own shape, and then to a square.
        image = Image.fromarray(frame)
        ratio, longest = image.width / image.height, self._longest_edge
        shorter = int(longest / ratio if ratio >= 1 else longest * ratio)
        shorter = max(shorter + shorter % 2, 1)
        for shape in ((longest, shorter) if ratio >= 1 else (shorter, longest), view.size):
            image = image.resize(shape, Image.Resampling.LANCZOS)
        return self._normalise(image)

    def vision(self, dtype: DTypeLike) -> SmolVision:
        return self._vision.clone(dtype=dtype)

    def vision_params(self, dtype: DTypeLike) -> dict[str, Any]:
        return weights.vision_params(self._weights.astype(dtype), self._vision)


def _in_words(number: int) -> str:
    """A number in British English, which is how the prompt counts its frames."""
    if number < 20:
        return _SMALL[number]
    if number < 100:
        return _TENS[number // 10 - 2] + (f"-{_SMALL[number % 10]}" if number % 10 else "")
    unit, name = (100, "hundred") if number < 1000 else (1000, "thousand")
    count, rest = divmod(number, unit)
    joint = " and " if rest < 100 else ", "
    return f"{_in_words(count)} {name}" + (joint + _in_words(rest) if rest else "")
