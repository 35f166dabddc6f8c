"""Clip features, checked against each other and against the videos' durations."""

import hashlib
import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from tcjax.data.features.encoder_names import JOIN, same_encoder
from tcjax.data.features.files import FeatureSet, Track
from tcjax.errors import InputError
from tcjax.io import digests
from tcjax.io.fields import at, quote, some
from tcjax.timeline import Video

__all__ = ["Features"]

_logger = logging.getLogger(__name__)


class Features:
    """The features of many videos, read from disk one video at a time.

    A file may record `encoder` (text) and `clip_seconds`: as arrays of those names in .npz, as metadata in
    .safetensors, and as attributes of the file or of a video in HDF5.

    Args:
        paths: Folders with a .npy, .npz or .safetensors file for each video, or HDF5 files with an entry for
            each video. The rows of several sets are put side by side, in this order.
        clip_seconds: The time that one row covers. Left out, it is what the files record; if they record
            nothing, a video's rows divide its duration evenly.
    """

    def __init__(self, paths: Sequence[str | Path], *, clip_seconds: float | None = None) -> None:
        if isinstance(paths, str | Path):
            paths = [paths]
        if not paths:
            raise InputError("no features were named; give a folder of feature files or an HDF5 file")
        if clip_seconds is not None and not 0 < clip_seconds < math.inf:
            raise InputError(f"clip_seconds must be above 0, not {clip_seconds}")
        self._sets = [FeatureSet(Path(path)) for path in paths]
        self._warned_of_lengths = False
        for track in (source.reference for source in self._sets):
            clip_seconds = clip_seconds or track.clip_seconds
            _check_rate(track, clip_seconds)
        self.clip_seconds = clip_seconds

    @property
    def width(self) -> int:
        """The number of values in a row."""
        return sum(source.reference.rows.shape[1] for source in self._sets)

    @property
    def encoder(self) -> str | None:
        """What made the features, joined by " + " for several sets; None unless every set records it."""
        names = [source.reference.encoder for source in self._sets]
        return JOIN.join(map(str, names)) if all(names) else None

    def missing(self, video_ids: Iterable[str]) -> list[str]:
        """The videos that are absent from any of the sets."""
        return [video for video in dict.fromkeys(video_ids) if not all(video in s for s in self._sets)]

    def require(self, video_ids: Iterable[str]) -> None:
        """Raises an `InputError` that names the missing videos, if there are any."""
        wanted = list(dict.fromkeys(video_ids))
        gaps = [
            f"{source.path}: no features for {len(absent):,} of {len(wanted):,} videos: {some(absent)}"
            for source in self._sets
            if (absent := [video for video in wanted if video not in source])
        ]
        if gaps:
            raise InputError("; ".join(gaps))

    def fingerprint(self, video_ids: Iterable[str]) -> str:
        """A digest of these videos' values. Paths, times, file formats and the ids' order do not enter it."""
        wanted = sorted(set(video_ids))
        self.require(wanted)
        digest = hashlib.sha256()
        for video in wanted:
            add_to_fingerprint(digest, video, [source.read(video).rows for source in self._sets])
        return digest.hexdigest()

    def state(self, video_ids: Iterable[str]) -> str:
        """A digest that changes whenever these videos' files do. It opens none of them."""
        wanted = sorted(set(video_ids))
        self.require(wanted)
        return digests.digest(wanted, self.clip_seconds, [source.state(wanted) for source in self._sets])

    def video(self, video_id: str, duration: float | None = None) -> Video:
        """A video with its float32 features. With no duration, it has the recorded one, or its rows'."""
        return self.video_and_sets(video_id, duration)[0]

    def video_and_sets(self, video_id: str, duration: float | None) -> tuple[Video, list[np.ndarray]]:
        """The video, and its rows in each set, which are what `fingerprint` reads."""
        self.require([video_id])
        tracks = [self._checked(source, video_id, duration) for source in self._sets]
        with at(tracks[0].place):
            rows = self._side_by_side(tracks)
            if duration is None and len(rows) == len(tracks[0].rows):
                duration = tracks[0].duration
            if duration is None:
                if self.clip_seconds is None:
                    raise InputError("its duration is unknown; give the videos' durations, or clip_seconds")
                duration = len(rows) * self.clip_seconds
        return Video(video_id, duration, rows, self.clip_seconds, encoder=self.encoder), [
            t.rows for t in tracks
        ]

    def _checked(self, source: FeatureSet, video_id: str, duration: float | None) -> Track:
        track, reference = source.read(video_id), source.reference
        _check_rate(track, self.clip_seconds)
        (count, width), expected = track.rows.shape, reference.rows.shape[1]
        with at(track.place):
            if width != expected:
                raise InputError(f"rows are {width} wide, against {expected} in {reference.place}")
            if not same_encoder(track.encoder, reference.encoder):
                theirs = f"{quote(reference.encoder)} in {reference.place}"
                raise InputError(f"the encoder is {quote(track.encoder)}, against {theirs}")
            if len(bad := np.flatnonzero(~np.isfinite(track.rows).all(axis=1))):
                raise InputError(f"NaN or infinity in {len(bad):,} of {count:,} rows, first in row {bad[0]}")
            duration = duration or track.duration
            if duration and self.clip_seconds and not _about_equal(count, duration / self.clip_seconds):
                raise InputError(
                    f"{count:,} rows of {self.clip_seconds:g} s cover {count * self.clip_seconds:g} s, but "
                    f"the video lasts {duration:g} s; that would be clip_seconds = {duration / count:.3g}"
                )
        return track

    def _side_by_side(self, tracks: Sequence[Track]) -> Float[np.ndarray, "clips width"]:
        lengths = [len(track.rows) for track in tracks]
        shortest, longest = min(lengths), max(lengths)
        if not _about_equal(shortest, longest):
            raise InputError(f"the feature sets have {lengths} rows; to be joined they need the same rate")
        if shortest < longest and not self._warned_of_lengths:
            self._warned_of_lengths = True
            _logger.warning(
                "%s: the feature sets have %s rows; here and in any such video, all are cut to the shortest",
                tracks[0].place,
                lengths,
            )
        return np.concatenate([track.rows[:shortest] for track in tracks], axis=1)


def add_to_fingerprint(digest: "hashlib._Hash", video_id: str, sets: Iterable[np.ndarray]) -> None:
    for rows in sets:
        digest.update(ascii((video_id, rows.shape)).encode())
        digest.update(rows.data)


def _about_equal(rows: int, expected: float) -> bool:
    """Extractors differ in whether they keep a last, partial clip, and in how they round a frame rate."""
    return abs(rows - expected) <= 2 + 0.01 * expected


def _check_rate(track: Track, clip_seconds: float | None) -> None:
    if track.clip_seconds and not math.isclose(track.clip_seconds, clip_seconds or 0, rel_tol=1e-3):
        wanted = f"clip_seconds is {clip_seconds:g}" if clip_seconds else "other files record no rate"
        raise InputError(f"{track.place}: the file records {track.clip_seconds:g} s a row, but {wanted}")
