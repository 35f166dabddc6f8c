"""Finds a pretrained model's files, in a folder or on the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path

from tcjax.errors import InputError


def model_folder(name: str | Path, files: Sequence[str]) -> Path:
    """A local folder with the `files` of a model. The network is used only if the cache lacks some."""
    folder = Path(name)
    if not folder.is_dir():
        folder = _download(str(name), files)
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise InputError(f"{name}: the model has no {', '.join(missing)}")
    return folder


def _download(name: str, files: Sequence[str]) -> Path:
    import huggingface_hub as hub

    try:
        cached = [hub.try_to_load_from_cache(name, file) for file in files]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        return Path(hub.snapshot_download(name, allow_patterns=list(files)))
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{name}: not a folder, and it could not be downloaded: {cause}") from error
