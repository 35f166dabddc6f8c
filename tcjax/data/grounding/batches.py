"""Groups videos by length and turns them into an endless, reproducible sequence of batches."""

import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tcjax.data.grounding.config import DataConfig
from tcjax.data.grounding.corpus import Corpus
from tcjax.data.grounding.sampling import ClosedSetSampler
from tcjax.errors import InputError
from tcjax.runtime import training_package

_LENGTH_MULTIPLE = 16


def bucket_lengths(lengths: Sequence[int], most: int) -> list[int]:
    """Up to `most` padded lengths. Each is added where it saves most, and only if it saves a tenth."""
    needed = -(-np.asarray(lengths) // _LENGTH_MULTIPLE) * _LENGTH_MULTIPLE

    def padded_size(buckets: Sequence[int]) -> int:
        return int(np.asarray(buckets)[np.searchsorted(buckets, needed)].sum())

    buckets = [int(needed.max())]
    while len(buckets) < most:
        finer = min((sorted({*buckets, int(length)}) for length in np.unique(needed)), key=padded_size)
        if padded_size(finer) > 0.9 * padded_size(buckets):
            break
        buckets = finer
    return buckets


def batches(
    corpus: Corpus,
    config: DataConfig,
    batch_size: int,
    seed: int,
    start: int,
    rows: Sequence[int] | None = None,
    sampler: Callable[..., Any] | None = None,
) -> Iterator[Any]:
    """The batches of steps `start`, `start + 1`, and so on; or only their `rows`, reading nothing else.

    An example depends only on the seed, its step and its row. So resuming needs no saved position, and the
    hosts' rows make up the same batch however many hosts there are, or worker processes.
    """
    grain, sampler = training_package("grain"), sampler or ClosedSetSampler(corpus, config)
    lengths = [min(timeline.clips, config.crop or timeline.clips) for timeline in corpus.timelines]
    buckets = bucket_lengths(lengths, config.buckets)
    homes = np.searchsorted(buckets, lengths)
    examples = [
        grain.MapDataset.source(np.flatnonzero(homes == bucket).tolist())
        .seed(int(np.random.SeedSequence([seed, bucket]).generate_state(1)[0]))
        .shuffle()
        .repeat()
        .random_map(functools.partial(sampler, length=length))
        for bucket, length in enumerate(buckets)
    ]
    streams = [
        grain.MapDataset.range(sys.maxsize).map(functools.partial(_batch, stream, batch_size, rows))
        for stream in examples
    ]
    mixed = grain.MapDataset.mix(streams, np.bincount(homes).tolist())
    # Sampling holds the GIL, so more threads would only take turns.
    ordered = mixed[start:].to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    if workers := _workers():
        ordered = ordered.mp_prefetch(grain.MultiprocessingOptions(workers, per_worker_buffer_size=2))
        # Out of shared memory, which JAX would hold on to until the process ends.
        ordered = ordered.map(lambda batch: type(batch)(*map(np.array, batch)))
    return iter(ordered)


def _workers() -> int:
    """The processes that draw examples. It is no part of a recipe, because it changes no result."""
    if not (count := os.environ.get("TCJAX_WORKERS") or "0").isdecimal():
        raise InputError(f"TCJAX_WORKERS must be a number of processes, not {count!r}")
    return int(count)


def _batch(examples: Sequence[Any], size: int, rows: Sequence[int] | None, number: int) -> Any:
    drawn = [examples[number * size + row] for row in rows or range(size)]
    return type(drawn[0])(*map(np.stack, zip(*drawn, strict=True)))
