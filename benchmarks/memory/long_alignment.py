"""The peak memory of the grounder's `align`, with many steps in a long video.

    python -m benchmarks.memory.long_alignment RUN --steps 2000 --hours 3

RUN is a run of the grounder on a data set, whose own sentences are the steps. The features are noise.
"""

import argparse
import itertools
import resource
import time

import numpy as np

import tcjax
from tcjax.data.annotations import read_annotations
from tcjax.training.run import Run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--hours", type=float, default=3)
    parser.add_argument("--clip-seconds", type=float, default=2)
    options = parser.parse_args()

    run, duration = Run.open(options.run), 3600 * options.hours
    queries = read_annotations(run.recipe.evaluation_data().annotations).queries
    steps = [query.sentence for query in itertools.islice(itertools.cycle(queries), options.steps)]
    shape = round(duration / options.clip_seconds), run.feature_width
    video = tcjax.Video("noise", duration, np.random.default_rng(0).standard_normal(shape, np.float32))
    run.model().align(video, steps)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{len(steps):,} steps in {shape[0]:,} rows: {peak / 1e9:.2f} GB at the peak")
    print(f"{time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main()
