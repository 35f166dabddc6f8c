"""Arrays of rows, kept in ArrayRecord files for random access."""

import contextlib
import functools
import io
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tcjax.data.grounding.example import Rows
from tcjax.data.grounding.survey import Survey
from tcjax.errors import InputError
from tcjax.io.digests import digest, noted
from tcjax.io.files import file_errors
from tcjax.runtime import cache_folder, training_package

_MEMORY_CACHE_BYTES = 32 << 20


def stored_rows(name: str, arrays: Iterable[Rows], *, width: int, dtype: type) -> Callable[[int], Rows]:
    """Writes `arrays` unless `name` is in the cache, and returns a reader that takes an index.

    TFDS takes any data set of the same name for current, so `name` must hold a digest of all the inputs.
    """
    return _Reader(cache_folder() / "records" / name, width, dtype, arrays)


def stored_clips(survey: Survey, width: int) -> Callable[[int], Rows]:
    """Written in the survey's pass and then named by content, so that restaged files add no second copy."""
    draft = cache_folder() / "records" / f"draft-{survey.key}"

    def write() -> str:
        _source(draft, width, np.float32, survey.rows)
        if (kept := draft.with_name(f"clips-{digest(survey.findings)}")).exists():
            shutil.rmtree(draft)
        else:
            draft.rename(kept)
        return kept.name

    with file_errors(draft.parent), filelock.FileLock(draft.with_suffix(".lock")):
        name = noted("clips", survey.key, write)
    return stored_rows(name, survey.rows, width=width, dtype=np.float32)


class _Reader:
    """Keeps the last records that it read. A copy that is sent to a worker process opens the files again."""

    def __init__(self, folder: Path, width: int, dtype: type, arrays: Iterable[Rows] = ()) -> None:
        self._settings, source = (folder, width, dtype), _source(folder, width, dtype, arrays)
        typical = np.mean(
            [source[index]["rows"].nbytes for index in range(0, len(source), len(source) // 32 + 1)]
        )
        self._read = functools.lru_cache(int(_MEMORY_CACHE_BYTES / typical))(
            lambda index: source[index]["rows"]
        )

    def __call__(self, index: int) -> Rows:
        return self._read(index)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reader, self._settings


def _source(folder: Path, width: int, dtype: type, arrays: Iterable[Rows]) -> Any:
    training_package("array_record")
    tfds = training_package("tensorflow_datasets")
    from tcjax.data.grounding.record_builder import TcjaxRows

    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or it looks for the data set in Google's bucket
    tfds.disable_progress_bar()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / "lock"), contextlib.redirect_stdout(io.StringIO()):
            builder = TcjaxRows(folder, width, dtype, arrays)
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except (OSError, RuntimeError) as error:  # ArrayRecord reports a full disk as a RuntimeError
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].partition(";")[0]
        raise InputError(
            f"{folder}: the data could not be prepared: {cause}. TCJAX_CACHE can name another folder"
        ) from error
    return builder.as_data_source("train")
