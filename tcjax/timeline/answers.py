"""Spans and verdicts out of a model's own words. What is unclear gives None, never a guess."""

import re
from collections.abc import Iterator
from typing import Any

from tcjax.timeline.prose import mentioned_spans, plain, seconds_in, spans_in
from tcjax.timeline.protocol import Grounding, Moment, Verdict
from tcjax.timeline.replies import embedded_data, final_answer
from tcjax.timeline.spans import Span

_AS_ASKED = re.compile(
    r"(?:(?:It|The (?:event|given query)) happens (?:in|from) )?"
    r"(\d{1,9}(?:\.\d+)?) (?:-|to) (\d{1,9}(?:\.\d+)?) seconds\.?"
)

# The keys of JSON answers.
_UNIT = r"(?:in)?(?P<unit>ms|millis\w*|min(?:ute)?s?|s|secs?|seconds?)?"
_EDGE = re.compile(
    r"(?:pred(?:icted)?|event|time|t)?(?:(?P<start>start|begin|from)|(?P<end>end|stop|to)|duration)"
    rf"(?:time(?:stamp)?)?{_UNIT}"
)
_SPAN_KEY = re.compile(
    r"(?:\w*?(?:time|timestamp|window|segment|span|moment|interval|range|answer|result|response|output)s?"
    rf"|pred|predictions?|seconds){_UNIT}"
)
_OTHER_KEY = re.compile("frame|box|index|indices|video|think|reason|example")
_BROKEN_MEMBER = re.compile(r'"([\w ]{1,40})"\s*:\s*(?:"[^"]*"?|\[[^\]]*\]?)')

_VERDICT = re.compile(
    r"\b(?:(?P<yes>yes|yeah|yep)\b|(?:no|nope)"  # but not the "no" of "no one"
    r"(?= ?(?:[^\w\s-]|-\s|$)| (?:it|the|they|s?he|there|we|i|this|that|not|because)\b))"
)
_OTHER_VERDICT = re.compile(r"\W*(?:answer\W+)?(?:(?P<yes>true|correct)|false|incorrect) ?(?:[^\w\s]|$)")
_BOTH_VERDICTS = re.compile(r"\b(?:yes|no)\W{0,3}(?:or|and|nor|/)\W{0,3}(?:yes|no)\b")


def parse_span(answer: str) -> Span | None:
    """The span that an answer gives, such as `1:05 - 1:20`, `from 12.5 s to 20 s` or `{"time": [5, 9]}`.

    Reasoning, lengths, quoted sentences and spans that the answer denies are passed over. Of a list of spans
    the first counts; several that are said of different things give None. A reversed span stands as it is.

    Examples:
        >>> parse_span("The door opens from 1:05 to 1:20.")
        Span(start=65.0, end=80.0)
        >>> parse_span("It does not happen between 5 and 9 seconds.") is None
        True
    """
    return next(iter(_answered_spans(answer)), None)


def grounding_from_text(answer: str) -> Grounding:
    """A moment for each span that the answer lists, in its order."""
    return Grounding([Moment(*span) for span in _answered_spans(answer)], text=answer)


def verdict_from_text(answer: str) -> Verdict:
    return Verdict(parse_verdict(answer), text=answer)


def parse_spans(answer: str) -> list[Span]:
    """Every span that a text mentions outside its reasoning, in its order."""
    values, prose = embedded_data(final_answer(answer))
    return [span for value in values for span in _in_data(value, prose)] or mentioned_spans(prose)


def parse_verdict(answer: str) -> bool | None:
    """Yes or no: the word that the answer opens with, or else the only one of the two that it says.

    Examples:
        >>> parse_verdict("Yes, it does."), parse_verdict("No."), parse_verdict("It is hard to tell.")
        (True, False, None)
    """
    text = _BOTH_VERDICTS.sub("either", plain(final_answer(answer).replace("\n", " ; ")))
    if other := _OTHER_VERDICT.match(text):
        return bool(other["yes"])
    found = list(_VERDICT.finditer(text))
    verdicts = [bool(match["yes"]) for match in found]
    opens = found and not re.search(r"\w", text[: found[0].start()])
    return verdicts[0] if opens or len(set(verdicts)) == 1 else None


def _answered_spans(answer: str) -> list[Span]:
    if asked := _AS_ASKED.fullmatch(answer):  # most answers, and many times faster than the general case
        return [Span(float(asked[1]), float(asked[2]))]
    values, prose = embedded_data(final_answer(answer))
    if spans := list(dict.fromkeys(span for value in values for span in _in_data(value, prose))):
        return spans
    spans, settled = spans_in(_BROKEN_MEMBER.sub(_if_about_time, prose))
    return spans if settled else []


def _in_data(value: Any, prose: str) -> Iterator[Span]:
    """A list has no key to say what it holds, so the words before it may not speak of frames or boxes."""
    if isinstance(value, dict) or not re.search(r"(?:frames?|indices|box(?:es)?)\W*;", prose):
        yield from _in_value(value, 1, timed=True, depth=8)


def _in_value(value: Any, unit: float, *, timed: bool, depth: int) -> Iterator[Span]:
    """`timed` says whether the key above allows numbers and words to be times."""
    if not depth:
        return
    if isinstance(value, dict):
        yield from _in_object({_bare(str(key)): item for key, item in value.items()}, unit, depth)
    elif isinstance(value, str) and timed:
        spans, settled = spans_in(value)
        scale = 1 if re.search(r"\d ?[hms]|:", value) else unit
        yield from (Span(start * scale, end * scale) for start, end in spans if settled)
    elif isinstance(value, list | tuple):
        if timed and len(value) in (2, 3) and (span := _pair(value[0], value[1], unit)):
            yield span
        else:
            for item in value:
                yield from _in_value(item, unit, timed=timed, depth=depth - 1)


def _in_object(entry: dict[str, Any], unit: float, depth: int) -> Iterator[Span]:
    if stated := entry.get("unit") or entry.get("units") or entry.get("timeunit"):
        if not (known := re.fullmatch(_UNIT, str(stated))):
            return
        unit = _unit(known, unit)
    edges = {}
    for key, item in entry.items():
        if (found := _EDGE.fullmatch(key)) and (time := _seconds(item, _unit(found, unit))) is not None:
            edges["start" if found["start"] else "end" if found["end"] else "duration"] = time
    if "start" in edges and "end" in edges:
        yield Span(edges["start"], edges["end"])
    elif "start" in edges and "duration" in edges and "end" not in entry:
        yield Span(edges["start"], edges["start"] + edges["duration"])
    else:
        for key in sorted(entry, key=lambda key: "answer" not in key):
            if not _OTHER_KEY.search(key.replace("timeframe", "")):
                found = _SPAN_KEY.fullmatch(key.replace("timeframe", "time"))
                own = _unit(found, unit) if found else unit
                yield from _in_value(entry[key], own, timed=bool(found), depth=depth - 1)


def _pair(start: Any, end: Any, unit: float) -> Span | None:
    first, second = _seconds(start, unit), _seconds(end, unit)
    return None if first is None or second is None else Span(first, second)


def _seconds(value: Any, unit: float) -> float | None:
    if isinstance(value, str):
        time = seconds_in(value)
        return time if time is None or re.search("[a-z:]", value) else round(time * unit, 9)
    return round(float(value) * unit, 9) if type(value) in (int, float) and 0 <= value < 1e12 else None


def _unit(key: re.Match[str], default: float) -> float:
    name = key["unit"] or ""
    return 0.001 if name.startswith(("ms", "milli")) else 60 if name.startswith("min") else default


def _bare(key: str) -> str:
    return re.sub(r"[\W_]", "", key[:100])


def _if_about_time(member: re.Match[str]) -> str:
    """A member of JSON that does not parse, if it is whole and its key says that it holds a time."""
    key = _bare(member[1])
    timed = _EDGE.fullmatch(key) or (_SPAN_KEY.fullmatch(key) and not _OTHER_KEY.search(key))
    return member[0] if timed and member[0].endswith(('"', "]")) else ";"
