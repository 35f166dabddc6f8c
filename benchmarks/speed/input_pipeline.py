"""The examples a second that a recipe's input pipeline makes, in one process and in several.

python -m benchmarks.speed.input_pipeline --data-root COOKING [--recipe NAME] [--workers N ...]
"""

import argparse
import dataclasses
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from tcjax.runtime import keep_freed_memory, use_compilation_cache
from tcjax.training.recipe import read_recipe

BATCH_SIZE = 32


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-root", type=Path, required=True)
    parser.add_argument("--recipe", type=Path, default=Path("cooking"))
    parser.add_argument("--clip-seconds", type=float, default=2.0)
    parser.add_argument("--workers", type=int, nargs="+", default=[0, os.cpu_count()], help="0 is no process")
    options = parser.parse_args(argv)
    keep_freed_memory()
    use_compilation_cache()

    recipe = read_recipe(options.recipe)
    data = dataclasses.replace(recipe.data, root=options.data_root, clip_seconds=options.clip_seconds)
    train = dataclasses.replace(recipe.train, batch_size=BATCH_SIZE)
    with tempfile.TemporaryDirectory() as folder:
        task = dataclasses.replace(recipe, data=data, train=train).prepare(Path(folder))

    print("| workers | examples a second | for each worker | for each CPU second of the trainer |")
    print("|--:|--:|--:|--:|")
    for workers in options.workers:
        os.environ["TCJAX_WORKERS"] = str(workers)
        batches, each = task.batches(0), max(workers, 1)
        for count in (20 * each, 60 * each):  # the first round starts the workers and fills their caches
            wall, cpu = time.perf_counter(), time.process_time()
            for _ in range(count):
                next(batches)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        made = count * BATCH_SIZE
        print(
            f"| {workers} | {made / wall:,.0f} | {made / wall / each:,.0f} | {made / cpu:,.0f} |", flush=True
        )
        del batches
    del os.environ["TCJAX_WORKERS"]


if __name__ == "__main__":
    main()
