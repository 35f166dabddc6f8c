"""Measures where a model's attention goes, whether that predicts its consistency, and whether it causes it.

examples:
  tcjax analyze --run runs/demo --plots plots/
  tcjax analyze --run runs/tcas --annotations con_val.json --compare plain.json --plots plots/
  tcjax analyze --run runs/tuning --annotations val.json --no-intervention --save-heads heads.json
  tcjax analyze --attention arrays/ --predictions outputs.jsonl --annotations con_val.json
  tcjax analyze --sweep tcas.json --plots plots/
"""

import argparse
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tcjax.cli import arguments, model_options
from tcjax.cli.arguments import FILE, FLAG, FOLDER, picked
from tcjax.cli.outputs import check_outputs
from tcjax.evaluation.analysis.intervention import ALPHAS
from tcjax.evaluation.analysis.running import Study
from tcjax.evaluation.formats.prediction_file import PredictionFile
from tcjax.io import progress
from tcjax.loading.benchmark import Benchmark
from tcjax.report.analysis import analysis_document
from tcjax.report.analysis_page import PLOTS, write_analysis, write_plots
from tcjax.report.document import print_document

_REPORTS = ("json", "html", "markdown", "latex")


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    if options.sweep:
        from tcjax.report.sweep_plot import sweep_plot

        write_plots(
            options.plots, {"sweep": sweep_plot(options.sweep, options.plot_format)}, options.plot_format
        )
        return
    benchmark, alphas = (
        arguments.filled(Benchmark, options),
        () if options.no_intervention else options.alphas or ALPHAS,
    )
    settings = picked(options, "top_heads", "max_videos", "seed", "compare")
    study = functools.partial(Study, alphas=alphas, order=not options.no_order, **settings)
    if options.attention:
        file = options.predictions and PredictionFile(options.predictions, hints=benchmark.hints())
        answers, name = benchmark.read(file).predictions if file else None, options.attention.resolve().name
        labels, seen = (
            (answers.annotations, answers.trained_on) if answers else (benchmark.labels(), frozenset())
        )
        analysis = study(annotations=labels, trained_on=seen).of_files(
            options.attention, answers, progress.track
        )
    else:
        evaluation = benchmark.evaluation(model := model_options.load_model(options))
        labels, name = evaluation.annotations, Path(model.name).name if options.model else model.name
        planned = study(annotations=labels, trained_on=model.trained_on)
        analysis = planned.of_model(model.model, evaluation, progress.track, options.save_heads)
    try:
        write_analysis(
            analysis, data=labels.path.name, model=name, **picked(options, *_REPORTS, "plots", "plot_format")
        )
    finally:  # neither a closed pipe nor a full disk may cost the other its result
        print_document(analysis_document(analysis, data=labels.path.name, model=name))


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = arguments.Parser("analyze", __doc__)
    parser.usage = "%(prog)s (--run RUN | --model NAME | --attention DIR | --sweep FILE) [options]"
    count: dict[str, Any] = {"type": arguments.count, "metavar": "N"}
    sources = parser.add_argument_group("what to analyze").add_mutually_exclusive_group(required=True)
    model_options.add_model_options(sources)
    sources.add_argument("--attention", **FOLDER, help="another framework's attention, in .npz files")
    sources.add_argument("--sweep", **FILE, help="the --json of `tcjax sweep`, to plot scores by setting")
    model_options.add_options(parser.add_argument_group("how it is asked"), routes=False, served=False)

    arguments.add_data_options(group := parser.add_argument_group("what to analyze it on"))
    group.add_argument("--predictions", **FILE, help="the answers that go with --attention")
    group.add_argument("--max-videos", **count, help="take this many at random, for a slow model")

    add = (group := parser.add_argument_group("what to measure")).add_argument
    add("--top-heads", **count, default=Study.top_heads, help="how many are key heads (default %(default)s)")
    add("--alphas", type=float, nargs="+", metavar="A", help=f"strengths of the intervention {ALPHAS}")
    add("--no-intervention", **FLAG, help="skip the oracle experiment, which is most of the work")
    add("--no-order", **FLAG, help="skip the event-order (EOJ) questions")
    add("--compare", **FILE, action="append", help="another model's --json, such as that before tuning")

    add = (group := parser.add_argument_group("output")).add_argument
    add("--json", **FILE, help="all figures, and each query's")
    add("--save-heads", **FILE, help="the heads that find the true spans, for --read attention --heads")
    add("--html", **FILE, help="a page with the tables and the plots")
    arguments.add_table_options(group)
    add("--plots", **FOLDER, help="a folder for the plots")
    add("--plot-format", choices=("png", "pdf", "svg"), default="png", help="default png")

    options = parser.parse_args(argv)
    options.compare, *more = options.compare or [None]
    for_models = (*arguments.DATA_OPTIONS, *model_options.OPTIONS, "alphas", "no_order", "save_heads")
    parser.exclude(options, "attention", for_models)
    parser.exclude(options, "sweep", [*for_models, *_REPORTS, "annotations", "compare"])
    parser.exclude(options, "no_intervention", ["alphas"])
    if more:
        parser.error("--compare takes one other analysis; `tcjax eval` compares any number of systems")
    if options.sweep and not options.plots:
        parser.error("--sweep needs --plots")
    if options.predictions and not options.attention:
        parser.error("--predictions goes with --attention; a model is asked for its own")
    if options.attention and options.durations and not options.annotations:
        parser.error("--durations needs --annotations")
    if options.plots and (file := next(filter(Path.is_file, [options.plots, *options.plots.parents]), None)):
        parser.error(f"{file}: this is a file; name a folder for --plots")
    stems = () if not options.plots else ["sweep"] if options.sweep else PLOTS
    plots = [options.plots / f"{stem}.{options.plot_format}" for stem in stems]
    inputs = [*picked(options, "annotations", "predictions", "compare", "plots").values(), *options.durations]
    check_outputs([*picked(options, *_REPORTS, "save_heads").values(), *plots], inputs)
    return options
