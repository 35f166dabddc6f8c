"""A frozen SigLIP: frames and sentences in, unit vectors out. A few sentences need no JAX."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from tcjax.data.features.encoder_names import encoder_name
from tcjax.errors import InputError
from tcjax.io import fields
from tcjax.io.digests import digest, file_digest
from tcjax.io.fields import at, optional, quote
from tcjax.pretrained import hub
from tcjax.pretrained.siglip import weights as siglip_weights
from tcjax.pretrained.siglip.text import SENTENCEPIECE_FILE, Tokenizer, embed_tokens

DEFAULT_SIGLIP = "google/siglip2-base-patch16-224"
FIRST_SIGLIP = (
    "google/siglip-base-patch16-224@22efe5828fe1"  # as features record it; the default follows them
)

Pixels = UInt8[np.ndarray, "size size 3"]
Vectors = Float[np.ndarray, "inputs width"]

_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_FEW_SENTENCES = 64  # NumPy is done with these about when JAX has started and compiled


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
        self._folder = hub.model_folder(name, _FILES, (*hub.IMAGE_SETTINGS, SENTENCEPIECE_FILE))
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

    def image_stream(self, quick: bool = False) -> Callable[[Iterable[Pixels]], Iterator[Vectors]]:
        """Loads the image tower, and returns a function that embeds resized images a batch at a time.

        If `quick`, a CPU multiplies in int8.
        """
        import jax

        from tcjax.pretrained.precision import compute_dtype
        from tcjax.pretrained.siglip.vision import embed_images

        params = self._int8_params if quick and jax.default_backend() == "cpu" else self._image_params
        tower = self._vision, compute_dtype("auto"), params
        embed = functools.partial(embed_images, *tower, self._scale, self._shift)
        return functools.partial(_in_batches, embed, cpu_size=4)

    def tokenize(self, sentences: Sequence[str]) -> list[list[int]]:
        """The token ids of each sentence, unpadded. One that is too long is refused, never cut."""
        ids = self._tokenizer(sentences)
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
        words = map(self._words.__getitem__, distinct)
        if len(distinct) > _FEW_SENTENCES:
            return self._stacked(_in_batches(self._compiled_text_tower, words, cpu_size=4))[positions]
        vectors = (embed_tokens(self._text, self._text_params, tokens[None]) for tokens in words)
        return self._stacked(vectors)[positions]

    def _stacked(self, batches: Iterable[Vectors]) -> Vectors:
        return np.concatenate([np.empty((0, self.width), np.float32), *batches])

    @functools.cached_property
    def _image_params(self) -> dict[str, Any]:
        import jax

        return jax.device_put(siglip_weights.image_params(self._weights.under("vision_model"), self._vision))

    @functools.cached_property
    def _int8_params(self) -> dict[str, Any]:
        import jax

        from tcjax.pretrained.siglip.int8 import quantized

        params = siglip_weights.image_params(self._weights.under("vision_model"), self._vision)
        params["tower"] |= {name: quantized(own) for name, own in params["tower"].items() if "layer_" in name}
        return jax.device_put(params)

    @functools.cached_property
    def _text_params(self) -> dict[str, Any]:
        return siglip_weights.text_params(self._weights.mapped().under("text_model"), self._text)

    @functools.cached_property
    def _words(self) -> Float[np.ndarray, "vocabulary width"]:
        """Half of SigLIP 2's weights, of which a sentence reads a dozen rows."""
        table = self._weights.mapped().under("text_model.embeddings.token_embedding")
        return table.read("weight", (self._text.vocabulary_size, self._text.width))

    @functools.cached_property
    def _compiled_text_tower(self) -> Callable[[np.ndarray], Any]:
        import jax

        tower = jax.default_matmul_precision("highest")(functools.partial(embed_tokens, self._text))
        return functools.partial(jax.jit(tower), jax.device_put(self._text_params))

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._folder)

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


def _in_batches(
    embed: Callable[[np.ndarray], Any], inputs: Iterable[np.ndarray], *, cpu_size: int
) -> Iterator[Vectors]:
    """Batches of one size need one compilation. Each starts before the last one's result is awaited."""
    import jax

    size = cpu_size if jax.default_backend() == "cpu" else 64
    remaining, running = iter(inputs), []
    while batch := list(itertools.islice(remaining, size)):
        running.append((embed(np.stack(batch + batch[-1:] * (size - len(batch)))), len(batch)))
        if len(running) > 1:
            vectors, count = running.pop(0)
            yield np.array(vectors)[:count]
    yield from (np.array(vectors)[:count] for vectors, count in running)
