"""The resident memory of train.py on a data set, and on ten renamed copies of it. Linux only.

    python -m benchmarks.memory.host_memory COOKING

The model is small, so that memory which grows with the data or with the steps would stand out.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAIN = [sys.executable, str(Path(__file__).parents[2] / "train.py"), "cooking"]
SMALL = ["--model.text-encoder", "words", "--model.width", "16", "--model.embedding-width", "16"]
SMALL += ["--model.prototypes", "0", "--model.no-context", "--model.no-word-check"]
SMALL += ["--data.buckets", "1", "--data.sentences-per-video", "3", "--data.held-out", "0"]


def multiply(source: Path, root: Path, copies: int) -> int:
    """Makes the data set, and returns its number of videos."""
    (root / "features").mkdir(parents=True)
    entries = json.loads((source / "train.json").read_text())
    names = {f"{video}_{copy}": video for video in entries for copy in range(copies)}
    for name, video in names.items():
        (root / "features" / f"{name}.npz").symlink_to(source.resolve() / "features" / f"{video}.npz")
    (root / "train.json").write_text(json.dumps({name: entries[video] for name, video in names.items()}))
    return len(names)


def watch(root: Path, steps: int) -> tuple[float, dict[int, float]]:
    """The peak in MB, and the memory when each step was the last in the log. The cache starts empty."""
    command = [*TRAIN, *SMALL, "--data.root", str(root), "--out", str(root / "run")]
    command += ["--train.steps", str(steps), "--train.checkpoint-every", "20", "--train.log-every", "1"]
    log, peak, by_step = root / "run" / "log.jsonl", 0.0, {}
    with subprocess.Popen(command, env={**os.environ, "TCJAX_CACHE": str(root / "cache")}) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            if sizes := re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", status):
                peak, now = (int(size) / 1e3 for size in sizes)
                by_step.setdefault(log.read_text().count("\n") if log.exists() else 0, now)
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(process.returncode)
    return peak, by_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with train.json and features/*.npz")
    parser.add_argument("--steps", type=int, default=160)
    options = parser.parse_args()
    marks = [options.steps * quarter // 4 - 10 for quarter in range(1, 5)]
    rows = []
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            videos = multiply(options.data, Path(folder), copies)
            peak, by_step = watch(Path(folder), options.steps)
        sizes = [by_step[min(by_step, key=lambda step: abs(step - mark))] for mark in marks]
        rows.append(f"| {videos} | {' | '.join(f'{size:,.0f}' for size in (*sizes, peak))} |")
    print(f"| Videos | {' | '.join(f'MB at step {mark}' for mark in marks)} | Peak |\n{'|--:' * 6}|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
