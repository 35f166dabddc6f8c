"""Which part of a model's reply is its answer: reasoning is not, and what it marks as the answer is."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

from tcjax.errors import InputError

FAILED, CUT_OFF = "[failed]", "[cut off]"
"""They open the text that stands for a reply which never came, or which met the token limit."""

_REASONING = "think|thinking|thoughts?|reason|reasoning|reflection|analysis|scratchpad"
_REASONING_TAG = re.compile(
    rf"[<\[◁]\s*(?P<closes>/)?\s*(?:\w+:)?(?:{_REASONING})\s*[>\]▷]|<\|(?:begin|(?P<ends>end))_of_thought\|>"
    r"|<\|channel\|?>\s*(?:thought|analysis)|(?P<leaves><channel\|>|<\|channel\|>final(?:<\|message\|>)?)",
    re.IGNORECASE,
)
_ANSWER_TAG = re.compile(r"<\s*(?:final_)?answer\s*>|<\|begin_of_(?:solution|box)\|>|\\boxed\{")
_ANSWER_END = re.compile(r"<\s*/\s*(?:final_)?answer\s*>|<\|end_of_(?:solution|box)\|>")
_LAST_TWO_NUMBERS = re.compile(r"(?<![\d.])(\d+)(\.\d*)?[^\d.]{1,20}(\d+)(\.\d*)?$")

_DATA_OPENING = re.compile(r"""\{\s*["']|\[\s*(?:\[\s*)*["'{]|\[\s*\[""")
_ATTEMPTS = 10  # each may read to the end of the reply


class NoReply(InputError):
    """A model gave no reply to this prompt, but may to others."""


def final_answer(reply: str) -> str:
    """The reply in lower case without its reasoning, or its last `<answer>`. Blank if it was cut off."""
    if reply.startswith((FAILED, CUT_OFF)):
        return ""
    kept, rest, thinking = _parts(reply.lower())
    if thinking and not any(end.end() == len(rest.rstrip()) for end in _ANSWER_END.finditer(rest)):
        rest = ""
    if tags := list(_ANSWER_TAG.finditer(text := " ".join([*kept, rest]))):
        answer = text[tags[-1].end() :]
        if tags[-1][0].endswith("{"):
            answer = re.sub(r"\\(?:text|mathrm)\{([^{}]*)\}", r"\1", answer).replace("}", "</answer>", 1)
        answer, *closed = _ANSWER_END.split(answer, maxsplit=1)
        return answer if closed or not _ends_midway(answer) else ""
    return "" if thinking else text


def without_reasoning(reply: str) -> str:
    kept, rest, thinking = _parts(reply)
    return " ".join(kept if thinking else [*kept, rest])


def _parts(reply: str) -> tuple[list[str], str, bool]:
    """The text between the reasoning, the text after its last tag, and whether that is reasoning still."""
    kept: list[str] = []
    position, thinking = 0, False
    for tag in _REASONING_TAG.finditer(reply):
        closes = bool(tag["closes"] or tag["ends"] or tag["leaves"])
        if closes and not thinking:  # a closing tag alone ends reasoning that the prompt began
            kept.clear()
        elif not thinking:
            kept.append(reply[position : tag.start()])
        position, thinking = tag.end(), not closes
    return kept, reply[position:], thinking


def embedded_data(text: str) -> tuple[list[Any], str]:
    """The JSON values in a text, Python's spelling included, and the text without them."""
    values: list[Any] = []
    position = 0
    for _ in range(_ATTEMPTS):
        if not (opening := _DATA_OPENING.search(text, position)):
            break
        position = opening.start()
        if found := _value_at(text, position):
            values.append(found[0])
            text = f"{text[:position]} ; {text[found[1] :]}"
        position += 1
    return values, text


def _value_at(text: str, start: int) -> tuple[Any, int] | None:
    with contextlib.suppress(ValueError, RecursionError):
        return json.JSONDecoder(strict=False).raw_decode(text, start)
    end = text.rfind("}" if text[start] == "{" else "]") + 1
    with (
        contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.literal_eval(text[start:end]), end
    return None


def _ends_midway(answer: str) -> bool:
    """Whether the last number seems to lack digits, as in `6.00 to 1`."""
    if not (found := _LAST_TWO_NUMBERS.search(answer[-60:])):
        return False
    start, decimals, end, last_decimals = found.groups("")
    return int(end) < int(start) or len(last_decimals) < len(decimals)
