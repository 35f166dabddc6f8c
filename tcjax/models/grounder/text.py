"""The grounder's text side: vectors for the sentence and its tokens, in a space the clips may share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tcjax.data.grounding.example import Encoder, Rows
from tcjax.data.grounding.variants import FUNCTION_WORDS, words
from tcjax.models.grounder.config import GrounderConfig
from tcjax.models.zero_shot.text_directions import TextDirections

if TYPE_CHECKING:
    from tcjax.pretrained.siglip_encoder import SiglipEncoder

_LOGITS_PER_COSINE = 20.0  # the scale that sentence encoders are trained at


class TextSide:
    """An `Encoder` that gives a row for the sentence, and then `config.tokens` more; spare ones are zeros.

    Attributes:
        shared: What turns a clip times a row's last columns into a zero-shot logit; 0 if nothing does.
    """

    def __init__(
        self,
        encoder: Encoder,
        config: GrounderConfig,
        *,
        made_features: bool,
        siglip: "SiglipEncoder | None" = None,
    ) -> None:
        """`made_features` says that `encoder` embedded the clips too, and `siglip` that it did."""
        self._encoder, self._config, self._siglip = encoder, config, siglip
        self._directions = TextDirections(siglip) if siglip else None
        self.shared = 1.0 if siglip else _LOGITS_PER_COSINE if made_features else 0.0

    @property
    def width(self) -> int:
        return self._encoder.width + (self._siglip.width if self._siglip else 0)

    @property
    def fingerprint(self) -> str:
        config, siglip = self._config, self._siglip.name.rpartition("@")[2] if self._siglip else ""
        phrases = "" if config.pooled_tokens else f" phrases of {config.phrase_words}"
        return f"{self._encoder.fingerprint} {config.tokens} {siglip}{phrases}"

    def tokenize(self, sentences: Sequence[str]) -> list[list[int]]:
        """Refuses a sentence that is too long for either encoder."""
        if self._siglip:
            self._siglip.tokenize(sentences)
        return self._encoder.tokenize(sentences)

    def encode(self, sentences: Sequence[str]) -> list[Rows]:
        count = self._config.tokens
        if self._config.pooled_tokens:
            return self._vectors(sentences, parts=count)
        texts = [[sentence, *phrases(sentence, count, self._config.phrase_words)] for sentence in sentences]
        distinct = list(dict.fromkeys(text for own in texts for text in own))
        vectors = dict(zip(distinct, self._vectors(distinct, parts=0), strict=True))
        stacks = (np.vstack([vectors[text] for text in own]) for own in texts)
        return [np.pad(rows, [(0, 1 + count - len(rows)), (0, 0)]) for rows in stacks]

    def save(self, folder: Path) -> None:
        self._encoder.save(folder)

    def _vectors(self, texts: Sequence[str], parts: int) -> list[Rows]:
        """The mean of each text's encoding, at length 1, and on that scale the means of its equal parts."""
        encoded = []
        for rows in self._encoder.encode(texts):
            edges = np.linspace(0, len(rows), parts + 1)
            shares = np.diff(np.arange(len(rows) + 1).clip(edges[:-1, None], edges[1:, None]))
            means = np.vstack([rows.mean(0), shares @ rows * (parts / len(rows))])
            encoded.append((means / np.linalg.norm(means[0])).astype(np.float32))
        if self._directions is None:
            return encoded
        pairs = zip(encoded, self._directions(texts), strict=True)
        return [np.hstack([rows, np.tile(direction, (len(rows), 1))]) for rows, direction in pairs]


def phrases(sentence: str, most: int, size: int = 1) -> list[str]:
    """Each word that carries meaning, with the `size - 1` after it. To number `most`, neighbours are joined.

    Examples:
        >>> phrases("Add the salt and stir it well", 8)
        ['add', 'salt', 'stir', 'well']
        >>> phrases("Add the salt and stir it well", 3)
        ['add salt', 'stir', 'well']
    """
    kept = [word for word in words(sentence) if word not in FUNCTION_WORDS] or [sentence]
    runs = np.array_split(np.arange(len(kept)), min(most, len(kept)))
    return [" ".join(kept[run[0] : run[-1] + size]) for run in runs]
