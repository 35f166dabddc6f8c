"""A Video-LLM's chat template, from the end of the video on: questions and answers as token ids."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import tokenizers

from tcjax.errors import InputError
from tcjax.io.fields import quote
from tcjax.pretrained import hub


@dataclasses.dataclass(frozen=True, kw_only=True)
class Template:
    """The text around a question and its answer.

    Attributes:
        after_question: Opens with a special token, so that no token straddles it and the question.
        stops: The special tokens that end an answer. Tuning teaches the first.
        markers: The other special tokens that the prompts use.
    """

    before_question: str
    after_question: str
    before_answer: str
    stops: tuple[str, ...]
    markers: tuple[str, ...]


class Chat:
    """Users' text stays text: a question that spells out a special token does not become one."""

    def __init__(
        self, tokenizer: Path, template: Template, vocabulary_size: int, stops: Sequence[int] = ()
    ) -> None:
        """`stops` end an answer, as the template's do."""
        self._template = template
        self._markup, self._plain = hub.read_tokenizer(tokenizer), hub.read_tokenizer(tokenizer)
        self._plain.encode_special_tokens = True
        for token in (*template.stops, *template.markers):
            if self._markup.token_to_id(token) is None:
                raise InputError(f"{tokenizer}: it lacks the token {token}, so it is another model's")
        if (size := self._markup.get_vocab_size()) > vocabulary_size:
            raise InputError(f"{tokenizer}: it has {size:,} tokens, and the model only {vocabulary_size:,}")
        self.stops = list(dict.fromkeys([*self.markup("".join(template.stops)), *stops]))
        self._after_question = self.markup(template.after_question)

    def markup(self, text: str) -> list[int]:
        """The ids of a part of the template, special tokens included."""
        return self._markup.encode(text, add_special_tokens=False).ids

    def words(self, text: str) -> list[int]:
        return self._encode(text).ids

    def question(self, text: str) -> list[int]:
        """All that stands between the video and the answer."""
        return self.words(self._template.before_question + text) + self._after_question

    def answer(self, text: str) -> list[int]:
        return [*self.words(self._template.before_answer + text), self.stops[0]]

    def covering(self, text: str, start: int, end: int) -> list[int]:
        """Which tokens of `question(text)` hold part of `text[start:end]`."""
        lead = self._template.before_question
        offsets = self._encode(lead + text).offsets
        start, end = start + len(lead), end + len(lead)
        return [index for index, (first, last) in enumerate(offsets) if first < end and last > start]

    def text(self, ids: Sequence[int]) -> str:
        """Special tokens stay, but for the stops: some mark reasoning."""
        return self._markup.decode([i for i in ids if i not in self.stops], skip_special_tokens=False).strip()

    def _encode(self, text: str) -> tokenizers.Encoding:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(f"{quote(text.strip())} is not valid Unicode") from None
        return self._plain.encode(text, add_special_tokens=False)
