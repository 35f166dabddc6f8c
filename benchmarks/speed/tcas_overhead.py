"""What TCAS adds to the time and the memory of a tuning step.

    python -m benchmarks.speed.tcas_overhead

Both steps are the training loop's own, with real weights, on one example: random video tokens, with pairs.
The text is long beside the video, which is the hard case, since TCAS works on the text's rows.
"""

import argparse
import dataclasses
import statistics
import time

import jax
import numpy as np

from benchmarks.measure import hardware
from tcjax.data.pairs import Pair
from tcjax.models.video_llm.checkpoint import open_backbone
from tcjax.pretrained.backbone import Footage, View
from tcjax.pretrained.precision import compute_dtype
from tcjax.pretrained.sampling import Sampling
from tcjax.pretrained.video_tokens import Grids, VideoTokens
from tcjax.runtime import keep_freed_memory, use_compilation_cache
from tcjax.timeline import Video
from tcjax.timeline.questions import grounding_prompt
from tcjax.training.step import Stepper
from tcjax.training.tuning import TuningRecipe
from tcjax.training.tuning.examples import Examples
from tcjax.training.tuning.recipe import BaseModelConfig, TuningTrainConfig
from tcjax.training.tuning.task import task_on


class _Noise(VideoTokens):
    def view(self, video: Video) -> View:
        return self.backbone.view(Footage(video.duration, 448, 252, 30), self.sampling)

    def __call__(self, video: Video) -> Grids:
        view = self.view(video)
        shape = (len(view.times), view.grid[0] * view.grid[1], self.backbone.decoder.width)
        return np.random.default_rng(0).normal(size=shape).astype(self.dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=BaseModelConfig.name)
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--pool", type=int, default=3)
    parser.add_argument("--pairs", type=int, default=6)
    parser.add_argument("--remat", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    keep_freed_memory()
    use_compilation_cache()

    sampling = Sampling(max_frames=options.frames, pool=options.pool)
    video_tokens = _Noise(open_backbone(options.model), sampling, compute_dtype("auto"))
    pair = Pair("noise", grounding_prompt("a person opens the door"), "It happens from 12.4 to 27.0 seconds.")
    examples = Examples(video_tokens, {"noise": Video("noise", 600)}, [pair] * options.pairs, 2**20, seed=0)
    recipe = TuningRecipe(
        model=BaseModelConfig(remat=options.remat), train=TuningTrainConfig(batch_size=jax.device_count())
    )
    steps, states, frozen = {}, {}, None
    for name, weight in (("plain", 0.0), ("TCAS", recipe.tcas.weight)):
        tcas = dataclasses.replace(recipe.tcas, weight=weight)
        task = task_on(dataclasses.replace(recipe, tcas=tcas), video_tokens, examples, None)
        stepper = Stepper(task.loss, recipe.train)
        frozen = frozen or stepper.layout.place(task.frozen)
        states[name], batch = stepper.start(task.variables), stepper.layout.assemble(next(task.batches(0)))
        steps[name] = stepper.step.lower(states[name], batch, frozen).compile()

    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(1 + options.rounds):  # in turns, after one to warm up
        for name, step in steps.items():
            start = time.perf_counter()
            states[name], _ = jax.block_until_ready(step(states[name], batch, frozen))
            times[name].append(time.perf_counter() - start)

    print(f"{hardware()}; {examples.sizes.prefix} tokens for the video and {examples.sizes.text} of text\n")
    print("| | median step | best step | scratch memory | with weights and state |\n|---|--:|--:|--:|--:|")
    rows = []
    for name, step in steps.items():
        memory, own = step.memory_analysis(), times[name][1:]
        scratch, held = memory.temp_size_in_bytes / 1e6, memory.argument_size_in_bytes / 1e6
        rows.append((statistics.median(own), min(own), scratch, scratch + held))
        print("| {} | {:.2f} s | {:.2f} s | {:.0f} MB | {:.0f} MB |".format(name, *rows[-1]))
    print(f"| added | {' | '.join(f'{b / a - 1:+.1%}' for a, b in zip(*rows, strict=True))} |")


if __name__ == "__main__":
    main()
