"""How well a trained run aligns a video's steps, and tells those that happen from those that do not.

    python benchmarks/run_alignment.py RUN ANNOTATIONS FEATURES

Each video's sentences are listed in order, with two from other videos put in at random places.
"""

import argparse
from pathlib import Path

import numpy as np

import tcjax
from tcjax import runtime
from tcjax.data.annotations import read_annotations
from tcjax.data.features import Features
from tcjax.timeline import iou


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("run", "annotations", "features"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    runtime.use_compilation_cache()

    model, annotations, rng = (
        tcjax.load(options.run),
        read_annotations(options.annotations),
        np.random.default_rng(0),
    )
    features = Features([options.features], clip_seconds=model.run.clip_seconds)
    sentences = {query.sentence for query in annotations.queries}
    outcomes: dict[str, list[tuple[bool, bool, bool]]] = {"ground": [], "align": []}
    for name, queries in annotations.by_video().items():
        steps = [(query.sentence, query.windows[0]) for query in sorted(queries, key=lambda q: q.windows[0])]
        for absent in rng.choice(sorted(sentences - {text for text, _ in steps}), 2, replace=False).tolist():
            steps.insert(rng.integers(len(steps) + 1), (absent, None))
        video = features.video(name, annotations.durations.get(name))
        for call, trials in outcomes.items():
            for (_, truth), found in zip(
                steps, getattr(model, call)(video, [t for t, _ in steps]), strict=True
            ):
                hit = bool(truth and found.moments and iou(found.moments[0].span, truth) >= 0.5)
                trials.append((truth is not None, found.present, hit))

    print("| | R1@0.5 | true: present | absent: not present |\n|---|--:|--:|--:|")
    for call, trials in outcomes.items():
        true, present, hit = np.array(trials).T
        shares = (hit[true], present[true], ~present[~true])
        print(f"| {call} | {' | '.join(f'{100 * share.mean():.1f} of {len(share)}' for share in shares)} |")


if __name__ == "__main__":
    main()
