"""A progress bar on standard error."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

_T = TypeVar("_T")


@contextlib.contextmanager
def progress_bar(title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the units just done. Only a terminal is drawn on, and left clean."""
    bars = _display()
    task = bars.add_task("".join(c if c.isprintable() else "?" for c in title[:48]), total=total, unit=unit)
    try:
        bars.start()
        yield lambda units: bars.advance(task, units)
    finally:
        if len(bars.tasks) > 1:
            bars.remove_task(task)
        else:
            _display.cache_clear()
            bars.stop()


def track(items: Collection[_T], description: str, unit: str = "videos") -> Iterator[_T]:
    """The items, behind a progress bar."""
    with progress_bar(description, len(items), unit) as advance:
        for item in items:
            yield item
            advance(1)


@functools.cache
def _display() -> "Progress":
    """Bars that are open together share it, a line each. Two displays would draw over one another."""
    from rich import console, progress

    errors = console.Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[unit]}"),
        progress.TimeRemainingColumn(),
    )
    return progress.Progress(
        *columns, console=errors, transient=True, redirect_stdout=False, disable=not errors.is_terminal
    )
