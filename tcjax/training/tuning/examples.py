"""Pairs as examples and batches. An example is a video with several of its pairs, which share one pass."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from tcjax.data.pairs import Pair
from tcjax.io import fields
from tcjax.models.video_llm.attention import Tokens, in_place, pad
from tcjax.pretrained.video_tokens import VideoTokens
from tcjax.timeline import Video
from tcjax.training import hosts
from tcjax.training.sharding import MeshConfig
from tcjax.training.tuning.objective import Batch


class _Turn(NamedTuple):
    """A question and its answer as tokens, of which the last `answer` are the answer's."""

    ids: list[int]
    answer: int


class _Pack(NamedTuple):
    video: Video
    turns: list[_Turn]


class Sizes(NamedTuple):
    """The tokens that every example is padded to."""

    prefix: int
    text: int
    answers: int


class Examples:
    """Making them checks that each fits the model's context, and encodes no frame.

    All have the sizes of the largest, so the step compiles once and the first step shows its peak memory.
    """

    def __init__(
        self,
        video_tokens: VideoTokens,
        videos: Mapping[str, Video],
        pairs: Sequence[Pair],
        text_tokens: int,
        seed: int,
    ) -> None:
        self._video_tokens, self._seed, self._packs = video_tokens, seed, list[_Pack]()
        backbone, rng, prefixes = video_tokens.backbone, np.random.default_rng(seed), []
        for name, own in itertools.groupby(sorted(pairs), key=lambda pair: pair.video):
            parts = [(backbone.chat.question(p.question), backbone.chat.answer(p.answer)) for p in own]
            turns = [_Turn(question + answer, len(answer)) for question, answer in parts]
            prefixes.append(len(backbone.prefix(video_tokens.view(videos[name]))))
            with fields.at(videos[name].path):
                backbone.room_after(prefixes[-1], max(len(turn.ids) for turn in turns) - 1)
            shuffled = [turns[index] for index in rng.permutation(len(turns))]
            self._packs += [_Pack(videos[name], group) for group in _packed(shuffled, text_tokens)]

        answers = [sum(turn.answer for turn in pack.turns) for pack in self._packs]
        text = max(sum(len(turn.ids) for turn in pack.turns) for pack in self._packs)
        self.sizes = Sizes(*(size + -size % 8 for size in (max(prefixes), text, max(answers))))
        # The same for every token, so that the gradient does not depend on how pairs fall into examples.
        self._weight = 1 / np.mean(answers)

    def __len__(self) -> int:
        return len(self._packs)

    def batches(self, batch_size: int, start: int, mesh: MeshConfig | None = None) -> Iterator[Batch]:
        """This process's rows of the batches from step `start` on."""
        for indices in hosts.my_examples(len(self), batch_size, start, seed=self._seed, mesh=mesh):
            yield _stacked([self[index] for index in indices])

    def once(self, batch_size: int) -> Iterator[Batch]:
        """This process's rows of batches that hold each example once. The last ends in weightless ones."""
        for first in range(0, len(self), batch_size):
            indices = first + np.array(hosts.my_rows(batch_size))
            batch = _stacked([self[index % len(self)] for index in indices])
            yield batch._replace(weights=batch.weights * (indices < len(self))[:, None])

    def __getitem__(self, index: int) -> Batch:
        """One example, without a batch axis."""
        (video, turns), sizes = self._packs[index], self.sizes
        prefix = self._video_tokens.backbone.prefix(self._video_tokens.view(video))
        parts = [Tokens.of_text(turn.ids, prefix.next_position, i + 1) for i, turn in enumerate(turns)]
        text = Tokens.joined(parts).padded(sizes.text)
        answers = np.flatnonzero([i >= len(ids) - count for ids, count in turns for i in range(len(ids))])
        return Batch(
            Tokens.joined([Tokens.of_prefix(prefix).padded(sizes.prefix), text]),
            pad(in_place(self._video_tokens(video), prefix), sizes.prefix),
            places=pad(sizes.prefix + answers - 1, sizes.answers).astype(np.int32),
            targets=pad(text.ids[answers], sizes.answers),
            weights=pad(np.full(len(answers), self._weight, np.float32), sizes.answers),
        )


def _packed(turns: Sequence[_Turn], limit: int) -> list[list[_Turn]]:
    """Puts each turn into the first group that has room for it."""
    groups: list[list[_Turn]] = []
    used: list[int] = []
    for turn in turns:
        index = next((i for i, size in enumerate(used) if size + len(turn.ids) <= limit), len(groups))
        if index == len(groups):
            groups.append([])
            used.append(0)
        groups[index].append(turn)
        used[index] += len(turn.ids)
    return groups


def _stacked(examples: Sequence[Batch]) -> Batch:
    return jax.tree.map(lambda *rows: np.stack(rows), *examples)
