"""Tables as spreadsheets save them."""

import csv
import io
from pathlib import Path

from tcjax.data import fields, files


def read_durations(path: str | Path) -> dict[str, float]:
    """Each video's length in seconds, from Charades' CSV."""
    rows = csv.DictReader(io.StringIO(files.read_text(Path(path)), newline=""))
    with fields.at(path):
        return {
            fields.required(row, "id", fields.video_id): fields.required(row, "length", fields.positive)
            for row in rows
        }
