"""A text encoder that needs no download, for small vocabularies."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float

from tcjax.data.grounding.variants import words
from tcjax.errors import InputError
from tcjax.io import fields, files

LEARNED_WORDS = "words"  # as `model.text_encoder`
MAX_WORDS = 2000  # attention among them grows with the square


class WordEncoder:
    """One-hot words, so that the model's first layer holds a learned vector for each.

    Index 0 opens every sentence, and a word outside the vocabulary becomes the zero vector.
    """

    def __init__(self, vocabulary: Sequence[str]) -> None:
        self._ids = {word: index for index, word in enumerate(vocabulary, start=1)}
        self._json = json.dumps(list(vocabulary))

    @classmethod
    def fit(cls, texts: Iterable[str]) -> Self:
        return cls(sorted({word for text in texts for word in words(text)}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with files.reading(folder / "vocabulary.json") as content:
            return cls([fields.text(word) for _, word in files.json_records(content)])

    @property
    def width(self) -> int:
        return len(self._ids) + 1

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._json.encode()).hexdigest()

    def tokenize(self, sentences: Sequence[str]) -> list[list[int]]:
        ids = [[0, *(self._ids.get(word, -1) for word in words(sentence))] for sentence in sentences]
        for sentence, tokens in zip(sentences, ids, strict=True):
            if (count := len(tokens) - 1) > MAX_WORDS:
                raise InputError(
                    f"the sentence {sentence[:40]!r}… has {count:,} words; the limit is {MAX_WORDS:,}"
                )
        return ids

    def encode(self, sentences: Sequence[str]) -> list[Float[np.ndarray, "tokens width"]]:
        columns = np.arange(self.width)
        return [np.equal.outer(ids, columns).astype(np.float32) for ids in self.tokenize(sentences)]

    def save(self, folder: Path) -> None:
        files.write_text(folder / "vocabulary.json", [self._json])
