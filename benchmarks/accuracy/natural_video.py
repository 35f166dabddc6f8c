"""The zero-shot model's accuracy on natural video, beside a blind answer and simpler methods.

    tcjax extract VIDEOS --out FEATURES
    python -m benchmarks.accuracy.natural_video ANNOTATIONS FEATURES

An absent sentence is one from another video that shares no word with this video's own. Nobody has checked
that it does not happen. Intervals resample the videos.
"""

import argparse
import collections
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import tcjax
from benchmarks.accuracy.zero_shot import Trial, located, table
from tcjax.data.annotations import Query, read_annotations
from tcjax.data.features import Features
from tcjax.loading import LoadedModel
from tcjax.models.zero_shot.speech import stems
from tcjax.report.document import Document, to_markdown
from tcjax.timeline import Span, Video


def best_window(curve: np.ndarray, video: Video, seconds: float) -> Span:
    rows = min(round(seconds / video.row_seconds), len(curve))
    start = np.convolve(curve, np.ones(rows), "valid").argmax() * video.row_seconds
    return Span(start, min(start + seconds, video.duration))


def grounding(model: LoadedModel, video: Video, queries: Sequence[Query]) -> Iterator[Trial]:
    sentences = [query.sentence for query in queries]
    curves = model.directions(video.encoder)(sentences) @ np.asarray(video.features).T
    found = {
        "tcjax": [(g.moments[0].span if g.moments else Span(0, 0)) for g in model.ground(video, sentences)],
        "the best 8 s of the same evidence": [best_window(curve, video, 8) for curve in curves],
        "blind: 5% to 35% of the video": [Span(0.05 * video.duration, 0.35 * video.duration)] * len(queries),
    }
    for method, spans in found.items():
        yield from located(method, [video.id] * len(queries), spans, [query.windows[0] for query in queries])


def presence(
    model: LoadedModel,
    video: Video,
    queries: Sequence[Query],
    everything: Sequence[str],
    rng: np.random.Generator,
) -> Iterator[Trial]:
    own = [query.sentence for query in queries]
    words = stems(" ".join(own))
    absent = rng.choice(
        [sentence for sentence in everything if not stems(sentence) & words], len(own)
    ).tolist()
    for column, sentences, truth in (("true: present", own, True), ("absent: not present", absent, False)):
        for found in model.ground(video, sentences):
            yield "tcjax", column, video.id, found.present == truth
            yield "tcjax", "Brier score", video.id, (found.probability - truth) ** 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("features", type=Path)
    options = parser.parse_args()

    model, annotations, features = (
        tcjax.load(),
        read_annotations(options.annotations),
        Features([options.features]),
    )
    by_video, rng = collections.defaultdict(list), np.random.default_rng(0)
    for query in annotations.queries:
        by_video[query.video].append(query)
    everything, spans, verdicts = [query.sentence for query in annotations.queries], [], []
    for name, queries in by_video.items():
        video = features.video(name, annotations.durations.get(name))
        spans += grounding(model, video, queries)
        verdicts += presence(model, video, queries, everything, rng)
    heading = f"{len(everything):,} sentences in {len(by_video):,} videos; percent (95% interval)"
    print(to_markdown(Document(heading, [table("ground", spans), table("present", verdicts)])))


if __name__ == "__main__":
    main()
