"""Spans and verdicts out of a model's own words. What is unclear gives None, never a guess."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from tcjax.timeline.spans import Span

_NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,2}(?:\.\d+)?|\d{1,9}(?:\.\d+|,\d\d?)?|\.\d+)(?!\d)"
_UNIT = r"(?:milliseconds?|ms|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)(?![a-z])"
_CLOCK = r"(?:\d{1,3}:)?\d{1,3}:[0-5]\d(?:[.,]\d+(?![\d:]))?(?![\d:])"
_AMOUNT = re.compile(rf"({_NUMBER})(?:st|nd|rd|th)?(?:[ -]?({_UNIT}))?")
_LARGER_UNIT = rf"{_NUMBER} ?(?=h|m(?!s|illi)){_UNIT}(?:,? | and )?(?={_NUMBER} ?{_UNIT})"
_TIME = re.compile(
    r"(?=[\d.])(?<![\w.])(?<!\d[:,])"
    rf"(?:(?P<clock>{_CLOCK})(?: ?{_UNIT})?|(?:{_LARGER_UNIT}){{0,2}}{_AMOUNT.pattern})"
)

_AS_ASKED = re.compile(r"(\d{1,9}(?:\.\d+)?) - (\d{1,9}(?:\.\d+)?) seconds\.?")
_RANGE = re.compile(
    r"(?:mark )?[,.]? ?"
    r"(?:[-‐‑–—−~→]+>?|(?:up |and (?:lasts|continues|goes on) )?(?:to|until|till|through|thru))"
    r"(?: (?:the|about|around|approximately|roughly|second))* ?(?:t ?=)?"
)
_FROM_THE_START = re.compile(r"from the (?:start|beginning)(?: of the video)?(?= to | until )")
_STARTS = re.compile(r"\b(?:start|beg[iau]n|from)[^.]{0,60}$")
_ENDS = re.compile(r"\b(?:end(?!l)|finish|stop|conclud|until)[^.]{0,60}$")
_LASTS = re.compile(r"\b(?:last(?:s|ing)(?: for)?|duration(?: of|:)?)(?: about)?$")
_NOT_A_START = re.compile(r"\bfor(?: about)?$|\d[-/]$")  # a length, or the rest of a date
_NUMBERED = re.compile(r"\b(?:frames?|steps?|persons?|clips?|scenes?|aged?)\W*$")
_OTHER_UNIT = re.compile(r"[%°/]|[-:]\d|percent|frame|degree")
_NOUN = re.compile(r"(?!(?:in|of|on|and|or|when|where|while|as|the|is)\b)[a-z]")
_ECHO = re.compile(  # a quotation that more words follow is the query, said back
    r"""(?<!\w)['"‘“](?!from |between |start|end)[a-z][^"“”]{0,400}?['"’”](?=,? [a-z])"""
)

_MARKUP = re.compile(r"</?[a-z]+>|[*_`<]|>(?<!->)")
_TIGHT_PAIR = re.compile(r"(?:^|[\[(])[\d.]+s?,(?=[\d.]+s?(?:$|[\]),]))")  # [5,9] is not 5.9

_VERDICT = re.compile(
    r"\b(?:(?P<yes>yes|yeah|yep)\b|(?:no|nope)"  # but not the "no" of "no one"
    r"(?= ?(?:[^\w\s-]|-\s|$)| (?:it|the|they|s?he|there|we|i|this|that|not|because)\b))"
)
_OTHER_VERDICT = re.compile(r"\W*(?:answer\W+)?(?:(?P<yes>true|correct)|false|incorrect) ?(?:[^\w\s]|$)")
_BOTH_VERDICTS = re.compile(r"\b(?:yes|no)\W{0,3}(?:or|and|nor|/)\W{0,3}(?:yes|no)\b")


class _Time(NamedTuple):
    seconds: float
    unit: float | None  # in seconds; None for a bare number
    start: int
    end: int


def parse_span(answer: str) -> Span | None:
    """The span that an answer gives, such as `1:05 - 1:20` or `starts at 12.5 s and ends at 20 s`.

    Of several, the first counts, but times with a unit go before bare numbers, and numbers within a quoted
    sentence are passed over. A reversed span is returned as it stands.
    """
    return next(iter(parse_spans(answer)), None)


def parse_spans(answer: str) -> list[Span]:
    """All of the most credible spans of an answer, in its order."""
    if asked := _AS_ASKED.fullmatch(answer):  # most answers, and many times faster than the general case
        return [Span(float(asked[1]), float(asked[2]))]
    found = list(_candidates(_plain(answer)))
    return [span for has_unit, span in found if has_unit] or [span for _, span in found]


def parse_verdict(answer: str) -> bool | None:
    """Yes or no: the word that the answer opens with, or else the only one of the two that it says."""
    text = _BOTH_VERDICTS.sub("either", _plain(answer.replace("\n", " ; ")))
    if other := _OTHER_VERDICT.match(text):
        return bool(other["yes"])
    found = list(_VERDICT.finditer(text))
    verdicts = [bool(match["yes"]) for match in found]
    opens = found and not re.search(r"\w", text[: found[0].start()])
    return verdicts[0] if opens or len(set(verdicts)) == 1 else None


def _plain(answer: str) -> str:
    """Lower case, on one line, and without reasoning, tags or emphasis."""
    text = answer.lower().rpartition("</think>")[2]
    text = _TIGHT_PAIR.sub(lambda pair: pair[0] + " ", _MARKUP.sub(" ", text))
    return " ".join(text.split())


def _candidates(text: str) -> Iterator[tuple[bool, Span]]:
    """Each pair of neighbouring times that reads as a span, with whether it has a unit."""
    text = _FROM_THE_START.sub("from 0", _ECHO.sub("it", text))
    used = None
    for first, second in itertools.pairwise(map(_time, _TIME.finditer(text))):
        if first is not used and (span := _span(text, first, second)):
            used = second
            yield bool(first.unit or second.unit), span


def _span(text: str, first: _Time, second: _Time) -> Span | None:
    before = text[max(0, first.start - 80) : first.start].strip()
    gap = text[first.end : second.start].strip()
    after = text[second.end : second.end + 10].strip()
    counts_things = _OTHER_UNIT.match(after) or (_NOUN.match(after) and not before.endswith("from"))
    if _NOT_A_START.search(before) or (not second.unit and (counts_things or _NUMBERED.search(before))):
        return None
    start, end = first.seconds, second.seconds
    if (
        _RANGE.fullmatch(gap)
        or (re.search(r"\b(?:between|start and end)\b[a-z ]*$", before) and re.fullmatch(r"and[a-z ]*", gap))
        or (gap in ("", ",") and before[-1:] in "[({" and after[:1] in "])},.")
    ):
        shared = start * (second.unit or 1)  # "1 to 2 minutes"
        return Span(shared if not first.unit and shared <= end else start, end)
    if not first.unit and re.match(r"(?!and\b|end|finish|stop)[a-z]", gap):
        return None
    if _STARTS.search(before) and _ENDS.search(gap):
        return Span(start, end)
    if _STARTS.search(before) and _LASTS.search(gap):
        return Span(start, start + end)
    if _ENDS.search(before) and _STARTS.search(gap):
        return Span(end, start)
    return None


def _time(match: re.Match[str]) -> _Time:
    if clock := match["clock"]:
        parts = reversed(clock.replace(",", ".").split(":"))
        return _Time(sum(float(part) * 60**place for place, part in enumerate(parts)), 1, *match.span())
    seconds, unit = 0.0, None
    for number, name in _AMOUNT.findall(match[0]):
        unit = _unit_seconds(name) if name else None
        thousands = number.partition(",")[2][2:3].isdigit()  # 1,200 but 12,5
        seconds += float(number.replace(",", "" if thousands else ".")) * (unit or 1)
    return _Time(seconds, unit, *match.span())


def _unit_seconds(name: str) -> float:
    return 0.001 if name.startswith(("ms", "milli")) else {"h": 3600, "m": 60, "s": 1}[name[0]]
