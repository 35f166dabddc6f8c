"""How much of a video a Video-LLM is shown."""

import dataclasses

from tcjax.settings import check_range


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampling:
    """Which frames the model sees, and as how many tokens."""

    fps: float | None = None
    """Frames a second; left out, the checkpoint's own: usually 1 for SmolVLM2 and 2 for Qwen2.5-VL."""
    max_frames: int = 64
    """A longer video gets this many frames, evenly spread."""
    max_pixels: int = 768 * 28 * 28
    """Qwen2.5-VL shrinks larger frames; 784 pixels make a token. SmolVLM2's frames have a fixed size."""
    pool: int = 1
    """Each square of this many rows and columns of a frame's tokens is averaged into one."""

    def __post_init__(self) -> None:
        check_range(self, "fps", low=1e-6, high=1000)
        check_range(self, "max_frames", "pool", low=1)
        check_range(self, "max_pixels", low=28 * 28)

    def pooled(self, rows: int, columns: int) -> tuple[int, int]:
        return -(-rows // self.pool), -(-columns // self.pool)
