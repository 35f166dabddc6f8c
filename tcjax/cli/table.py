"""Joins results that `tcjax eval --json` saved into one table of systems by benchmarks.

examples:
  tcjax table qwen_charades.json qwen_activitynet.json Ours=ours_charades.json --published --latex table.tex
"""

from collections.abc import Sequence
from pathlib import Path

from tcjax.cli import arguments
from tcjax.cli.outputs import check_outputs
from tcjax.evaluation.saved_results import read_results
from tcjax.report.document import print_document
from tcjax.report.score_page import write_tables
from tcjax.report.systems import paper_document


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments.Parser("table", __doc__)
    add = parser.add_argument
    add(
        "results",
        type=arguments.named,
        nargs="+",
        metavar="[NAME=]FILE",
        help="one name's results share a row",
    )
    add("--published", action="store_true", help="add the papers' rows under their own benchmark")
    arguments.add_table_options(parser)
    options = parser.parse_intermixed_args(argv)
    named = [(name, Path(file)) for name, file in options.results]
    check_outputs([options.markdown, options.latex], [path for _, path in named])
    document = paper_document(read_results(named), published=options.published)
    write_tables(document, options.markdown, options.latex)
    print_document(document)
