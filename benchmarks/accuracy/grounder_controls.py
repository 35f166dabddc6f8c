"""Two comparisons that a sweep does not make: the grounder shown another video, and TCAS on order questions.

    tcjax sweep grounder --data.root DIR --out OUT
    python -m benchmarks.accuracy.grounder_controls OUT DIR/val.json

Each video is replaced by the next in the file, played at the speed that gives it the same length.
Differences are paired, as in the sweep's own table.
"""

import argparse
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from tcjax import runtime
from tcjax.data.annotations import Annotations, read_annotations
from tcjax.data.features import Features
from tcjax.evaluation.running import Evaluation
from tcjax.evaluation.scores import statistics
from tcjax.evaluation.scores.scoring import tallies_of
from tcjax.evaluation.tasks import measure
from tcjax.sweeps.estimates import Estimate, Sample, difference, estimate
from tcjax.timeline import Video
from tcjax.training.run import Run

Scores = Mapping[int, Mapping[str, Sample]]  # by seed, and then by name


class WrongVideo(Evaluation):
    def video(self, name: str) -> Video:
        names = list(self.annotations.by_video())
        own, other = super().video(name), super().video(names[(names.index(name) + 1) % len(names)])
        rows = np.linspace(0, len(other.features), len(own.features), endpoint=False).astype(int)
        return dataclasses.replace(own, features=other.features[rows])


def scored(arm: Path, annotations: Annotations, kind: Callable[..., Evaluation]) -> Scores:
    scores, videos = {}, [query.video for query in annotations.queries]
    for run in map(Run.open, sorted(arm.glob("seed-*"))):
        features = Features(run.recipe.evaluation_data().features, clip_seconds=run.clip_seconds)
        model, evaluation = run.model(), kind(annotations, features, order=True)
        tallies, _ = tallies_of(annotations, evaluation.run(model).filled())
        in_order = measure(["alignment"], model, evaluation)
        points = statistics.point_scores(tallies) | in_order.scores
        draws = statistics.resample(tallies, videos, 0) | in_order.draws
        scores[run.recipe.seed] = {name: Sample(points[name], draws[name]) for name in draws}
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("annotations", type=Path)
    options = parser.parse_args()
    runtime.use_compilation_cache()

    arms, annotations = options.out / "arms" / "grounder", read_annotations(options.annotations)
    recipe, videos = scored(arms / "recipe", annotations, Evaluation), len(annotations.by_video())
    names = "r1@0.5", "miou", "alignment/r1@0.5", "alignment/miou", "order/accuracy"

    def column(scores: Scores, name: str) -> dict[int, Sample]:
        return {seed: own[name] for seed, own in scores.items()}

    def show(title: str, cells: list[Estimate]) -> None:
        figures = (f"{cell.mean:.1f} ± {cell.margin:.1f}" for cell in cells)
        print("", title, len(cells[0].by_seed), *figures, "", sep=" | ", flush=True)

    print("", "", "seeds", *names, "", sep=" | ")
    show("the recipe", [estimate(column(recipe, name), videos) for name in names])
    for title, arm, kind in ("another video", "recipe", WrongVideo), ("with TCAS", "tcas", Evaluation):
        scores = scored(arms / arm, annotations, kind)
        show(title, [difference(column(scores, name), column(recipe, name), videos) for name in names])


if __name__ == "__main__":
    main()
