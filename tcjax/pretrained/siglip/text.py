"""SigLIP's tokenizer and text tower, made to start quickly: a question is a new process and one sentence.

The tower uses only the array API. So NumPy runs it straight off the weights on disk, and JAX compiles it.
"""

import functools
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxtyping import Float
from tokenizers import normalizers

from tcjax.errors import InputError
from tcjax.io.fields import quote
from tcjax.pretrained import hub
from tcjax.pretrained.array_layers import attention, layer_norm
from tcjax.pretrained.siglip.config import TextConfig

SENTENCEPIECE_FILE = "tokenizer.model"  # SigLIP 2's, which loads in a tenth of the time of its tokenizer.json

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)

Encode = Callable[[list[str]], list[list[int]]]


class Tokenizer:
    """Lowercases sentences, and gives their token ids with the closing token."""

    def __init__(self, folder: Path) -> None:
        settings = hub.read_json(file := folder / "tokenizer_config.json")
        self._drops_punctuation = str(settings.get("tokenizer_class", "SiglipTokenizer")).startswith(
            "SiglipTokenizer"
        )
        if (folder / SENTENCEPIECE_FILE).is_file():
            self._encode, token_id = _sentencepiece(folder / SENTENCEPIECE_FILE)
        else:
            self._encode, token_id = _tokenizer_json(folder / "tokenizer.json", self._drops_punctuation)
        token = settings.get("pad_token", "</s>")
        token = token.get("content") if isinstance(token, dict) else token
        if (padding := token_id(str(token))) is None:
            raise InputError(f"{file}: the pad token {quote(token)} is not in the vocabulary")
        self.padding = padding

    def __call__(self, sentences: Sequence[str]) -> list[list[int]]:
        plain = [sentence.encode(errors="replace").decode().lower() for sentence in sentences]
        if self._drops_punctuation:
            plain = [" ".join(sentence.translate(_WITHOUT_PUNCTUATION).split()) for sentence in plain]
        return self._encode(plain)


def _sentencepiece(file: Path) -> tuple[Encode, Callable[[str], int | None]]:
    import sentencepiece

    try:
        pieces = sentencepiece.SentencePieceProcessor(str(file), add_eos=True)
    except (OSError, RuntimeError) as error:
        raise InputError(f"{file}: not a tokenizer: {error}") from error
    return lambda texts: [pieces.encode(text) for text in texts], pieces.piece_to_id


def _tokenizer_json(file: Path, strip: bool) -> tuple[Encode, Callable[[str], int | None]]:
    tokenizer = hub.read_tokenizer(file)
    tokenizer.encode_special_tokens = True  # "</s>" in a sentence is text
    if tokenizer.normalizer and strip:  # SentencePiece strips last, and this file earlier
        tokenizer.normalizer = normalizers.Sequence([tokenizer.normalizer, normalizers.Strip()])
    return lambda texts: [found.ids for found in tokenizer.encode_batch(texts)], tokenizer.token_to_id


def embed_tokens(
    config: TextConfig, params: dict[str, Any], words: Float[Any, "batch max_tokens width"]
) -> Float[Any, "batch output_width"]:
    """Unit vectors, read off the last position. As in training, padding is not masked."""
    xp = words.__array_namespace__()

    def dense(layer: dict[str, Any], x: Any) -> Any:
        return (layer["kernel"].T @ x.mT).mT + layer["bias"]  # as the weights lie on disk, which is quicker

    norm = functools.partial(layer_norm, epsilon=config.norm_epsilon)

    def gelu(x: Any) -> Any:
        return 0.5 * x * (1 + xp.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)))

    x = words + params["positions"]
    for index in range(config.layers):
        layer = params[f"layer_{index}"]
        normed = norm(layer["attention_norm"], x)
        kept = slice(-1 if index == config.layers - 1 else 0, None)
        key, value = dense(layer["key"], normed), dense(layer["value"], normed)
        attended = attention(dense(layer["query"], normed[:, kept]), key, value, config.heads)
        x = x[:, kept] + dense(layer["out"], attended)
        x = x + dense(layer["mlp_out"], gelu(dense(layer["mlp_in"], norm(layer["mlp_norm"], x))))
    vectors = dense(params["head"], norm(params["final_norm"], x[:, -1]))
    return vectors / xp.sqrt(xp.sum(vectors * vectors, axis=-1, keepdims=True))
