"""The `tcjax` command. Each subcommand is a module with `main(argv)`, imported only when it runs."""

import errno
import importlib
import logging
import os
import sys
from collections.abc import Sequence

import tcjax
from tcjax.errors import InputError, printable
from tcjax.runtime import hide_late_failures

_COMMANDS = {
    "ground": "find when each sentence happens in a video",
    "verify": "check whether a sentence happens within a span",
    "align": "put an ordered list of steps on a video's timeline",
    "search": "rank a folder of videos for a sentence or a paragraph",
    "ask": "put a question about a video to a Video-LLM",
    "generate": "make a video from a timeline of prompts",
    "extract": "turn videos or timed text into features",
    "train": "train or tune a model from a recipe",
    "eval": "score a model or a file of predictions",
    "table": "join saved results into a table of systems by benchmarks",
    "sweep": "train variants of a recipe over several seeds, and compare them",
    "analyze": "measure where a model's attention goes, and what that predicts",
    "export": "write a tuned run's adapters in PEFT's format",
    "check": "audit annotations and features before training on them",
    "probes": "make CON probes, event-order questions or VTune pairs from annotations",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand and returns the exit status, which is 2 for bad input."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        try:
            _run(name, arguments)
        finally:
            sys.stdout.flush()
    except InputError as error:
        _say(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        # Every file is written under `file_errors`, so a failed write that arrives here was a print.
        if error.filename or error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        if error.errno == errno.EPIPE:  # the reader, such as `head`, has seen enough
            return 141
        _say(f"error: standard output: {error.strerror}")
        return 2
    return 0


def _run(name: str, arguments: Sequence[str]) -> None:
    if name == "--version":
        print(f"tcjax {tcjax.__version__}")
    elif name in ("-h", "--help"):
        print("usage: tcjax COMMAND [--help]\n")
        print("\n".join(f"  {command:10}{purpose}" for command, purpose in _COMMANDS.items()))
    elif name not in _COMMANDS:
        raise InputError(f"unknown command {name!r}; the commands are {', '.join(_COMMANDS)}")
    else:
        from tcjax.cli.outputs import guarded

        _log_to_stderr()
        hide_late_failures()
        with guarded(name):
            importlib.import_module(f"tcjax.cli.{name}").main(arguments)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each message, so that messages print above a live progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()  # a file may be read more than once

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            _say(record.getMessage())
        elif (message := record.getMessage()) not in self._warned:
            self._warned.add(message)
            _say(f"warning: {message}")


def _say(message: str) -> None:
    """Messages hold users' file names, which must not drive the terminal."""
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def _log_to_stderr() -> None:
    logger = logging.getLogger("tcjax")
    logger.handlers = [_StderrHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
