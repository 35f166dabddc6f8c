"""From a command's options to a model and the annotated videos that it is asked about."""

import argparse
import dataclasses
import importlib
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tcjax.cli import arguments, manner
from tcjax.cli.systems import located
from tcjax.data.annotations import Annotations, file_and_split
from tcjax.data.annotations.times import Hints
from tcjax.data.features import Features
from tcjax.data.grounding import splits
from tcjax.errors import InputError
from tcjax.evaluation.asking import as_model
from tcjax.evaluation.running import Evaluation
from tcjax.evaluation.video_folder import VideoFolder
from tcjax.io import files, overwrites
from tcjax.io.digests import digest, file_digest
from tcjax.io.fields import Record
from tcjax.runtime import keep_freed_memory, use_compilation_cache
from tcjax.timeline import Model

if TYPE_CHECKING:
    from tcjax.training.run import Run

MODEL_OPTIONS = ("features", "videos", "clip_seconds", "max_frames", "encoder", "allow_missing")
"""Those of `add_data_options` that mean nothing without a model."""

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Subject:
    """A model under test.

    Attributes:
        evaluation: The annotations, and `evaluation.video(id)` for each video as the model needs it.
        fingerprint: Tells the model from another, whose saved progress must not be resumed.
        trained_on: The videos that it is known to have trained on.
        origin: Says what the model is, for the record of a result.
        code: A digest of a user's module that defines it.
    """

    name: str
    model: Model
    evaluation: Evaluation
    fingerprint: str
    origin: Callable[[], Record]
    trained_on: frozenset[str] = frozenset()
    code: str = ""


def add_model_options(group: argparse._ActionsContainer) -> None:
    """`--run` and `--model`, for a group of options that exclude each other."""
    add = group.add_argument
    add("--run", help="a run folder, or the name or folder of a SigLIP, SmolVLM2 or Qwen2.5-VL model")
    add("--model", metavar="NAME", help="FILE.py:NAME or MODULE:NAME of a model, or of a function to text")


def add_data_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--annotations", type=Path, metavar="FILE", help="in any supported format; by default a run's own")
    arguments.add_reading_options(group, split="test")
    add("--videos", type=Path, metavar="DIR", help="a folder of video files, in place of --features")
    arguments.add_feature_options(group)
    arguments.add_max_frames_option(group)
    arguments.add_encoder_option(group)
    add("--allow-missing", action="store_true", help="go on without the videos that have no features or file")


def open_subject(
    options: argparse.Namespace, *, seed: int = 0, order: bool = False, annotations: Annotations | None = None
) -> Subject:
    """The model that `--run` or `--model` names. Every video is known to be there, unless that is waived.

    Args:
        annotations: In place of those that the options name.
    """
    if options.features and options.videos:
        raise InputError("--videos does not go with --features")
    subject = _loaded(options, annotations) if options.run else _imported(options)
    evaluation = dataclasses.replace(
        subject.evaluation, seed=seed, order=order, allow_missing=options.allow_missing
    )
    if evaluation.source and not options.allow_missing:
        try:
            evaluation.source.require(evaluation.annotations.by_video())
        except InputError as error:
            raise InputError(f"{error}; --allow-missing counts them as misses") from None
    return dataclasses.replace(subject, evaluation=evaluation)


def _loaded(options: argparse.Namespace, annotations: Annotations | None) -> Subject:
    from tcjax.loading import load

    keep_freed_memory()
    use_compilation_cache()
    # With --features, --clip-seconds describes those files, and may differ from what a run trained on.
    clip_seconds = options.clip_seconds if options.videos else None
    reading = {"clip_seconds": clip_seconds, "max_frames": options.max_frames, "encoder": options.encoder}
    loaded = load(options.run, **reading, **manner.given(options))
    run, kind = loaded.run, loaded.features
    if not (run or options.annotations or annotations):
        raise InputError(f"{loaded.name} has no evaluation data of its own; name some with --annotations")
    path = annotations.path if annotations else options.annotations
    features, videos = options.features, options.videos
    if run and not (path and (features or videos)):
        own = run.recipe.evaluation_data()
        path = path or own.annotations
        if not (features or videos):
            features, videos = own.features, own.videos
    if annotations is None:
        hints = arguments.load_hints(options, _own_hints(run) if run else None)
        path = file_and_split(path)[0] if options.split else path
        annotations = arguments.load_annotations(path, hints, options.split)

    source: Features | VideoFolder
    if features and kind:
        rate = kind.clip_seconds if options.clip_seconds is None else options.clip_seconds
        source = Features(features, clip_seconds=rate)
        kind.check(source.width, source.encoder)
    elif videos:
        source = VideoFolder(videos, loaded.video, kind.clip_seconds if kind else None)
    else:
        raise InputError(f"{loaded.name} needs --videos" + (" or --features" if kind else ", not features"))
    trained_on = run.trained_videos if run else frozenset()

    def origin() -> Record:
        entry = _run_origin(run) if run else {"model": loaded.name}
        return entry | {"fingerprint": loaded.fingerprint} | manner_origin(options)

    evaluation = Evaluation(annotations, source)
    return Subject(loaded.name, loaded.model, evaluation, loaded.fingerprint, origin, trained_on)


def manner_origin(options: argparse.Namespace) -> Record:
    given = manner.given(options).items()
    return {name: located(value) if isinstance(value, Path) else value for name, value in given}


def _own_hints(run: "Run") -> Hints | None:
    try:
        return splits.hints(getattr(run.recipe, "data", None))
    except InputError as error:  # the run may have come from another machine
        _logger.warning("%s; going on without the run's data.durations", error)
        return None


def _run_origin(run: "Run") -> Record:
    from tcjax.training.selection import selection

    entry = {"run": located(run.path), "task": run.recipe.task, "training_seed": run.recipe.seed}
    return entry | {"checkpoint": selection(run)}


def _imported(options: argparse.Namespace) -> Subject:
    if not options.annotations:
        raise InputError("--annotations is needed")
    if options.max_frames is not None or options.encoder:
        raise InputError(f"--{'encoder' if options.encoder else 'max-frames'} does not go with --model")
    source: Features | VideoFolder | None = VideoFolder(options.videos) if options.videos else None
    if options.features:
        source = Features(options.features, clip_seconds=options.clip_seconds)
    annotations = arguments.load_annotations(
        options.annotations, arguments.load_hints(options), options.split
    )
    name, model = options.model, _import_model(options.model)
    module = sys.modules.get(name.rpartition(":")[0])
    file = Path(getattr(module, "__file__", None) or name.rpartition(":")[0])
    code = file_digest(file) if file.is_file() else ""
    fingerprint, origin = name, {"model": name} | manner_origin(options)
    if given := manner.given(options):
        from tcjax.loading.manner import Manner

        model = Manner(**given).applied(model, name)
        fingerprint += " " + digest([file_digest(v) if isinstance(v, Path) else v for v in given.values()])
    return Subject(
        Path(name).name, model, Evaluation(annotations, source), fingerprint, lambda: origin, code=code
    )


def _import_model(name: str) -> Model:
    return as_model(import_object(name, "--model"))


def import_object(name: str, option: str) -> Any:
    """The object that `FILE.py:NAME` or `MODULE:NAME` names; a class is called without arguments."""
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise InputError(f"{option} {name}: expected FILE.py:NAME or MODULE:NAME")
    path = Path(source)
    if path.suffix == ".py":
        overwrites.reading([path])
        with files.file_errors(path):
            path.stat()
    folder, module_name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), source)
    sys.path.insert(0, str(folder.resolve()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(f"{option} {name}: {error}") from None
    sources = [getattr(loaded, "__dict__", {}).get("__file__") for loaded in list(sys.modules.values())]
    overwrites.reading(map(Path, filter(None, sources)))
    if path.suffix == ".py" and Path(module.__file__ or "").resolve() != path.resolve():
        raise InputError(
            f"{option} {name}: another module is already called {module_name!r}; rename the file"
        )
    if not hasattr(module, attribute):
        raise InputError(f"{option} {name}: {source} defines no {attribute!r}")
    found = getattr(module, attribute)
    return found() if isinstance(found, type) else found
