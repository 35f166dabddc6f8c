"""Audits a data set. The exit status is 2 if it finds an error, and 0 if it finds only warnings.

examples:
  tcjax check data/cooking --clip-seconds 2
  tcjax check train.txt test.txt --features clip/ --durations lengths.csv
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from tcjax.cli import arguments
from tcjax.cli.outputs import check_outputs
from tcjax.data.audit import audit
from tcjax.errors import InputError
from tcjax.io import files
from tcjax.report.audit import audit_document
from tcjax.report.document import print_document


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments.Parser("check", __doc__)
    add = parser.add_argument
    add(
        "paths", type=Path, nargs="+", metavar="PATH", help="annotation files, or their folder with features/"
    )
    arguments.add_feature_options(parser)
    arguments.add_reading_options(parser)
    add("--json", type=Path, metavar="FILE", help="every finding, with all of its cases")
    options = vars(parser.parse_args(argv))

    out, found = options.pop("json"), audit(**options)
    check_outputs([out])  # only now is it known which files a folder gave
    print_document(audit_document(found))
    if out:
        files.write_json(out, {"findings": [dataclasses.asdict(finding) for finding in found.findings]})
    if fatal := [finding for finding in found.findings if finding.fatal]:
        raise InputError(f"{fatal[0].place}: {fatal[0].message}{', among other errors' if fatal[1:] else ''}")
