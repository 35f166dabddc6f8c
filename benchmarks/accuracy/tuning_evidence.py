"""Does tuning teach a model to ground, and does TCAS make it more consistent?

    python -m benchmarks.accuracy.tuning_evidence OUT

The tiny Video-LLM of tuning_shapes.py is first taught to ground, which gives the base. As in the paper, that
is then tuned on VTune's kinds of pair, plainly and with TCAS; for each seed, all arms see the same batches.
Every model is scored on held-out videos, with and without routing, and analyzed. The same command resumes.
OUT gets each model's log and figures, and results.md.
"""

import argparse
import dataclasses
import json
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.accuracy.tuning_shapes import SECONDS, ShapeTokens, TinyBackbone, joined_shapes
from tcjax.data.annotations import Annotations
from tcjax.data.pairs import Pair, made_pairs
from tcjax.data.prompt_files import taught_prompts
from tcjax.evaluation.analysis import analyze
from tcjax.evaluation.running import Evaluation
from tcjax.evaluation.scores.scoring import score
from tcjax.io import files
from tcjax.models.video_llm import VideoLlm
from tcjax.models.video_llm.lora import Adapters, LoraConfig
from tcjax.runtime import keep_freed_memory, use_compilation_cache
from tcjax.timeline import Video
from tcjax.timeline.prompts import Prompts
from tcjax.training.loop import train
from tcjax.training.tuning import TuningRecipe
from tcjax.training.tuning.examples import Examples
from tcjax.training.tuning.objective import TcasConfig
from tcjax.training.tuning.recipe import BaseModelConfig, TuningTrainConfig
from tcjax.training.tuning.task import task_on

LORA = LoraConfig(targets=("query", "key", "value", "out", "gate", "up", "down"))
TOP_HEADS = 4  # of 12; the paper's 32 would be all
ALPHAS = (0.2, 0.4, 1.0)
BATCH, TEXT_TOKENS = 8, 112
BASE_RATE, TUNING_RATE = 3e-3, 1e-3
_TCAS = TcasConfig(top_heads=TOP_HEADS)
ARMS = {
    "plain": dataclasses.replace(_TCAS, weight=0),
    "tcas": _TCAS,  # a bin is one token, so it does not matter which of them is thresholded
    "after-sum": dataclasses.replace(_TCAS, time_bins=4),
    "before-sum": dataclasses.replace(_TCAS, time_bins=4, thresholded="tokens"),
}
SCORES = {
    "Ground": "con/ground",
    "mIoU": "miou",
    "R-Ground": "con/rephrased/relative",
    "S-Ground": "con/shifted/relative",
    "H-Verify": "con/holistic/relative",
    "C-Verify": "con/compositional/relative",
}


@dataclasses.dataclass(frozen=True)
class Settings:
    base_steps: int = 6000
    steps: int = 400
    training_videos: int = 8000
    test_videos: int = 40


def whole_seconds(pairs: Sequence[Pair]) -> list[Pair]:
    """The vocabulary has no other times, and a wrong span is drawn anywhere."""

    def rounded(text: str) -> str:
        return re.sub(r"\d+\.\d", lambda time: f"{int(float(time[0]) + 0.5)}.0", text)

    return [pair._replace(question=rounded(pair.question)) for pair in pairs]


def tuned(
    video_tokens: ShapeTokens,
    pairs: Sequence[Pair],
    recipe: TuningRecipe,
    out: Path,
    base: Adapters | None = None,
) -> Adapters:
    """The last weights: no checkpoint is chosen by a score."""
    videos = {pair.video: Video(pair.video, SECONDS) for pair in pairs}
    task = task_on(
        recipe, video_tokens, Examples(video_tokens, videos, pairs, TEXT_TOKENS, recipe.seed), None
    )
    task = dataclasses.replace(task, variables={"params": base.params}) if base else task
    out.mkdir(exist_ok=True)
    return Adapters(LORA, jax.device_get(train(task, recipe.train, out, seed=recipe.seed).average))


def recipe_for(steps: int, rate: float, tcas: TcasConfig, seed: int = 0) -> TuningRecipe:
    intervals = {"log_every": 50, "checkpoint_every": steps, "validate_every": steps}
    return TuningRecipe(
        seed=seed,
        train=TuningTrainConfig(steps=steps, batch_size=BATCH, learning_rate=rate, **intervals),
        model=BaseModelConfig(remat=False),
        lora=LORA,
        tcas=tcas,
    )


def measure(model: VideoLlm, test: Annotations, path: Path) -> None:
    plain, routed = (score(Evaluation(test).run(each)) for each in (model, model.routed()))
    analysis = analyze(model, test, top_heads=TOP_HEADS, alphas=ALPHAS, order=False)
    entry = {"scores": plain.scores, "routed": routed.scores, "blind": plain.baselines, "analysis": analysis}
    files.write_text(path, [json.dumps(entry)])


def figures(entry: dict[str, Any]) -> Iterator[tuple[str, float | None]]:
    """In percent, but for r. The probes' scores are relative."""
    analysis, sweep = entry["analysis"], entry["analysis"]["oracle_intervention"]
    yield from ((name, entry["scores"].get(key)) for name, key in SCORES.items())
    yield from ((f"{name}, routed", entry["routed"].get(SCORES[name])) for name in ("Ground", "H-Verify"))
    yield "Discriminability, of the video's attention", 100 * analysis["discriminability"]["value"]
    yield "Discriminability, of all attention", 100 * analysis["share_of_all"]["value"]
    for outcome in ("rephrased", "shifted"):
        yield (
            f"r with {outcome} consistency",
            (analysis["correlations"][outcome]["all"]["r"] or {}).get("value"),
        )
    for point in sweep["points"]:
        yield (
            f"Oracle: mIoU gain, {point['target']} span, α = {point['alpha']:g}",
            point["changes"]["miou"]["value"],
        )


def report(out: Path, seeds: int) -> str:
    """Means over the seeds, with their standard deviations. The differences are paired by seed."""

    def cell(values: np.ndarray) -> str:
        spread = f" ± {values.std(ddof=1):.2f}" if len(values) > 1 else ""
        return "" if np.isnan(values).any() else f"{values.mean():z.2f}{spread}"

    def table(stems: Sequence[str]) -> np.ndarray:
        entries = (json.loads((out / f"{stem}.json").read_bytes()) for stem in stems)
        return np.array([[value for _, value in figures(entry)] for entry in entries], float).T

    base = json.loads((out / "base.json").read_bytes())
    columns = {"Base": table(["base"])}
    if seeds:
        arms = {arm: table([f"{arm}-{seed}" for seed in range(seeds)]) for arm in ARMS}
        columns |= arms | {f"{arm} − plain": arms[arm] - arms["plain"] for arm in ARMS if arm != "plain"}
    lines = [f"| | {' | '.join(columns)} |", f"|---{'|--:' * len(columns)}|"]
    for (name, _), *values in zip(figures(base), *columns.values(), strict=True):
        lines.append(f"| {name} | {' | '.join(map(cell, values))} |")
    for name, scores in base["blind"].items():
        shown = (f"{title} {scores[key]:.1f}" for title, key in SCORES.items() if key in scores)
        lines.append(f"\nBlind, {name}: {', '.join(shown)}")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--seeds", type=int, default=3)
    for name, default in vars(Settings()).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    options = vars(parser.parse_args())
    out, seeds, settings = options.pop("out"), options.pop("seeds"), Settings(**options)
    if (stored := out / "settings.json").exists() and json.loads(stored.read_bytes()) != options:
        parser.error(f"{out} holds an experiment with other settings: {stored.read_text()}")
    files.write_text(stored, [json.dumps(options)])
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("tcjax").setLevel(logging.INFO)
    keep_freed_memory()
    use_compilation_cache()

    training, rows = joined_shapes("train", settings.training_videos, probes=False)
    test, test_rows = joined_shapes("test", settings.test_videos, probes=True)
    pairs = whole_seconds(made_pairs(training, 0))
    grounding = [pair for pair in pairs if pair.answer.startswith("It")]
    backbone = TinyBackbone((f"\n\n{pair.question} {pair.answer}" for pair in pairs), out)
    video_tokens = ShapeTokens(backbone, rows | test_rows, training)
    prompts = Prompts(**taught_prompts((pair.question, pair.answer) for pair in pairs[:100]))

    base = tuned(
        video_tokens, grounding, recipe_for(settings.base_steps, BASE_RATE, ARMS["plain"]), out / "base"
    )
    if not (out / "base.json").exists():
        measure(VideoLlm(video_tokens, base).prompted(prompts), test, out / "base.json")
    for seed in range(seeds):
        for arm, tcas in ARMS.items():
            if not (result := out / f"{arm}-{seed}.json").exists():
                recipe = recipe_for(settings.steps, TUNING_RATE, tcas, seed)
                adapters = tuned(video_tokens, pairs, recipe, result.with_suffix(""), base)
                measure(VideoLlm(video_tokens, adapters).prompted(prompts), test, result)
    files.write_text(out / "results.md", [table := report(out, seeds)])
    print(table)


if __name__ == "__main__":
    main()
