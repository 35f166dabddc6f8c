"""Profiles the grounder's training: throughput, waiting for data, compilations, and growth with length.

    python -m benchmarks.speed.training_step [--data-root COOKING [--recipe cooking]] [--dtype bfloat16]
        [--quick]

Without --data-root, and for the growth, it trains on planted events made in NumPy, and needs none of the data
stack. A query is a sentence that the model is asked to find; yes/no questions are not counted.
"""

import argparse
import dataclasses
import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tcjax.data.grounding.config import GrounderData
from tcjax.data.grounding.corpus import Corpus, Event, Timeline
from tcjax.data.grounding.example import GrounderExample
from tcjax.data.grounding.sampling import GrounderSampler
from tcjax.data.grounding.variants import Variants
from tcjax.models.grounder.config import GrounderConfig
from tcjax.models.grounder.model import Grounder
from tcjax.runtime import keep_freed_memory
from tcjax.training.grounder.fitting import FOLDS, fit_towers
from tcjax.training.grounder.objective import LossConfig, grounder_loss
from tcjax.training.logs import read_log
from tcjax.training.loop import train
from tcjax.training.recipe import overridden, read_recipe
from tcjax.training.step import Stepper, TrainConfig
from tcjax.training.tasks import Task

VIDEOS, SENTENCES, WIDTH, KINDS = 40, 6, 256, 32


def planted_corpus(clips: int, tokens: int) -> Corpus:
    """Noise, with each sentence's vector added to one stretch. Its tokens are noisy copies of that vector."""
    rng, room = np.random.default_rng(0), clips // SENTENCES
    meanings = rng.standard_normal((KINDS, WIDTH), np.float32) / WIDTH**0.5
    texts = meanings[:, None] + rng.standard_normal((KINDS, 1 + tokens, WIDTH), np.float32) / WIDTH
    features, timelines = rng.standard_normal((VIDEOS, clips, WIDTH), np.float32), []
    for video, rows in enumerate(features):
        starts, events = room * np.arange(SENTENCES) + rng.integers(room // 2, size=SENTENCES), []
        for kind, start in zip(rng.permutation(KINDS), starts, strict=False):
            rows[start : start + room // 2] += meanings[kind]
            events.append(Event(str(kind), start + np.array([[0.0, room // 2]])))
        timelines.append(Timeline(str(video), clips, events))
    variants = {str(kind): Variants(str(kind), (), (), (), ()) for kind in range(KINDS)}
    moments = np.zeros(WIDTH), np.ones(WIDTH)
    return Corpus(
        timelines, variants, features.__getitem__, lambda text: texts[int(text)], tokens, *moments, ""
    )


def planted_task(model: GrounderConfig, videos: int, clips: int) -> Task:
    corpus, grounder = planted_corpus(clips, model.tokens), Grounder(model)
    (towers, folds), sampler = fit_towers(corpus, model, WIDTH), GrounderSampler(corpus, GrounderData())

    def batch(step: int) -> GrounderExample:
        rng = np.random.default_rng(step)
        drawn = [sampler(index, rng, length=clips) for index in rng.integers(VIDEOS, size=videos)]
        return jax.tree.map(lambda *rows: np.stack(rows), *drawn)

    constants = {"towers": towers}
    return Task(
        {"params": grounder.initial_params(constants, WIDTH, jax.random.key(0)), "constants": constants},
        loss=functools.partial(grounder_loss, grounder, LossConfig()),
        batches=lambda start: map(batch, itertools.count(start)),
        frozen={FOLDS: folds},
    )


def throughput(model: GrounderConfig, data_root: Path | None, name: str, steps: int) -> None:
    """Runs the real loop, and reads its log past the first steps, which compile."""
    config = TrainConfig(steps=steps, validate_every=steps, checkpoint_every=steps)
    stages: dict[str, list[float]] = {"jaxpr_trace": [], "jaxpr_to_mlir_module": [], "backend_compile": []}
    queries: list[int] = []

    def note_compilation(event: str, seconds: float, **details: object) -> None:
        if details.get("fun_name") in ("_step", "jit(_step)"):
            stages[Path(event).name.removesuffix("_duration")].append(seconds)

    with tempfile.TemporaryDirectory() as folder:
        if data_root:
            settings = {"data.root": str(data_root), "model.dtype": model.dtype, "train.steps": steps}
            recipe = overridden(read_recipe(Path(name)), settings | {"data.clip_seconds": 2.0})
            task = recipe.prepare(Path(folder))
            config = dataclasses.replace(config, batch_size=recipe.train.batch_size)
        else:
            task = planted_task(model, config.batch_size, 160)

        def counted(start: int) -> Iterator[Any]:
            for batch in task.batches(start):
                closed_set = hasattr(batch, "sentence_mask")
                queries.append(
                    int((batch.sentence_mask[..., 0] if closed_set else batch.asked[..., 1] == 0).sum())
                )
                yield batch

        jax.monitoring.register_event_duration_secs_listener(note_compilation)
        train(dataclasses.replace(task, batches=counted, validate=None), config, Path(folder))
        jax.monitoring.unregister_event_duration_listener(note_compilation)
        first, *log = read_log(Path(folder))

    seconds = statistics.mean(line["time/step"] for line in log)
    print(f"{steps} steps on {f'the recipe {name}' if data_root else 'planted events'}")
    print(f"  loss              {first['loss']:.2f} to {log[-1]['loss']:.2f}")
    print(f"  queries a second  {statistics.mean(queries) / seconds:.0f} ({1e3 * seconds:.0f} ms a step)")
    print(f"  waiting for data  {statistics.mean(line['time/data_share'] for line in log):.1%}")
    tracing, lowering, compiling = map(sum, stages.values())
    print(f"  compilations      {len(stages['backend_compile'])}, taking {compiling:.0f} s")
    print(f"  before them       {tracing:.0f} s to trace and {lowering:.0f} s to lower")
    if not log[-1]["loss"] < first["loss"]:
        raise SystemExit("the loss did not fall")


def growth(model: GrounderConfig, lengths: Sequence[int]) -> None:
    videos = jax.device_count()
    print("One video a device\n   clips  step, ms  µs a clip  scratch, MB  kB a clip  compile, s")
    for clips in lengths:
        task = planted_task(model, videos, clips)
        stepper = Stepper(task.loss, TrainConfig(batch_size=videos))
        state, frozen = stepper.start(task.variables), stepper.layout.place(task.frozen)
        batch, began = stepper.layout.assemble(next(task.batches(0))), time.perf_counter()
        step = stepper.step.lower(state, batch, frozen).compile()
        compiling, times = time.perf_counter() - began, []
        for _ in range(7):
            began = time.perf_counter()
            state, _ = jax.block_until_ready(step(state, batch, frozen))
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
    model = GrounderConfig(dtype=options.dtype).suited(repeats=False)
    print(f"{jax.device_count()} × {jax.devices()[0].device_kind}, JAX {jax.__version__}, {options.dtype}")
    throughput(model, options.data_root, options.recipe, steps=100)
    if not options.quick:
        growth(model, [150, 1_500, 15_000])


if __name__ == "__main__":
    keep_freed_memory()
    main()
