"""Finds a pretrained model's files, in a folder or on the Hugging Face hub."""

import contextlib
import functools
import hashlib
import json
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import tokenizers

from tcjax.errors import InputError
from tcjax.io import fields, files, overwrites
from tcjax.io.digests import digest
from tcjax.pretrained.weights import Weights, shard_names
from tcjax.runtime import cache_folder

IMAGE_SETTINGS = ("preprocessor_config.json", "processor_config.json")
SETTINGS = (
    *IMAGE_SETTINGS,
    "video_preprocessor_config.json",
    "generation_config.json",
    "tokenizer_config.json",
)

_logger = logging.getLogger(__name__)


def model_folder(name: str | Path, files: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """A local folder with the `files` of a model, which may lie in subfolders.

    The network is used only if the cache lacks some; those of the `optional` files that exist come with them.
    """
    folder = _local(name, files) or _download(str(name), [*files, *optional])
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise _lacks(name, missing[0], f"the model has no {', '.join(missing)}")
    overwrites.reading(folder / file for file in (*files, *optional))
    return folder


def image_settings(name: str | Path) -> tuple[Path, fields.Record]:
    """The settings of a model's image processor, and their file. transformers 5 nests them in another."""
    own, shared = IMAGE_SETTINGS
    folder = model_folder(name, ["config.json"], IMAGE_SETTINGS)
    if (folder / shared).is_file() and not (folder / own).is_file():
        nested = read_json(folder / shared).get("image_processor")
        if isinstance(nested, dict):
            return folder / shared, nested
    file = model_folder(name, [own]) / own
    return file, read_json(file)


def settings(name: str | Path) -> dict[str, fields.Record]:
    """`config.json` and the `SETTINGS`, by each file's stem. One that the model lacks is empty."""
    folder = model_folder(name, ["config.json"], SETTINGS)
    if not Path(name).is_dir():
        _complete(str(name), folder)
    paths = (folder / file for file in ("config.json", *SETTINGS))
    return {path.stem: read_json(path) if path.is_file() else {} for path in paths}


def own_code(name: str | Path) -> list[str]:
    """The classes that a checkpoint brings along, such as a processor with its own layout of the prompt."""
    named = (entry.get("auto_map") for entry in settings(name).values())
    return sorted({str(own) for classes in named if isinstance(classes, dict) for own in classes.values()})


def why_not_ported(name: str | Path, config: fields.Record, *, tuned: bool = False) -> str | None:
    """What keeps a checkpoint from running as one of tcjax's own Video-LLMs, if anything does.

    One that was `tuned` in the port learned the port's prompts, so its own code does not matter.
    """
    if (kind := config.get("model_type")) not in ("smolvlm", "qwen2_5_vl"):
        ports = "SmolVLM2 ('smolvlm') or Qwen2.5-VL ('qwen2_5_vl')"
        return (
            f"config.json: the model type is {fields.quote(kind)}; a Video-LLM must be {ports} to run in JAX"
        )
    if config.get("quantization_config"):
        return "the weights are quantised, and tcjax's port needs the checkpoint that they were made from"
    if not tuned and (classes := own_code(name)):
        return f"it brings its own code ({fields.some(classes)}), which tcjax's port would ignore"
    return None


def weights(name: str | Path, stem: str = "model") -> Weights:
    """The checkpoint `STEM.safetensors`, or else the shards of `STEM.safetensors.index.json`."""
    whole, index = f"{stem}.safetensors", f"{stem}.safetensors.index.json"
    folder = _local(name, [whole]) or _local(name, [index]) or _download(str(name), [whole, index])
    if (folder / whole).is_file():
        return Weights(model_folder(folder, [whole]) / whole)
    if not (folder / index).is_file():
        raise _lacks(name, whole, f"the model has no {whole}; tcjax reads weights in no other format")
    shards = [str(PurePosixPath(stem).with_name(shard)) for shard in shard_names(folder / index)]
    return Weights(model_folder(name, [index, *shards]) / index)


def sampled_digest(weights: Iterable[Path], settings: bytes = b"") -> str:
    """A digest of the settings and of a thousand samples of each file, so it is quick at 7B."""
    sampled = hashlib.sha256(settings)
    for path in weights:
        with path.open("rb") as file:
            for offset in range(0, size := path.stat().st_size, max(4096, size // 1024)):
                file.seek(offset)
                sampled.update(file.read(4096))
    return sampled.hexdigest()


def read_json(path: Path) -> dict[str, Any]:
    """A model's `config.json`, or another of its settings files."""
    with files.reading(path) as content:
        try:
            return fields.record(json.loads(content))
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"not JSON ({error})") from None


def read_tokenizer(path: Path) -> tokenizers.Tokenizer:
    """A `tokenizer.json`, set neither to pad nor to cut."""
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"{path}: not a tokenizer: {error}") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _local(name: str | Path, files: Sequence[str]) -> Path | None:
    """The folder `name`, or the model's snapshot in the hub's cache if that holds all of `files`."""
    if Path(name).is_dir():
        return Path(name)
    import huggingface_hub as hub

    try:
        cached = [hub.try_to_load_from_cache(str(name), file) for file in files]
    except (OSError, ValueError):  # not a name on the hub, which the download will report
        return None
    if not all(isinstance(path, str) for path in cached):
        return None
    return Path(str(cached[0])).parents[files[0].count("/")]


@functools.cache
def _complete(name: str, snapshot: Path) -> None:
    """Fetches the `SETTINGS` that a snapshot in the hub's cache lacks. The hub is asked once for each."""
    import huggingface_hub as hub

    if (note := cache_folder() / "snapshots" / digest(str(snapshot), SETTINGS)).exists():
        return
    try:
        for file in set(SETTINGS).intersection(hub.list_repo_files(name, revision=snapshot.name)):
            hub.hf_hub_download(name, file, revision=snapshot.name)
    except Exception as error:
        _logger.warning("%s: going on with the settings that are in the cache: %s", name, failure(error))
        return
    with contextlib.suppress(InputError):  # a read-only cache only costs time
        files.write_text(note, [name])


def _download(name: str, files: Sequence[str]) -> Path:
    import huggingface_hub as hub

    try:
        return Path(hub.snapshot_download(name, allow_patterns=list(files)))
    except Exception as error:  # the hub, its HTTP client and its storage each raise types of their own
        raise _not_downloaded(name, error) from error


def _lacks(name: str | Path, file: str, message: str) -> InputError:
    """When the hub fails, a download gives what the cache holds and no error. Asking again shows why."""
    if not Path(name).is_dir():
        import huggingface_hub as hub

        try:
            hub.get_hf_file_metadata(hub.hf_hub_url(str(name), file))
        except hub.errors.EntryNotFoundError:
            pass
        except Exception as error:
            return _not_downloaded(str(name), error)
    return InputError(f"{name}: {message}")


def _not_downloaded(name: str, error: BaseException) -> InputError:
    if Path(name).is_absolute() or name.startswith(".") or name.count("/") > 1:  # no name on the hub
        return InputError(f"{name}: no such folder")
    return InputError(f"{name}: not a folder, and it could not be downloaded: {failure(error)}")


def failure(error: BaseException) -> str:
    """Why a request to the hub failed, in a user's terms. The hub wraps the cause in errors of its own."""
    from huggingface_hub import errors

    while (cause := error.__cause__) and not hasattr(error, "response"):
        error = cause
        if isinstance(error, errors.OfflineModeIsEnabled):
            break
    status = getattr(getattr(error, "response", None), "status_code", 0)
    said = str(error).strip().partition("\n")[0] or type(error).__name__
    if isinstance(error, errors.GatedRepoError):
        return "the model is gated; accept its terms on the hub, then run `hf auth login`"
    if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 404):
        return "the hub has no model of that name, or it is private and needs `hf auth login`"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "it is not in the cache, and HF_HUB_OFFLINE forbids the network"
    if status == 429:
        return "the hub limits the rate of requests (status 429); wait, or run `hf auth login`"
    if status == 403:
        return "access is forbidden (status 403); check what your token, or your proxy, allows"
    if status:
        return f"the hub answered with status {status}" + "; try again later" * (status >= 500)
    if re.search("Connect|Timeout|Proxy|gaierror", type(error).__name__):
        return f"the hub cannot be reached; check the network ({said})"
    return said
