"""Finds what is said in a video: in a subtitle file beside it, or else in a subtitle track."""

import functools
import json
import locale
import re
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from tcjax.io.digests import FileState, file_state, remembered
from tcjax.io.fields import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from tcjax.io.files import file_errors
from tcjax.media.timed_text import SUBTITLE_SUFFIXES, Cue, holds_moments, read_cues

# A language, or "sdh" and the like.
_TAG = re.compile(r"[a-z]{2,3}(?:[-_]\w{2,4}){0,2}|forced|default|foreign")
_ENGLISH = re.compile(r"(?:en|eng|english)\b")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_READINGS = 5  # numbers in nearly every cue, which make it a camera's log


def file_beside(video: Path) -> Path | None:
    """`NAME.srt` or `NAME.vtt`, or one with tags such as `NAME.en.sdh.srt`. English is preferred."""
    found = _subtitle_files(video.parent, file_state(video.parent)).get(video.stem, [])
    return next((path for path in found if not holds_moments(path)), None)


@functools.lru_cache(maxsize=16)
def _subtitle_files(folder: Path, state: FileState) -> dict[str, list[Path]]:
    """A folder of many videos is listed once."""
    with file_errors(folder):
        paths = list(folder.iterdir())
    videos = {path.stem for path in paths if path.suffix.lower() in (*VIDEO_SUFFIXES, *FEATURE_SUFFIXES)}
    return by_video((path for path in paths if path.suffix.lower() in SUBTITLE_SUFFIXES), videos)


def by_video(subtitles: Iterable[Path], videos: Container[str]) -> dict[str, list[Path]]:
    """Subtitle files by the name of their video, the best first.

    Tags come off a name until one of `videos` is left. If none is, those from the first language on do.
    """
    ranked = []
    for path in subtitles:
        name, tags = path.stem, list[str]()
        while name not in videos and _is_tag((tag := Path(name).suffix[1:]).lower()):
            name, tags = Path(name).stem, [tag, *tags]
        while name not in videos and tags and not _is_language(tags[0].lower()):
            name += f".{tags.pop(0)}"
        tags = [tag.lower() for tag in tags]
        is_other_language = bool(tags) and not any(map(_ENGLISH.match, tags))
        ranked.append(("forced" in tags, is_other_language, len(tags), path, name))
    found: dict[str, list[Path]] = {}
    for *_, path, name in sorted(ranked):
        found.setdefault(name, []).append(path)
    return found


def _is_language(tag: str) -> bool:
    return len(re.split("[-_]", tag)[0]) == 2 or bool(_ENGLISH.match(tag)) or tag in locale.locale_alias


def _is_tag(word: str) -> bool:
    return bool(_TAG.fullmatch(word)) or word in locale.locale_alias or f".{word}" in VIDEO_SUFFIXES


def find_cues(video: Path) -> tuple[list[Cue], Path]:
    """What is said, and its file. Subtitles that are pictures, or a camera's log, say nothing."""
    if (beside := file_beside(video)) and _is_speech(cues := read_cues(beside, may_be_damaged=True)):
        return cues, beside
    stored = json.loads(remembered("cues", video, lambda: json.dumps(_track_cues(video))))
    return cues if _is_speech(cues := [Cue(*cue) for cue in stored]) else [], video


def _is_speech(cues: Sequence[Cue]) -> bool:
    return sum(len(_NUMBER.findall(cue.text)) >= _READINGS for cue in cues) < max(0.9 * len(cues), 2)


def _track_cues(video: Path) -> list[Cue]:
    from av.stream import Disposition

    from tcjax.media.video_index import opened, read_index

    with opened(video) as container:
        tracks = [
            s for s in container.streams.subtitles if s.codec_context and s.codec_context.codec.text_sub
        ]
        if not tracks:
            return []
        track = min(
            tracks,
            key=lambda s: (
                bool(s.disposition & Disposition.forced),  # these hold only a few lines
                not s.disposition & Disposition.default,
                s.language not in ("en", "eng"),
            ),
        )
        cues, origin = [], read_index(video).origin
        for packet in container.demux(track):
            if packet.pts is None or not packet.size:
                continue
            lines = b" ".join(getattr(line, "dialogue", b"") for line in packet.decode())
            if text := " ".join(lines.decode(errors="replace").split()):
                start = float(packet.pts * packet.time_base) - origin
                cues.append(Cue(start, start + float((packet.duration or 0) * packet.time_base), text))
    return cues
