"""The three ways to get scores from Python."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tcjax.data.annotations import Annotations, file_and_split
from tcjax.data.annotations.times import Hints
from tcjax.data.features import Features
from tcjax.errors import InputError
from tcjax.evaluation import asking
from tcjax.evaluation.formats.prediction_file import PredictionFile
from tcjax.evaluation.prediction import CON_THRESHOLD
from tcjax.evaluation.running import Evaluation
from tcjax.evaluation.scores.scoring import score
from tcjax.evaluation.tasks import measure
from tcjax.evaluation.validation import validation_scores
from tcjax.evaluation.video_folder import VideoFolder
from tcjax.io import overwrites
from tcjax.models.chat_model import TextFunction
from tcjax.timeline import Model


def evaluate(
    model: Model | TextFunction,
    annotations: Annotations,
    features: Features | None = None,
    *,
    videos: str | Path | None = None,
    seed: int = 0,
    order: bool = False,
    allow_missing: bool = False,
    save_predictions: str | Path | None = None,
    name: str = "",
    resume_anyway: bool = False,
    tasks: Sequence[str] = ("grounding",),
    iou_threshold: float = CON_THRESHOLD,
    probe_all: bool = False,
) -> dict[str, Any]:
    """Scores a model, with the whole CON protocol where the annotations have probes.

    Args:
        model: An object with `ground` and `verify`, or a function from (video, prompt) to text.
        features: Left out, the model gets videos with an id and a duration, and finds the frames itself.
        videos: In place of `features`, a folder of video files. The model finds each at `Video.path`.
        seed: Decides which questions are negated, and the resampling for the intervals.
        order: Also ask and score the event-order (EOJ) questions.
        allow_missing: Count videos without features or a file as misses, instead of raising an `InputError`.
        save_predictions: A file for the predictions. Progress is then saved too, and the same call resumes.
        name: Identifies the model, so that another one's saved progress is refused.
        resume_anyway: Accept progress that was saved by another release of tcjax.
        tasks: Any of "grounding", "retrieval", "moments", "alignment" and "choice".
        iou_threshold: What a query's span must reach for CON's probes to be asked and scored.
        probe_all: Probe the other queries too. No score changes, but the saved predictions hold the answers.

    Returns:
        What `tcjax eval --json` writes, without its `provenance`.

    Examples:
        >>> from tcjax.data.annotations import read_annotations
        >>> _ = Path("test.csv").write_text("video,start,end,sentence\\nkitchen,0,10,a door opens")
        >>> scores = evaluate(lambda video, prompt: "From 2 to 8 seconds.", read_annotations("test.csv"))
        >>> scores["r1@0.5"], scores["r1@0.7"], scores["miou"]
        (100.0, 0.0, 60.0)
    """
    save_to = None if save_predictions is None else Path(save_predictions)
    with overwrites.watching():
        overwrites.reading([file_and_split(annotations.path)[0]])
        overwrites.writing([save_to] if save_to else [])
    if features and videos:
        raise InputError("give features or videos, not both")
    source = VideoFolder(Path(videos)) if videos else features
    evaluation = Evaluation(annotations, source, seed, order, allow_missing, iou_threshold, probe_all)
    if isinstance(tasks, str) or not tasks:
        raise InputError(f"tasks must be a list of names, not {tasks!r}")
    if "grounding" not in tasks and (order or save_to):
        raise InputError("order and save_predictions need grounding among the tasks")
    model, others = asking.as_model(model), [task for task in tasks if task != "grounding"]
    measured = measure(others, model, evaluation, seed=seed) if others else None
    if measured and "grounding" not in tasks:
        return measured.to_json()
    result = score(
        evaluation.run(model, save_to=save_to, model_id=name, resume_anyway=resume_anyway), seed=seed
    )
    return (result.joined(measured) if measured else result).to_json()


def score_predictions(
    path: str | Path,
    annotations: Annotations | None = None,
    *,
    seed: int = 0,
    iou_threshold: float = CON_THRESHOLD,
) -> dict[str, Any]:
    """Scores a prediction file, and returns what `tcjax eval --json` writes, without its `provenance`.

    `annotations` may be left out for a file that repeats its labels, as CON's and ours do.

    Examples:
        >>> from tcjax.data.annotations import read_annotations
        >>> _ = Path("test.csv").write_text("video,start,end,sentence\\nkitchen,0,10,a door opens")
        >>> _ = Path("found.csv").write_text("video,start,end,sentence\\nkitchen,2,8,a door opens")
        >>> score_predictions("found.csv", read_annotations("test.csv"))["miou"]
        60.0
    """
    hints = Hints(annotations.durations if annotations else {})
    predictions = PredictionFile(Path(path), hints=hints).against(annotations)
    return score(dataclasses.replace(predictions, iou_threshold=iou_threshold), seed=seed).to_json()


def grounding_scores(model: Model, annotations: Annotations, features: Features) -> dict[str, float]:
    """`r1@0.3`, `r1@0.5`, `r1@0.7`, `miou` and, for Moment-DETR annotations, `map`, in percent.

    It makes one call for each video and computes no probes, intervals or baselines, so it suits validation.

    Examples:
        >>> import tcjax
        >>> from tcjax.data.annotations import read_annotations
        >>> model, annotations = tcjax.load("runs/lamps"), read_annotations("lamps/val.json")
        >>> list(grounding_scores(model, annotations, Features(["lamps/features"], clip_seconds=2.0)))
        ['r1@0.3', 'r1@0.5', 'r1@0.7', 'miou']
    """
    if not any(query.windows for query in annotations.queries):
        raise InputError(f"{annotations.path}: no query is labelled, so there is nothing to score")
    return validation_scores(model, annotations, features)
