"""Videos that the annotations define as a stretch of a longer file, as TVGBench and Time-R1 do."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from tcjax.errors import InputError
from tcjax.io.digests import digest, file_digest
from tcjax.runtime import cache_folder
from tcjax.timeline import Span, Video

_SLACK_SECONDS = 2.0

_Source = TypeVar("_Source")


def with_cuts(source: _Source, cuts: Mapping[str, tuple[str, Span]]) -> _Source:
    """`source`, which is `Features` or a folder of videos, asked by the ids of the cuts."""
    return cast(_Source, _Cut(source, cuts)) if cuts else source


class _Cut:
    """A file that has the cut's own id, or that lasts only as long as the cut, is taken to be cut already."""

    def __init__(self, source: Any, cuts: Mapping[str, tuple[str, Span]]) -> None:
        self._source = source
        self._cuts = {name: cut for name, cut in cuts.items() if name == cut[0] or source.missing([name])}

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_source"), name)

    def missing(self, video_ids: Iterable[str]) -> list[str]:
        return [video for video in dict.fromkeys(video_ids) if self._source.missing(self._files([video]))]

    def require(self, video_ids: Iterable[str]) -> None:
        self._source.require(self._files(video_ids))

    def fingerprint(self, video_ids: Iterable[str]) -> str:
        return self._source.fingerprint(self._files(video_ids))

    def state(self, video_ids: Iterable[str]) -> str:
        return digest(self._cuts, self._source.state(self._files(video_ids)))

    def video_and_sets(self, video_id: str, duration: float | None) -> tuple[Video, list[Any]]:
        return (video := self.video(video_id, duration)), [video.features]

    def video(self, video_id: str, duration: float | None = None) -> Video:
        if video_id not in self._cuts:
            return self._source.video(video_id, duration)
        file, (start, end) = self._cuts[video_id]
        whole = self._source.video(file)
        if whole.duration <= (duration or 0) + min(start / 2, _SLACK_SECONDS):
            return dataclasses.replace(whole, id=video_id)
        if start >= whole.duration:
            raise InputError(f"video {file!r} lasts {whole.duration:g} s, and has no cut from {start:g} s")
        return dataclasses.replace(_stretch(whole, Span(start, min(end, whole.duration))), id=video_id)

    def _files(self, video_ids: Iterable[str]) -> list[str]:
        return [self._cuts[video][0] if video in self._cuts else video for video in video_ids]


def _stretch(video: Video, span: Span) -> Video:
    if video.features is not None:
        seconds = video.row_seconds
        rows = (span.start / seconds + np.arange(0.5, math.ceil(span.length / seconds))).astype(int)
        features = video.features[rows.clip(max=len(video.features) - 1)]
        return Video(video.id, span.length, features, seconds, encoder=video.encoder)
    from tcjax.media.excerpts import write_excerpt

    assert video.path is not None
    if not (path := cache_folder() / "cuts" / f"{digest(file_digest(video.path), span)}.mp4").is_file():
        write_excerpt(video.path, span, path)
    return Video(video.id, span.length, path=path)
