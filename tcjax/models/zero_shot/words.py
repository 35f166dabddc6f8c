"""The words of a sentence that speech is searched for."""

import re
import unicodedata

_SAYING = re.compile(
    r"^(?:\w+ ){0,4}?(?:says?|said|saying|mention(?:s|ed)?|discuss(?:es|ed)?|explain(?:s|ed)?"
    r"|(?:talk|speak)(?:s|ed|ing)? (?:about|of))[:,]? (?:that )?(?=\S)",
    re.I,
)
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+")  # Chinese and Japanese go by character
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")
_FUNCTION_WORDS = frozenset(
    _WORD.findall(
        "a an the and or but of to in on at by for from with about into as is are was were be been do does "
        "did has have had it its this that these those there he she they we you i his her their our your "
        "my s t someone somebody something person when where what who how"
    )
)


def topic(sentence: str) -> str:
    """The budget, in "when do they talk about the budget"."""
    return _SAYING.sub("", sentence)


def stems(text: str) -> set[str]:
    """The words that carry meaning, without case, accents or English endings."""
    plain = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return {_ENDING.sub("", word) for word in _WORD.findall(plain) if word not in _FUNCTION_WORDS}


def may_say(vocabulary: str, words: set[str]) -> bool:
    """Whether nearly all of a sentence's words are said, in any order."""
    return sum(f" {word} " in vocabulary for word in words) > 0.7 * len(words)
