"""One set of features on disk: a folder of .npy, .npz or .safetensors files, or an HDF5 file."""

import dataclasses
import functools
import math
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from tcjax.errors import InputError
from tcjax.io import digests, fields, files, overwrites, storage
from tcjax.io.fields import at, optional, quote, some

MAX_ROWS = 1_000_000
MAX_VALUES = 1 << 30

_METADATA = ("encoder", "clip_seconds")
_FORMAT, _VERSION = "tcjax_features", 1


@dataclasses.dataclass(frozen=True, eq=False)
class Track:
    """One video's rows in one set, with what the file records about them.

    `source` is a fingerprint of what they were extracted from.
    """

    place: str
    rows: Float[np.ndarray, "clips width"]
    encoder: str | None
    clip_seconds: float | None
    duration: float | None = None
    source: str | None = None


class FeatureSet:
    """Finds videos by looking their ids up in a listing, so an id never becomes a path."""

    def __init__(self, path: Path) -> None:
        self.path = path = storage.local_copy(path)
        self._entries: dict[str, list[str]] = {}
        with files.file_errors(path):
            path.stat()
            names = {f.name: f.stem for f in feature_files(path)} if path.is_dir() else _list_hdf5(path)
        overwrites.reading((path / name for name in names) if path.is_dir() else [path])
        for entry, stem in sorted(names.items()):
            self._entries.setdefault(fields.video_id(stem), []).append(entry)
        if not self._entries:
            raise InputError(f"{path}: no features here; expected {', '.join(_READERS)} files or HDF5 arrays")

    def __contains__(self, video_id: str) -> bool:
        return fields.video_id(video_id) in self._entries

    @functools.cached_property
    def reference(self) -> Track:
        """The first readable video, whose width, encoder and rate the others must share."""
        errors = []
        for video_id in self._entries:
            try:
                return self.read(video_id)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def state(self, video_ids: Iterable[str]) -> str:
        """A digest of the inodes, sizes and times of these videos' files."""
        names = (name for video in video_ids for name in self._entries[fields.video_id(video)])
        return digests.files_state(
            (self.path / name for name in names) if self.path.is_dir() else [self.path]
        )

    def read(self, video_id: str) -> Track:
        entry, *others = self._entries[fields.video_id(video_id)]
        if others:
            raise InputError(
                f"{self.path}: {some([entry, *others])} all hold video {quote(video_id)}; keep one"
            )
        in_folder = self.path.is_dir()
        file = self.path / entry if in_folder else self.path
        place = f"{file if entry.isprintable() else self.path}: video {quote(video_id)}"
        return read_track(file, place) if in_folder else _track(place, lambda: _read_hdf5(file, entry))


def read_track(path: Path, place: str | None = None) -> Track:
    """One video's file. `place` is what messages call it."""
    return _track(place or str(path), lambda: _READERS[path.suffix.lower()](path))


def write_track(path: Path, track: Track) -> None:
    """Writes a .safetensors file, whole or not at all."""
    import safetensors.numpy

    recorded = {key: getattr(track, key) for key in (*_METADATA, "duration", "source")} | {_FORMAT: _VERSION}
    metadata = {key: str(value) for key, value in recorded.items() if value is not None}
    with files.replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save({"features": np.ascontiguousarray(track.rows)}, metadata))


def _track(place: str, read: Callable[[], tuple[np.ndarray, Mapping[str, Any]]]) -> Track:
    with at(place):
        try:
            try:
                rows, metadata = read()
            except SystemError:  # rarely, Python 3.11 fails to parse a NumPy header while another thread does
                rows, metadata = read()
        except InputError:
            raise
        except Exception as error:  # on a damaged file, each library raises types of its own
            raise InputError(f"unreadable ({quote(str(error))})") from None
        if not np.can_cast(rows.dtype, np.float64):
            raise InputError(f"expected real numbers, found {rows.dtype}")
        with np.errstate(over="ignore", invalid="ignore"):  # the caller reports what is not finite
            rows = np.array(rows, np.float32, order="C")
        recorded = {key: _plain(value) for key, value in metadata.items()}
        encoder = optional(recorded, "encoder", fields.words)
        track = Track(place, rows, encoder, optional(recorded, "clip_seconds", fields.positive))
        if _FORMAT not in recorded:
            return track
        files.check_version(recorded, _FORMAT, _VERSION)
        duration = optional(recorded, "duration", fields.positive)
        return dataclasses.replace(track, duration=duration, source=recorded.get("source"))


def feature_files(folder: Path) -> list[Path]:
    found = (file for file in sorted(folder.iterdir()) if file.suffix.lower() in _READERS)
    return [file for file in found if file.stem.strip() and not file.name.startswith("._")]


def _list_hdf5(path: Path) -> dict[str, str]:
    import h5py

    if not h5py.is_hdf5(path):
        raise InputError(f"{path}: expected a folder of feature files or an HDF5 file")
    try:
        with h5py.File(path) as file:
            return {name: name for name in file if isinstance(name, str) and name.strip()}
    except Exception as error:
        raise InputError(f"{path}: unreadable ({quote(str(error))})") from None


def _read_npy(path: Path) -> tuple[np.ndarray, Mapping[str, Any]]:
    rows = np.lib.format.open_memmap(path, mode="r")
    _choose({"features": rows.shape})
    return rows, {}


def _read_npz(path: Path) -> tuple[np.ndarray, Mapping[str, Any]]:
    with zipfile.ZipFile(path) as members, np.load(path, allow_pickle=False) as archive:
        shapes = {}
        for member in members.namelist():
            with members.open(member) as stream:
                old = np.lib.format.read_magic(stream) == (1, 0)
                header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
                shapes[member.removesuffix(".npy")] = header(stream)[0]
        recorded = [key for key in _METADATA if key in shapes and math.prod(shapes[key]) == 1]
        return archive[_choose(shapes)], {key: archive[key] for key in recorded}


def _read_safetensors(path: Path) -> tuple[np.ndarray, Mapping[str, Any]]:
    import safetensors

    with safetensors.safe_open(path, framework="numpy") as file:
        names = file.keys()
        name = _choose({name: tuple(file.get_slice(name).get_shape()) for name in names})
        if file.get_slice(name).get_dtype() == "BF16":
            import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16, and is slow to import)
        return file.get_tensor(name), file.metadata() or {}


def _read_hdf5(path: Path, entry: str) -> tuple[np.ndarray, Mapping[str, Any]]:
    import h5py

    with h5py.File(path) as file:
        node = file[entry]
        members = node if isinstance(node, h5py.Group) else {"features": node}
        array = members[_choose({name: getattr(member, "shape", ()) for name, member in members.items()})]
        holders = (file, node, array)  # the innermost attribute wins
        return array[()], {key: h.attrs[key] for h in holders for key in _METADATA if key in h.attrs}


def _choose(shapes: Mapping[str, tuple[int, ...]]) -> str:
    """The array called `features`, or else the only matrix. Its size is checked before it is read."""
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    if "features" not in shapes and len(matrices) != 1:
        raise InputError(f"expected an array called 'features' or a single matrix, found {quote(shapes)}")
    name = "features" if "features" in shapes else matrices[0]
    shape = shapes[name]
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"expected features of shape (clips, width), found {shape}")
    if shape[0] > MAX_ROWS or math.prod(shape) > MAX_VALUES:
        raise InputError(f"shape {shape} is over the limit of {MAX_ROWS:,} rows or {MAX_VALUES:,} values")
    return name


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value


_READERS: dict[str, Callable[[Path], tuple[np.ndarray, Mapping[str, Any]]]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".safetensors": _read_safetensors,
}
