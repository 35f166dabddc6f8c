"""The span in a model's prose, told from the lengths, counts and denials that look like one."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tcjax.timeline.clock import CLOCK, parse_clock
from tcjax.timeline.spans import Span

_NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,2}(?:\.\d+)?|\d{1,9}(?:\.\d+|,\d\d?)?|\.\d+)(?!\d)"
_HOURS, _MINUTES = r"(?:hours?|hrs?|h)(?![a-z])", r"(?:minutes?|mins?|m)(?![a-z])"
_SECONDS = r"(?:seconds?|secs?|s)(?![a-z])"
_UNIT = rf"(?:(?:milliseconds?|ms)(?![a-z])|{_HOURS}|{_MINUTES}|{_SECONDS})"
_AMOUNT = re.compile(rf"({_NUMBER})(?:st|nd|rd|th)?(?:[ -]?({_UNIT}))?")
_AND = r"(?:,? | and )?"
_REST = r"[0-5]?\d(?:\.\d+)?(?= ?(?:to\b|until|till|through|and\b|in\b|of\b|[-–—~;)\]]|[.,](?!\d)|$))"
_TIME = re.compile(
    r"(?=[\d.])(?<![\w.])(?<!\d[:,])"
    rf"(?:(?P<clock>{CLOCK})(?![\d]|:\d)(?: ?{_UNIT})?"
    rf"|(?:{_NUMBER} ?{_HOURS}{_AND}(?={_NUMBER} ?(?:{_MINUTES}|{_SECONDS})))?"
    rf"(?:(?<!between ){_NUMBER} ?(?:{_HOURS}|{_MINUTES}) and {_REST}"
    rf"|{_NUMBER} ?(?:{_HOURS}|{_MINUTES}) ?{_REST}"
    rf"|(?:{_NUMBER} ?{_MINUTES}{_AND}(?={_NUMBER} ?{_SECONDS}))?{_AMOUNT.pattern}))"
)

# How two times make a span.
_RANGE = re.compile(
    r"(?:mark )?[,.]? ?"
    r"(?:[-‐‑–—−~→]+>?|(?:up |and (?:lasts|continues|goes on) )?(?:to|until|till|through|thru))"
    r"(?: (?:the|about|around|approximately|roughly|second))* ?(?:t ?=)?"
)
_FROM_THE_START = re.compile(r"from the (?:start|beginning)(?: of the video)?(?= to | until )")
_STARTS = re.compile(r"\b(?:start|beg[iau]n|from)[^.]{0,60}$")
_ENDS = re.compile(r"\b(?:end(?!l)|finish|stop|conclud|until)[^.]{0,60}$")
_LASTS = re.compile(r"\b(?:last(?:s|ing)(?: for)?|duration(?: of|:)?)(?: about)?$")

# Pairs that are not times in the video.
_ABOUT = "only|just|about|around|approximately|roughly|some|between"
_NOT_A_START = re.compile(  # a length, or the rest of a date
    rf"\b(?:for|last(?:s|ed|ing)?|tak(?:es?|ing)|took|every|(?:spend|wait)(?:s|ed|ing)?"
    rf"|(?:duration|length) (?:of|is))(?: (?:{_ABOUT}))*$|\d[-/]$"
)
_A_LENGTH = re.compile(r"(?:long|later|earlier|each|apart|in (?:total|length|all))\b")
_NEGATIVE = re.compile(r"(?:^|[\[(,:=] ?|[a-z] )[-−]$")
_NUMBERED = re.compile(
    r"\b(?:(?<!time )frames?|steps?|persons?|clips?|scenes?|aged?|indices|index|idx|b?box|coordinates|"
    r"pixels?)(?: (?:numbers?|ids?|range|2d|is|are))*\W*$|\b(?:frames|indices)(?: are)? (?:from|between)$"
)
_OTHER_UNIT = re.compile(r"[%°/]|[-:]\d|[\]) (]*(?:in )?(?:percent|frame|degree|pixel)|,[ \d.]+, ?\d")
_NOUN = re.compile(r"(?!(?:in|of|on|and|or|when|where|while|as|the|is|but|not|rather|instead)\b)[a-z]")
_ECHO = re.compile(  # a quotation that more words follow is the query, said back
    r"""(?<!\w)['"‘“](?!from |between |start|end)[a-z][^"“”]{0,400}?['"’”](?=,? [a-z(\d\[])"""
)

# What the words around a span say of it.
_CLAUSE_END = re.compile(r"[.;!?](?: |$)|\b(?:but|however)\b")
_LEAD = rf"(?:[ :,(\[]|\b(?:from|in|at|during|within|the|interval|segment|range|of|starts?|{_ABOUT})\b)*$"
_NOT = r"(?:\b(?:not|never|cannot)|n['’]t)"
_HAPPENS = r"(?:occur\w*|happen\w*|(?:takes?|took|taking) place|appear\w*|seen|found|visible|present|shown)"
_DENIED = re.compile(
    rf"(?:{_NOT}(?: (?:\w+ly|be|yet|even))*(?: {_HAPPENS}| (?:see|find) \w+)?"
    r"(?: (?:in )?the (?:video|clip))?"
    rf"|\b(?:nothing|no \w+)(?: \w+){{0,2}} {_HAPPENS}"
    r"|(?<!who )(?<!that )\b(?:(?:do|does|did)(?: not|n['’]t)|never)(?: \w+){1,4}?"
    r"|\b(?:absent|neither|nor|rather than|instead of|except))"
    rf"{_LEAD}"
)
_DENIED_AFTER = re.compile(
    rf"[\]),:]* ?(?:(?:it|this|that|which|the event|there) )?(?:(?:is|was|does|did|would be) ?)?"
    rf"(?:{_NOT}(?: (?:{_HAPPENS}|it|right|correct|the (?:answer|one))|[.;]|$)"
    rf"|wrong|incorrect|nothing {_HAPPENS})"
)
_THE_VIDEO = re.compile(
    r"\b(?:video|clip|footage|recording)(?: itself)?,? (?:which )?"
    r"(?:runs|running|spans|spanning|covers|covering|goes|lasts|extends|is|(?:duration|length)(?: is)?)"
    + rf"(?: [\d.:]+[ -]?(?:{_UNIT})?(?: long| in total)?)?{_LEAD}"
)
_DOUBTED = re.compile(
    rf"{_NOT}|\b(?:no|nothing|nobody|without|maybe|perhaps|might|example|e\.g|format|thought|first guess)\b"
    r"|\b(?:video|clip|footage|duration|length):? ?[(\[]?$|\b(?:whole|entire|full) (?:video|clip)"
)
_CORRECTED = re.compile(
    r"\b(?:wait|actually|correction|i mean|sorry|second thought|no,|(?:or|but) rather)(?!\w)"
)
_CONCLUDED = re.compile(r"\b(?:answer|therefore|thus|hence|in conclusion)\b|^\W*so\b")
_THE_EVENT = re.compile(
    rf"\b(?:it|event|query|action|moment|activity|this)\b(?: (?:\w+ly|is|can be|does))* {_HAPPENS}"
    rf"(?: in the (?:video|clip))?{_LEAD}"
)
_LISTED = re.compile(
    r"(?:[\W\d]|\b(?:and|or|then|later|from|between|in|at|as well as|segment|span)\b)*"
    r"|.*\b(?:again|also|once more|second time|repeats?|repeated)\b.*"
)

_LINE_END = re.compile(r"\n(?! *(?:to|until|-) )")
_MARKUP = re.compile(r"</?[a-z]+>|[*_`<]|>(?<!->)")
_TIGHT_PAIR = re.compile(r"(?:^|[\[(])[\d.]+s?,(?=[\d.]+s?(?:$|[\]),]))")  # [5,9] is not 5.9


class _Time(NamedTuple):
    seconds: float
    unit: float | None  # in seconds; None for a bare number
    start: int
    end: int


class _Mention(NamedTuple):
    """A span, with the words since the last one, the part of those in its own clause, and what follows."""

    span: Span
    timed: bool
    gap: str
    clause: str
    after: str


def plain(text: str) -> str:
    """On one line, and without tags or emphasis."""
    return " ".join(_TIGHT_PAIR.sub(lambda pair: pair[0] + " ", _MARKUP.sub(" ", text).strip()).split())


def seconds_in(text: str) -> float | None:
    """The time that is all of `text`, such as `12.5 s` or `1:05`."""
    found = _TIME.fullmatch(text.strip())
    return _time(found).seconds if found else None


def spans_in(text: str) -> tuple[list[Span], bool]:
    """The most credible spans of a lower-case text, and whether they are its answer."""
    text = _prepared(text)
    mentions = asserted = list(_asserted(list(_mentions(text))))
    for is_better in (
        lambda m: not _DOUBTED.search(m.clause),
        lambda m: m.timed,
        lambda m: _CONCLUDED.search(m.clause),
        lambda m: _THE_EVENT.search(m.clause) or _stands_alone(m, text),
    ):
        mentions = _preferring(mentions, is_better)
    if len({m.span for m in mentions}) > 1 and not all(_LISTED.fullmatch(m.gap) for m in mentions[1:]):
        return [mention.span for mention in mentions], False
    following = asserted[asserted.index(mentions[-1]) + 1 :] if mentions else []
    again = itertools.takewhile(lambda m: _LISTED.fullmatch(m.gap) and not _DOUBTED.search(m.gap), following)
    return list(dict.fromkeys(mention.span for mention in (*mentions, *again))), True


def mentioned_spans(text: str) -> list[Span]:
    """Every span of a lower-case text, whatever it says of them. Times go before bare numbers."""
    mentions = _preferring(list(_mentions(_prepared(text))), lambda mention: mention.timed)
    return [mention.span for mention in mentions]


def _prepared(text: str) -> str:
    return _FROM_THE_START.sub("from 0", _ECHO.sub("it", plain(_LINE_END.sub(" ; ", text.strip()))))


def _preferring(mentions: list[_Mention], is_better: Callable[[_Mention], object]) -> list[_Mention]:
    return list(filter(is_better, mentions)) or mentions


def _stands_alone(mention: _Mention, text: str) -> bool:
    """Whether the text opens with this span as a sentence of its own."""
    opens = text.startswith(mention.gap) and re.fullmatch(_LEAD, mention.gap)
    return bool(opens and re.match(r"[\])]* ?[.;] ?[a-z]", mention.after))


def _asserted(mentions: list[_Mention]) -> Iterator[_Mention]:
    """Leaves out what the text denies, takes back, or says of the whole video."""
    denied = False
    for mention, following in itertools.zip_longest(mentions, mentions[1:]):
        continued = denied and re.fullmatch(rf"[\])]* ?(?:or|and){_LEAD}", mention.gap)
        denied = bool(continued or _DENIED.search(mention.clause) or _DENIED_AFTER.match(mention.after))
        denied &= not re.match(r"[^.;!]*\?", mention.after)  # a question denies nothing
        taken_back = following and _CORRECTED.search(following.gap) and not _DENIED.search(following.clause)
        whole = mention.span.start == 0 and (
            _THE_VIDEO.search(mention.clause)
            or re.match(r"[\])]? ?(?:video|clip|recording)\b", mention.after)
        )
        if not (denied or taken_back or whole):
            yield mention


def _mentions(text: str) -> Iterator[_Mention]:
    """Each pair of neighbouring times that reads as a span."""
    used, position = None, 0
    for first, second in itertools.pairwise(map(_time, _TIME.finditer(text))):
        if first is not used and (span := _span(text, first, second)):
            gap = text[max(position, first.start - 200) : first.start].strip()
            clause = _CLAUSE_END.split(gap.replace("e.g.", "example"))[-1][-100:]
            timed = bool(
                first.unit or second.unit or re.search(r"(?:from|between|happens in|\[|answer\W*)$", gap)
            )
            yield _Mention(span, timed, gap, clause, text[second.end : second.end + 40])
            used, position = second, second.end


def _span(text: str, first: _Time, second: _Time) -> Span | None:
    leading = text[max(0, first.start - 80) : first.start]
    before, gap = leading.strip(), text[first.end : second.start].strip()
    after = text[second.end : second.end + 20].strip()
    counts_things = _OTHER_UNIT.match(after) or (_NOUN.match(after) and not before.endswith("from"))
    if not second.unit and (counts_things or _NUMBERED.search(before)):
        return None
    if _NOT_A_START.search(before) or _NEGATIVE.search(leading):
        return None
    start, end = first.seconds, second.seconds
    if (
        _RANGE.fullmatch(gap)
        or (re.search(r"\b(?:between|start and end)\b[a-z ]*$", before) and re.fullmatch(r"and[a-z ]*", gap))
        or (gap in ("", ",") and before[-1:] in "[({" and after[:1] in "])},.")
    ):
        if _A_LENGTH.match(after) and not before.endswith("from"):
            return None
        shared = start * (second.unit or 1)  # "1 to 2 minutes"
        return Span(shared if not first.unit and shared <= end else start, end)
    if (not first.unit and re.match(r"(?!and\b|end|finish|stop)[a-z]", gap)) or gap.endswith(("-", "−")):
        return None
    if _RANGE.match(after) and re.match(r"\D{1,12}\d", after):  # the second time opens a range of its own
        return None
    if _STARTS.search(before) and _ENDS.search(gap):
        return Span(start, end)
    if _STARTS.search(before) and _LASTS.search(gap):
        return Span(start, start + end)
    if _ENDS.search(before) and _STARTS.search(gap):
        return Span(end, start)
    return None


def _time(match: re.Match[str]) -> _Time:
    if match["clock"]:
        return _Time(parse_clock(match["clock"]) or 0.0, 1, *match.span())
    seconds, unit = 0.0, None
    for number, name in _AMOUNT.findall(match[0]):
        unit = _unit_seconds(name) if name else unit and unit / 60  # "1 minute 5"
        thousands = number.partition(",")[2][2:3].isdigit()  # 1,200 but 12,5
        seconds += float(number.replace(",", "" if thousands else ".")) * (unit or 1)
    return _Time(seconds, unit, *match.span())


def _unit_seconds(name: str) -> float:
    return 0.001 if name.startswith(("ms", "milli")) else {"h": 3600, "m": 60, "s": 1}[name[0]]
