"""Joins captioned clips into videos whose events are known, and writes them with their annotations.

    python -m benchmarks.accuracy.joined_clips CLIPS OUT --videos 10
    tcjax eval --run google/siglip2-base-patch16-224 --annotations OUT/annotations.json --videos OUT

CLIPS holds mp4 files, each 10.5 s or longer, and captions.json, which maps a file's stem to its
caption. Alternate clips form two parts, so that a method is tuned on one and scored on the other.
"""

import argparse
import dataclasses
import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tcjax.timeline import Span

FPS = 10  # of a joined video, whose cuts fall on any frame
SIZE = 298, 224
ROW_SECONDS = 0.5
ROWS = 21  # pieces come from this many rows at the start of a clip

_FRAMES_PER_ROW = round(FPS * ROW_SECONDS)


class Clip(NamedTuple):
    path: Path
    caption: str


class Piece(NamedTuple):
    """A stretch of a clip. `shift` takes a time in the joined video to the time in the clip."""

    clip: Clip
    span: Span
    shift: float


@dataclasses.dataclass(frozen=True)
class Joined:
    pieces: Sequence[Piece]

    @property
    def duration(self) -> float:
        return self.pieces[-1].span.end

    @property
    def sentences(self) -> list[str]:
        return [piece.clip.caption for piece in self.pieces]

    @property
    def spans(self) -> list[Span]:
        return [piece.span for piece in self.pieces]

    def write(self, path: Path) -> None:
        from tcjax.media.video_files import frames_at
        from tcjax.media.video_writer import write_video

        def frames(piece: Piece) -> Iterable[np.ndarray]:
            first, last = (round(time * FPS) for time in piece.span)
            for frame in frames_at(piece.clip.path, (np.arange(first, last) + 0.5) / FPS + piece.shift):
                yield np.asarray(Image.fromarray(frame).resize(SIZE))

        write_video(path, itertools.chain.from_iterable(map(frames, self.pieces)), FPS)


def read_clips(folder: Path) -> tuple[list[Clip], list[Clip]]:
    """The clips to tune on, and those that are held out."""
    captions = json.loads((folder / "captions.json").read_bytes())
    clips = [Clip(folder / f"{stem}.mp4", caption) for stem, caption in sorted(captions.items())]
    return clips[0::2], clips[1::2]


def join(clips: Sequence[Clip], rng: np.random.Generator, count: int = 6, *, repeats: int = 0) -> Joined:
    """`count` of the clips in a random order, each cut at a random place to between 2 and 10 s.

    With `repeats`, the first of them returns that many times more, never twice in a row.

    Cuts fall anywhere within a row, but a clip is shifted by whole rows. So every row of the joined video
    shows the same frame as some row of a clip, and a clip needs to be encoded only once.
    """
    pieces, start = [], 0  # in frames
    order = rng.choice(len(clips), count, replace=False).tolist()
    if repeats:
        repeated = order.pop(0)
        for place in sorted(rng.choice(count, repeats + 1, replace=False), reverse=True):
            order.insert(place, repeated)
    for index in order:
        length = int(rng.integers(2 * FPS, 10 * FPS + 1))
        offsets = range(start % _FRAMES_PER_ROW, ROWS * _FRAMES_PER_ROW - length + 1, _FRAMES_PER_ROW)
        shift = (int(rng.choice(offsets)) - start) / FPS
        pieces.append(Piece(clips[index], Span(start / FPS, (start + length) / FPS), shift))
        start += length
    return Joined(pieces)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clips", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--videos", type=int, default=10)
    parser.add_argument("--part", choices=("tuning", "held-out"), default="held-out")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    clips, rng = read_clips(options.clips)[options.part == "held-out"], np.random.default_rng(options.seed)
    options.out.mkdir(parents=True, exist_ok=True)
    entries = {}
    for index in range(options.videos):
        name, video = f"joined_{index:03}", join(clips, rng)
        video.write(options.out / f"{name}.mp4")
        entries[name] = {"duration": video.duration, "sentences": video.sentences, "timestamps": video.spans}
    (options.out / "annotations.json").write_text(json.dumps(entries, indent=1))


if __name__ == "__main__":
    main()
