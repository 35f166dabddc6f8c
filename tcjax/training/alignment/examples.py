"""Videos with their paragraphs, in arrays of one shape. No time is among them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float, Int

from tcjax.data.features import Features
from tcjax.data.grounding.example import Encoder
from tcjax.models.dual_encoder.model import sentence_vectors
from tcjax.timeline.curves import in_segments

_Array = Array | np.ndarray


class Batch(NamedTuple):
    """`ids` tells which sentences are the same; it is -1 in the padding, which comes last."""

    segments: Float[_Array, "batch segments features"]
    sentences: Float[_Array, "batch sentences text_width"]
    ids: Int[_Array, "batch sentences"]


@dataclasses.dataclass(frozen=True)
class Examples:
    """Pooled, a video is small enough to stay in memory. `ids` are rows of `vectors`."""

    segments: Float[np.ndarray, "videos segments features"]
    ids: Int[np.ndarray, "videos sentences"]
    vectors: Float[np.ndarray, "distinct text_width"]

    @classmethod
    def read(
        cls,
        paragraphs: Mapping[str, Sequence[str]],
        durations: Mapping[str, float],
        features: Features,
        encoder: Encoder,
        segments: int,
    ) -> Self:
        numbers = {text: number for number, text in enumerate(sorted(set().union(*paragraphs.values())))}
        pooled = np.empty((len(paragraphs), segments, features.width), np.float32)
        ids = np.full((len(paragraphs), max(map(len, paragraphs.values()))), -1, np.int32)
        for row, (name, sentences) in enumerate(paragraphs.items()):
            pooled[row] = in_segments(
                np.asarray(features.video(name, durations.get(name)).features), segments
            )
            ids[row, : len(sentences)] = [numbers[sentence] for sentence in sentences]
        return cls(pooled, ids, sentence_vectors(encoder, list(numbers)))

    def batch(self, videos: Sequence[int] | slice) -> Batch:
        return Batch(self.segments[videos], self.vectors[self.ids[videos]], self.ids[videos])
