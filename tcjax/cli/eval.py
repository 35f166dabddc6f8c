"""Scores a run, a pretrained model, your own model or a file of predictions; by default, runs/demo.

examples:
  tcjax eval --run runs/demo
  tcjax eval --run google/siglip2-base-patch16-224 --annotations test.json --videos videos/
  tcjax eval --run runs/tcp --tasks retrieval moments alignment choice
  tcjax eval --predictions outputs.jsonl --annotations test.json
  tcjax eval --annotations test.json --compare Ours=runs/mine TimeChat=timechat.json --latex table.tex
  tcjax eval --model my_model.py:answer --annotations con_test.json
  tcjax eval --annotations con_test.json --export-questions round1.jsonl
"""

import argparse
import contextlib
import functools
import gc
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tcjax.cli import arguments, manner, subject, systems
from tcjax.cli.outputs import check_outputs
from tcjax.cli.systems import Source, System
from tcjax.data.annotations import Annotations
from tcjax.data.annotations.times import Hints
from tcjax.data.prompt_files import read_prompts
from tcjax.errors import InputError
from tcjax.evaluation.formats.prediction_file import PredictionFile, write_predictions
from tcjax.evaluation.prediction import Predictions
from tcjax.evaluation.remote import RemoteModel, check_holds_no_answers
from tcjax.evaluation.running import Evaluation, Peers
from tcjax.evaluation.scores import breakdown
from tcjax.evaluation.scores.scoring import Result, score
from tcjax.evaluation.tasks import TASKS, measure
from tcjax.io import files
from tcjax.io.fields import some
from tcjax.report import query_table
from tcjax.report.document import Document, print_document, to_latex, to_markdown
from tcjax.report.score_page import score_page
from tcjax.report.scores import prediction_document, score_document
from tcjax.timeline.prompts import Prompts
from tcjax.training.cluster import Cluster

_DEMO_RUN = Path("runs/demo")
_SOURCES = ("run", "predictions", "model", "answers", "export_questions")
_CLUSTER_OPTIONS = ("distributed", "coordinator", "num_processes", "process_id")
_MODEL_OPTIONS = (*subject.MODEL_OPTIONS, *_CLUSTER_OPTIONS)
_SCORE_OPTIONS = (
    "compare",
    "name",
    "by",
    "per_query",
    "json",
    "html",
    "markdown",
    "latex",
    "save_predictions",
)

_logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    if options.export_questions:
        _export_questions(options)
    else:
        cluster = Cluster(*(getattr(options, name) for name in _CLUSTER_OPTIONS))
        only_files = options.predictions and all(other.is_file for other in options.compare)
        with _no_garbage_collection() if only_files else cluster.joined() as peers:
            _score(options, peers)


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A large file becomes millions of objects without cycles, which the collector would search in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _score(options: argparse.Namespace, peers: Peers | None) -> None:
    hints = arguments.load_hints(options)
    where = options.run or options.model or options.predictions or options.answers[0]
    name, *names = systems.names([Source(options.name or "", str(where)), *options.compare])
    # A fault in a file shows before the work.
    annotations = _annotations(options) if options.predictions and options.annotations else None
    hints = Hints(annotations.durations, hints.time_format) if annotations else hints
    paths = [options.predictions, *(Path(other.where) for other in options.compare if other.is_file)]
    opened = {path: PredictionFile(path, options.prediction_columns, hints) for path in paths if path}
    if options.prediction_columns and not any(file.has_columns for file in opened.values()):
        raise InputError(f"--prediction-columns: no file has {some(options.prediction_columns)}")
    if options.run or options.model:
        first = _from_model(options, peers)
    elif options.predictions:
        first = _from_file(opened[options.predictions], annotations, options.split)
    else:
        first = _from_answers(options)
    scored = {name: first}
    for name, other in zip(names, options.compare, strict=True):
        if other.is_file:
            scored[name] = _from_file(opened[Path(other.where)], first.annotations)
        else:
            own = {"run": other.where, "model": None, "save_predictions": None, "tasks": ["grounding"]}
            own |= dict.fromkeys(manner.OPTIONS)
            scored[name] = _from_model(argparse.Namespace(**vars(options) | own), peers, first.annotations)
    if peers is None or peers.is_first():
        _report(options, scored)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = arguments.Parser("eval", __doc__)
    parser.usage = "%(prog)s (--run RUN | --predictions FILE | --model NAME | --answers FILE...) [options]"
    file: dict[str, Any] = {"type": Path, "metavar": "FILE"}
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    sources = parser.add_argument_group("what to score").add_mutually_exclusive_group()
    subject.add_model_options(sources)
    add = sources.add_argument
    add("--predictions", **file, help="in a benchmark's format, as free text, or in a table")
    add("--answers", **file, nargs="+", action="extend", help="the answers to exported questions, all rounds")

    group = parser.add_argument_group("what to score it on")
    subject.add_data_options(group)
    add = group.add_argument
    add(
        "--tasks",
        nargs="+",
        action="extend",
        choices=("grounding", *TASKS),
        metavar="TASK",
        help=f"grounding, the default; or, from a model's similarity curves, {', '.join(TASKS)}",
    )
    add("--order", action="store_true", help="also ask the event-order (EOJ) questions")
    add("--seed", type=arguments.seed, default=0, metavar="N", help="for negations and intervals (default 0)")
    add("--prediction-columns", **several, metavar="NAME", help="start and end, or the answer, if in doubt")

    manner.add_options(parser.add_argument_group("how the first system is asked"))

    add = parser.add_argument_group("for a paper").add_argument
    add(
        "--compare",
        type=Source.parse,
        **several,
        metavar="[NAME=]SOURCE",
        help="other prediction files or runs",
    )
    add("--name", help="what the tables call the first system")
    add(
        "--by",
        **several,
        metavar="COLUMN",
        help="a column of the annotations, or length, position, duration, video",
    )

    add = parser.add_argument_group("output").add_argument
    add("--json", **file, help="all scores, intervals, baselines and counts, and where they came from")
    add("--html", **file, help="a page with the tables and the least consistent examples")
    add("--markdown", **file, help="the tables in Markdown")
    add("--latex", **file, help="the tables in LaTeX")
    add("--per-query", **file, help="every query with its scores, in .csv, .tsv or .jsonl")
    add("--save-predictions", **file, help="also saves progress, so that the same command resumes")
    add("--resume-anyway", action="store_true", help="resume that even if the code has changed since")
    add("--export-questions", **file, help="write the questions that --answers lacks, instead of scoring")

    add = parser.add_argument_group("several processes, which divide the videos").add_argument
    add("--distributed", action="store_true", help="join those of a cluster's job or of a TPU slice")
    add("--coordinator", metavar="HOST:PORT", help="anywhere else: the address of process 0")
    add("--num-processes", type=int, metavar="N", help="how many there are")
    add("--process-id", type=int, metavar="I", help="which of them this is, from 0")

    options = parser.parse_args(argv)

    def refuse(source: str, names: Sequence[str]) -> None:
        if getattr(options, source) and (given := [name for name in names if getattr(options, name)]):
            parser.error(f"--{given[0]} does not go with --{source}".replace("_", "-"))

    if options.compare and not any(getattr(options, source) for source in _SOURCES):
        first, *options.compare = options.compare
        options.name = options.name or first.name
        options.predictions, options.run = (Path(first.where), None) if first.is_file else (None, first.where)
    if not any(getattr(options, source) for source in _SOURCES):
        if options.annotations or not _DEMO_RUN.is_dir():
            parser.error("name what to score with --run, --predictions, --model or --answers")
        options.run = _DEMO_RUN
    if not (options.annotations or options.run or options.predictions):
        parser.error("--annotations is needed")
    options.tasks = options.tasks or ["grounding"]
    if set(options.tasks) != {"grounding"} and not (options.run or options.model):
        parser.error(
            "every task but grounding reads a model's similarity curves, so it needs --run or --model"
        )
    for name in ("order", "compare", "by", "per_query", "save_predictions"):
        if getattr(options, name) and "grounding" not in options.tasks:
            parser.error(f"--{name.replace('_', '-')} needs grounding among the --tasks")
    if options.durations and options.predictions and not options.annotations:
        parser.error("--durations needs --annotations")
    refuse("export_questions", ("run", "predictions", "model", *_MODEL_OPTIONS, *_SCORE_OPTIONS))
    refuse("export_questions", ("route", "read", "heads"))
    runs_models = not all(other.is_file for other in options.compare)
    for_models = _CLUSTER_OPTIONS if runs_models else (*_MODEL_OPTIONS, "order")
    refuse("predictions", (*for_models, *manner.OPTIONS, "save_predictions"))
    refuse("answers", [name for name in (*for_models, *manner.OPTIONS) if name not in ("order", "prompts")])
    if len(options.prediction_columns) > 2:
        parser.error("--prediction-columns takes a start and an end, or one answer")
    if options.per_query and options.per_query.suffix.lower() not in query_table.SUFFIXES:
        parser.error(f"--per-query: the name must end in {' or '.join(query_table.SUFFIXES)}")
    compared = [Path(other.where) for other in options.compare]
    inputs = [options.annotations, *options.durations, options.predictions, options.prompts, *compared]
    outputs = [
        options.json,
        options.html,
        options.markdown,
        options.latex,
        options.per_query,
        options.save_predictions,
        options.export_questions,
    ]
    check_outputs(outputs, inputs + (options.answers or []))
    return options


def _from_file(file: PredictionFile, annotations: Annotations | None, split: str | None = None) -> System:
    predictions = file.against(annotations, split)
    origin = {"predictions": systems.located(file.path), "sha256": file.sha256}
    return System(predictions.annotations, predictions, origin)


def _from_model(
    options: argparse.Namespace, peers: Peers | None, annotations: Annotations | None = None
) -> System:
    asked = subject.open_subject(options, seed=options.seed, order=options.order, annotations=annotations)
    model, evaluation, predictions, measured = asked.model, asked.evaluation, None, None
    for column in options.by:  # a slip in a name shows before the work
        breakdown.groups(evaluation.annotations, column)
    origin = asked.origin()
    track = functools.partial(arguments.track, description="Evaluating")
    shared: dict[str, Any] = {"trained_on": asked.trained_on, "track": track, "peers": peers}
    if tasks := [task for task in TASKS if task in options.tasks]:  # first, as a model may not suit them
        measured = measure(tasks, model, evaluation, seed=options.seed, **shared)
    if "grounding" in options.tasks:
        predictions = evaluation.run(
            model,
            save_to=options.save_predictions,
            model_id=asked.fingerprint,
            model_code=asked.code,
            resume_anyway=options.resume_anyway,
            **shared,
        )
    return System(evaluation.annotations, predictions, origin, measured)


def _from_answers(options: argparse.Namespace) -> System:
    model, predictions = _replay(options)
    if model.unanswered:
        _logger.warning(
            "%d questions have no answer and count as misses; add --export-questions FILE to get them",
            len(model.unanswered),
        )
    if options.save_predictions:
        write_predictions(options.save_predictions, predictions)
    origin = {"answers": list(map(systems.located, options.answers))} | subject.manner_origin(options)
    return System(predictions.annotations, predictions, origin)


def _export_questions(options: argparse.Namespace) -> None:
    with files.file_errors(options.export_questions):
        check_holds_no_answers(options.export_questions)
    model, _ = _replay(options)
    files.write_text(options.export_questions, files.json_lines(model.unanswered.values()))
    if model.unanswered:
        print(f"Wrote {len(model.unanswered):,} questions to {options.export_questions}.")
        print('Add an "answer" to each line, then pass the file to --answers, with any earlier ones.')
    else:
        print("Every question has an answer. Run this again without --export-questions for the scores.")


def _replay(options: argparse.Namespace) -> tuple[RemoteModel, Predictions]:
    model = RemoteModel(options.answers or (), options.prompts and read_prompts(options.prompts, Prompts()))
    predictions = Evaluation(_annotations(options), None, options.seed, options.order).run(model)
    model.check_answers_were_used()
    return model, predictions


def _report(options: argparse.Namespace, scored: dict[str, System]) -> None:
    name, (annotations, predictions, _, measured) = next(iter(scored.items()))
    answers = {own: system.predictions for own, system in scored.items() if system.predictions}
    others = {own: found for own, found in answers.items() if own != name}
    results = [predictions and score(predictions, seed=options.seed, others=others, by=options.by), measured]
    # Without labels grounding has no scores, and what was scored is what retrieval says.
    kept = [result for result in results if result and (result.scores or not measured)]
    result, data = functools.reduce(Result.joined, kept), annotations.path
    document = functools.partial(
        score_document,
        result,
        data="its own labels"
        if data == options.predictions
        else data.name + systems.kind_of_data(scored[name]),
        model=name,
        notes=list(systems.caveats(scored)),
    )

    def shown() -> Document:
        return prediction_document(predictions) if predictions and not result.scores else document()

    try:
        if options.json:
            entry = {"provenance": systems.provenance(scored, options.seed, options.durations)}
            files.write_text(options.json, [json.dumps(result.to_json() | entry, indent=2), "\n"])
        if options.per_query:
            query_table.write_query_table(options.per_query, answers)
        if options.html:
            files.write_text(options.html, [score_page(shown(), predictions)])
        if options.markdown:
            files.write_text(options.markdown, [to_markdown(document(wide=True))])
        if options.latex:
            files.write_text(options.latex, [to_latex(document(wide=True))])
    finally:  # neither a closed pipe nor a full disk may cost the other its result
        if options.save_predictions and not result.scores:
            print(f"{data} has no labels, so there are no scores. Predictions: {options.save_predictions}")
        else:
            print_document(shown())


def _annotations(options: argparse.Namespace) -> Annotations:
    return arguments.load_annotations(options.annotations, arguments.load_hints(options), options.split)
