"""The words in which a model that reads text is asked."""

import dataclasses
import re
import string
import zlib
from typing import NamedTuple

from tcjax.errors import InputError
from tcjax.timeline.questions import EVENT, GROUNDING, ORDER, PART, EventQuestion, Question, SubQuestion

_FIELDS = {
    "grounding": {"sentence"},
    "present": {"sentence", "start", "end"},
    "absent": {"sentence", "start", "end"},
    "part": {"question", "start", "end"},
    "order": {"first", "relation", "second"},
}
_PRESENT = ("present", "occurring", "included", "happen")
_ABSENT = ("absent", "not present", "missing", "not happen")


def _wordings(template: str, states: tuple[str, ...]) -> tuple[str, ...]:
    openings = ("Does" if state.endswith("happen") else "Is" for state in states)
    return tuple(template.replace("Is", next(openings), 1).replace("{state}", state) for state in states)


class Prompt(NamedTuple):
    """`places` gives the first character of each filled-in field, and the one after its last."""

    text: str
    places: dict[str, tuple[int, int]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prompts:
    """A template for each kind of question. Times get one decimal, unless written as in `{start:.0f}`.

    `{start!s}` keeps all of them.

    Attributes:
        present: H-Verify's affirmative wordings. Like CON's own code, the default has four of each polarity.
        absent: Its negated wordings.
        part: C-Verify's question about a span. In place of `{question}`, `{clause}` lacks its question mark.
    """

    grounding: str = GROUNDING
    present: tuple[str, ...] = _wordings(EVENT, _PRESENT)
    absent: tuple[str, ...] = _wordings(EVENT, _ABSENT)
    part: str = PART
    order: str = ORDER

    def __post_init__(self) -> None:
        for kind, wanted in _FIELDS.items():
            if not (templates := getattr(self, kind)):
                raise InputError(f"{kind!r} has no wording")
            for template in [templates] if isinstance(templates, str) else templates:
                if _fields(
                    template.replace("{clause}", "{question}") if kind == "part" else template
                ) != sorted(wanted):
                    names = ", ".join(f"{{{name}}}" for name in sorted(wanted))
                    raise InputError(
                        f"{kind!r} must hold {names} once each, with any other brace doubled: {template!r}"
                    )

    def to_ground(self, sentence: str) -> Prompt:
        return _filled(self.grounding, sentence=sentence)

    def to_verify(self, question: Question) -> Prompt:
        """Among several wordings, a question's is drawn from its sentence and span, so it is reproducible."""
        if isinstance(question, EventQuestion):
            wordings, (start, end) = self.absent if question.negated else self.present, question.span
            template = wordings[zlib.crc32(ascii(question.text).encode()) % len(wordings)]
            return _filled(template, sentence=question.sentence, start=start, end=end)
        if isinstance(question, SubQuestion):
            text, (start, end) = question.question, question.span
            return _filled(self.part, question=text, clause=text.replace("?", ""), start=start, end=end)
        return _filled(self.order, **vars(question))


def _fields(template: str) -> list[str] | None:
    """None if the braces do not pair up, or if there is any format but that of a time's decimals."""
    try:
        found = [part[1:] for part in string.Formatter().parse(template) if part[1] is not None]
    except ValueError:
        return None
    for name, style, conversion in found:
        form = f"!{conversion}" * bool(conversion) + (style or "")
        if form and not (name in ("start", "end") and re.fullmatch(r"!s|\.\df", form)):
            return None
    return sorted(str(name) for name, _, _ in found)


def _filled(template: str, **values: str | float) -> Prompt:
    text, places = "", {}
    for literal, name, style, conversion in string.Formatter().parse(template):
        text += literal
        if name:
            value = values[name]
            shown = (
                value
                if isinstance(value, str)
                else format(float(value), "" if conversion else style or ".1f")
            )
            places[name] = len(text), len(text := text + shown)
    return Prompt(text, places)


# The questions of CON's protocol (Jung et al., CVPR 2025), which published scores depend on word for word.
_CON_SPAN = "from {start!s} to {end!s} seconds in the video? Please answer with 'Yes' or 'No'."
_CON_EVENT = "Is the event '{sentence}' {state} " + _CON_SPAN
_CON_GROUNDING = {
    "con": "Please answer when the event '{sentence}' occurs in the video. The output format should be: "
    "'start - end seconds'. Please return its start time and end time.",
    "con-timechat": "Please find the visual event described by a sentence in the video, determining its "
    "starting and ending times. The format should be: 'The event happens in the start time - end time'. For "
    "example, The event 'person turn a light on' happens in the 24.3 - 30.4 seconds. Now I will give you the "
    "textual sentence: {sentence}. Please return its start time and end time.",
    "con-vtune": "Localize the visual content described by the given textual query '{sentence}' in the "
    "video, and output the start and end timestamps in seconds.",
}
PRESETS = {
    name: Prompts(
        grounding=grounding,
        present=_wordings(_CON_EVENT, _PRESENT),
        absent=_wordings(_CON_EVENT, _ABSENT),
        part="{clause} " + _CON_SPAN,
    )
    for name, grounding in _CON_GROUNDING.items()
}
