"""Each video's greatest dot product with a query, among millions of rows, by a flat scan of their signs.

A row is held as its video's mean, a scale, and the signs of the rest: a bit for each dimension. That gives an
estimate of every dot product. The best rows are then scored again from bytes that stay on disk.
"""

import dataclasses
import sqlite3
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8

Rows = Float[np.ndarray, "rows width"]

_RESCORED_ROWS = 4096
_CHUNK_ROWS = 1 << 15  # so that the running sums stay in the processor's cache
_SIGNS = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0).astype(np.float32) - 1  # [8, 256]

# A row's place is its sketch's record in the upper 32 bits, and its own number in the lower.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS videos (
    name TEXT PRIMARY KEY, state TEXT, duration REAL, cues INTEGER, vocabulary TEXT
);
CREATE TABLE IF NOT EXISTS sketches (
    record INTEGER PRIMARY KEY, name TEXT, space TEXT, mean BLOB, scales BLOB, signs BLOB,
    UNIQUE (name, space)
);
CREATE TABLE IF NOT EXISTS rows (place INTEGER PRIMARY KEY, bytes BLOB);
CREATE TRIGGER IF NOT EXISTS forget AFTER DELETE ON sketches BEGIN
    DELETE FROM rows WHERE place BETWEEN old.record << 32 AND (old.record + 1 << 32) - 1;
END;
"""


@dataclasses.dataclass(frozen=True)
class Entry:
    """What is known of an indexed video. `state` changes whenever its files do."""

    state: str
    duration: float
    cues: int = 0
    vocabulary: str = ""


@dataclasses.dataclass(frozen=True)
class _Space:
    """The rows that one encoder made, of all videos end to end."""

    names: list[str]
    records: np.ndarray
    starts: np.ndarray
    means: Float[np.ndarray, "videos width"]
    scales: Float[np.ndarray, "rows 2"]  # of the signs, and of the bytes
    signs: UInt8[np.ndarray, "width/8 rows"]


class VectorIndex:
    """An SQLite file, or memory. Every change is a transaction, so an interruption does no harm."""

    def __init__(self, file: Path | None) -> None:
        self._database = sqlite3.connect(file or ":memory:", timeout=60)
        self._database.executescript(_SCHEMA)
        self._loaded: dict[str, _Space] = {}
        self._version = 0
        self.entries = {name: Entry(*rest) for name, *rest in self._database.execute("SELECT * FROM videos")}

    def add(self, name: str, entry: Entry, spaces: Mapping[str, Rows]) -> None:
        self._loaded.clear()
        with self._database as database:
            database.execute("DELETE FROM sketches WHERE name = ?", (name,))
            for space, rows in spaces.items():
                *sketch, rests = _sketch(rows)
                insert = "INSERT INTO sketches VALUES (NULL, ?, ?, ?, ?, ?) RETURNING record"
                [(record,)] = database.execute(insert, (name, space, *sketch))
                database.executemany("INSERT INTO rows VALUES (?, ?)", enumerate(rests, record << 32))
            database.execute(
                "REPLACE INTO videos VALUES (?, ?, ?, ?, ?)", (name, *dataclasses.astuple(entry))
            )
        self.entries[name] = entry

    def remove(self, name: str) -> None:
        with self._database as database:
            for table in ("videos", "sketches"):
                database.execute(f"DELETE FROM {table} WHERE name = ?", (name,))
        self.entries.pop(name, None)
        self._loaded.clear()

    def close(self) -> None:
        self._database.close()

    def spaces(self) -> list[str]:
        return [space for (space,) in self._database.execute("SELECT DISTINCT space FROM sketches")]

    def scan(self, space: str, query: Float[np.ndarray, " width"]) -> dict[str, float]:
        """The greatest dot product of each video that has rows in this space."""
        held, query = self._space(space), _mixed(query[None])[0]
        tables = query.reshape(-1, 8) @ _SIGNS
        sums = np.zeros(held.signs.shape[1], np.float32)
        for first in range(0, len(sums), _CHUNK_ROWS):
            chunk = slice(first, first + _CHUNK_ROWS)
            for table, signs in zip(tables, held.signs[:, chunk], strict=True):
                sums[chunk] += table.take(signs, mode="wrap")
        base = (held.means @ query).repeat(np.diff(held.starts, append=len(sums)))
        scores = base + held.scales[:, 0] * sums

        best = np.sort(np.argpartition(-scores, min(_RESCORED_ROWS, len(scores)) - 1)[:_RESCORED_ROWS])
        videos = np.searchsorted(held.starts, best, "right") - 1
        places = (held.records[videos] << 32) + best - held.starts[videos]
        select = "SELECT bytes FROM rows WHERE place = ?"
        rests = b"".join(self._database.execute(select, (place,)).fetchone()[0] for place in places.tolist())
        scores[best] = base[best] + held.scales[best, 1] * (
            np.frombuffer(rests, np.int8).reshape(len(best), -1) @ query
        )
        peaks = np.maximum.reduceat(scores, held.starts)
        return dict(zip(held.names, peaks.tolist(), strict=True))

    def _space(self, space: str) -> _Space:
        [(version,)] = self._database.execute("PRAGMA data_version")  # which another process's writing raises
        if version != self._version:
            self._loaded.clear()
        self._version = version
        if space not in self._loaded:
            select = "SELECT name, record, mean, scales, signs FROM sketches WHERE space = ?"
            names, records, means, scales, signs = zip(*self._database.execute(select, (space,)), strict=True)
            width = len(means[0]) // 4
            self._loaded[space] = _Space(
                list(names),
                np.array(records),
                np.cumsum([0, *(len(own) // 8 for own in scales[:-1])]),
                np.frombuffer(b"".join(means), np.float32).reshape(-1, width),
                np.frombuffer(b"".join(scales), np.float32).reshape(-1, 2),
                np.hstack([np.frombuffer(own, np.uint8).reshape(width // 8, -1) for own in signs]),
            )
        return self._loaded[space]


def _sketch(rows: Rows) -> tuple[bytes, bytes, bytes, list[bytes]]:
    rows = _mixed(rows)
    rest = rows - (mean := rows.mean(0))
    sizes = np.abs(rest)
    # With this scale, a row's signs give the right dot product with the row itself.
    of_signs, of_bytes = np.square(rest).sum(1) / sizes.sum(1).clip(1e-12), sizes.max(1).clip(1e-12) / 127
    return (
        mean.tobytes(),
        np.stack([of_signs, of_bytes], 1).tobytes(),
        np.packbits(rest > 0, axis=1).T.tobytes(),
        [row.tobytes() for row in np.rint(rest / of_bytes[:, None]).astype(np.int8)],
    )


def _mixed(rows: Rows) -> Rows:
    """Whole bytes of dimensions, turned by the Hartley transform so that no few of them carry the length."""
    spectrum = np.fft.fft(rows.astype(np.float32), n=-(-rows.shape[1] // 8) * 8, norm="ortho")
    return spectrum.real - spectrum.imag
