"""A TFDS builder that writes arrays of rows to ArrayRecord files, without TensorFlow."""

import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.core.dataset_builder import ShardBasedBuilder

from tcjax.data.grounding.example import Rows


class TcjaxRows(ShardBasedBuilder):
    """One record for each video's clips or each text's tokens, in the order given.

    This kind of builder streams to its file. The usual one would first gather the records in memory.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder: Path, width: int, dtype: type, arrays: Iterable[Rows]) -> None:
        self._feature = tfds.features.Tensor(shape=(None, width), dtype=dtype, encoding="bytes")
        self._arrays = arrays
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = tfds.features.FeaturesDict({"rows": self._feature})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _shard_iterators_per_split(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        return {"train": [self._generate_examples]}

    def _example_writer(self) -> Any:
        return types.SimpleNamespace(write=_write)

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Rows]]]:
        for index, rows in enumerate(self._arrays):
            example = {"rows": rows.astype(self._feature.np_dtype, copy=False)}
            yield index, example
            example.clear()  # it has been written, but TFDS holds on to every example in order to count them


def _write(path: Path, examples: Iterable[tuple[int, bytes]]) -> None:
    """Snappy removes padding. TFDS's own compression would take longer than reading and checking together."""
    writer = ArrayRecordWriter(str(path), "group_size:1,snappy")
    for _, record in examples:
        writer.write(record)
    writer.close()
