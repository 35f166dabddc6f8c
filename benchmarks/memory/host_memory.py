"""How the start of `train.py` grows with the data: its time and its memory, on generated videos. Linux only.

    python -m benchmarks.memory.host_memory [--videos N ...] [--sentences N] ... [FLAG OF train.py ...]

Each size is started three times: with an empty cache, as a new run on that cache, and as a resume. A run is
stopped once it has logged a few steps. There are up to 10,000 different sentences.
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

import numpy as np

TRAIN = [sys.executable, str(Path(__file__).parents[2] / "train.py"), "grounder"]
FLAGS = ["--model.text-encoder", "words", "--train.log-every", "1", "--train.steps", "100000"]
WORDS, STEPS = 100, 20


def generate(root: Path, videos: int, rows: int, width: int, sentences: int) -> None:
    """Noise at a row a second, with the mean of each sentence's words' vectors added to its span."""
    (root / "features").mkdir(parents=True)
    rng, entries, room = np.random.default_rng(0), {}, rows // sentences
    meanings = rng.standard_normal((WORDS, width), np.float32)
    for video in range(videos):
        words, features = rng.integers(WORDS, size=(sentences, 2)), rng.random((rows, width), np.float32)
        spans = room * np.arange(sentences)[:, None] + [0, room // 2] + rng.integers(room // 2, size=(1, 2))
        for own, (start, end) in zip(words, spans, strict=True):
            features[start:end] += meanings[own].mean(0)
        np.save(root / "features" / f"v{video}", features.astype(np.float16))
        texts = [" ".join(f"w{word}" for word in own) for own in words]
        entries[f"v{video}"] = {"duration": rows, "timestamps": spans.tolist(), "sentences": texts}
    (root / "train.json").write_text(json.dumps(entries))


def start(root: Path, out: str, flags: list[str]) -> str:
    """The seconds to the first new step, with the CPU's, and the peak memory a few steps later."""

    def logged() -> int:
        return log.read_text().count("\n") if log.exists() else 0

    log, began = root / out / "log.jsonl", time.perf_counter()
    command, before = [*TRAIN, *FLAGS, *flags, "--data.root", root, "--out", root / out], logged()
    with subprocess.Popen(command, env={**os.environ, "TCJAX_CACHE": str(root / "cache")}) as process:
        marks = []
        for steps in (1, STEPS):
            while logged() < before + steps:
                if process.poll() is not None:
                    raise SystemExit(process.returncode)
                time.sleep(0.1)
            ticks = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
            marks.append((time.perf_counter() - began, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")))
        [peak] = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        process.terminate()
    return f"{marks[0][0]:.0f} s ({marks[0][1]:.0f} s of CPU), {int(peak) / 1e3:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--videos", type=int, nargs="+", default=[1000, 100_000], metavar="N")
    parser.add_argument("--rows", type=int, default=64, metavar="N")
    parser.add_argument("--width", type=int, default=256, metavar="N")
    parser.add_argument("--sentences", type=int, default=1, metavar="N", help="in each video")
    options, flags = parser.parse_known_args()
    table = ["| Videos | Empty cache | New run | Resume |", "|--:" * 4 + "|"]
    for videos in options.videos:
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder), videos, options.rows, options.width, options.sentences)
            cells = [start(Path(folder), out, flags) for out in ("first", "second", "second")]
        table.append(f"| {videos:,} | {' | '.join(cells)} |")
    print(*table, sep="\n")


if __name__ == "__main__":
    main()
