"""A safetensors checkpoint, whole or in shards, read one tensor at a time."""

import contextlib
import copy
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
from numpy.typing import DTypeLike

from tcjax.errors import InputError
from tcjax.io.fields import quote, some

Sizes = int | tuple[int, ...]


class Weights:
    """The tensors of a checkpoint by name. Opening it reads only the headers, and checks every shard.

    Args:
        path: A `.safetensors` file, or the `.safetensors.index.json` that lists its shards.
        dtype: What tensors are converted to as they are read.
    """

    def __init__(self, path: Path, dtype: DTypeLike = np.float32) -> None:
        self.path, self.dtype, self._prefix = path, np.dtype(dtype), ""
        self._maps: dict[Path, dict[str, np.ndarray]] = {}
        self.files = [*map(path.with_name, shard_names(path))] if path.suffix == ".json" else [path]
        if missing := [file.name for file in self.files if not file.is_file()]:
            raise InputError(f"{path}: the weights are incomplete without {some(missing)}")
        self._entries: dict[str, tuple[Path, tuple[int, ...]]] = {}
        for file in self.files:
            with _opened(file) as tensors:
                for name in tensors.offset_keys():
                    self._entries[name] = file, tuple(tensors.get_slice(name).get_shape())
                    if tensors.get_slice(name).get_dtype() == "BF16":
                        import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16, and is slow to import)

    @property
    def names(self) -> list[str]:
        return [name.removeprefix(self._prefix) for name in self._entries if name.startswith(self._prefix)]

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._entries

    def under(self, module: str) -> Self:
        """The tensors of one module, by their names within it."""
        view = copy.copy(self)
        view._prefix = f"{self._prefix}{module}."
        return view

    def astype(self, dtype: DTypeLike) -> Self:
        view = copy.copy(self)
        view.dtype = np.dtype(dtype)
        return view

    def mapped(self) -> Self:
        """A view whose float32 tensors stay on disk, read-only, until their values are used."""
        view = copy.copy(self)
        view._maps = {file: _mapped(file) for file in self.files}
        return view

    def shape(self, name: str) -> tuple[int, ...]:
        return self._entry(name)[1]

    def read(self, name: str, shape: Sequence[int] | None = None) -> np.ndarray:
        """One tensor, which must have the `shape` that the model's config implies."""
        (file, found), name = self._entry(name), self._prefix + name
        if shape is not None and found != tuple(shape):
            raise InputError(
                f"{file}: the tensor {name!r} has shape {found}, but the config implies {tuple(shape)}"
            )
        if name in self._maps.get(file, ()):
            return self._maps[file][name].astype(self.dtype, copy=False)
        with _opened(file) as tensors:
            return tensors.get_tensor(name).astype(self.dtype, copy=False)

    def dense(self, name: str, inputs: Sizes, outputs: Sizes, *, bias: bool = True) -> dict[str, np.ndarray]:
        """A PyTorch `Linear` as Flax parameters. Sizes such as `(heads, depth)` split an axis."""
        inputs, outputs = ((sizes,) if isinstance(sizes, int) else sizes for sizes in (inputs, outputs))
        weight = self.read(f"{name}.weight", (math.prod(outputs), math.prod(inputs)))
        params = {"kernel": weight.T.reshape(*inputs, *outputs)}
        if bias:
            params["bias"] = self.read(f"{name}.bias", (math.prod(outputs),)).reshape(outputs)
        return params

    def norm(self, name: str, width: int) -> dict[str, np.ndarray]:
        """A PyTorch `LayerNorm` as Flax parameters."""
        return {"scale": self.read(f"{name}.weight", (width,)), "bias": self.read(f"{name}.bias", (width,))}

    def _entry(self, name: str) -> tuple[Path, tuple[int, ...]]:
        if name not in self:
            raise InputError(f"{self.path}: the tensor {self._prefix + name!r} is missing")
        return self._entries[self._prefix + name]


def shard_names(index: Path) -> list[str]:
    """The files that an index lists, all of which lie beside it."""
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if strays := [name for name in names if not name or Path(name).name != name]:
            raise ValueError(f"{some(strays)} is not a file's name")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{index}: not an index of shards: {error!r}") from error
    return names


def _mapped(file: Path) -> dict[str, np.ndarray]:
    """The float32 tensors of a file that safetensors has checked. Its own reader always copies."""
    content = np.asarray(np.memmap(file, mode="r"))
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    return {
        name: content[start:][slice(*entry["data_offsets"])].view("<f4").reshape(entry["shape"])
        for name, entry in json.loads(content[8:start].tobytes()).items()
        if name != "__metadata__" and entry["dtype"] == "F32"
    }


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    """Closing the file after each tensor unmaps its pages, so that a model is never in memory twice."""
    try:
        with safetensors.safe_open(file, framework="numpy") as tensors:
            yield tensors
    # A type that NumPy lacks, such as an 8-bit float, comes up as one of the last two.
    except (safetensors.SafetensorError, OSError, TypeError, AttributeError) as error:
        raise InputError(f"{file}: damaged weights: {quote(str(error))}") from error
