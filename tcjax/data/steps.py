"""An ordered list of steps, from a file or from a paragraph."""

import functools
import itertools
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tcjax.errors import InputError
from tcjax.io import fields, files
from tcjax.media import timed_text
from tcjax.timeline.clock import CLOCK

MAX_STEPS = 2000

_logger = logging.getLogger(__name__)

_MARKER = re.compile(
    r"^(?:(?:[-*+–—](?:\s+\[[ x]\])?(?:\s+|$)|-(?=[^\W\d])"
    r"|[•·◦▪▫■□●○‣⁃➢➤►✓✔☐\uf000-\uf0ff]\s*"  # Word's bullets are private characters
    r"|(?:[o§Øü]|[a-z]\.|[ivx]+\.)\t\s*|\(?[a-z]\)\s+|#\d{1,4}[.:)]?\s+"
    r"|(?:\(?\d{1,4}[.)]|step\s+\d{1,4}\s*[-–:.)])(?:\s+|$|(?=[^\W\d]))"
    rf"|[\[(]?{CLOCK}(?:\s*[-–—]\s*{CLOCK})?[\])]?(?:\s*[-–—:|])?\s+))+",
    re.IGNORECASE,
)
_HEADING = re.compile(r"#{1,6}(?:\s.*)?|.*[:：]|(?:step|part)\s+\d{1,4}", re.IGNORECASE)
_RULE = re.compile(r"([-=_*~—])(?: ?\1){2,}|=*")
_EMPHASIS = re.compile(r"(\*\*|__|`)(?=\S)(.{1,1000}?)\1")
# Where the segmenter cuts too readily: after "p.m.", and after the unit in "2 tbsp. butter".
_GOES_ON = re.compile(r"(?:\b[^\W\d]\.){2,}\n.|[\d¼-¾] ?[^\W\d]{1,4}\.\n[a-z]")


class _Line(NamedTuple):
    number: int
    indent: int
    text: str

    @property
    def step(self) -> str:
        return _MARKER.sub("", self.text)


def read_steps(path: Path) -> list[str]:
    """One step a line, without headings or markers; or a JSON list of them; or a subtitle file's cues."""
    if path.suffix.lower() in timed_text.SUBTITLE_SUFFIXES:
        steps = [cue.text for cue in timed_text.read_cues(path)]
    else:
        with files.reading(path) as content:
            is_json = path.suffix.lower() == ".json" or files.is_json(content)
            steps = _from_json(content) if is_json else _from_lines(content)
    if not 0 < len(steps) <= MAX_STEPS:
        raise InputError(f"{path}: expected from 1 to {MAX_STEPS:,} steps, found {len(steps):,}")
    return steps


def split_sentences(paragraph: str) -> list[str]:
    """A line break ends a sentence, as does a full stop that does not belong to an abbreviation."""
    sentences: list[str] = []
    for line in _from_lines(paragraph):
        may_divide = re.search("[.!?。！？].", line)
        parts = [part.strip() for part in _segmenter().segment(line)] if may_divide else []
        if "".join("".join(parts).split()) != "".join(line.split()):  # the segmenter drops some symbols
            parts = [line]
        for before, part in itertools.pairwise(["", *parts]):
            if _GOES_ON.search(f"{before}\n{part}"):
                sentences[-1] += f" {part}"
            else:
                sentences.append(part)
    return [sentence for part in sentences if (sentence := _MARKER.sub("", part))]


@functools.cache
def _segmenter() -> Any:
    import pysbd

    return pysbd.Segmenter(clean=False)


def _from_lines(content: str) -> list[str]:
    """Plain lines that are indented under a step continue it, unless they are a list under a heading."""
    lines = []
    for number, raw in enumerate(content.splitlines(), 1):
        if "\0" in raw:
            raise InputError(f"line {number}: not text")
        indent = len(wide := raw.expandtabs()) - len(wide.lstrip())
        text = raw.strip()
        lines.append(_Line(number, indent, text if _RULE.fullmatch(text) else _EMPHASIS.sub(r"\2", text)))
    steps: list[str] = []
    last = None
    for index, line in enumerate(lines):
        with fields.at(f"line {line.number}"):
            if _RULE.fullmatch(line.text):
                last = None
            elif last and line.indent > last.indent and line.step == line.text:
                steps[-1] = fields.words(f"{steps[-1]} {line.step}")
            elif len(lines) > 1 and _is_heading(line, lines[index + 1 : index + 3]):
                _logger.info("Line %d is a heading, not a step: %s", line.number, fields.quote(line.text))
                last = None
            elif not any(map(str.isalnum, line.step)):
                raise InputError(f"expected words, found {fields.quote(line.text)}")
            else:
                steps.append(fields.words(line.step))
                last = line
    return steps


def _is_heading(line: _Line, following: Sequence[_Line]) -> bool:
    """By its form, by the line under it, or because two indented lines follow that do not go on with it."""
    if line.step and line.step != line.text:
        return False
    under = list(itertools.takewhile(lambda other: other.text and other.indent > line.indent, following))
    is_list = len(under) == 2 and not (len(line.text.split()) > 3 and under[0].text[0].islower())
    is_underlined = any(set(other.text) == {"="} for other in following[:1])
    return is_list or is_underlined or bool(_HEADING.fullmatch(line.text))


def _from_json(content: str) -> list[str]:
    steps = []
    for place, value in files.json_records(content):
        with fields.at(place):
            steps.append(fields.words(value))
    return steps
