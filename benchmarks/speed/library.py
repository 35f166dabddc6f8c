"""A search's time and memory in a large library, and how much of the exhaustive ranking it finds.

    python -m benchmarks.speed.library FEATURES WORK --videos 1000 --minutes 60 SENTENCE...

FEATURES holds real rows from `tcjax extract`. Each synthetic video in WORK is made of stretches of them.
A stretch is blended with a random frame, so that no two videos hold the same rows. An hour takes 22 MB, so
`--distinct` can fill the library with links to fewer videos. `--recall` keeps the shortlist as short as it is
for hour-long videos.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np

import tcjax
from tcjax.asking import library as searching
from tcjax.asking.library import Library
from tcjax.data.features.files import Track, feature_files, read_track, write_track

TOP = 10


def write_library(real: list[Track], options: argparse.Namespace) -> None:
    folder, distinct, stride = options.work, options.distinct, options.stride
    frames, seconds = np.concatenate([track.rows for track in real]), real[0].clip_seconds
    count = round(60 * options.minutes / seconds)
    for number in range(options.videos):
        if (file := folder / f"{number:05}.safetensors").exists():
            continue
        if number >= distinct:
            file.hardlink_to(folder / f"{number % distinct:05}.safetensors")
            continue
        rng, pieces = np.random.default_rng(number), []
        while sum(map(len, pieces)) < count:
            share = rng.uniform(0.2, 0.5)
            pieces.append((1 - share) * real[rng.integers(len(real))].rows + share * rng.choice(frames))
        rows = np.concatenate(pieces)[::stride].repeat(stride, axis=0)[:count]
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        write_track(file, Track(str(file), rows, real[0].encoder, seconds, count * seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--videos", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--distinct", type=int, default=1000)
    parser.add_argument("--stride", type=int, default=1, help="4 gives rows like those of indexed videos")
    parser.add_argument("--recall", action="store_true", help="also search exhaustively, which is slow")
    options = parser.parse_intermixed_args()

    write_library([*map(read_track, feature_files(options.features))], options)
    if options.recall:
        searching._READ_SECONDS = 0
    library = Library(options.work, model := tcjax.load())
    library.search(["a first question, which loads the index"], TOP)
    seconds, recalls = [], []
    for sentence in options.sentences:
        start = time.process_time()
        found = {match.path for match in library.search([sentence], TOP)}
        seconds.append(time.process_time() - start)
        if options.recall:
            truth = Library(options.work, model, exhaustive=True).search([sentence], TOP)
            recalls.append(np.mean([match.path in found for match in truth]))
    print(f"CPU seconds a search: median {np.median(seconds):.2f}, most {max(seconds):.2f}")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    if recalls:
        print(f"Of the exhaustive search's best {TOP} videos, found: {np.mean(recalls):.0%}")


if __name__ == "__main__":
    main()
