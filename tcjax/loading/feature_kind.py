"""The features that a model needs, and how a video file or a feature file gives them."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tcjax.data.features.encoder_names import encoder_name, parse_name, same_encoder
from tcjax.data.features.files import read_track
from tcjax.errors import InputError
from tcjax.io import fields
from tcjax.io.digests import remembered
from tcjax.io.fields import FEATURE_SUFFIXES
from tcjax.io.files import file_errors
from tcjax.media import listing
from tcjax.timeline import Video

if TYPE_CHECKING:
    from tcjax.pretrained.siglip_encoder import SiglipEncoder
    from tcjax.training.run import Run


def check_source(path: Path) -> float | None:
    """Refuses a file that is missing, or is neither features nor a whole video. Gives a video's duration."""
    with file_errors(path):
        path.stat()
    if path.suffix.lower() in FEATURE_SUFFIXES:
        return None
    from tcjax.media.video_index import read_index

    # Reading through a long file takes seconds, and every question would do it.
    return float(remembered("durations", path, lambda: repr(read_index(path).duration)))


@dataclasses.dataclass(frozen=True)
class FeatureKind:
    """Rows of one width, from one encoder, at one rate.

    Attributes:
        needs: How a message about them opens, such as "runs/demo was trained on".
        encoder: Its recorded name, if that is known.
        clip_seconds: None if any rate will do.
        open_encoder: Gives the encoder, or raises an `InputError` that says why there is none.
        other_encoder: The name of a second one whose rows the model reads too.
    """

    needs: str
    width: int
    encoder: str | None
    clip_seconds: float | None
    open_encoder: Callable[[], "SiglipEncoder"]
    other_encoder: str | None = None

    def __post_init__(self) -> None:
        if self.clip_seconds is not None and not 0 < self.clip_seconds < math.inf:
            raise InputError(f"clip_seconds must be above 0, not {self.clip_seconds}")

    @classmethod
    def of_run(cls, run: "Run", clip_seconds: float | None, moved_to: str | Path | None = None) -> Self:
        needs = f"{run.path} was trained on"

        @functools.cache
        def open_encoder() -> "SiglipEncoder":
            from tcjax.pretrained.video_features import recorded_encoder

            name, advice = run.feature_encoder, "Give a feature file in place of the video"
            if (recorded := parse_name(name or "")) and not recorded.reads_text:
                name = encoder_name(moved_to, recorded.fingerprint) if moved_to else name
                advice = "If the encoder has moved, name its folder with --encoder"
            try:
                return recorded_encoder(name)
            except InputError as error:
                raise InputError(f"{run.path}: {error}. {advice}") from None

        rate = clip_seconds if run.clip_seconds is None else run.clip_seconds
        kind = cls(needs, run.feature_width or 0, run.feature_encoder, rate, open_encoder)
        kind.check(clip_seconds=clip_seconds)
        return kind

    def check(
        self, width: int | None = None, encoder: str | None = None, clip_seconds: float | None = None
    ) -> None:
        """Refuses features of another kind, as far as both sides are known."""
        if width is not None and width != self.width:
            raise InputError(f"{self.needs} rows {self.width} wide, and these are {width}")
        known = self.encoder, self.other_encoder
        if encoder and self.encoder and not any(same_encoder(encoder, name) for name in known):
            raise InputError(f"{self.needs} features from {self.encoder!r}, and these are from {encoder!r}")
        if clip_seconds is not None and not math.isclose(
            clip_seconds, self.clip_seconds or clip_seconds, rel_tol=1e-3
        ):
            raise InputError(f"{self.needs} rows of {self.clip_seconds:g} s, not of {clip_seconds:g} s")

    def read(self, path: Path) -> Video:
        """The features of a video file, which are cached, or those in a feature file."""
        if path.suffix.lower() in FEATURE_SUFFIXES:
            return self._read_features(path)
        from tcjax.pretrained.video_features import DEFAULT_CLIP_SECONDS, video_features

        return video_features(path, self.open_encoder(), self.clip_seconds or DEFAULT_CLIP_SECONDS)

    def _read_features(self, path: Path) -> Video:
        check_source(path)
        track = read_track(path)
        with fields.at(path):
            self.check(track.rows.shape[1], track.encoder, track.clip_seconds)
            if not (seconds := track.clip_seconds or self.clip_seconds):
                raise InputError("it does not record the time that a row covers; give clip_seconds")
        duration = track.duration or len(track.rows) * seconds
        return Video(listing.file_id(path), duration, track.rows, seconds, encoder=track.encoder)
