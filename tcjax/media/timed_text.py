"""Text with times: SRT and WebVTT in and out, and chapter lists out.

pysubs2 would fold a cue with damaged times into its neighbour, and read a user's braces as styling.
"""

import html
import itertools
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tcjax.errors import InputError
from tcjax.io import fields, files
from tcjax.io.fields import at, quote
from tcjax.timeline.clock import CLOCK, format_clock

SUBTITLE_SUFFIXES = (".srt", ".vtt")

_logger = logging.getLogger(__name__)

_TIMING = re.compile(rf"({CLOCK})\s*-->\s*({CLOCK})(?:\s.*)?")
_MEANT_AS_TIMING = re.compile(r"-?\d+:\d\S*\s*[-–—]+\s?>|.*-->\s*\d+:\d")
_WEBVTT_NON_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
_MARKUP = re.compile(
    r"</?(?:[ibusc]|ruby|rt|v|lang|font)(?:\.[\w.-]+)?>|<(?:v|lang)[ .][^<>]*>|<font [^<>]*>"
    r"|<\d[\d:.]+>"  # the time of a word
    r"|\{\\[^{}]*\}",  # a position, borrowed from SubStation
    re.IGNORECASE,
)
# How our files of moments end, so that they are not taken for speech. SRT has no comments, only white space.
MOMENTS_MARKS = {"vtt": "NOTE Moments found by tcjax\n", "srt": " \t \n"}
_JOINER = "\u2060"  # invisible; SRT has no escapes, so this is what keeps a player from seeing a tag


class Cue(NamedTuple):
    """A piece of text and the seconds in which it holds."""

    start: float
    end: float
    text: str


def read_cues(path: str | Path, *, may_be_damaged: bool = False) -> list[Cue]:
    """The cues of an SRT or WebVTT file in its order, each on one line and without styling.

    Where each cue repeats the line before, as in automatic captions, a line is kept where it first appears.

    Args:
        may_be_damaged: A cue with bad times is left out and reported, instead of being an error.
    """
    content = files.decoded(files.read_bytes(Path(path)), Path(path), may_be_damaged=may_be_damaged)
    lines = [line.strip(" \t\ufeff") for line in re.split(r"\r*\n|\r", content)]
    with at(path):
        found = list(_cues(lines, is_webvtt=content.lstrip().startswith("WEBVTT")))
        cues = [cue for cue in found if isinstance(cue, Cue)]
        faults = [fault for fault in found if isinstance(fault, InputError)]
        if faults and not (may_be_damaged and cues):
            raise faults[0]
        if not (worded := [cue for cue in cues if cue.text]):
            raise InputError("no cues with text; expected SRT or WebVTT")
    if faults:
        _logger.warning("%s: %s; damaged cues, left out: %d of %d", path, faults[0], len(faults), len(found))
    if len(worded) < len(cues):
        _logger.warning("%s: cues without text, left out: %d", path, len(cues) - len(worded))
    return [cue._replace(text=_one_line(cue.text)) for cue in _unrolled(worded)]


def srt(cues: Iterable[Cue]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[<{\\](?=\S)|--(?=>)", rf"\g<0>{_JOINER}", text)

    return "".join(f"{count}\n{block}" for count, block in enumerate(_blocks(cues, ",", escape), 1))


def webvtt(cues: Iterable[Cue]) -> str:
    def escape(text: str) -> str:
        return html.escape(text, quote=False).replace("{\\", f"{{{_JOINER}\\")

    return "WEBVTT\n\n" + "".join(_blocks(cues, ".", escape))


def holds_moments(path: Path) -> bool:
    """It reads only the file's end, since a search asks this of every video's subtitles."""
    with files.file_errors(path), path.open("rb") as file:
        file.seek(max(path.stat().st_size - 64, 0))
        ending = re.sub(r"\r\n?", "\n", file.read().decode(errors="replace"))
    return ending.rpartition("\n\n")[2] in MOMENTS_MARKS.values()


def chapters(cues: Iterable[Cue]) -> str:
    """Lines such as `1:05 Whisk the eggs`. Video sites want the first at 0:00, so one is added if need be."""
    seconds = itertools.groupby(_in_order(cues), key=lambda cue: int(cue.start))
    marks = [(start, "; ".join(dict.fromkeys(_one_line(cue.text) for cue in own))) for start, own in seconds]
    if marks and marks[0][0] > 0:
        marks.insert(0, (0, "Start"))
    return "".join(f"{format_clock(start, 0)} {title}\n" for start, title in marks)


def _cues(lines: Sequence[str], *, is_webvtt: bool) -> Iterator[Cue | InputError]:
    """Timing lines divide the file, as people leave out the blank lines between cues and add others."""
    lines = list(_without_notes(lines)) if is_webvtt else lines
    timings = [n for n, line in enumerate(lines) if _TIMING.fullmatch(line) or _MEANT_AS_TIMING.match(line)]
    if timings and not is_webvtt:
        for number, line in enumerate(lines[: timings[0]], 1):
            if line and not line.isdecimal():
                yield InputError(f"line {number}: expected a cue's number or times, found {quote(line)}")
                break
    for first, after in zip(timings, [*timings[1:], None], strict=False):
        body = list(lines[first + 1 : after])
        if after and body and _is_label(body, is_webvtt):
            body.pop()
        try:
            with at(f"line {first + 1}"):
                (start, end), text = _times(lines[first]), _MARKUP.sub("", fields.text("\n".join(body)))
        except InputError as fault:
            yield fault
        else:
            shown = (html.unescape(text) if is_webvtt else text).replace(_JOINER, "")
            yield Cue(start, end, "\n".join(filter(None, map(_one_line, shown.split("\n")))))


def _without_notes(lines: Sequence[str]) -> Iterator[str]:
    """WebVTT's other blocks become blank. One runs to a blank line, or to a cue's times."""
    in_note = False
    for before, line in itertools.pairwise(["", *lines]):
        if in_note:
            in_note = bool(line) and not _TIMING.fullmatch(line)
        else:
            in_note = not before and bool(_WEBVTT_NON_CUE.match(line))
        yield "" if in_note else line


def _unrolled(cues: Sequence[Cue]) -> list[Cue]:
    """Takes out the lines that scroll up from the cue before, if most cues repeat some."""
    lines = [cue.text.split("\n") for cue in cues]
    repeated = [
        max(count for count in range(min(len(new), 4) + 1) if not count or old[-count:] == new[:count])
        for old, new in itertools.pairwise(lines)
    ]
    scrolls = any(0 < count < len(new) for count, new in zip(repeated, lines[1:], strict=True))
    if not scrolls or 2 * sum(map(bool, repeated)) <= len(repeated):
        return list(cues)
    fresh = ("\n".join(own[count:]) for own, count in zip(lines, [0, *repeated], strict=True))
    return [cue._replace(text=text) for cue, text in zip(cues, fresh, strict=True) if text]


def _is_label(body: Sequence[str], is_webvtt: bool) -> bool:
    """Whether the line before a timing line is the next cue's number or name."""
    return body[-1].isdecimal() or (is_webvtt and len(body) > 1 and not body[-2])


def _times(line: str) -> tuple[float, float]:
    if not (found := _TIMING.fullmatch(line)):
        raise InputError(f"expected times such as 00:01:05,000 --> 00:01:08,500, found {quote(line)}")
    start, end = map(fields.seconds, found.groups())
    if end < start:
        raise InputError(f"the cue ends at {end:g} s, before it starts at {start:g} s")
    return start, end


def _blocks(cues: Iterable[Cue], point: str, escape: Callable[[str], str]) -> Iterator[str]:
    for cue in _in_order(cues):
        start, end = (format_clock(time, 3, full=True).replace(".", point) for time in (cue.start, cue.end))
        yield f"{start} --> {end}\n{escape(_one_line(cue.text))}\n\n"


def _in_order(cues: Iterable[Cue]) -> list[Cue]:
    ordered = sorted(cues, key=lambda cue: cue.start)
    if wrong := [cue for cue in ordered if not 0 <= cue.start <= cue.end]:
        raise ValueError(f"a cue needs 0 <= start <= end: {wrong[0]}")
    return ordered


def _one_line(text: str) -> str:
    """Line breaks and control characters become spaces: a blank line would end a cue."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", unicodedata.normalize("NFC", text)).split())
