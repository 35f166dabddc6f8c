"""A Video-LLM small enough to learn from nothing in minutes, and the synthetic videos that it learns on.

A video joins four clips in 12 s, in each of which one shape does one thing. A second is one token: its row of
features through a projector, plus the embedding of its time. As in a large model's first stage, the projector
is fitted to put frames near the words that describe them. The decoder's own weights are random and frozen.
"""

import functools
import itertools
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from jax.typing import DTypeLike

from tcjax.data.annotations import Annotations, Probes, Query
from tcjax.data.synthetic import scene, text
from tcjax.pretrained.backbone import Footage, Prefix, View, text_positions
from tcjax.pretrained.chat import Chat
from tcjax.pretrained.decoder.model import DecoderConfig
from tcjax.pretrained.decoder.weights import projection_sizes
from tcjax.pretrained.sampling import Sampling
from tcjax.pretrained.smolvlm import SmolVlm
from tcjax.pretrained.video_tokens import Grids, VideoTokens
from tcjax.timeline import Span, Video

SECONDS, EVENTS, SHORTEST = 12, 4, 2
DECODER = DecoderConfig(
    vocabulary_size=128,
    max_tokens=512,
    width=64,
    mlp_width=128,
    layers=3,
    heads=4,
    key_heads=4,
    depth=16,
    rope_base=1e6,
    rope_sections=(8,),
    norm_epsilon=1e-6,
    attention_bias=False,
    tied=False,
)

# Each is one token, so that the usual prompts cost little.
_PHRASES = (
    *("\n\nAt what time does '", "' take place in the video? Answer as 'start - end seconds'."),
    *("\n\nIs the event '", "' present from", "' absent from", " seconds in the video? Answer yes or no."),
    *("\nAssistant:", " It happens from", " it happens from", " what happens then is '", " seconds."),
)
_TOKEN = "|".join([*map(re.escape, _PHRASES), r" \d+\.\d", r" ?[A-Za-z]+", r"[\s\S]"])
_KINDS = list(itertools.product(scene.COLOURS, scene.ACTIONS))
_MIDDLE, _JITTER = np.array([0.5, 0.5, 0.08, 0.65]), np.array([0.1, 0.1, 0, 0])  # x, y, radius, opacity
_GAIN = 1  # of attention's output, against a word's embedding
_FEATURE_SCALE = 1.5


class TinyBackbone(SmolVlm):
    """SmolVLM2's chat template around a random decoder, whose vocabulary is that of `texts`."""

    fingerprint = "tiny"

    def __init__(self, texts: Iterable[str], folder: Path) -> None:
        specials = ["<unk>", *self.template.stops, *self.template.markers]
        words = specials + sorted({*_PHRASES, *re.findall(_TOKEN, "".join(texts))})
        tokenizer = tokenizers.Tokenizer(
            tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>")
        )
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(_TOKEN), "isolated")
        tokenizer.decoder = tokenizers.decoders.Fuse()
        tokenizer.add_special_tokens(specials)
        tokenizer.save(str(file := folder / "tokenizer.json"))
        self.decoder, self.chat = DECODER, Chat(file, self.template, DECODER.vocabulary_size)
        ids, timestamps = self.chat.markup("<|im_start|>" + "<image>" * SECONDS), np.arange(-1, SECONDS)
        self._prefix = Prefix(np.array(ids), text_positions(0, len(ids)), timestamps)

    def prefix(self, view: View) -> Prefix:
        return self._prefix

    def decoder_params(self, dtype: DTypeLike) -> dict[str, Any]:
        rng, table = np.random.default_rng(0), (DECODER.vocabulary_size, DECODER.width)
        layers = {
            name: {"kernel": rng.normal(0, 0.5 * sizes[0] ** -0.5, (DECODER.layers, *sizes)).astype(dtype)}
            for name, sizes in projection_sizes(DECODER).items()
        }
        # Attention starts by seeking what is alike and passing on what it reads, and a time's code is its
        # word's. Without that, where to look and what to read there each get no gradient until the other is
        # learned.
        key, value = np.linalg.qr(rng.normal(size=(2, DECODER.layers, DECODER.width, DECODER.width)))[0]
        kernels = {"query": key, "key": key, "value": value, "out": _GAIN * value.mT}
        layers |= {name: {"kernel": kernel.astype(dtype)} for name, kernel in kernels.items()}
        words = rng.normal(0, 1, table).astype(dtype)
        scales = {"scale": np.ones((DECODER.layers, DECODER.width), dtype)}
        return {
            "words": words,
            "head": words / 4,
            "layers": layers | {"attention_norm": scales, "mlp_norm": scales},
            "norm": {"scale": np.ones(DECODER.width, dtype)},
        }


class ShapeTokens(VideoTokens):
    """The tokens of the videos that `joined_shapes` made."""

    def __init__(self, backbone: TinyBackbone, rows: dict[str, np.ndarray], training: Annotations) -> None:
        super().__init__(backbone, Sampling(), np.float32)
        words, queries = backbone.decoder_params(np.float32)["words"], training.queries
        seen = np.array([rows[q.video][slice(*map(int, q.windows[0]))].mean(0) for q in queries])
        said = np.array([words[backbone.chat.words(q.sentence)].sum(0) for q in queries])
        centred = seen - seen.mean(0)
        projector = np.linalg.solve(centred.T @ centred + 10 * np.eye(seen.shape[1]), centred.T @ said)
        projector *= _FEATURE_SCALE / (centred @ projector).std()
        times = words[backbone.chat.words("".join(f" {second}.0" for second in range(SECONDS)))]
        self._rows, self._projector = rows, projector.astype(np.float32)
        self._offsets = times - seen.mean(0) @ self._projector

    def identity(self, video: Video) -> Hashable:
        return video.id, video.swap

    def view(self, video: Video) -> View:
        return View(Footage(SECONDS, 1, 1, fps=1), np.arange(SECONDS)[:, None] + 0.5, (1, 1), (1, 1))

    def __call__(self, video: Video) -> Grids:
        shown = video.source_times(np.arange(SECONDS) + 0.5).astype(int)
        return (self._rows[video.id][shown] @ self._projector + self._offsets)[:, None]


def joined_shapes(name: str, count: int, *, probes: bool) -> tuple[Annotations, dict[str, np.ndarray]]:
    """The queries and each video's features. Sets of different names share no rendered clip."""
    rng, queries, rows = np.random.default_rng(list(name.encode())), [], {}

    @functools.cache
    def clip(colour: str, shape: str, action: str, length: int) -> np.ndarray:
        initial = _MIDDLE + rng.uniform(-_JITTER, _JITTER) - np.divide(scene.ACTIONS[action], 2)
        events = [scene.Event(colour, shape, action, 0, length)]
        return scene.describe(
            scene.render(scene.Scene(length, {colour: shape}, {colour: initial}, events), rng)
        )

    for video in (f"{name}{index}" for index in range(count)):
        lengths = SHORTEST + rng.multinomial(SECONDS - EVENTS * SHORTEST, rng.dirichlet(np.ones(EVENTS)))
        kinds = [_KINDS[index] for index in rng.choice(len(_KINDS), EVENTS, replace=False)]
        edges = itertools.pairwise([0, *lengths.cumsum().tolist()])
        events = [
            scene.Event(colour, scene.SHAPES[rng.integers(len(scene.SHAPES))], action, *span)
            for (colour, action), span in zip(kinds, edges, strict=True)
        ]
        rows[video] = np.concatenate([clip(e.colour, e.shape, e.action, e.end - e.start) for e in events])
        for event in events:
            asked = _probes(event, events, rng) if probes else None
            queries.append(
                Query(video, text.sentence(event, rng), (Span(event.start, event.end),), probes=asked)
            )
    return Annotations(Path(name), "CON", queries, dict.fromkeys(rows, SECONDS), synthetic=True), rows


def _probes(event: scene.Event, events: list[scene.Event], rng: np.random.Generator) -> Probes:
    """In sentence forms that training never has. A shift does not overlap the original."""
    found, length = text.probes(event, scene.Scene(SECONDS, {}, {}, events), rng), event.end - event.start
    free = [start for start in range(SECONDS - length + 1) if abs(start - event.start) >= length]
    return Probes(
        rephrasings=tuple(found["A"]),
        misaligned=tuple(found["M"]),
        true_questions=tuple(found["C"]["Y"]),
        false_questions=tuple(found["C"]["N"]),
        shifted=next((Span(float(start), float(start + length)) for start in rng.permutation(free)), None),
    )
