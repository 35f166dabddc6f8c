"""Gathers each video's timed text from subtitle and caption files, and lays it over the video's clips."""

import dataclasses
import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from tcjax.data.features.captions import read_captions
from tcjax.errors import InputError
from tcjax.io.digests import digest
from tcjax.io.fields import at, quote, some
from tcjax.media import listing
from tcjax.media.timed_text import Cue, read_cues
from tcjax.media.video_index import read_index
from tcjax.timeline.clips import clip_edges

_logger = logging.getLogger(__name__)

_LANGUAGE = re.compile(r"(.+)\.([a-z]{2,3})(?:[-_][A-Za-z]{2,4})?")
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
            first, last = (
                np.searchsorted(self.edges[1:], start, "right"),
                np.searchsorted(self.edges[:-1], end),
            )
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
    files: dict[str, list[Path]] = {video: [] for video in videos}
    known = videos.keys() | durations.keys()
    for path in subtitles:
        files.setdefault(_video_of(path, known), []).append(path)
    transcripts = {}
    for video, paths in files.items():
        try:
            if len(paths) > 1:
                raise InputError(f"{', '.join(map(str, paths))}: all are for {quote(video)}; give one")
            cues = read_cues(paths[0], may_be_damaged=True) if paths else []
            duration = (
                read_index(listing.only(videos[video])).duration if video in videos else durations.get(video)
            )
            with at((paths or videos[video])[0]):
                edges = clip_edges(duration or _last_end(cues), clip_seconds)
            transcripts[video] = Transcript(cues, edges, duration)
        except InputError as error:
            report(error)
    for note, names in _notes(transcripts):
        if names:
            _logger.warning("%s: %s", note, some(names, 3))
    return transcripts


def _last_end(cues: Sequence[Cue]) -> float:
    if (last := max(cues, key=lambda cue: cue.end)).end > _LONGEST_UNSTATED:
        raise InputError(
            f"the cue {quote(last.text)} ends after {last.end / 3600:.1f} hours; "
            "correct it, or give the video or its --durations"
        )
    return last.end + _INSTANT_SECONDS


def _video_of(path: Path, known: Collection[str]) -> str:
    """The id in `ID.srt` or `ID.en.srt`."""
    name = listing.file_id(path)
    if (
        name not in known
        and (tagged := _LANGUAGE.fullmatch(name))
        and (tagged[1] in known or len(tagged[2]) == 2)
    ):
        return tagged[1]
    return name


def _notes(transcripts: Mapping[str, Transcript]) -> Iterator[tuple[str, list[str]]]:
    tests: dict[str, Callable[[Transcript], bool]] = {
        "without subtitles, so all rows are zeros": lambda t: not t.cues,
        "without a video or --durations, so the rows end at the last cue": lambda t: t.duration is None,
        "with cues after the video's end, which are left out": lambda t: any(
            cue.start >= t.edges[-1] for cue in t.cues
        ),
    }
    for note, test in tests.items():
        yield note, [video for video, transcript in transcripts.items() if test(transcript)]
