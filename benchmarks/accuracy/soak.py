"""Kills train.py again and again, and compares the result with an unbroken run's, bit for bit.

python -m benchmarks.accuracy.soak                         # 50 kills of a small grounder
python -m benchmarks.accuracy.soak --kills 10 -- RECIPE …  # any other arguments of train.py
"""

import argparse
import collections
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

TRAIN = [sys.executable, str(Path(__file__).parents[2] / "train.py")]
SMALL_GROUNDER = ["shapes", "--data.synthetic-videos", "24", "--data.buckets", "1", "--model.width", "16"]
INTERVALS = ["--train.log-every", "1", "--train.checkpoint-every", "3", "--train.validate-every", "30"]
STEPS_PER_KILL = 12


def log(run: Path) -> list[dict[str, float]]:
    """The whole lines, without their timings."""
    file = run / "log.jsonl"
    lines = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else [])
    return [{name: value for name, value in line.items() if not name.startswith("time/")} for line in lines]


def newest(home: Path) -> list[bytes]:
    folder = max(home.iterdir(), key=lambda folder: int(folder.name)) / "default"
    with ocp.StandardCheckpointer() as reader:
        layout = reader.metadata(folder).item_metadata.tree
        tree = reader.restore(folder, jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), layout))
    return [leaf.tobytes() for leaf in jax.tree.leaves(tree)]


def drafts(run: Path) -> set[Path]:
    return {*run.glob("latest/*tmp*"), *run.glob("best/*tmp*")}


def kill_once(command: Sequence[str], run: Path, rng: random.Random) -> str:
    """Starts the command, kills it, and says what it was doing."""
    logged, earlier = len(log(run)), drafts(run)
    with tempfile.TemporaryFile("w+") as output, subprocess.Popen(command, stderr=output) as process:

        def wait_for(condition: Callable[[], object]) -> None:
            while process.poll() is None and not condition():
                time.sleep(0.02)

        if (aim := rng.random()) < 0.15:
            deadline = time.monotonic() + rng.uniform(0, 15)
            wait_for(lambda: time.monotonic() > deadline or len(log(run)) > logged)
        else:
            goal = logged + rng.randint(1, 4)
            wait_for(lambda: len(log(run)) >= goal)
            if aim < 0.6:
                wait_for(lambda: drafts(run) - earlier)
            time.sleep(rng.uniform(0, 0.1 if aim < 0.6 else 0.5))
        survived = process.poll() is None
        process.kill()
        output.seek(0)
        if not survived or "damaged" in output.read():
            output.seek(0)
            raise SystemExit(f"the run ended by itself, or met damage:\n{output.read()}")
    if drafts(run) - earlier:
        return "writing a checkpoint"
    return "starting" if len(log(run)) <= logged else "training"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("train", nargs="*", default=SMALL_GROUNDER)
    options = parser.parse_args()
    steps, rng = STEPS_PER_KILL * options.kills, random.Random(options.seed)
    command = [*TRAIN, *options.train, *INTERVALS, "--train.steps", str(steps), "--out"]

    with tempfile.TemporaryDirectory() as folder:
        whole, killed, moments = Path(folder, "whole"), Path(folder, "killed"), collections.Counter[str]()
        rarely = ["--train.checkpoint-every", str(steps)]
        subprocess.run([*command, str(whole), *rarely], check=True)
        for count in range(1, options.kills + 1):
            moments[moment := kill_once([*command, str(killed)], killed, rng)] += 1
            print(f"Kill {count}, at step {len(log(killed))}: {moment}", flush=True)
        subprocess.run([*command, str(killed), *rarely], check=True)

        same = {kind: newest(whole / kind) == newest(killed / kind) for kind in ("latest", "best")}
        same["log"] = log(whole) == log(killed) and len(log(whole)) == steps
    print(", ".join(f"{count} kills while {moment}" for moment, count in moments.most_common()))
    print(", ".join(f"{name} {'is identical' if equal else 'DIFFERS'}" for name, equal in same.items()))
    sys.exit(not all(same.values()))


if __name__ == "__main__":
    main()
