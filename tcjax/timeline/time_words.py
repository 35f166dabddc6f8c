"""Reads the English time words of a sentence: "the second time there are fireworks after the rocket"."""

import dataclasses
import re


@dataclasses.dataclass(frozen=True)
class Event:
    """Something to look for. With no text it is whatever happens, as in "what happens after the pizza"."""

    text: str

    def __str__(self) -> str:
        return f"[{self.text}]" if self.text else "anything"


@dataclasses.dataclass(frozen=True)
class Nth:
    """One occurrence, by its index in time: 0 is the first and -1 the last.

    Attributes:
        surely_counts: It has an article and no capital, unlike "third baseman" and "the Fifth Avenue".
    """

    index: int
    of: "Reading"
    surely_counts: bool = True

    def __str__(self) -> str:
        return f"the {next(word for word, index in _ORDINALS.items() if index == self.index)} of ({self.of})"


@dataclasses.dataclass(frozen=True)
class Relation:
    """`subject` "before", "after", "while" or "then" one anchor, or "between" two."""

    subject: "Reading"
    word: str
    anchors: tuple["Reading", ...]

    def __str__(self) -> str:
        return f"{self.subject} {self.word} {' and '.join(map(str, self.anchors))}"


Reading = Event | Nth | Relation

_WORDS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_ORDINALS = (
    {word: index for index, word in enumerate(_WORDS)}
    | {f"{index + 1}{word[-2:]}": index for index, word in enumerate(_WORDS)}
    | {"last": -1, "final": -1, "second to last": -2, "second-to-last": -2, "second last": -2}
)
_NTH = f"(?P<nth>{'|'.join(sorted(_ORDINALS, key=len, reverse=True))})"
_SYNONYMS = {"prior to": "before", "during": "while", "whilst": "while", "at the same time as": "while"}
_CLOSELY = r"(?:(?:right|just|shortly|immediately|directly|soon) )?"
_RELATION = rf"{_CLOSELY}(?P<word>before|after|while|{'|'.join(_SYNONYMS)})"
_MOST_WORDS = 64

# Where the same words speak of place or belong to a name, the encoder is left to read them.
_IDIOMS = (
    r"\b(?:(?:runs?|running|ran|chas\w+|look(?:s|ed|ing)?|named|cleans? up) after"
    r"|(?:stands?|standing|stood|kneel\w*|bow(?:s|ing)?|testif\w+) before"
    r"|(?:sits?|sitting|sat|stands?|standing|stood|lies|lying|parked|match|game|fight|conversation|"
    r"difference|interview|gap|space) between|before and after|a (?:little |short |long )?while|now and then"
    r"|during (?:the )?(?:day|night|daytime|sunset|winter|summer)"
    r"|(?:first|second|third|last|final) (?:aid|lady|person shooter|floor|base(?:m[ae]n)?|class|hand"
    r"|supper|fantasy|world war|responders?|prize|place))\b"
)
_KEPT = "\u2060"  # goes at both ends of an idiom's words, so that no pattern sees them

# A part that is only one of these is no event: "he then leaves", "after that, it rains".
_PRONOUN = r"(?:(?:and|but|so) )?(?:i|you|he|she|it|we|they|this|that|these|those|who|which|there|and|but|so)"

_QUESTION = (
    r"^(?:(?:(?:when|where) (?:is|are|was|were|do|does|did)|show(?: me)?|find|there(?:'s| is| are| was| were)"
    r"|(?:we|you|i) see|we saw|when)\s+)+"
)
_APPEARS = r"\s+(?:(?:is|are) (?:shown|seen)|appears?|happens?|occurs?)$"
_ANYTHING = (
    r"(?:(?:what(?:ever)?|anything|everything)(?:'s| is| was| do we| did we)?"
    r"(?: (?:happen\w*|comes?|came|shown|see|going on))?"
    r"|(?:the )?(?:scene|thing|part|shot|moment|event|clip)s?(?: that (?:happens|comes))?)?"
)

_THEN = (
    r"(?:first,? )?(?P<a>.+?)[,;]? (?:and then|then|followed by|and after that|and afterwards),? (?P<b>.+)"
)
_FRONTED = rf"{_RELATION} (?P<b>[^,]+), (?P<a>.+)", rf"{_RELATION} (?P<b>.+) (?P<a>what .+)"
_NTH_IN_FRONT = (
    rf"(?:the )?{_NTH} (?!of )(?:(?:time|occurrence|appearance|instance),? (?:(?:that|where|of) )?)?(?P<a>.+)"
)
_NTH_BEHIND = (
    rf"(?P<a>.+?),? (?:for )?(?:the|a) {_NTH} time",
    rf"(?P<a>.+ (?:happens?|happened|comes?|appears?|shown)) {_NTH}",
    rf"(?P<a>.+) {_NTH} (?:appears?|happens?|occurs?)",
)
_BETWEEN = r"(?:(?P<a>.+?),? )??(?:in )?between (?P<b>.+?) and (?P<c>.+)"
_BINARY = rf"(?:(?P<a>.+?),? )??{_RELATION} (?P<b>.+)"


def read_time_words(sentence: str) -> Reading:
    """The sentence's parts and how they relate. Without time words it is one `Event`, unchanged."""
    if len(words := sentence.split()) > _MOST_WORDS:
        return Event(sentence)
    text = " ".join(words).replace(_KEPT, "")
    marked = re.sub(_IDIOMS, lambda idiom: re.sub(r"\b", _KEPT, idiom[0]), text, flags=re.I)
    reading = _read(marked)
    is_plain = isinstance(reading, Event) or any(
        re.fullmatch(_PRONOUN, part, re.I) for part in events(reading)
    )
    return Event(sentence) if is_plain else reading


def events(reading: Reading) -> list[str]:
    """The texts that must be found."""
    match reading:
        case Event(text):
            return [text] if text else []
        case Nth(_, of):
            return events(of)
    return [text for part in (reading.subject, *reading.anchors) for text in events(part)]


def _read(text: str | None) -> Reading:
    """The loosest construction is tried first, so "the last X before Y" is the last of (X before Y)."""
    text = re.sub(_QUESTION, "", (text or "").strip(" ,.?!"), flags=re.I)

    def first(*patterns: str) -> re.Match[str] | None:
        return next(filter(None, (re.fullmatch(pattern, text, re.I) for pattern in patterns)), None)

    def relation(found: re.Match[str]) -> Relation:
        word = found["word"].lower()
        return Relation(_read(found["a"]), _SYNONYMS.get(word, word), (_read(found["b"]),))

    def ordinal(found: re.Match[str]) -> Nth:
        is_bare = not found.start("nth") and not re.match(r"\S+ (?:time|occurrence)", text, re.I)
        return Nth(
            _ORDINALS[found["nth"].lower()], _read(found["a"]), not (is_bare or found["nth"].istitle())
        )

    if found := first(_THEN):
        return Relation(_read(found["a"]), "then", (_read(found["b"]),))
    if found := first(*_FRONTED):
        return relation(found)
    if found := first(_NTH_IN_FRONT):
        return ordinal(found)
    if found := first(_BETWEEN):
        second, third = _read(found["b"]), _read(found["c"])
        if (bare := re.fullmatch(f"(?:the )?{_NTH}", found["b"], re.I)) and isinstance(third, Nth):
            second = Nth(_ORDINALS[bare["nth"].lower()], third.of)  # "the first and the second fireworks"
        return Relation(_read(found["a"]), "between", (second, third))
    if found := first(_BINARY):
        return relation(found)
    if found := first(*_NTH_BEHIND):
        return ordinal(found)
    plain = text.replace(_KEPT, "")
    return Event("" if re.fullmatch(_ANYTHING, plain, re.I) else re.sub(_APPEARS, "", plain, flags=re.I))
