"""An ordered list of steps, from a file or from a paragraph."""

import re
from pathlib import Path

from tcjax.data import fields, files, timed_text
from tcjax.errors import InputError

MAX_STEPS = 2000

_MARKER = re.compile(r"^(?:[-*+•–](?:\s+\[[ x]\])?|\(?\d{1,4}[.)]|step\s+\d{1,4}\s*[:.)])(?:\s+|$)", re.I)
_ABBREVIATION = (
    r"(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs|oz|lb)\.)(?<!\b(?:Mrs|e\.g|i\.e|tsp|min)\.)(?<!\btbsp\.)"
)
_SENTENCE_END = re.compile(rf"(?<=[.!?]){_ABBREVIATION}\s+|(?<=[。！？])")


def read_steps(path: Path) -> list[str]:
    """One step a line, without list markers; or a JSON list of them; or the cues of a subtitle file."""
    if path.suffix.lower() in timed_text.SUBTITLE_SUFFIXES:
        steps = [cue.text for cue in timed_text.read_cues(path)]
    else:
        content = files.read_text(path)
        with fields.at(path):
            is_json = path.suffix.lower() == ".json" or files.is_json(content)
            steps = _from_json(content) if is_json else _from_lines(content)
    if not 0 < len(steps) <= MAX_STEPS:
        raise InputError(f"{path}: expected from 1 to {MAX_STEPS:,} steps, found {len(steps):,}")
    return steps


def split_sentences(paragraph: str) -> list[str]:
    """A line break ends a sentence, as does a full stop that does not belong to a common abbreviation."""
    parts = (part.strip() for line in _from_lines(paragraph) for part in _SENTENCE_END.split(line))
    return [sentence for part in parts if (sentence := _MARKER.sub("", part))]


def _from_lines(content: str) -> list[str]:
    steps = []
    for number, line in enumerate(content.splitlines(), 1):
        with fields.at(f"line {number}"):
            if "\0" in line:
                raise InputError("not text")
            if line := line.strip():
                if not any(map(str.isalnum, step := _MARKER.sub("", line))):
                    raise InputError(f"expected words, found {fields.quote(line)}")
                steps.append(fields.words(step))
    return steps


def _from_json(content: str) -> list[str]:
    steps = []
    for place, value in files.json_records(content):
        with fields.at(place):
            steps.append(fields.words(value))
    return steps
