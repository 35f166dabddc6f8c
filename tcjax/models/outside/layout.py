"""A video and its questions as a checkpoint's own processor and chat template lay them out."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from transformers.video_utils import VideoMetadata

from tcjax.errors import InputError
from tcjax.io.fields import quote
from tcjax.media.video_files import probe
from tcjax.timeline import Video
from tcjax.timeline.attention import nearest_spans

_QUESTION = "QUESTION0GOES0HERE"
_FRAMES, _FPS = 64, 2.0  # where a processor has none of its own


@dataclasses.dataclass(frozen=True, eq=False)
class Prefix:
    """The prompt up to the last special token before the question, which all questions about a video share.

    Attributes:
        inputs: What the processor gave, with all that runs along the tokens cut to the prefix.
        around: The text between the prefix and the question, and that between the question and the answer.
        spans: The stretch of the video that each timestamp stands for.
    """

    tokenizer: Any
    inputs: dict[str, Any]
    around: tuple[str, str]
    spans: Float[np.ndarray, "times 2"]

    @property
    def ids(self) -> Int[np.ndarray, " tokens"]:
        return self.inputs["input_ids"][0].numpy()

    def question(self, text: str) -> tuple[list[int], Int[np.ndarray, "words 2"]]:
        """The ids up to the answer, and where in `text` the first ones lie. A user's text stays text."""
        before, after = self.around
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise InputError(f"{quote(text)} is not valid Unicode")
        encode = functools.partial(self.tokenizer, add_special_tokens=False)
        words = encode(before + text, split_special_tokens=True, return_offsets_mapping=True)
        ids = words["input_ids"] + encode(after, split_special_tokens=False)["input_ids"]
        return ids, np.array(words["offset_mapping"]) - len(before)

    def followed_by(self, ids: Sequence[int], *, with_video: bool) -> dict[str, Any]:
        """The network's inputs. The text gets ones in the mask, and zeros in any types of token."""
        inputs, more = {}, torch.tensor([ids], dtype=torch.long)
        for name, value in self.inputs.items():
            if _runs_along(value, len(self.ids)):
                added = more if name == "input_ids" else torch.full_like(more, name == "attention_mask")
                if with_video or name in ("input_ids", "attention_mask"):
                    inputs[name] = torch.cat([value, added.to(value.dtype)], 1)
            elif with_video:
                inputs[name] = value
        return inputs

    def timestamps(self, visual_ids: Sequence[int]) -> Int[np.ndarray, " tokens"]:
        """The timestamp that each token shows, all having equally many; -1 for text."""
        shows = np.isin(self.ids, visual_ids)
        if shows.sum() < len(self.spans):
            raise InputError("this model's tokens cannot be told apart by frame, so it shows no attention")
        return np.where(shows, (shows.cumsum() - 1) * len(self.spans) // shows.sum(), -1)


class Layout:
    """The processor chooses the frames and tcjax decodes them, so a shift applies and the times are known."""

    def __init__(self, processor: Any) -> None:
        if not (getattr(processor, "video_processor", None) and hasattr(processor, "tokenizer")):
            raise InputError("transformers has no processor of videos and text for it")
        self._processor, self.tokenizer = processor, processor.tokenizer
        self._together = getattr(processor.video_processor, "temporal_patch_size", None) or 1

    def prefix(self, video: Video, max_frames: int | None, frame_size: int | None, system: str) -> Prefix:
        info = probe(video.path or "")
        total = max(1, round(info.duration * info.fps))
        metadata = VideoMetadata(total, info.fps, info.width, info.height, info.duration)
        metadata.frames_indices = self._choose(metadata, max_frames)
        times = np.array(metadata.frames_indices) / info.fps
        frames = video.frames_at(times + 0.5 / info.fps, frame_size)  # mid-frame is safe from rounding
        listed = ", ".join(f"{time:.1f}" for time in times)
        told = f"The video lasts {info.duration:.1f} seconds, and its frames are at {listed} seconds.\n"
        inputs = self._process(frames, metadata, system, "" if self._tells_times else told)

        ids, special = inputs["input_ids"][0].tolist(), self.tokenizer.added_tokens_decoder
        ends = (place + 1 for place in reversed(range(len(ids))) if ids[place] in special)
        end = next((end for end in ends if _QUESTION in self.tokenizer.decode(ids[end:])), 0)
        before, _, after = self.tokenizer.decode(ids[end:]).partition(_QUESTION)
        if sum(token in special for token in ids[:end]) < len(times) // self._together:
            raise InputError("its chat template does not put the video before the question")
        inputs = {name: x[:, :end] if _runs_along(x, len(ids)) else x for name, x in inputs.items()}
        centres = [
            group.mean() for group in np.split(times, range(self._together, len(times), self._together))
        ]
        return Prefix(
            self.tokenizer, inputs, (before, after), nearest_spans(np.array(centres), info.duration)
        )

    def _choose(self, metadata: Any, max_frames: int | None) -> list[int]:
        """The numbers of the frames, at the processor's own rate and by its own rule."""
        own = self._processor.video_processor
        most = max_frames or getattr(own, "num_frames", None) or _FRAMES
        at_its_rate = max(
            round(metadata.duration * (getattr(own, "fps", None) or _FPS)),
            getattr(own, "min_frames", None) or 1,
        )
        count = min(at_its_rate, most, metadata.total_num_frames)
        chosen = np.asarray(own.sample_frames(metadata, num_frames=count - count % self._together or count))
        return chosen[np.linspace(0, len(chosen) - 1, min(len(chosen), most)).round().astype(int)].tolist()

    @functools.cached_property
    def _tells_times(self) -> bool:
        """Whether the same frames give other inputs when they are further apart. If not, the prompt tells."""
        frames = np.zeros((4, 112, 112, 3), np.uint8)
        quick, slow = (
            self._process(
                frames, VideoMetadata(4, fps, duration=4 / fps, frames_indices=[0, 1, 2, 3]), "", ""
            )
            for fps in (1.0, 0.1)
        )
        return not all(np.array_equal(quick[name], slow[name]) for name in quick)

    def _process(
        self, frames: UInt8[np.ndarray, "n height width 3"], metadata: VideoMetadata, system: str, lead: str
    ) -> dict[str, Any]:
        turns = [{"role": "system", "content": [{"type": "text", "text": system}]}] * bool(system)
        turns.append(
            {"role": "user", "content": [{"type": "video"}, {"type": "text", "text": lead + _QUESTION}]}
        )
        text = self._processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        if system.strip() not in text:
            raise InputError("its chat template has no place for --system")
        has_opening = bool(self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token))
        options = {"do_sample_frames": False, "add_special_tokens": not has_opening, "return_tensors": "pt"}
        return dict(self._processor(text=[text], videos=[frames], video_metadata=[metadata], **options))


def _runs_along(value: Any, tokens: int) -> bool:
    return isinstance(value, torch.Tensor) and value.shape == (1, tokens)
