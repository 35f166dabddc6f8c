"""A frozen SigLIP: frames and sentences in, unit vectors out."""

import functools
import itertools
import math
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8
from PIL import Image
from tokenizers import Tokenizer, normalizers

from tcjax.data import fields
from tcjax.data.digests import digest, file_digest
from tcjax.data.encoder_names import encoder_name
from tcjax.data.fields import at, optional, quote
from tcjax.errors import InputError
from tcjax.pretrained import hub, siglip_weights
from tcjax.pretrained.siglip import ImageEmbedder, TextEmbedder

DEFAULT_SIGLIP = "google/siglip-base-patch16-224"

Pixels = UInt8[np.ndarray, "size size 3"]
Vectors = Float[np.ndarray, "inputs width"]

_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


class _Tokenizer(NamedTuple):
    pieces: Tokenizer
    padding: int
    keeps_punctuation: bool  # as SigLIP 2's does


class SiglipEncoder:
    """SigLIP from the hub or a folder. Each tower is read when it is first used.

    A frame shows a sentence with probability `sigmoid(logit_scale * cosine + logit_bias)`.
    """

    def __init__(self, name: str | Path = DEFAULT_SIGLIP) -> None:
        self._source = name
        config_file = hub.model_folder(name, _FILES[:1]) / "config.json"
        raw = hub.read_json(config_file)
        with at(config_file):
            if raw.get("model_type") != "siglip":
                raise InputError(f"the model type is {quote(raw.get('model_type'))}; expected 'siglip'")
            self._vision = siglip_weights.vision_config(optional(raw, "vision_config", fields.record) or {})
            self._text = siglip_weights.text_config(optional(raw, "text_config", fields.record) or {})
        self._folder = hub.model_folder(name, _FILES, hub.IMAGE_SETTINGS)
        self._resample, self._scale, self._shift = self._read_preprocessing()
        self._weights = hub.weights(name)
        self.width, self.max_tokens = self._vision.width, self._text.max_tokens
        self.logit_scale = math.exp(self._weights.read("logit_scale", (1,)).item())
        self.logit_bias = float(self._weights.read("logit_bias", (1,)).item())

    @functools.cached_property
    def name(self) -> str:
        """What feature files record: the source, and a fingerprint of all that shapes a frame's vector."""
        settings = self._vision.heads, self._vision.layers, self._vision.norm_epsilon
        preprocessing = int(self._resample), self._scale.tolist(), self._shift.tolist()
        weights = [file_digest(file) for file in self._weights.files]
        return encoder_name(self._source, digest(settings, preprocessing, weights))

    def encode_images(self, images: Iterable[UInt8[np.ndarray, "height width 3"]]) -> Vectors:
        """A unit vector for each RGB image, of any size."""
        return self._stacked(self.image_stream()(map(self.resize, images)))

    def resize(self, image: UInt8[np.ndarray, "height width 3"]) -> Pixels:
        """The whole image, squeezed into the model's square."""
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
            raise InputError(f"expected a uint8 image [height, width, 3], found {image.dtype} {image.shape}")
        size = self._vision.image_size
        return np.asarray(Image.fromarray(image).resize((size, size), self._resample))

    def image_stream(self) -> Callable[[Iterable[Pixels]], Iterator[Vectors]]:
        """Loads the image tower, and returns a function that embeds resized images a batch at a time."""
        arguments = ImageEmbedder(self._vision), self._image_params, self._scale, self._shift
        return functools.partial(_in_batches, functools.partial(_embed_images, *arguments), cpu_size=4)

    def tokenize(self, sentences: Sequence[str]) -> list[list[int]]:
        """The token ids of each sentence, unpadded. One that is too long is refused, never cut."""
        tokenizer, _, keeps_punctuation = self._tokenizer
        plain = [sentence.encode(errors="replace").decode().lower() for sentence in sentences]
        if not keeps_punctuation:
            plain = [" ".join(sentence.translate(_WITHOUT_PUNCTUATION).split()) for sentence in plain]
        ids = [encoding.ids for encoding in tokenizer.encode_batch(plain)]
        for sentence, tokens in zip(sentences, ids, strict=True):
            if len(tokens) > self.max_tokens:
                raise InputError(
                    f"the sentence {quote(sentence)} has {len(tokens)} tokens, and SigLIP reads "
                    f"{self.max_tokens}; shorten it or split it"
                )
        return ids

    def encode_texts(self, sentences: Sequence[str]) -> Vectors:
        """A unit vector for each sentence."""
        ids = np.full((len(sentences), self.max_tokens), self._tokenizer.padding, np.int32)
        for row, tokens in zip(ids, self.tokenize(sentences), strict=True):
            row[: len(tokens)] = tokens
        distinct, positions = np.unique(ids, axis=0, return_inverse=True)
        embed = functools.partial(_embed_texts, TextEmbedder(self._text), self._text_params)
        return self._stacked(_in_batches(embed, distinct, cpu_size=2))[positions]

    def _stacked(self, batches: Iterable[Vectors]) -> Vectors:
        return np.concatenate([np.empty((0, self.width), np.float32), *batches])

    @functools.cached_property
    def _image_params(self) -> dict[str, Any]:
        return jax.device_put(siglip_weights.image_params(self._weights.under("vision_model"), self._vision))

    @functools.cached_property
    def _text_params(self) -> dict[str, Any]:
        return jax.device_put(siglip_weights.text_params(self._weights.under("text_model"), self._text))

    @functools.cached_property
    def _tokenizer(self) -> _Tokenizer:
        tokenizer = hub.read_tokenizer(self._folder / "tokenizer.json")
        tokenizer.encode_special_tokens = True  # "</s>" in a sentence is text
        settings = hub.read_json(file := self._folder / "tokenizer_config.json")
        token = settings.get("pad_token", "</s>")
        token = token.get("content") if isinstance(token, dict) else token
        if (padding := tokenizer.token_to_id(str(token))) is None:
            raise InputError(f"{file}: the pad token {quote(token)} is not in the vocabulary")
        keeps_punctuation = not str(settings.get("tokenizer_class", "Siglip")).startswith("Siglip")
        if tokenizer.normalizer and not keeps_punctuation:  # SentencePiece strips last, and this file earlier
            tokenizer.normalizer = normalizers.Sequence([tokenizer.normalizer, normalizers.Strip()])
        return _Tokenizer(tokenizer, padding, keeps_punctuation)

    def _read_preprocessing(self) -> tuple[Image.Resampling, np.ndarray, np.ndarray]:
        """The resizing filter, and the scale and shift of each channel."""
        file, raw = hub.image_settings(self._source)
        try:
            mean, std = (np.broadcast_to(raw.get(key, 0.5), 3) for key in ("image_mean", "image_std"))
            mean, std = (mean, std) if raw.get("do_normalize", True) else (np.zeros(3), np.ones(3))
            rescale = raw.get("rescale_factor", 1 / 255) if raw.get("do_rescale", True) else 1
            scale, shift = np.array([rescale / std, -mean / std], np.float32).reshape(2, 1, 1, 1, 3)
            return Image.Resampling(raw.get("resample", 3)), scale, shift
        except (TypeError, ValueError) as error:
            raise InputError(f"{file}: not SigLIP's preprocessing: {error}") from error


@functools.partial(jax.jit, static_argnums=0)
def _embed_images(
    model: ImageEmbedder, params: dict, scale: Array, shift: Array, pixels: UInt8[Array, "batch size size 3"]
) -> Float[Array, "batch width"]:
    return _unit_vectors(model, params, pixels.astype(jnp.float32) * scale + shift)


@functools.partial(jax.jit, static_argnums=0)
def _embed_texts(
    model: TextEmbedder, params: dict, ids: Int[Array, "batch tokens"]
) -> Float[Array, "batch width"]:
    return _unit_vectors(model, params, ids)


def _unit_vectors(
    model: ImageEmbedder | TextEmbedder, params: dict, inputs: Array
) -> Float[Array, "batch width"]:
    with jax.default_matmul_precision("highest"):  # so that features do not depend on the device
        vectors = jnp.asarray(model.apply({"params": params}, inputs))
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)


def _in_batches(
    embed: Callable[[np.ndarray], Array], inputs: Iterable[np.ndarray], *, cpu_size: int
) -> Iterator[Vectors]:
    """Batches of one size need one compilation. Each starts before the last one's result is awaited."""
    size = cpu_size if jax.default_backend() == "cpu" else 64
    remaining, running = iter(inputs), []
    while batch := list(itertools.islice(remaining, size)):
        running.append((embed(np.stack(batch + batch[-1:] * (size - len(batch)))), len(batch)))
        if len(running) > 1:
            vectors, count = running.pop(0)
            yield np.array(vectors)[:count]
    yield from (np.array(vectors)[:count] for vectors, count in running)
