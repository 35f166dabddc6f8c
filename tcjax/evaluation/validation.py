"""The few scores that a training loop selects checkpoints by."""

from tcjax.data.annotations import Annotations
from tcjax.data.features import Features
from tcjax.errors import InputError
from tcjax.evaluation import metrics
from tcjax.timeline import Model


def grounding_scores(model: Model, annotations: Annotations, features: Features) -> dict[str, float]:
    """`r1@0.3`, `r1@0.5`, `r1@0.7`, `miou` and, for Moment-DETR annotations, `map`, in percent."""
    rankings, truths = [], []
    for video_id, queries in annotations.by_video().items():
        if labelled := [query for query in queries if query.windows]:
            video = features.video(video_id, annotations.durations.get(video_id))
            rankings += [found.moments for found in model.ground(video, [q.sentence for q in labelled])]
            truths += [query.windows for query in labelled]
    if not truths:
        raise InputError(f"{annotations.path}: no query is labelled, so there is nothing to score")
    ious = metrics.best_ious(rankings, truths, depth=1)
    values = {f"r1@{threshold}": ious >= threshold for threshold in (0.3, 0.5, 0.7)} | {"miou": ious}
    if annotations.format == "Moment-DETR":
        values["map"] = metrics.average_precisions(rankings, truths)
    return {name: round(100 * float(value.mean()), 2) for name, value in values.items()}
