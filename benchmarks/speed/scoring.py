"""Time and peak memory of `eval.py` on generated files, from one query to ten times ActivityNet Captions.

Each case is a fresh process, so start-up is included. Parsing the same files with `json` is the floor.

    python -m benchmarks.speed.scoring [--queries N] [--cases NAME ...]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

EVAL = Path(__file__).resolve().parents[2] / "eval.py"
WORDS = "a man woman dog child ball door table runs opens holds throws slowly near the with and then".split()  # noqa: SIM905
PARSE = """
import json, sys
for path in sys.argv[1:]:
    for line in open(path):
        json.loads(line)
"""

Record = dict[str, Any]
Label = tuple[str, str, list[float]]
DURATION = 120.0


def labels(count: int) -> Iterator[Label]:
    """As in ActivityNet Captions, about 3.5 sentences of 14 words for each video."""
    draws = random.Random(0)
    for number in range(count):
        start = round(draws.uniform(0, 80), 2)
        span = [start, round(start + draws.uniform(5, 40), 2)]
        yield f"v_{number * 2 // 7:011}", " ".join(draws.choices(WORDS, k=14)), span


def near(span: list[float]) -> list[float]:
    return sorted(round(max(0.0, random.gauss(edge, 5)), 1) for edge in span)


def activitynet(count: int) -> Record:
    videos: Record = {}
    for video, sentence, span in labels(count):
        entry = videos.setdefault(video, {"duration": DURATION, "sentences": [], "timestamps": []})
        entry["sentences"].append(sentence)
        entry["timestamps"].append(span)
    return videos


def timechat(count: int) -> Iterator[Record]:
    entries = (
        {"vid": f"{v}.mp4", "query": text, "timestamp": [near(span)]} for v, text, span in labels(count)
    )
    yield dict(enumerate(entries))


def free_text(count: int) -> Iterator[Record]:
    for video, sentence, span in labels(count):
        answer = "The event happens from {} to {} seconds.".format(*near(span))
        yield {"video": video, "sentence": sentence, "answer": answer}


def ten_spans(count: int) -> Iterator[Record]:
    for video, sentence, span in labels(count):
        ranking = [[*near(span), round(1 - rank / 10, 1)] for rank in range(10)]
        yield {"vid": video, "query": sentence, "pred_relevant_windows": ranking}


def official_con(count: int) -> Iterator[Record]:
    """Carries its own labels. Two queries in three have the fifteen answers of a probed query."""

    def grounded(sentence: str, span: list[float]) -> Record:
        guess = near(span)
        return {"q": sentence, "a": "{} - {} seconds".format(*guess), "t": guess}

    def verified(sentence: str, answers: int) -> list[Record]:
        return [{"c": "pos", "q": sentence, "a": random.choice(["Yes.", "No."])} for _ in range(answers)]

    for number, (video, text, span) in enumerate(labels(count)):
        meta = {"vid": video, "sentence": text, "timestamp": span, "duration": DURATION}
        if number % 3 == 0:
            yield {"meta": meta, "prediction": {"qa": grounded(text, [110, 120])}}
            continue
        yield {
            "meta": meta | {"shifted_timestamp": [0, 20]},
            "prediction": {"qa": grounded(text, span)},
            "rephrased": {"pred_moments": [grounded(text, span) for _ in range(3)]},
            "shifted": {"qa": grounded(text, [0, 20])},
            "holistic": {
                "original": verified(text, 1),
                "aligned": verified(text, 3),
                "misaligned": verified(text, 3),
            },
            "compositional": {"aligned": verified(text, 2), "misaligned": verified(text, 2)},
        }


CASES: dict[str, Callable[[int], Iterator[Record]]] = {
    "timechat": timechat,
    "free-text": free_text,
    "ten-spans": ten_spans,
    "con": official_con,
}


def measure(*arguments: object) -> str:
    """The wall time and peak memory of one Python process."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return f"{time.perf_counter() - started:6.1f} s {megabytes:5.0f} MB"


def write(folder: Path, name: str, count: int) -> None:
    random.seed(0)
    (folder / "labels").write_text(json.dumps(activitynet(count)))
    with (folder / "predictions").open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in CASES[name](count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=170_000)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    options = parser.parse_args()
    print(f"{'predictions':12}{'queries':>8}{'files':>9}{'eval.py':>18}{'json alone':>18}")
    for name, count in [("timechat", 1), *((name, options.queries) for name in options.cases)]:
        # Generated in a process of its own, since a child's peak memory starts from its parent's.
        with tempfile.TemporaryDirectory() as temporary, ProcessPoolExecutor(1) as pool:
            pool.submit(write, folder := Path(temporary), name, count).result()
            files = [folder / "predictions"] + ([] if name == "con" else [folder / "labels"])
            flags = [
                f"--{flag}={file}" for flag, file in zip(("predictions", "annotations"), files, strict=False)
            ]
            size = sum(file.stat().st_size for file in files) / 1e6
            print(
                f"{name:12}{count:8,}{size:6.0f} MB {measure(EVAL, *flags)} {measure('-c', PARSE, *files)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
