"""One pass over a split's features, in several threads, whose findings are kept until a file changes."""

import concurrent.futures
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tcjax.data.features import Features, add_to_fingerprint
from tcjax.data.grounding.example import Rows
from tcjax.io.digests import digest, noted
from tcjax.io.progress import progress_bar
from tcjax.io.read_ahead import ReadAhead

_VERSION = 1  # of the cached findings; part of their key
_THREADS, _VIDEOS_PER_CALL = 16, 4


class Findings(NamedTuple):
    """What training needs to know of the features before its first step.

    Attributes:
        videos: Each one's rows, its duration and the seconds of a row, in the order of the ids.
        sums: Over all rows, of each column and of its square.
        fingerprint: As `Features.fingerprint` gives it.
    """

    videos: dict[str, tuple[int, float, float]]
    sums: list[list[float]]
    fingerprint: str


class Survey:
    """Whoever takes the `rows` makes the pass, so that writing them elsewhere needs no second one."""

    def __init__(self, features: Features, videos: Iterable[str], durations: Mapping[str, float]) -> None:
        self._features, self._durations = features, {video: durations.get(video) for video in sorted(videos)}
        self.key = digest(_VERSION, features.state(self._durations), self._durations)
        self.rows = self._read_all()

    @functools.cached_property
    def findings(self) -> Findings:
        """Raises an `InputError` for the first bad video."""

        def finish() -> str:
            for _ in self.rows:
                pass
            return json.dumps(self._found)

        return Findings(*json.loads(noted("surveys", self.key, finish)))

    def _read_all(self) -> Iterator[Rows]:
        ids, videos = list(self._durations), {}
        sums, fingerprint = np.zeros((2, self._features.width)), hashlib.sha256()
        groups = (ids[start : start + _VIDEOS_PER_CALL] for start in range(0, len(ids), _VIDEOS_PER_CALL))
        with (
            concurrent.futures.ThreadPoolExecutor(_THREADS) as pool,
            ReadAhead[Any]((pool.submit(self._read, group) for group in groups), _THREADS) as calls,
            progress_bar("Checking the features", len(ids), "videos") as advance,
        ):
            for video, sets, own in (result for call in calls for result in call.result()):
                add_to_fingerprint(fingerprint, video.id, sets)
                videos[video.id] = len(video.features), video.duration, video.row_seconds
                sums += own
                advance(1)
                yield video.features
        self._found = Findings(videos, sums.tolist(), fingerprint.hexdigest())

    def _read(self, names: Iterable[str]) -> list[Any]:
        results = []
        for name in names:
            video, sets = self._features.video_and_sets(name, self._durations[name])
            rows = np.asarray(video.features, np.float64)
            results.append((video, sets, (rows.sum(0), np.einsum("tf,tf->f", rows, rows))))
        return results
