"""Dividing work among the processes of a run. With a single process, all of this is trivial."""

import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from tcjax.errors import InputError
from tcjax.training.sharding import Layout, MeshConfig

_T = TypeVar("_T")


def is_first() -> bool:
    """Whether this is the process that writes the logs and the run's description."""
    return jax.process_index() == 0


def my_rows(batch_size: int, mesh: MeshConfig | None = None) -> Sequence[int]:
    """The examples of every batch that this process reads: those that the mesh gives its devices."""
    if jax.process_count() == 1:
        return range(batch_size)
    parts = Layout(mesh or MeshConfig()).by_example.addressable_devices_indices_map((batch_size,))
    return sorted(row for index in parts.values() if index for row in range(batch_size)[index[0]])


def my_examples(
    count: int, batch_size: int, start: int, *, seed: int = 0, mesh: MeshConfig | None = None
) -> Iterator[list[int]]:
    """For each step from `start` on, which of `count` examples make `my_rows`. An epoch has each once."""

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, epoch]).permutation(count)

    rows = my_rows(batch_size, mesh)
    for step in itertools.count(start):
        yield [
            order(epoch)[place] for epoch, place in (divmod(step * batch_size + row, count) for row in rows)
        ]


def my_share(items: Sequence[_T]) -> Sequence[_T]:
    """This process's part of `items`. Each goes to exactly one process, and a part may be empty."""
    return items[jax.process_index() :: jax.process_count()]


def gather(value: _T) -> list[_T]:
    """The value of every process, in their order, carried as JSON. All must call this together."""
    if jax.process_count() == 1:
        return [value]
    message = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(message))).max())
    padded = message.ljust(max(1024, 1 << longest.bit_length()))  # few sizes, so few compilations
    everyone = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [json.loads(row.tobytes()) for row in everyone]


def of_first(arrays: _T) -> _T:
    """The first process's tree of NumPy arrays, for results that another CPU might round otherwise."""
    return arrays if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(arrays)


def on_first(work: Callable[[], Any]) -> None:
    """The first process does `work` while the others wait. Its `InputError` is raised on all of them."""
    refusal = None
    try:
        if is_first():
            work()
    except InputError as error:
        refusal = str(error)
    if refusal := gather(refusal)[0]:
        raise InputError(refusal)
