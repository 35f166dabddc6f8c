"""Tells a run folder from a model's folder, from a name on the hub, and from a slip in a path."""

import re
from pathlib import Path

from tcjax.errors import InputError
from tcjax.io import fields, storage
from tcjax.io.files import file_errors

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def holds_run(source: str | Path) -> bool:
    """Whether `source` is to be opened as a run. A URL always is."""
    with file_errors(Path(source)):
        return storage.is_remote(source) or Path(source, "run.json").exists()


def is_file(source: str) -> bool:
    """What is neither a folder nor could be a model's name is opened as a file, and fails as one."""
    with storage.storage_errors(source):
        path = storage.located(source)
        return not path.is_dir() and (path.exists() or source.count("/") != 1 or path.parent.is_dir())


def settings_file(source: str | Path, file: str) -> Path:
    """The `file` of a pretrained model. Only what could be a name on the hub is looked for there."""
    from tcjax.pretrained import hub

    if (path := Path(source)).is_dir():
        if not (path / file).is_file():
            raise InputError(f"{source}: not a run folder or a model, as it has no run.json or {file}")
        return path / file
    if path.exists():
        raise InputError(f"{source}: this is a file; name the folder of a run or a model")
    if not _HUB_NAME.fullmatch(str(source)) or path.parent.is_dir() or path.parent.name == "runs":
        runs = sorted(str(found.parent) for found in path.parent.glob("*/run.json"))
        raise InputError(f"{source}: no such folder" + (f"; beside it: {fields.some(runs)}" if runs else ""))
    try:
        return hub.model_folder(source, [file]) / file
    except InputError as error:
        if not error.__cause__:
            raise
        cause = hub.failure(error.__cause__)
        raise InputError(f"{source}: no such folder, nor a model that the hub gives ({cause})") from error
