"""A Video-LLM behind a server, which is sent frames with their times."""

import base64
import io
import logging
import math
import weakref
from collections.abc import Sequence
from typing import Self

from tcjax.errors import InputError
from tcjax.io import files
from tcjax.io.digests import digest
from tcjax.io.fields import Record, quote
from tcjax.io.threads import in_threads
from tcjax.media.shifted_video import without_swap
from tcjax.models.chat_model import ChatModel
from tcjax.models.outside.server import ChatServer
from tcjax.timeline import Video
from tcjax.timeline.replies import CUT_OFF, FAILED, NoReply

_MOST_FPS = 4
_JPEG_QUALITY = 90

Replies = dict[str, dict[str, str]]
"""Whole replies, by the video's id and then by a digest of its shift and the prompt."""

_logger = logging.getLogger(__name__)


class ServedModel(ChatModel):
    """All requests about a video are the same up to the question, so a server can cache that prefix.

    Attributes:
        max_frames: They are spread evenly, and a short video gets four a second.
        frame_size: The most pixels on a frame's longer side.
        send_video: Whether the file is sent in place of frames, for the server to sample.
        llm_options: Further keys of each request. One that is None is left out.
    """

    settings = ("max_frames", "frame_size", "max_new_tokens", "system", "send_video", "llm_options")
    reads_swap = True
    max_frames, frame_size, max_new_tokens = 32, 512, 4096
    system, send_video = "", False

    def __init__(self, server: ChatServer) -> None:
        self.server, self.llm_options = server, Record()
        self._replies: Replies | None = None  # only in an evaluation
        # What is shown of a video is kept for as long as its caller keeps the video.
        self._shown = weakref.WeakKeyDictionary[Video, dict[str, list[Record]]]()

    @property
    def fingerprint(self) -> str:
        """Without the token limit, which changes no reply that ended within it."""
        return digest(self.server.model, self._view, self.system, self.llm_options, self.prompts)

    def for_evaluation(self, fewest: int, most: int, replies: Replies) -> Self:
        """Announces that many requests. The copy asks only for what `replies` lacks, and adds that to it."""
        self._announce(fewest, most)
        return self.replace(_replies=replies)

    def answers(self, video: Video, prompts: Sequence[str], *, yes_or_no: bool = False) -> list[str]:
        """A failure is given as its reply, for the scorer to count. Elsewhere it is raised if all fail."""
        kept = {} if self._replies is None else self._replies.setdefault(video.id, {})
        keys = {prompt: digest(video.swap, prompt) for prompt in prompts}
        new = self._sent(video, [prompt for prompt, key in keys.items() if key not in kept])
        kept |= {keys[prompt]: text for prompt, text in new.items() if not text.startswith((FAILED, CUT_OFF))}
        if self._replies is None:
            failed = [f"{quote(prompt)}: {text}" for prompt, text in new.items() if text.startswith(FAILED)]
            if failed and not kept:
                raise NoReply(failed[0])
            for failure in failed:
                _logger.warning("%s", failure)
        return [new[prompt] if prompt in new else kept[keys[prompt]] for prompt in prompts]

    def _sent(self, video: Video, prompts: Sequence[str]) -> dict[str, str]:
        if not prompts:
            return {}
        if self._view not in (views := self._shown.setdefault(video, {})):
            views[self._view] = self._file(video) if self.send_video else self._frames(video)
        if self._replies is None:
            self._announce(len(prompts), len(prompts), self._count(video))
        system = [{"role": "system", "content": self.system}] * bool(self.system)
        options = {"temperature": 0, "max_tokens": self.max_new_tokens, **self.llm_options}

        def reply(prompt: str) -> str:
            question = {"role": "user", "content": [*views[self._view], _text(prompt)]}
            try:
                return self.server.reply([*system, question], **options)
            except NoReply as failure:
                return str(failure)

        return dict(in_threads(reply, prompts, self.server.workers))

    @property
    def _view(self) -> str:
        return "the file" if self.send_video else f"{self.max_frames} frames of {self.frame_size}"

    def _announce(self, fewest: int, most: int, frames: int | None = None) -> None:
        count = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
        each, bound = frames or self.max_frames, "" if frames else "at most "
        load = (
            "a video file" if self.send_video else f"{bound}{each:,} frames ({bound}{most * each:,} in all)"
        )
        self.server.announce(f"{count} request{'s' * (most != 1)}, each with {load},")

    def _count(self, video: Video) -> int:
        return math.ceil(min(self.max_frames, _MOST_FPS * video.duration))

    def _frames(self, video: Video) -> list[Record]:
        from PIL import Image  # here, since training imports the evaluation on hosts without it

        parts = [_text(f"These are frames of a video that lasts {video.duration:.2f} seconds.")]
        for frame, time in zip(*video.frames(self._count(video), self.frame_size), strict=True):
            Image.fromarray(frame).save(picture := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
            parts += [_text(f"At {time:.2f} seconds:"), _embedded("image", "jpeg", picture.getvalue())]
        return parts

    def _file(self, video: Video) -> list[Record]:
        if video.path is None:
            raise InputError(f"video {quote(video.id)} has no file to send; give --videos")
        shown = without_swap(video) if video.swap else video
        assert shown.path is not None
        return [_embedded("video", shown.path.suffix[1:].lower(), files.read_bytes(shown.path))]


def _text(text: str) -> Record:
    return {"type": "text", "text": text}


def _embedded(kind: str, subtype: str, content: bytes) -> Record:
    url = f"data:{kind}/{subtype};base64,{base64.b64encode(content).decode()}"
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}
