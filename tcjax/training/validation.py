"""Validation that the processes of a run divide among themselves."""

from collections.abc import Callable

from tcjax.data.annotations import Annotations
from tcjax.evaluation import asking, statistics
from tcjax.evaluation.tallies import grounding_tallies
from tcjax.timeline import Grounding, Model, Moment, Video
from tcjax.training import hosts

_SCORES = ("r1@0.3", "r1@0.5", "r1@0.7", "miou", "map")


def shared_grounding_scores(
    model: Model, annotations: Annotations, video: Callable[[str, float | None], Video]
) -> dict[str, float]:
    """Each process grounds the queries of its own videos, and all of them score the pooled answers."""
    mine = {}
    for name, queries in hosts.my_share(list(annotations.by_video().items())):
        sentences = [query.sentence for query in queries]
        found = asking.ground(model, video(name, annotations.durations.get(name)), sentences)
        mine[name] = [grounding.moments for grounding in found]
    pooled = {name: iter(answers) for share in hosts.gather(mine) for name, answers in share.items()}
    answers = [Grounding([Moment(*m) for m in next(pooled[query.video])]) for query in annotations.queries]
    scores = statistics.point_scores(grounding_tallies(annotations, answers))
    return {name: scores[name] for name in _SCORES if name in scores}
