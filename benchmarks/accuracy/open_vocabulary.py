"""Scores a run on CON probes made from a file's own queries, and again on the wrong videos.

    python -m benchmarks.accuracy.open_vocabulary RUN ANNOTATIONS FEATURES [--rephrasings FILE]

Shifts do not overlap the original, and the false sentences are other videos' queries. The rephrasings are a
JSON object from a query's id to its list. The second row gives each query another video, stretched to the
same length: what the model scores there, it does not owe to the video.
"""

import argparse
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import tcjax
from tcjax import runtime
from tcjax.data.annotations import Annotations, Probes, Query, read_annotations
from tcjax.data.features import Features
from tcjax.data.probes import disjoint_span, seeded
from tcjax.evaluation import evaluate
from tcjax.timeline import Grounding, Model, Question, Verdict


def with_probes(annotations: Annotations, rephrasings: dict[str, list[str]]) -> Annotations:
    def probed(query: Query) -> Query:
        draws, true = seeded(0, query), tuple(rephrasings.get(str(query.id), ())[:3])
        others = [other.sentence for other in annotations.queries if other.video != query.video]
        duration, once = annotations.durations[query.video], len(query.windows) == 1
        shifted = disjoint_span(query.windows[0], duration, draws) if once else None
        probes = Probes(true, tuple(draws.sample(others, len(true) + 1)), shifted=shifted)
        return dataclasses.replace(query, probes=probes)

    return dataclasses.replace(annotations, queries=[probed(query) for query in annotations.queries])


class WrongVideos:
    """The model, shown the video of the file that is halfway round the list."""

    def __init__(self, model: Model, annotations: Annotations, features: Features) -> None:
        names = list(annotations.by_video())
        self._model, self._features = model, features
        self._other = dict(zip(names, np.roll(names, len(names) // 2).tolist(), strict=True))
        self._durations = annotations.durations

    def ground(self, video: tcjax.Video, sentences: Sequence[str]) -> list[Grounding]:
        return self._model.ground(self._swapped(video), sentences)

    def verify(self, video: tcjax.Video, questions: Sequence[Question]) -> list[Verdict]:
        return self._model.verify(self._swapped(video), questions)

    def _swapped(self, video: tcjax.Video) -> tcjax.Video:
        name = self._other[video.id]
        rows, count = self._features.video(name, self._durations.get(name)).features, len(video.features)
        return dataclasses.replace(video, features=rows[np.arange(count) * len(rows) // count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("run", "annotations", "features", "--rephrasings"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    runtime.use_compilation_cache()

    model = tcjax.load(options.run)
    rephrasings = json.loads(options.rephrasings.read_bytes()) if options.rephrasings else {}
    annotations = with_probes(read_annotations(options.annotations), rephrasings)
    features = Features([options.features], clip_seconds=model.run.clip_seconds)
    print("| Video | R1@0.5 | R-Ground | S-Ground | H-Verify |\n|---|--:|--:|--:|--:|")
    for row, shown in (("its own", model), ("another", WrongVideos(model, annotations, features))):
        scores = evaluate(shown, annotations, features)
        relative = [
            scores["con"].get(name, {}).get("relative") for name in ("rephrased", "shifted", "holistic")
        ]
        print(f"| {row} | {scores['r1@0.5']} | {' | '.join(map(str, relative))} |")


if __name__ == "__main__":
    main()
