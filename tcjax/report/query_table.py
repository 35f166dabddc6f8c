"""A table of every query with its scores, for a spreadsheet or a data frame."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from tcjax.data.annotations.spreadsheet import as_text
from tcjax.evaluation.prediction import Predictions
from tcjax.evaluation.scores.breakdown import query_records
from tcjax.evaluation.scores.scoring import tallies_of
from tcjax.io import files

SUFFIXES = (".csv", ".tsv", ".jsonl")


def write_query_table(path: Path, systems: Mapping[str, Predictions]) -> None:
    """A row for each system and query, in the form that the suffix names. Columns of blanks are left out."""
    records = [
        {
            "system": name,
            **{("system (annotations)" if key == "system" else key): v for key, v in entry.items()},
        }
        for name, own in systems.items()
        for entry in query_records(own, tallies_of(own.annotations, own.filled(), own.iou_threshold)[0])
    ]
    headings = list(dict.fromkeys(key for entry in records for key in entry))
    used = {key for entry in records for key, value in entry.items() if value is not None}
    headings = [key for key in headings if key in used or key.startswith("pred_")]
    if path.suffix.lower() == ".jsonl":
        files.write_text(
            path, files.json_lines({key: entry.get(key) for key in headings} for entry in records)
        )
        return
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if path.suffix.lower() == ".tsv" else ",", lineterminator="\n")
    for row in (headings, *(map(entry.get, headings) for entry in records)):
        writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    files.write_text(path, ["\ufeff" * (not text.getvalue().isascii()), text.getvalue()])  # for Excel
