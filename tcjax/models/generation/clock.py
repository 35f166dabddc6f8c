"""From seconds to a generator's latent frames."""

import dataclasses
import math

import numpy as np
from jaxtyping import Float

from tcjax.data.prompt_timeline import PromptTimeline
from tcjax.errors import InputError
from tcjax.timeline import Span

_MAX_LATENT_FRAMES = 1024  # the positions that Wan has


@dataclasses.dataclass(frozen=True, kw_only=True)
class Clock:
    """The first latent frame is one picture, and each later one is `stride` pictures.

    Attributes:
        usual_frames: The pictures in the clips that the model was trained on.
    """

    fps: float
    usual_frames: int
    stride: int = 1

    @property
    def latent_seconds(self) -> float:
        return self.stride / self.fps

    def frames(self, latent_frames: int) -> int:
        return 1 + self.stride * (latent_frames - 1)

    def centres(self, seconds: float) -> Float[np.ndarray, " latent_frames"]:
        """The time in the middle of each latent frame, for the shortest video that lasts `seconds`."""
        count = 1 + max(math.ceil((seconds * self.fps - 1) / self.stride - 1e-9), 0)
        if count > _MAX_LATENT_FRAMES:
            longest = self.frames(_MAX_LATENT_FRAMES) / self.fps
            raise InputError(f"the video would last {seconds:g} s, and the model's limit is {longest:g} s")
        edges = np.array([0, *map(self.frames, range(1, count + 1))]) / self.fps
        return (edges[:-1] + edges[1:]) / 2

    def place(self, timeline: PromptTimeline) -> tuple[Float[np.ndarray, " latent_frames"], list[Span]]:
        """The latent frames' times, and a span for each prompt in which at least one of them lies."""
        spans = [Span(*prompt.span) for prompt in timeline.prompts if prompt.span is not None]
        seconds = timeline.duration or max((span.end for span in spans), default=self.usual_frames / self.fps)
        times, count = self.centres(seconds), len(timeline.prompts)
        if count > len(times):
            raise InputError(
                f"there are {count} prompts, but a video of {seconds:g} s has only {len(times)} latent frames"
            )
        spans = spans or [Span(seconds * n / count, seconds * (n + 1) / count) for n in range(count)]
        for index, (start, end) in enumerate(spans):
            if not ((start <= times) & (times <= end)).any():
                raise InputError(
                    f"{timeline.place(index)}: no latent frame falls from {start:g} s to {end:g} s, so it "
                    f"would never be shown; frames are {self.latent_seconds:g} s apart"
                )
        return times, spans
