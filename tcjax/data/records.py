"""A TFDS builder that keeps arrays of rows in ArrayRecord files, for random access without TensorFlow."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.dataset_builder import ShardBasedBuilder

from tcjax.data.example import Rows
from tcjax.errors import InputError
from tcjax.runtime import cache_folder

_MEMORY_CACHE_BYTES = 32 << 20


class TcjaxRows(ShardBasedBuilder):
    """One record for each video's clips or each text's tokens, in the order given.

    This kind of builder streams to its file. The usual one would first gather the records in memory.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder: Path, width: int, dtype: type, arrays: Callable[[], Iterable[Rows]]) -> None:
        self._feature = tfds.features.Tensor(shape=(None, width), dtype=dtype, encoding="bytes")
        self._arrays = arrays
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = tfds.features.FeaturesDict({"rows": self._feature})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _shard_iterators_per_split(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        return {"train": [self._generate_examples]}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Rows]]]:
        for index, rows in enumerate(self._arrays()):
            example = {"rows": rows.astype(self._feature.np_dtype)}
            yield index, example
            example.clear()  # it has been written, but TFDS holds on to every example in order to count them


def stored_rows(
    name: str, arrays: Callable[[], Iterable[Rows]], *, width: int, dtype: type, typical_rows: float
) -> Callable[[int], Rows]:
    """Writes `arrays()` unless `name` is in the cache, and returns a reader that takes an index.

    TFDS takes any data set of the same name for current, so `name` must hold a digest of all the inputs.
    The reader keeps recent records in a memory cache of bounded size, which `typical_rows` sets.
    """
    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or it looks for the data set in Google's bucket
    tfds.disable_progress_bar()
    folder = cache_folder() / "records" / name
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
    source = builder.as_data_source("train")

    @functools.lru_cache(int(_MEMORY_CACHE_BYTES / (typical_rows * width * np.dtype(dtype).itemsize)))
    def read(index: int) -> Rows:
        return source[index]["rows"]

    return read
