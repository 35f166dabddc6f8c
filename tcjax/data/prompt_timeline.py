"""A timeline of prompts: what a generated video should show, and when."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from tcjax.errors import InputError
from tcjax.io import fields, files
from tcjax.io.fields import at, list_of, optional, quote, required, some
from tcjax.media import timed_text
from tcjax.timeline import Span

_VERSION = 1
_MAX_CHARACTERS = 1_000_000


class Prompt(NamedTuple):
    """Text, and the seconds in which it should happen. Without them it gets an even share of the video."""

    text: str
    span: Span | None = None


@dataclasses.dataclass(frozen=True)
class PromptTimeline:
    """Prompts, all with times or all without. They may overlap or leave gaps.

    Attributes:
        prompts: In any order if they have times.
        global_prompt: What holds throughout, such as the subject, the place and the style.
        negative: What guidance steers away from. By default the model's own.
        duration: In seconds. By default the last prompt's end or, with no times, the model's usual length.
    """

    prompts: tuple[Prompt, ...]
    global_prompt: str = ""
    negative: str | None = None
    duration: float | None = None

    def __post_init__(self) -> None:
        if not self.prompts:
            raise InputError("there are no prompts")
        with at("duration"):
            fields.positive(1 if self.duration is None else self.duration)
        for index, prompt in enumerate(self.prompts):
            with at(self.place(index)):
                fields.words(prompt.text)
                if (prompt.span is None) != (self.prompts[0].span is None):
                    raise InputError("give a start and an end to every prompt, or to none")
                if prompt.span is not None:
                    self._check(*map(fields.number, prompt.span))

    def _check(self, start: float, end: float) -> None:
        if start < 0:
            raise InputError(f"it starts at {start:g} s, before the video does")
        if end <= start:
            raise InputError(f"it runs from {start:g} s to {end:g} s, but must end after it starts")
        if self.duration is not None and end > self.duration:
            raise InputError(f"it ends at {end:g} s, but the video lasts {self.duration:g} s")

    def place(self, index: int) -> str:
        """A prompt, as a message names it."""
        return f"prompt {index + 1} ({quote(self.prompts[index].text)})"


def read_timeline(path: str | Path) -> PromptTimeline:
    """Reads TOML, JSON, SRT or WebVTT, or a `.txt` file with one prompt on each line.

    Examples:
        >>> _ = Path("story.json").write_text('[{"start": 0, "end": "0:02", "text": "a cat sits"}]')
        >>> read_timeline("story.json").prompts
        (Prompt(text='a cat sits', span=Span(start=0.0, end=2.0)),)
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix in timed_text.SUBTITLE_SUFFIXES:
        cues = timed_text.read_cues(path)
        with at(path):
            return PromptTimeline(tuple(Prompt(cue.text, Span(cue.start, cue.end)) for cue in cues))
    if suffix not in (".toml", ".json", ".txt"):
        raise InputError(f"{path}: a timeline's name must end in .toml, .json, .srt, .vtt or .txt")
    with files.reading(path) as content:
        if len(content) > _MAX_CHARACTERS:
            raise InputError(f"{len(content):,} characters are over the limit of {_MAX_CHARACTERS:,}")
        if suffix == ".txt":
            return parse_timeline([line for line in content.splitlines() if line.strip()])
        if suffix == ".toml":
            return parse_timeline(files.toml_record(content))
        values = [value for _, value in files.json_values(content)]
        return parse_timeline(values[0] if len(values) == 1 else values)


def parse_timeline(value: Any) -> PromptTimeline:
    """From what a TOML or JSON file holds: a table with `prompts`, or just that list."""
    entry = {"prompts": value} if isinstance(value, list) else fields.record(value)
    _check_keys(entry, "prompts", "global", "negative", "duration", "version")
    files.check_version({"version": _VERSION} | entry, "version", _VERSION)
    return PromptTimeline(
        required(entry, "prompts", list_of(_prompt)),
        global_prompt=optional(entry, "global", fields.text) or "",
        negative=optional(entry, "negative", fields.text),
        duration=optional(entry, "duration", fields.positive),
    )


def _prompt(value: Any) -> Prompt:
    entry = {"text": value} if isinstance(value, str) else fields.record(value)
    _check_keys(entry, "start", "end", "text")
    text = required(entry, "text", fields.words)
    if len(entry) == 1:
        return Prompt(text)
    return Prompt(
        text, Span(required(entry, "start", fields.seconds), required(entry, "end", fields.seconds))
    )


def _check_keys(entry: fields.Record, *known: str) -> None:
    if unknown := [key for key in entry if key not in known]:
        raise InputError(f"{some(unknown)} has no meaning here; the keys are {', '.join(known)}")
