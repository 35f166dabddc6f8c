"""Audits a data set. The exit status is 2 if it finds an error, and 0 if it finds only warnings.

examples:
  tcjax check data/cooking --clip-seconds 2
  tcjax check train.txt test.txt --features clip/ --durations lengths.csv
"""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tcjax.cli import arguments
from tcjax.cli.outputs import check_outputs
from tcjax.data import data_folder
from tcjax.data.annotations import Annotations
from tcjax.data.annotations.times import Hints
from tcjax.data.audit import Finding, audit
from tcjax.data.features import Features
from tcjax.errors import InputError
from tcjax.io import fields, files
from tcjax.report.document import Document, Table, print_document

_FEATURE_NAMES = ("features", "features.h5", "features.hdf5")
_LISTED = 5


def main(argv: Sequence[str] | None = None) -> None:
    parser = arguments.Parser("check", __doc__)
    add = parser.add_argument
    add(
        "paths",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="annotation files, or a folder with them and features/",
    )
    arguments.add_feature_options(parser)
    arguments.add_reading_options(parser)
    add("--json", type=Path, metavar="FILE", help="every finding, with all of its cases")
    options = parser.parse_args(argv)

    paths = [file for path in options.paths for file in _annotation_files(path, options.durations)]
    lengths = [file for path in options.paths if path.is_dir() for file in data_folder.duration_files(path)]
    check_outputs([options.json], [*paths, *lengths, *options.durations])
    hints = arguments.load_hints(options, Hints(data_folder.stated_durations(lengths)))
    splits, findings = [], []
    for path in paths:
        try:
            whole = arguments.load_annotations(path, hints, "all")
            splits += [whole.in_split(name) for name in whole.splits] or [whole]
        except InputError as error:
            findings.append(Finding("unreadable", str(path), True, "unreadable annotations", [str(error)]))
    beside = [path / name for path in options.paths for name in _FEATURE_NAMES if (path / name).exists()]
    feature_paths = options.features or beside[:1]
    features = Features(feature_paths, clip_seconds=options.clip_seconds) if feature_paths else None
    findings += audit(splits, features)

    notes = [*_notes(findings), *_unread(options.paths, known=[*paths, *feature_paths])]
    print_document(Document(_heading(features), [_summary(splits)] if splits else [], notes))
    if options.json:
        report = {"findings": [dataclasses.asdict(finding) for finding in findings]}
        files.write_text(options.json, [json.dumps(report, indent=2), "\n"])
    if fatal := [finding for finding in findings if finding.fatal]:
        raise InputError(
            f"{fatal[0].place}: {fatal[0].message}" + (", among other errors" if fatal[1:] else "")
        )


def _annotation_files(path: Path, durations: Sequence[Path]) -> list[Path]:
    if not path.is_dir():
        return [path]
    taken = {file.resolve() for file in durations}
    found = [file for file in data_folder.annotation_files(path) if file.resolve() not in taken]
    if not (found := [file for file in found if not _is_report(file)]):
        problem = f"{path}: no annotation files ({', '.join(data_folder.SUFFIXES)}) in this folder"
        raise InputError(". ".join([problem, *_unread([path])]))
    return found


def _unread(paths: Sequence[Path], known: Sequence[Path] = ()) -> Iterator[str]:
    others = [file for path in paths if path.is_dir() for file in data_folder.of_other_kinds(path)]
    if names := [file.name for file in others if file not in known]:
        yield f"Not read, because of the suffix: {fields.some(names)}"


def _is_report(path: Path) -> bool:
    """Whether an earlier `--json` wrote this file."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return bool(re.match(rb'\{\s*"findings": \[', file.read(100)))
    return False


def _heading(features: Features | None) -> str:
    if features is None:
        return "Features: not checked; name them with --features"
    rate = (
        f"{features.clip_seconds:g} s a row" if features.clip_seconds else "no stated rate (--clip-seconds)"
    )
    return f"Features: {features.width} wide, {rate}" + (
        f", from {features.encoder}" if features.encoder else ""
    )


def _summary(splits: Sequence[Annotations]) -> Table:
    rows = [
        (split.path.name, split.format, f"{len(split.by_video()):,}", f"{len(split.queries):,}")
        for split in splits
    ]
    return Table("Annotations", ("File", "Format", "Videos", "Queries"), rows, labels=2)


def _notes(findings: Sequence[Finding]) -> Iterator[str]:
    for finding in findings:
        severity = "error" if finding.fatal else "warning"
        yield f"{severity}: {finding.place}: {finding.message}: {len(finding.cases):,}"
        yield from (f"  {case}" for case in finding.cases[:_LISTED])
        if len(finding.cases) > _LISTED:
            yield f"  and {len(finding.cases) - _LISTED:,} more; --json lists them all"
    if not findings:
        yield "No faults found."
