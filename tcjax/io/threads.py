"""Work that waits on a server, done in threads."""

from collections.abc import Callable, Generator, Sequence
from multiprocessing.pool import ThreadPool
from typing import TypeVar

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def in_threads(
    function: Callable[[_In], _Out], items: Sequence[_In], workers: int
) -> Generator[tuple[_In, _Out]]:
    """Each item with its result, as they finish. One worker is the calling thread.

    After an error or an interrupt, no further item is begun, and those under way do not hold up the exit.
    """
    if (workers := min(workers, len(items))) <= 1:
        yield from ((item, function(item)) for item in items)
        return
    with ThreadPool(workers) as pool:
        yield from pool.imap_unordered(lambda item: (item, function(item)), items)
