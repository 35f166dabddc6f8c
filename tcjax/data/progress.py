"""A progress bar on standard error, for work that turns files into features."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the units just done. Only a terminal is drawn on, and left clean."""
    from rich import console, progress

    errors = console.Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn(unit),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=errors, transient=True, redirect_stdout=False, disable=not errors.is_terminal
    ) as bar:
        task = bar.add_task("".join(c if c.isprintable() else "?" for c in title[:48]), total=total)
        yield lambda units: bar.advance(task, units)
