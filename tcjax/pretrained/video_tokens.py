"""A video as a Video-LLM's tokens. The vision tower never trains, so they are computed once and kept."""

import concurrent.futures
import functools
import itertools
import logging
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
import safetensors.numpy
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from tcjax.errors import InputError
from tcjax.io import fields, files
from tcjax.io.digests import digest, file_digest, file_state
from tcjax.io.progress import progress_bar
from tcjax.io.read_ahead import ReadAhead
from tcjax.pretrained.backbone import Backbone, Footage, View
from tcjax.pretrained.sampling import Sampling
from tcjax.runtime import cache_folder
from tcjax.timeline import Video

Grids = Float[np.ndarray, "timestamps tokens width"]

_logger = logging.getLogger(__name__)

_VERSION = 1  # of the cached files; part of their names


class VideoTokens:
    """Decodes `Video.path` and encodes its frames. The tower's weights are read only if the cache misses."""

    def __init__(self, backbone: Backbone, sampling: Sampling, dtype: DTypeLike) -> None:
        self.backbone, self.sampling, self.dtype = backbone, sampling, np.dtype(dtype)
        self._params: Any = None

    def identity(self, video: Video) -> Hashable:
        """Equal for videos that show the same, and quick to compute."""
        return _file(video), video.swap

    def view(self, video: Video) -> View:
        return self.backbone.view(_footage(*_file(video)), self.sampling)

    def __call__(self, video: Video) -> Grids:
        from tcjax.media import video_files  # here, so that the models import without PyAV

        (path, _), view = _file(video), self.view(video)
        times = view.times + 0.5 / view.footage.fps  # the middle of a frame's turn is safe from rounding
        if (grids := _read(cached := self._cache_file(video, view))) is None:
            with progress_bar(f"Encoding {path.name}", times.size, "frames") as advance:
                grids = self.encode(video_files.frames_at(path, times.ravel()), view, advance)
            _write(cached, grids)
        if video.swap is None:
            return grids

        # As in CON's own code, a swap moves frames that were sampled anyway. But where the nearest of them
        # lies across an edge of the two spans, it would show the wrong event, and the exact one is read.
        sources, edges = video.source_times(times), np.sort(np.ravel(video.swap))
        nearest = np.abs(sources.mean(1)[:, None] - times.mean(1)).argmin(1)
        grids = grids[nearest]
        if (exact := (np.digitize(sources, edges) != np.digitize(times[nearest], edges)).any(1)).any():
            frames = (frame for group in sources[exact] for frame in video_files.read_frames(path, group))
            grids[exact] = self.encode(frames, view)
        return grids

    def is_cached(self, video: Video) -> bool:
        return self._cache_file(video, self.view(video)).is_file()

    def encode(
        self,
        frames: Iterable[UInt8[np.ndarray, "h w 3"]],
        view: View,
        advance: Callable[[int], None] = lambda _: None,
    ) -> Grids:
        """The tokens of any frames, taken at the size and in the groups that `view` has."""
        if self._params is None:
            self._params = jax.device_put(self.backbone.vision_params(self.dtype))
        vision, together = self.backbone.vision(self.dtype), view.times.shape[1]
        size = _batch_size(view)

        def batches(threads: concurrent.futures.Executor) -> Iterator[tuple[np.ndarray, int]]:
            remaining = iter(frames)
            while chosen := list(itertools.islice(remaining, size * together)):
                pixels = np.stack(list(threads.map(self.backbone.pixels, chosen, itertools.repeat(view))))
                pixels = pixels.reshape(-1, together, *pixels.shape[1:])
                yield np.pad(pixels, [(0, size - len(pixels)), *[(0, 0)] * 4]), len(pixels)

        grids, count = [], 0
        with concurrent.futures.ThreadPoolExecutor() as threads, ReadAhead[Any](batches(threads), 2) as ready:
            for pixels, real in ready:
                grids.append(_encode(vision, self.sampling.pool, self._params, pixels))
                jax.block_until_ready(grids[-2:-1])  # one batch in flight keeps the device busy
                advance(real * together)
                count += real
        return np.concatenate(jax.device_get(grids))[:count]

    def release(self) -> None:
        """Frees the tower's weights."""
        self._params = None

    def _cache_file(self, video: Video, view: View) -> Path:
        shown = (
            view.times.tolist(),
            view.size,
            self.sampling.pool,
            self.dtype.name,
            self.backbone.video_settings,
        )
        key = digest(_VERSION, self.backbone.fingerprint, file_digest(_file(video)[0]), shown)
        return cache_folder() / "video-tokens" / f"{key}.safetensors"


def _batch_size(view: View) -> int:
    """The timestamps of one call: eight of 512 × 512 on an accelerator. A CPU gains nothing from a batch."""
    return 1 if jax.default_backend() == "cpu" else max(8 * 512**2 // math.prod(view.size), 1)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _encode(
    vision: nn.Module, pool: int, params: Any, pixels: Float[Array, "timestamps frames h w 3"]
) -> Float[Array, "timestamps tokens width"]:
    def timestamp(pixels: Array) -> Array:
        grid = jnp.asarray(vision.apply({"params": params}, pixels))
        if pool > 1:  # a square that the edge cuts is the mean of what it holds
            square, padding = (pool, pool), [(0, -size % pool) for size in grid.shape[:2]]
            means = nn.avg_pool(grid.astype(jnp.float32), square, square, padding, count_include_pad=False)
            grid = means.astype(grid.dtype)
        return grid.reshape(math.prod(grid.shape[:2]), -1)

    return jax.vmap(timestamp)(pixels) if len(pixels) > 1 else timestamp(pixels[0])[None]


def _file(video: Video) -> tuple[Path, Hashable]:
    if video.path is None:
        raise InputError(f"video {fields.quote(video.id)}: a Video-LLM needs the video's file, not features")
    return Path(video.path), file_state(Path(video.path))


@functools.cache
def _footage(path: Path, _state: Hashable) -> Footage:
    from tcjax.media.video_files import probe

    info = probe(path)
    return Footage(info.duration, info.width, info.height, info.fps)


def _read(cached: Path) -> Grids | None:
    """A damaged entry counts as a missing one."""
    try:
        return safetensors.numpy.load_file(cached)["tokens"]
    except (OSError, KeyError, safetensors.SafetensorError):
        return None


def _write(cached: Path, grids: Grids) -> None:
    try:
        with files.replacing(cached) as draft:
            draft.write_bytes(safetensors.numpy.save({"tokens": grids}))
    except InputError as error:
        _logger.warning("the video's tokens could not be cached: %s", error)
