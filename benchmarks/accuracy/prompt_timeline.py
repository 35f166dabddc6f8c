"""Does routing make a generator keep to a timeline? Measured on a tiny one that was trained without it.

    python -m benchmarks.accuracy.prompt_timeline [--json] [--run RUN] [--timelines N] [--seed N]
        [--filmstrip PNG]

Each timeline has three events of uneven length, listed in shuffled order. The same noise is sampled routed,
under a hard mask, and unrouted, and each frame is read from its pixels alone. If RUN is not fully trained,
train.py is run on configs/generation.toml first.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from tcjax.data.prompt_timeline import Prompt, PromptTimeline
from tcjax.data.synthetic import clips as shapes_clips
from tcjax.models.generation.generator import Generator
from tcjax.timeline import Span
from tcjax.training.run import Run

ROOT = Path(__file__).resolve().parents[2]
SHORTEST = 0.5  # seconds in an event
BATCH = 50
METHODS: dict[str, dict[str, Any]] = {
    "routed": {},
    "hard_mask": {"decay": 0.0, "sigma": 1e-5},  # the prior is 1 within a span and 0 outside it
    "unrouted": {"routed": False},
}
COLUMNS = {
    "on_schedule": "Frames on schedule, %",
    "margin": "± (95%)",
    "beside_transitions": "Beside a transition, %",
    "unreadable": "Unreadable, %",
    "jump": "Jump at a transition, px",
    "drift": "Step elsewhere, px",
    "change": "Change at a transition",
}


def trained(folder: Path) -> Generator:
    log = folder / "log.jsonl"
    logged = [json.loads(line)["step"] for line in log.read_text().split("\n")[:-1]] if log.is_file() else []
    if not logged or logged[-1] < Run.open(folder).recipe.train.steps:
        command = [sys.executable, ROOT / "train.py", ROOT / "configs/generation.toml", "--out", folder]
        if status := subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            sys.exit(status)
    return Run.open(folder).model()


def random_timeline(
    rng: np.random.Generator, times: np.ndarray, seconds: float
) -> tuple[PromptTimeline, np.ndarray]:
    """A timeline whose boundaries fall anywhere, and the event that it schedules at each of `times`."""
    events = rng.choice(len(shapes_clips.EVENTS), 3, replace=False)
    cuts = np.cumsum(SHORTEST + (seconds - 3 * SHORTEST) * rng.dirichlet(np.ones(3)))[:2]
    edges = [0.0, *cuts.tolist(), seconds]
    prompts = [Prompt(shapes_clips.sentence(events[n]), Span(*edges[n : n + 2])) for n in rng.permutation(3)]
    return PromptTimeline(tuple(prompts)), events[np.searchsorted(cuts, times)]


def sample(generator: Generator, timelines: list[PromptTimeline], seed: int, **changes: Any) -> np.ndarray:
    plans = [generator.plan(timeline, **changes) for timeline in timelines]
    noise = generator.noise(plans[0], seed, len(plans))
    batches = (slice(start, start + BATCH) for start in range(0, len(plans), BATCH))
    videos = [next(generator.decode(generator.sample(plans[rows], noise[rows]))) for rows in batches]
    return np.concatenate(videos)


def score(videos: np.ndarray, scheduled: np.ndarray) -> dict[str, float]:
    """Timing, and smoothness wherever what is shown changes, whether on schedule or not."""
    shown, centres = shapes_clips.read_frames(videos)
    right, readable = shown == scheduled, shown != shapes_clips.UNREADABLE
    due = np.diff(scheduled) != 0
    beside = np.pad(due, ((0, 0), (1, 0))) | np.pad(due, ((0, 0), (0, 1)))
    switches, located = np.diff(shown) != 0, readable[:, 1:] & readable[:, :-1]
    steps = np.linalg.norm(np.diff(centres, axis=1), axis=-1)
    changes = np.sqrt(np.square(np.diff(videos, axis=1)).mean((2, 3, 4)))
    return {
        "on_schedule": mean(100 * right),
        "margin": mean(196 * right.mean(1).std(ddof=1) / np.sqrt(len(right))),
        "beside_transitions": mean(100 * right[beside]),
        "unreadable": mean(100 * ~readable),
        "jump": mean(steps[switches & located]),
        "drift": mean(steps[~switches & located]),
        "change": mean(changes[switches], digits=3),
    }


def mean(values: np.ndarray, digits: int = 2) -> Any:
    return round(float(values.mean()), digits) if values.size else None


def filmstrip(
    path: Path, videos: dict[str, np.ndarray], timelines: list[PromptTimeline], scheduled: np.ndarray
) -> None:
    """The first timelines, not the best, with a bar under each frame that is off schedule."""
    from matplotlib.figure import Figure

    from tcjax.report import figures

    with figures.style():
        figure = Figure((figures.PAGE_WIDTH, 4.9))
        for index, panel in enumerate(figure.subfigures(3)):
            spans = [prompt.span for prompt in timelines[index].prompts]
            seconds, rows = max(span.end for span in spans), panel.subplots(len(METHODS), sharex=True)
            for axes, name in zip(rows, METHODS, strict=True):
                video = videos[name][index]
                axes.imshow(
                    np.hstack(video), extent=(0, seconds, 0, seconds / len(video)), interpolation="nearest"
                )
                edges = np.linspace(0, seconds, len(video) + 1)
                wrong = shapes_clips.read_frames(video).events != scheduled[index]
                axes.hlines([0.01] * wrong.sum(), edges[:-1][wrong] + 0.03, edges[1:][wrong] - 0.03, "white")
                axes.set_ylabel(name.replace("_", " "), rotation=0, ha="right", va="center")
                axes.set(xticks=[], yticks=[], frame_on=False)
            for text, (start, end) in timelines[index].prompts:
                line = {
                    "arrowstyle": "|-|,widthA=0.2,widthB=0.2",
                    "shrinkA": 0,
                    "shrinkB": 0,
                    "linewidth": 0.6,
                }
                where = rows[0].get_xaxis_transform()
                rows[0].annotate("", (start, 1.12), (end, 1.12), where, where, line, annotation_clip=False)
                rows[0].text((start + end) / 2, 1.25, text, ha="center", transform=where, fontsize=7)
        figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", action="store_true", help="print the percentages, and the table as details")
    parser.add_argument("--run", type=Path, default=ROOT / "runs/generation")
    parser.add_argument("--timelines", type=int, default=200, metavar="N", help="at least 50 (default 200)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the timelines and the noise")
    parser.add_argument("--filmstrip", type=Path, metavar="PNG")
    options = parser.parse_args()
    if options.timelines < 50:
        parser.error("--timelines must be at least 50")

    generator, rng = trained(options.run), np.random.default_rng(options.seed)
    seconds = generator.clock.usual_frames / generator.clock.fps
    drawn = [
        random_timeline(rng, generator.clock.centres(seconds), seconds) for _ in range(options.timelines)
    ]
    timelines, scheduled = [timeline for timeline, _ in drawn], np.stack([events for _, events in drawn])
    videos = {
        name: sample(generator, timelines, options.seed, **changes) for name, changes in METHODS.items()
    }
    # Clips drawn as the training clips are: they check the reader, and show how smooth the truth is.
    paths = np.stack([shapes_clips.random_path(rng) for _ in timelines])
    videos["rendered"] = shapes_clips.render(scheduled, paths, generator.defaults.width)
    scores = {name: score(video, scheduled) for name, video in videos.items()}

    if options.filmstrip:
        filmstrip(options.filmstrip, videos, timelines, scheduled)
    if options.json:
        print(json.dumps({name: scores[name]["on_schedule"] for name in METHODS} | {"details": scores}))
        return
    print(f"| {options.timelines} timelines | {' | '.join(COLUMNS.values())} |\n|---|{'--:|' * len(COLUMNS)}")
    for name, row in scores.items():
        print(f"| {name.replace('_', ' ')} | {' | '.join(str(row[column]) for column in COLUMNS)} |")


if __name__ == "__main__":
    main()
