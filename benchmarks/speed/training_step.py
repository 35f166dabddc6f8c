"""Profiles the grounder's training: throughput, waiting for data, compilations, and growth with length.

    python -m benchmarks.speed.training_step [--data-root COOKING [--recipe cooking]] [--dtype bfloat16]
        [--quick]

Without --data-root, and for the growth, it trains the closed-set grounder on planted events made in NumPy,
and needs none of the data stack.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from tcjax.data.grounding.example import Example
from tcjax.models.closed_set.config import GrounderConfig
from tcjax.models.closed_set.grounder import Grounder
from tcjax.runtime import keep_freed_memory
from tcjax.training.closed_set.objective import LossConfig, grounder_loss
from tcjax.training.loop import train
from tcjax.training.step import Stepper, TrainConfig
from tcjax.training.tasks import Task

SENTENCES, TOKENS, WIDTH, KINDS = 6, 16, 256, 32
MEANINGS = np.random.default_rng(0).standard_normal((KINDS, WIDTH), np.float32)


def planted_batch(videos: int, clips: int, step: int) -> Example:
    """Noise, with each sentence's vector added to one stretch; the question asks about that or the next."""
    rng = np.random.default_rng(step)
    meanings = MEANINGS[np.stack([rng.permutation(KINDS)[:SENTENCES] for _ in range(videos)])]
    room = clips // SENTENCES
    starts = room * np.arange(SENTENCES) + rng.integers(room // 2, size=(videos, SENTENCES))
    spans = np.stack([starts, starts + room // 2], axis=-1).astype(np.float32)
    inside = (np.arange(clips) >= spans[..., :1]) & (np.arange(clips) < spans[..., 1:])
    features = rng.standard_normal((videos, clips, WIDTH), np.float32)
    features += inside.swapaxes(1, 2).astype(np.float32) @ meanings
    tokens = np.repeat(meanings[:, :, None], TOKENS, axis=2)
    mask, answers = np.ones(tokens.shape[:-1], bool), rng.random((videos, SENTENCES)) < 0.5
    asked = np.where(answers[..., None], spans, np.roll(spans, 1, axis=1))
    events, clip_mask = np.full(videos, SENTENCES, np.int32), np.ones((videos, clips), bool)
    return Example(features, clip_mask, tokens, mask, spans[:, :, None], events, tokens, mask, asked, answers)


def planted_task(model: GrounderConfig, videos: int, clips: int) -> Task:
    grounder = Grounder(model)
    references = MEANINGS / np.linalg.norm(MEANINGS, axis=1, keepdims=True)
    return Task(
        grounder.initialise(jax.random.key(0), np.zeros(WIDTH), np.ones(WIDTH), references),
        loss=functools.partial(grounder_loss, grounder, LossConfig()),
        batches=lambda start: (planted_batch(videos, clips, step) for step in itertools.count(start)),
    )


def throughput(model: GrounderConfig, data_root: Path | None, name: str, steps: int) -> None:
    """Runs the real loop, and reads its log past the first steps, which compile."""
    config = TrainConfig(steps=steps, validate_every=steps, checkpoint_every=steps)
    compilations: list[float] = []
    queries: list[int] = []

    def note_compilation(event: str, seconds: float, **details: object) -> None:
        if event.endswith("backend_compile_duration") and details.get("fun_name") == "jit(_step)":
            compilations.append(seconds)

    with tempfile.TemporaryDirectory() as folder:
        if data_root:
            from tcjax.training.recipe import read_recipe

            recipe = read_recipe(Path(name))
            recipe = dataclasses.replace(
                recipe,
                data=dataclasses.replace(recipe.data, root=data_root),
                model=dataclasses.replace(recipe.model, dtype=model.dtype),
            )
            task = recipe.prepare(Path(folder))
            config = dataclasses.replace(config, batch_size=recipe.train.batch_size)
        else:
            task = planted_task(model, config.batch_size, 150)

        def counted(start: int) -> Iterator[Example]:
            for batch in task.batches(start):
                queries.append(int(batch.events.sum()))
                yield batch

        jax.monitoring.register_event_duration_secs_listener(note_compilation)
        train(dataclasses.replace(task, batches=counted, validate=None), config, Path(folder))
        jax.monitoring.unregister_event_duration_listener(note_compilation)
        first, *log = map(json.loads, (Path(folder) / "log.jsonl").read_text().splitlines())

    seconds = statistics.mean(line["time/step"] for line in log)
    print(f"{steps} steps on {f'the recipe {name}' if data_root else 'planted events'}")
    print(f"  loss              {first['loss']:.2f} to {log[-1]['loss']:.2f}")
    print(f"  queries a second  {statistics.mean(queries) / seconds:.0f} ({1e3 * seconds:.0f} ms a step)")
    print(f"  waiting for data  {statistics.mean(line['time/data_share'] for line in log):.1%}")
    print(f"  compilations      {len(compilations)}, taking {sum(compilations):.0f} s")
    if not log[-1]["loss"] < first["loss"]:
        raise SystemExit("the loss did not fall")


def growth(model: GrounderConfig, lengths: Sequence[int]) -> None:
    videos = jax.device_count()
    task = planted_task(model, videos, lengths[0])
    stepper = Stepper(task.loss, TrainConfig(batch_size=videos))
    state = stepper.start(task.variables)
    print(f"One video a device, with {SENTENCES} sentences and {SENTENCES} questions")
    print("   clips  step, ms  µs a clip  scratch, MB  kB a clip  compile, s")
    for clips in lengths:
        batch, began = stepper.layout.assemble(planted_batch(videos, clips, 0)), time.perf_counter()
        step = stepper.step.lower(state, batch).compile()
        compiling, times = time.perf_counter() - began, []
        for _ in range(7):
            began = time.perf_counter()
            state, _ = jax.block_until_ready(step(state, batch))
            times.append(time.perf_counter() - began)
        seconds, scratch = statistics.median(times), step.memory_analysis().temp_size_in_bytes
        print(
            f"{clips:8,}{1e3 * seconds:10.1f}{1e6 * seconds / clips:11.1f}"
            f"{scratch / 1e6:13.1f}{scratch / 1e3 / clips:11.1f}{compiling:12.0f}"
        )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-root", type=Path, help="the cooking set, to profile the real input pipeline")
    parser.add_argument("--recipe", default="grounder", help="what to train on that set")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--quick", action="store_true", help="only the short training run")
    options = parser.parse_args(argv)
    model = GrounderConfig(dtype=options.dtype, prototypes=0)  # they are fitted by the data stack
    print(f"{jax.device_count()} × {jax.devices()[0].device_kind}, JAX {jax.__version__}, {options.dtype}")
    throughput(model, options.data_root, options.recipe, steps=100)
    if not options.quick:
        growth(model, [150, 1_500, 15_000])


if __name__ == "__main__":
    keep_freed_memory()
    main()
