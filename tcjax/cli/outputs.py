"""One rule for all commands: no output replaces what the command reads, or another's file in a run folder."""

import contextlib
import contextvars
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tcjax.errors import InputError
from tcjax.io import fields, files, overwrites, storage
from tcjax.io.digests import file_digest
from tcjax.io.fields import Record

_LEDGER = ".outputs.jsonl"  # in a run folder: what the commands wrote there, and so may write again
_VERSION_KEY, _VERSION = "tcjax_outputs", 1

_command: contextvars.ContextVar[tuple[str, list[tuple[Path, Path]]]] = contextvars.ContextVar("command")


@contextlib.contextmanager
def guarded(command: str) -> Iterator[None]:
    """The extent of a command. Afterwards, its outputs in run folders are entered in their ledgers."""
    in_runs: list[tuple[Path, Path]] = []
    token = _command.set((command, in_runs))
    try:
        with overwrites.watching():
            yield
    finally:
        _command.reset(token)
        for run, path in in_runs:
            with contextlib.suppress(InputError):  # the output was never written
                if (entry := _entry(command, run, path)) not in (known := _entries(run)):
                    others = [old for old in known if old.get("file") != entry["file"]]
                    files.write_text(run / _LEDGER, files.json_lines([*others, entry]))


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None] = ()) -> None:
    """Refuses outputs that would destroy something. Files that are read later are checked as they open."""
    named = [path for path in outputs if path]
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in named:
        with files.file_errors(path):
            if path.is_dir():
                raise InputError(f"{path}: this is a folder; name a file to write")
            if os.path.realpath(path) in taken and (path.is_file() or not path.exists()):
                raise InputError(
                    f"{path}: the command already reads or writes this file; choose another name"
                )
        taken.add(os.path.realpath(path))
    overwrites.reading(path for path in inputs if path)
    overwrites.writing(named)
    for path in named:
        with storage.storage_errors(path):
            _check_runs(path)


def _check_runs(output: Path) -> None:
    command, in_runs = _command.get(("", []))
    path = storage.absolute(output)
    folders = path.parents[:-2] if storage.is_remote(path) else path.parents
    if run := next((folder for folder in folders if storage.located(folder / "run.json").is_file()), None):
        if storage.located(path).is_file() and _entry(command, run, path) not in _entries(run):
            raise InputError(
                f"{output}: this file is in a run folder, and `tcjax {command}` did not write it; "
                "choose another name"
            )
        in_runs.append((run, path))


def _entry(command: str, run: Path, path: Path) -> Record:
    name, contents = path.relative_to(run).as_posix(), file_digest(storage.local_copy(path))
    return {_VERSION_KEY: _VERSION, "file": name, "command": command, "sha256": contents}


def _entries(run: Path) -> list[Record]:
    if not storage.located(ledger := run / _LEDGER).is_file():
        return []
    with files.reading(ledger) as content:
        return [fields.record(value) for _, value in files.json_values(content)]
