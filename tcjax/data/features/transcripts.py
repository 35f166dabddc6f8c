"""Gathers each video's timed text from subtitle and caption files, and lays it over the video's clips."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from tcjax.data.features.captions import read_captions
from tcjax.errors import InputError
from tcjax.io.digests import digest
from tcjax.io.fields import at, quote, some, video_id
from tcjax.media import listing
from tcjax.media.subtitles import by_video
from tcjax.media.timed_text import Cue, holds_moments, read_cues
from tcjax.media.video_index import read_index
from tcjax.timeline.clips import clip_edges

_logger = logging.getLogger(__name__)

_INSTANT_SECONDS = 1e-3
# In seconds. A later cue is more likely a slip, or an editor's mark for "until the end".
_LONGEST_UNSTATED = 6 * 3600


@dataclasses.dataclass(frozen=True, eq=False)
class Transcript:
    """A video's cues, the times between its clips, and its duration if that is known."""

    cues: Sequence[Cue]
    edges: Float[np.ndarray, " edges"]
    duration: float | None = None

    @property
    def fingerprint(self) -> str:
        return digest(list(map(tuple, self.cues)), len(self.edges), self.duration)

    def rows(
        self, vectors: Mapping[str, Float[np.ndarray, " width"]], width: int
    ) -> Float[np.ndarray, "clips width"]:
        """The vectors of each clip's cues, weighted by their time in it, at unit length; else zeros."""
        rows = np.zeros((len(self.edges) - 1, width), np.float32)
        for start, end, text in self.cues:
            end = max(end, start + _INSTANT_SECONDS)
            first = np.searchsorted(self.edges[1:], start, "right")
            last = np.searchsorted(self.edges[:-1], end)
            seconds = np.diff(self.edges[first : last + 1].clip(start, end)).round(6)
            rows[first:last] += np.outer(seconds, vectors[text])
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return np.divide(rows, lengths, out=rows, where=lengths > 0)


def from_captions(paths: Sequence[Path], clip_seconds: float | None) -> dict[str, Transcript]:
    """One clip for each caption."""
    transcripts = {}
    for path in paths:
        for video, captions in read_captions(path).items():
            if video in transcripts:
                raise InputError(f"{path}: the video {quote(video)} is also in an earlier file")
            edges = np.arange(len(captions) + 1.0) * (clip_seconds or 1)
            cues = map(Cue, edges.tolist(), edges[1:].tolist(), captions)
            transcripts[video] = Transcript([cue for cue in cues if cue.text], edges)
    return transcripts


def from_subtitles(
    subtitles: Sequence[Path],
    videos: Mapping[str, Sequence[Path]],
    durations: Mapping[str, float],
    clip_seconds: float,
    report: Callable[[InputError], None],
) -> dict[str, Transcript]:
    """Each lasts as long as its video, where the file or its duration is given. Faults go to `report`."""
    files = {video: list[Path]() for video in videos}
    known = {path.stem for paths in videos.values() for path in paths} | videos.keys() | durations.keys()
    for name, own in by_video(subtitles, known).items():
        files.setdefault(video_id(name), []).extend(own)
    transcripts = {}
    for video, found in files.items():
        try:
            paths = [path for path in found if not holds_moments(path)]
            if others := [path for path in paths[1:] if path.name == paths[0].name]:
                raise InputError(f"{paths[0]} and {others[0]} are both for {quote(video)}; give one")
            if passed := [path.name for path in found if path not in paths[:1]]:
                _logger.warning("%s: subtitles that are not read: %s", quote(video), some(passed))
            if not paths and video not in videos:
                continue
            cues = read_cues(paths[0], may_be_damaged=True) if paths else []
            duration = (
                read_index(listing.only(videos[video])).duration if video in videos else durations.get(video)
            )
            with at((paths or videos[video])[0]):
                edges = clip_edges(duration or _last_end(cues), clip_seconds)
            transcripts[video] = Transcript(cues, edges, duration)
        except InputError as error:
            report(error)
    notes: dict[str, Callable[[Transcript], bool]] = {
        "without subtitles, so all rows are zeros": lambda t: not t.cues,
        "without a video or --durations, so the rows end at the last cue": lambda t: t.duration is None,
        "with cues after the video's end, which are left out": lambda t: any(
            cue.start >= t.edges[-1] for cue in t.cues
        ),
    }
    for note, applies in notes.items():
        if names := [video for video, transcript in transcripts.items() if applies(transcript)]:
            _logger.warning("%s: %s", note, some(names, 3))
    return transcripts


def _last_end(cues: Sequence[Cue]) -> float:
    if (last := max(cues, key=lambda cue: cue.end)).end > _LONGEST_UNSTATED:
        raise InputError(
            f"the cue {quote(last.text)} ends after {last.end / 3600:.1f} hours; "
            "correct it, or give the video or its --durations"
        )
    return last.end + _INSTANT_SECONDS
