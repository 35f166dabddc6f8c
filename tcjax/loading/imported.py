"""A user's own model or function, named as `FILE.py:NAME` or `MODULE:NAME`."""

import importlib
import sys
from pathlib import Path
from typing import Any

from tcjax.data.written_probes import Writer
from tcjax.errors import InputError
from tcjax.evaluation.asking import as_model
from tcjax.io import files, overwrites
from tcjax.io.digests import file_digest
from tcjax.loading.loaded import LoadedModel
from tcjax.loading.options import configured
from tcjax.models.outside.server import ChatServer, is_address


def import_model(name: str, **options: Any) -> LoadedModel:
    """A model, or a function from (video, prompt) to text. The `options` are those of `tcjax.load`."""
    if is_address(name):
        raise InputError("--model takes FILE.py:NAME; for a server, give --llm URL --llm-model NAME")
    model, source = as_model(import_object(name, "--model")), name.rpartition(":")[0]
    file = Path(getattr(sys.modules.get(source), "__file__", None) or source)
    return configured(LoadedModel(name, model, code=file_digest(file) if file.is_file() else ""), **options)


def language_model(where: str, name: str | None = None, workers: int | None = None) -> Writer:
    """A writer of probes, from a server's address or from a function of the prompt."""
    if is_address(where):
        server = ChatServer(where, name, workers)
        server.announce("a request for each sentence")
        return Writer(server, server.model, server.workers)
    if not callable(function := import_object(where, "--llm")):
        raise InputError(f"--llm {where}: expected a function from a prompt to text")
    return Writer(function, name or Path(where).name, workers or 1)


def import_object(name: str, option: str) -> Any:
    """The object that `FILE.py:NAME` or `MODULE:NAME` names; a class is called without arguments."""
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise InputError(f"{option} {name}: expected FILE.py:NAME or MODULE:NAME")
    path = Path(source)
    if path.suffix == ".py":
        overwrites.reading([path])
        with files.file_errors(path):
            path.stat()
    folder, module_name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), source)
    sys.path.insert(0, str(folder.resolve()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(f"{option} {name}: {error}") from None
    sources = [getattr(loaded, "__dict__", {}).get("__file__") for loaded in list(sys.modules.values())]
    overwrites.reading(map(Path, filter(None, sources)))
    if path.suffix == ".py" and Path(module.__file__ or "").resolve() != path.resolve():
        raise InputError(
            f"{option} {name}: another module is already called {module_name!r}; rename the file"
        )
    if not hasattr(module, attribute):
        raise InputError(f"{option} {name}: {source} defines no {attribute!r}")
    found = getattr(module, attribute)
    return found() if isinstance(found, type) else found
