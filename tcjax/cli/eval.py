"""Scores a run, a pretrained or served model, your own model or a file of predictions; by default, runs/demo.

examples:
  tcjax eval --run runs/demo
  tcjax eval --llm http://localhost:8000/v1 --llm-model NAME --annotations con.json --videos DIR --prompts con
  tcjax eval --run Qwen/Qwen3-VL-8B-Instruct --annotations con.json --videos DIR --prompts con
  tcjax eval --run runs/tcp --tasks retrieval moments alignment choice
  tcjax eval --predictions outputs.jsonl --annotations test.json
  tcjax eval --annotations test.json --compare Ours=runs/mine TimeChat=timechat.json --latex table.tex
  tcjax eval --model my_model.py:answer --annotations con.json --videos DIR
  tcjax eval --annotations con.json --export-questions round1.jsonl
"""

import argparse
import contextlib
import functools
import gc
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tcjax.cli import arguments, model_options
from tcjax.cli.arguments import FILE, FLAG, FOLDER, picked
from tcjax.cli.outputs import check_outputs
from tcjax.evaluation.systems import distinct_names
from tcjax.evaluation.tasks import TASKS
from tcjax.io import progress
from tcjax.loading.benchmark import Answers, Benchmark, Contender
from tcjax.loading.sources import is_file
from tcjax.report import query_table
from tcjax.report.document import print_document
from tcjax.report.score_page import write_scores
from tcjax.report.scores import standings_document
from tcjax.training.cluster import Cluster

_DEMO_RUN = Path("runs/demo")
_MODELS = ("run", "model", "llm")
_CLUSTER = ("distributed", "coordinator", "num_processes", "process_id")
_REPORTS = ("json", "per_query", "html", "markdown", "latex")


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    benchmark, answers = arguments.filled(Benchmark, options), Answers(options.answers, options.prompts)
    if path := options.export_questions:
        if count := benchmark.export_questions(path, answers, options.export_videos):
            print(f"Wrote {count:,} questions to {path}.")
            print('Add an "answer" to each line, then pass the file to --answers, with any earlier ones.')
        else:
            print("Every question has an answer. Run this again without --export-questions for the scores.")
        return
    model = functools.partial(model_options.load_model, options)
    first = options.run or options.model or options.llm_model or options.predictions or options.answers[0]
    names = distinct_names([(options.name, str(first)), *options.compare])
    systems: list[Contender] = [options.predictions or (answers if options.answers else model)]
    systems += [Path(own) if is_file(own) else functools.partial(model, own) for _, own in options.compare]
    settings = picked(options, "tasks", "by", "prediction_columns", "save_predictions", "resume_anyway")
    track = functools.partial(progress.track, description="Evaluating")
    with arguments.filled(Cluster, options).joined() as peers, contextlib.ExitStack() as stack:
        if not any(map(callable, systems)):  # files become millions of objects, none of them in a cycle
            gc.disable()
            stack.callback(gc.enable)
        standings = benchmark.score(
            dict(zip(names, systems, strict=True)), **settings, track=track, peers=peers
        )
        if peers and not peers.is_first():
            return
        try:
            write_scores(standings, **picked(options, *_REPORTS))
        finally:  # neither a closed pipe nor a full disk may cost the other its result
            if (saved := options.save_predictions) and not standings.result.scores:
                data = standings.first.annotations.path
                print(f"{data} has no labels, so there are no scores. Predictions: {saved}")
            else:
                print_document(standings_document(standings))


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = arguments.Parser("eval", __doc__)
    parser.usage = (
        "%(prog)s (--run RUN | --llm URL | --predictions FILE | --model NAME | --answers FILE...) ..."
    )
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    sources = parser.add_argument_group("what to score").add_mutually_exclusive_group()
    model_options.add_model_options(sources)
    sources.add_argument("--predictions", **FILE, help="in a benchmark's format, as free text, or in a table")
    sources.add_argument("--answers", **FILE, **several, help="the answers to exported questions, all rounds")
    model_options.add_options(parser.add_argument_group("a served model, and how the first system is asked"))

    arguments.add_data_options(group := parser.add_argument_group("what to score it on"))
    add, tasks = group.add_argument, f"grounding, the default; or, from similarity curves, {', '.join(TASKS)}"
    add("--tasks", **several, choices=("grounding", *TASKS), metavar="TASK", help=tasks)
    add("--order", **FLAG, help="also ask the event-order (EOJ) questions")
    add("--iou-threshold", type=float, default=0.5, metavar="T", help="from which CON probes a query (0.5)")
    add("--probe-all", **FLAG, help="probe the misses too, for analysis; no score changes")
    add("--prediction-columns", **several, metavar="NAME", help="start and end, or the answer, if in doubt")

    add = parser.add_argument_group("for a paper").add_argument
    add("--compare", type=arguments.named, **several, metavar="[NAME=]SOURCE", help="other files or runs")
    add("--name", default="", help="what the tables call the first system")
    add("--by", **several, metavar="COLUMN", help="an annotations' column, length, position, duration, video")

    add = (group := parser.add_argument_group("output")).add_argument
    add("--json", **FILE, help="all scores, intervals, baselines and counts, and where they came from")
    add("--html", **FILE, help="a page with the tables and the least consistent examples")
    arguments.add_table_options(group)
    add("--per-query", **FILE, help="every query with its scores, in .csv, .tsv or .jsonl")
    add("--save-predictions", **FILE, help="also saves progress, so that the same command resumes")
    add("--resume-anyway", **FLAG, help="resume that even if the code or the server's address has changed")
    add("--export-questions", **FILE, help="write the questions that --answers lacks, instead of scoring")
    add("--export-videos", **FOLDER, help="and there the shifted --videos that they are about")

    add = parser.add_argument_group("several processes, which divide the videos").add_argument
    add("--distributed", **FLAG, help="join those of a cluster's job or of a TPU slice")
    add("--coordinator", metavar="HOST:PORT", help="anywhere else: the address of process 0")
    add("--num-processes", type=int, metavar="N", help="how many there are")
    add("--process-id", type=int, metavar="I", help="which of them this is, from 0")

    options = parser.parse_args(argv)
    options.tasks = options.tasks or ["grounding"]
    if not any(picked(options, *_MODELS, "predictions", "answers", "export_questions").values()):
        if options.compare:
            (name, first), *options.compare = options.compare
            options.name = options.name or name
            options.predictions, options.run = (Path(first), None) if is_file(first) else (None, first)
        elif options.annotations or options.llm_model or not _DEMO_RUN.is_dir():
            parser.error("name what to score with --run, --llm, --predictions, --model or --answers")
        else:
            options.run = _DEMO_RUN
    _check(parser, options)
    return options


def _check(parser: arguments.Parser, options: argparse.Namespace) -> None:
    if not (options.annotations or options.run or options.predictions):
        parser.error("--annotations is needed")
    if set(options.tasks) != {"grounding"} and not (options.run or options.model):
        parser.error("every task but grounding reads similarity curves, so it needs --run or --model")
    for name in ("order", "probe_all", "compare", "by", "per_query", "save_predictions"):
        if getattr(options, name) and "grounding" not in options.tasks:
            parser.error(f"--{name.replace('_', '-')} needs grounding among the --tasks")
    if options.durations and options.predictions and not options.annotations:
        parser.error("--durations needs --annotations")
    if options.export_videos and not options.export_questions:
        parser.error("--export-videos needs --export-questions")
    for_models = {*_CLUSTER, *model_options.OPTIONS} - {"prompts"}
    data = set(arguments.DATA_OPTIONS) - ({"videos"} if options.export_videos else set())
    scoring = ("compare", "name", "by", "save_predictions", *_REPORTS)
    parser.exclude(
        options, "export_questions", [*_MODELS, "predictions", *sorted(for_models | data), *scoring]
    )
    runs_models = not all(is_file(other) for _, other in options.compare)
    parser.exclude(options, "answers", sorted(for_models if runs_models else for_models | data))
    asking = () if runs_models else (*sorted(data), "order", "probe_all")
    parser.exclude(options, "predictions", [*sorted(for_models), *asking, "prompts", "save_predictions"])
    parser.exclude(options, "llm", ["run", "model"])
    if options.llm and not options.llm_model:
        parser.error("--llm: name the model there with --llm-model")
    if len(options.prediction_columns) > 2:
        parser.error("--prediction-columns takes a start and an end, or one answer")
    if options.per_query and options.per_query.suffix.lower() not in query_table.SUFFIXES:
        parser.error(f"--per-query: the name must end in {' or '.join(query_table.SUFFIXES)}")
    inputs = [options.annotations, options.predictions, *options.durations, *options.answers]
    outputs = picked(options, *_REPORTS, "save_predictions", "export_questions").values()
    check_outputs(list(outputs), [*inputs, *(Path(other) for _, other in options.compare)])
