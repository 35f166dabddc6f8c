"""Question after question from standard input, while the model and the videos stay loaded."""

import codecs
import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tcjax.errors import InputError
from tcjax.io.files import decoded

_logger = logging.getLogger(__name__)


def answer_lines(answer: Callable[[str], None]) -> None:
    """Until the input ends. A bad question is reported, and in a pipe it also sets the exit status."""
    at_terminal, asked, faults = sys.stdin.isatty(), 0, 0
    for given in _typed() if at_terminal else _piped():
        try:
            text = (
                given if isinstance(given, str) else decoded(given, Path("standard input"), may_be_blank=True)
            )
            if line := text.strip():
                asked += 1
                answer(line)
                sys.stdout.flush()
        except InputError as error:
            faults += 1
            _logger.warning("%s", error)
    if not at_terminal and (faults or not asked):
        what = f"questions that could not be answered: {faults}" if faults else "no questions"
        raise InputError(f"standard input: {what}; give one a line, or as arguments")


def _typed() -> Iterator[str]:
    with contextlib.suppress(ImportError):  # Windows has none
        import readline  # noqa: F401 (gives `input` editing and a history)
    _logger.info("Ask one question a line. Ctrl-D ends.")
    while True:
        try:
            yield input("> " if sys.stdout.isatty() else "")
        except EOFError:
            return
        except UnicodeDecodeError as error:
            _logger.warning("%s", error)


def _piped() -> Iterator[str | bytes]:
    """Each line as soon as it comes, in bytes, so that it is decoded as a file is."""
    stream: Any = getattr(sys.stdin, "buffer", sys.stdin)
    for line in stream:
        if line[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # its lines do not end at a byte
            yield from decoded(line + stream.read(), Path("standard input"), may_be_blank=True).splitlines()
        else:
            yield from line.splitlines()
