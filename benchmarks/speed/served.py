"""`tcjax eval --llm` against a mock that takes 200 ms a reply: workers, decoding and memory.

    python -m benchmarks.speed.served

Each evaluation runs in a process of its own, and the mock in this one.
"""

import concurrent.futures
import json
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import tcjax
from tcjax.data.annotations import read_annotations
from tcjax.evaluation import evaluate
from tcjax.media import video_files
from tcjax.media.video_writer import write_video
from tests.models.outside.mock_server import MockServer, write_benchmark

REPLY_SECONDS, FRAMES = 0.2, 16
SHIFTS = 2  # of each video


def evaluated(address: str, annotations: Path, workers: int) -> tuple[float, int, float, float]:
    """The seconds, the passes of the decoder, the peak memory in MB, and the lowest of CON's five scores."""
    model = tcjax.load(llm=address, llm_model="mock", workers=workers, max_frames=FRAMES)
    passes, decode = [], video_files.frames_at

    def counted(*arguments: Any) -> Any:
        passes.append(None)
        return decode(*arguments)

    with mock.patch.object(video_files, "frames_at", counted):
        start = time.perf_counter()
        con = evaluate(model, read_annotations(annotations), videos=annotations.with_name("videos"))["con"]
    scores = [con[kind]["absolute"] for kind in ("rephrased", "shifted", "holistic", "compositional")]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.perf_counter() - start, len(passes), peak, min(con["ground"], *scores)


def row(annotations: Path, workers: int, seconds: float) -> float:
    fresh = multiprocessing.get_context("spawn")
    with (
        MockServer(seconds, keeps=False).running() as server,
        concurrent.futures.ProcessPoolExecutor(1, fresh) as pool,
    ):
        took, passes, peak, score = pool.submit(evaluated, server.address, annotations, workers).result()
    videos = len(json.loads(annotations.read_text()))
    cells = (
        videos,
        workers,
        f"{seconds * 1000:.0f}",
        server.count,
        f"{took:.1f}",
        f"{passes / videos:g}",
        f"{peak:.0f}",
    )
    print("|", " | ".join(map(str, cells)), f"| {score:g} |", flush=True)
    return took


def noisy_copies(root: Path, count: int) -> Path:
    """Videos whose frames take about 80 kB each in a request, so that any that were kept would show."""
    root.mkdir()
    entry = json.loads(write_benchmark(root, 1).read_text())["v0"]
    frames = video_files.read_frames(first := root / "videos" / "v0.mp4", np.arange(0.5, 16))
    frames = frames.repeat(8, 1).repeat(8, 2)
    frames[:, 32:] = np.random.default_rng(0).integers(256, size=frames[0, 32:].shape)
    write_video(first, frames, 1)
    for number in range(1, count):
        first.with_stem(f"v{number}").hardlink_to(first)
    (root / "con.json").write_text(json.dumps({f"v{number}": entry for number in range(count)}))
    return root / "con.json"


def main() -> None:
    print(f"Each video has {SHIFTS} shifts, so it must be decoded {1 + SHIFTS} times.\n")
    print("| Videos | Workers | ms a reply | Requests | Seconds | Decodings a video | Peak MB | CON |")
    print("|--:" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        annotations = write_benchmark(Path(folder), 12)
        many, one = (row(annotations, workers, REPLY_SECONDS) for workers in (16, 1))
        for count in (32, 128):
            row(noisy_copies(Path(folder, str(count)), count), 16, 0)
    print(f"\n16 workers are {one / many:.1f} times as fast as one.")


if __name__ == "__main__":
    main()
