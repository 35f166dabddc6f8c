"""The benchmark recipes' steps compiled for H100s, and the input workers that one card could keep busy.

    JAX_PLATFORMS=cpu python -m benchmarks.memory.recipes [RECIPE ...] [--cards N ...]

It needs no GPU. The videos are generated, at the longest length and the usual feature width of each data set.
"""

import argparse
import itertools
import math
import tempfile
import time
from pathlib import Path

from benchmarks.memory.host_memory import generate
from tcjax.training.launch import dry_run
from tcjax.training.recipe import overridden, read_recipe

# Rows, width and sentences of a video: I3D, C3D, and SlowFast beside CLIP.
SHAPES = {"charades": (160, 1024, 3), "activitynet": (512, 500, 5), "qvhighlights": (75, 2816, 1)}
VIDEOS = 64
PEAK = 495e12  # the FLOPs a second of an H100 SXM in TF32, without sparsity
UTILISATION = 0.05  # assumed; these models' matrices are narrow, and many of their products are in float32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipes", nargs="*", default=list(SHAPES), metavar="RECIPE")
    parser.add_argument("--cards", type=int, nargs="+", default=[1, 8], metavar="N")
    options = parser.parse_args()
    for name in options.recipes:
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder), VIDEOS, *SHAPES[name])
            recipe = overridden(read_recipe(Path(name)), {"data.root": folder, "data.clip_seconds": 1.0})
            for cards in options.cards:
                cost = dry_run(recipe, f"h100:{cards}")
                print(f"\n## {name}\n\n{cost}", flush=True)
            batches = recipe.prepare(Path(folder, "run")).batches(0)
            next(batches)
            began = time.process_time()
            drawn = sum(len(batch.video) for batch in itertools.islice(batches, 20))
            made = drawn / (time.process_time() - began)
        used = recipe.train.batch_size * UTILISATION * PEAK / cost.flops
        print(f"A worker makes {made:,.0f} examples in a second of CPU time.")
        print(f"At {UTILISATION:.0%} of its peak a card takes {used:,.0f}: {math.ceil(used / made)} workers.")


if __name__ == "__main__":
    main()
