"""Scores a run, a file of predictions, or your own model. With none of them, it scores runs/demo.

examples:
  tcjax eval --run runs/demo
  tcjax eval --predictions outputs.jsonl --annotations test.json
  tcjax eval --model my_model.py:answer --annotations con_test.json
  tcjax eval --annotations con_test.json --export-questions round1.jsonl
"""

import argparse
import contextlib
import functools
import gc
import importlib
import json
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import rich.console
import rich.progress

from tcjax.cli import arguments
from tcjax.data import files
from tcjax.data.annotations import Annotations
from tcjax.data.features import Features
from tcjax.errors import InputError
from tcjax.evaluation.asking import as_model
from tcjax.evaluation.formats.prediction_file import PredictionFile, write_predictions
from tcjax.evaluation.prediction import Predictions
from tcjax.evaluation.remote import RemoteModel
from tcjax.evaluation.running import Evaluation
from tcjax.evaluation.scoring import score
from tcjax.report.document import print_document, to_latex, to_markdown
from tcjax.report.scores import prediction_document, score_document
from tcjax.runtime import use_compilation_cache
from tcjax.timeline import Model

_DEMO_RUN = Path("runs/demo")
_SOURCES = ("run", "predictions", "model", "answers", "export_questions")
_MODEL_OPTIONS = ("features", "clip_seconds", "allow_missing")
_SCORE_OPTIONS = ("compare", "json", "markdown", "latex", "save_predictions")

_logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    if options.export_questions:
        _export_questions(options)
    else:
        with _no_garbage_collection() if options.predictions else contextlib.nullcontext():
            _score(options)


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A large file becomes millions of objects without cycles, which the collector would search in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _score(options: argparse.Namespace) -> None:
    other = (
        PredictionFile(options.compare) if options.compare else None
    )  # a fault in it shows before the work
    if options.predictions:
        name, predictions = options.predictions.name, _from_file(options)
    elif options.run:
        name, predictions = options.run.resolve().name, _from_run(options)
    elif options.model:
        name, predictions = Path(options.model).name, _from_model(options)
    else:
        name, predictions = options.answers[0].name, _from_answers(options)
    _report(options, name, predictions, other.against(predictions.annotations) if other else None)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = arguments.Parser("eval", __doc__)
    parser.usage = "%(prog)s (--run RUN | --predictions FILE | --model NAME | --answers FILE...) [options]"
    file: dict[str, Any] = {"type": Path, "metavar": "FILE"}
    add = parser.add_argument_group("what to score").add_mutually_exclusive_group().add_argument
    add("--run", type=Path, help="a run folder; alone, it is scored on its own evaluation data")
    add("--predictions", **file, help="CON, Moment-DETR, TimeChat or free-text predictions")
    add("--model", metavar="NAME", help="FILE.py:NAME or MODULE:NAME of a model, or of a function to text")
    add("--answers", **file, nargs="+", action="extend", help="the answers to exported questions, all rounds")

    group = parser.add_argument_group("what to score it on")
    add = group.add_argument
    add("--annotations", **file, help="in any supported format; a CON file runs the CON protocol")
    arguments.add_durations_option(group)
    arguments.add_feature_options(group)
    add("--allow-missing", action="store_true", help="count videos without features as misses")
    add("--order", action="store_true", help="also ask the event-order (EOJ) questions")
    add("--seed", type=arguments.seed, default=0, metavar="N", help="for negations and intervals (default 0)")
    add("--compare", **file, help="other predictions, for a paired comparison")

    add = parser.add_argument_group("output").add_argument
    add("--json", **file, help="all scores, intervals, baselines and counts")
    add("--markdown", **file, help="the tables in Markdown")
    add("--latex", **file, help="the tables in LaTeX")
    add("--save-predictions", **file, help="also saves progress, so that the same command resumes")
    add("--export-questions", **file, help="write the questions that --answers lacks, instead of scoring")

    options = parser.parse_args(argv)

    def refuse(source: str, names: Sequence[str]) -> None:
        if getattr(options, source) and (given := [name for name in names if getattr(options, name)]):
            parser.error(f"--{given[0]} does not go with --{source}".replace("_", "-"))

    if not any(getattr(options, source) for source in _SOURCES):
        if options.annotations or not _DEMO_RUN.is_dir():
            parser.error("name what to score with --run, --predictions, --model or --answers")
        options.run = _DEMO_RUN
    if not (options.annotations or options.run or options.predictions):
        parser.error("--annotations is needed")
    refuse("export_questions", ("run", "predictions", "model", *_MODEL_OPTIONS, *_SCORE_OPTIONS))
    refuse("predictions", (*_MODEL_OPTIONS, "order", "save_predictions"))
    refuse("answers", _MODEL_OPTIONS)
    inputs = [options.annotations, *options.durations, options.predictions, options.compare]
    outputs = [
        options.json,
        options.markdown,
        options.latex,
        options.save_predictions,
        options.export_questions,
    ]
    arguments.check_outputs(outputs, inputs + (options.answers or []))
    return options


def _from_file(options: argparse.Namespace) -> Predictions:
    if options.durations and not options.annotations:
        raise InputError("--durations needs --annotations")
    return PredictionFile(options.predictions).against(_annotations(options) if options.annotations else None)


def _from_run(options: argparse.Namespace) -> Predictions:
    from tcjax.training.run import Run  # it loads JAX, which no other source needs

    use_compilation_cache()
    run = Run.open(options.run)
    annotations = arguments.load_annotations(
        options.annotations or run.evaluation_annotations(), options.durations
    )
    clip_seconds = run.clip_seconds if options.clip_seconds is None else options.clip_seconds
    features = Features(options.features or run.evaluation_features(), clip_seconds=clip_seconds)
    run.check_features(features)
    return _evaluation(options, annotations, features).run(
        run.model(),
        save_to=options.save_predictions,
        model_id=run.fingerprint,
        trained_on=run.trained_videos,
        track=_track,
    )


def _from_model(options: argparse.Namespace) -> Predictions:
    features = Features(options.features, clip_seconds=options.clip_seconds) if options.features else None
    evaluation = _evaluation(options, _annotations(options), features)
    model = _import_model(options.model)
    return evaluation.run(model, save_to=options.save_predictions, model_id=options.model, track=_track)


def _from_answers(options: argparse.Namespace) -> Predictions:
    model, predictions = _replay(options)
    if model.unanswered:
        _logger.warning(
            "%d questions have no answer and count as misses; add --export-questions FILE to get them",
            len(model.unanswered),
        )
    if options.save_predictions:
        write_predictions(options.save_predictions, predictions)
    return predictions


def _export_questions(options: argparse.Namespace) -> None:
    model, _ = _replay(options)
    files.write_text(options.export_questions, files.json_lines(model.unanswered.values()))
    if model.unanswered:
        print(f"Wrote {len(model.unanswered):,} questions to {options.export_questions}.")
        print('Add an "answer" to each line, then pass the file to --answers, with any earlier ones.')
    else:
        print("Every question has an answer. Run this again without --export-questions for the scores.")


def _replay(options: argparse.Namespace) -> tuple[RemoteModel, Predictions]:
    model = RemoteModel(options.answers or ())
    predictions = _evaluation(options, _annotations(options), None).run(model)
    model.check_answers_were_used()
    return model, predictions


def _report(
    options: argparse.Namespace, name: str, predictions: Predictions, other: Predictions | None
) -> None:
    result = score(predictions, seed=options.seed, other=other)
    data = predictions.annotations.path
    document = functools.partial(
        score_document,
        result,
        data="its own labels" if data == options.predictions else data.name,
        model=name,
        other=options.compare.name if options.compare else "",
    )
    try:
        if options.json:
            files.write_text(options.json, [json.dumps(result.to_json(), indent=2), "\n"])
        if options.markdown:
            files.write_text(options.markdown, [to_markdown(document(wide=True))])
        if options.latex:
            files.write_text(options.latex, [to_latex(document(wide=True))])
    finally:  # neither a closed pipe nor a full disk may cost the other its result
        if result.scores:
            print_document(document())
        elif options.save_predictions:
            print(f"{data} has no labels, so there are no scores. Predictions: {options.save_predictions}")
        else:
            print_document(prediction_document(predictions))


def _annotations(options: argparse.Namespace) -> Annotations:
    return arguments.load_annotations(options.annotations, options.durations)


def _evaluation(
    options: argparse.Namespace, annotations: Annotations, features: Features | None
) -> Evaluation:
    if features and not options.allow_missing:
        try:
            features.require(annotations.by_video())
        except InputError as error:
            raise InputError(f"{error}; --allow-missing counts them as misses") from None
    return Evaluation(annotations, features, options.seed, options.order, options.allow_missing)


def _import_model(name: str) -> Model:
    """The object that `FILE.py:NAME` or `MODULE:NAME` names; a class is called without arguments."""
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise InputError(f"--model {name}: expected FILE.py:NAME or MODULE:NAME")
    path = Path(source)
    if path.suffix == ".py":
        with files.file_errors(path):
            path.stat()
    folder, module_name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), source)
    sys.path.insert(0, str(folder.resolve()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(f"--model {name}: {error}") from None
    if path.suffix == ".py" and Path(module.__file__ or "").resolve() != path.resolve():
        raise InputError(f"--model {name}: another module is already called {module_name!r}; rename the file")
    if not hasattr(module, attribute):
        raise InputError(f"--model {name}: {source} defines no {attribute!r}")
    found = getattr(module, attribute)
    return as_model(found() if isinstance(found, type) else found)


def _track(videos: Sequence[str]) -> Iterable[str]:
    console = rich.console.Console(stderr=True)
    return rich.progress.track(
        videos, "Evaluating", console=console, transient=True, disable=not console.is_terminal
    )
