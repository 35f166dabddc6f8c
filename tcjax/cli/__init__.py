"""The `tcjax` command. Each subcommand is a module with `main(argv)`, imported only when it runs."""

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
    "sweep": "train variants of a recipe over several seeds, and compare them",
    "analyze": "measure where a model's attention goes, and what that predicts",
    "export": "write a tuned run's adapters in PEFT's format",
    "check": "audit annotations and features before training on them",
    "probes": "make event-order questions, shifts or VTune pairs from annotations",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand and returns the exit status, which is 2 for bad input."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name == "--version":
        print(f"tcjax {tcjax.__version__}")
        return 0
    if name in ("-h", "--help"):
        print("usage: tcjax COMMAND [--help]\n")
        print("\n".join(f"  {command:10}{purpose}" for command, purpose in _COMMANDS.items()))
        return 0
    _log_to_stderr()
    hide_late_failures()
    try:
        if name not in _COMMANDS:
            raise InputError(f"unknown command {name!r}; the commands are {', '.join(_COMMANDS)}")
        importlib.import_module(f"tcjax.cli.{name}").main(arguments)
    except InputError as error:
        _say(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return 141
    return 0


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each message, so that messages print above a live progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _say(prefix + record.getMessage())


def _say(message: str) -> None:
    """Messages hold users' file names, which must not drive the terminal."""
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def _log_to_stderr() -> None:
    logger = logging.getLogger("tcjax")
    logger.handlers = [_StderrHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
