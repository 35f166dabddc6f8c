"""Files that give the videos' durations."""

from pathlib import Path
from typing import Any

from tcjax.data.annotations import tables
from tcjax.data.annotations.benchmarks import note_duration
from tcjax.data.annotations.spreadsheet import Content, content_of, read_sheets
from tcjax.data.annotations.times import Hints, TimeFormat
from tcjax.errors import InputError
from tcjax.io import fields, files
from tcjax.io.fields import at, quote, required

_COLUMNS = ("video", "duration")


def read_durations(*paths: str | Path, time_format: TimeFormat | None = None) -> dict[str, float]:
    """Each video's length in seconds, from tables of video and duration or JSON objects by video."""
    durations: dict[str, float] = {}
    for path in map(Path, paths):
        content, own = content_of(files.read_bytes(path), path), dict[str, float]()
        with at(path):
            if isinstance(content, str) and files.is_json(content):
                _from_json(content, own)
            else:
                _from_table(content, own, Hints(time_format=time_format))
            if not own:
                raise InputError("the table has no rows")
        durations |= own
    return durations


def _from_json(content: str, durations: dict[str, float]) -> None:
    for place, entry in files.objects(files.json_records(content)):
        with at(place):
            if key := next((key for key in ("vid", "video", "video_id") if key in entry), None):
                note_duration(durations, required(entry, key, fields.video_in_path), _duration(entry))
                continue
        for video, own in entry.items():
            with at(f"video {quote(video)}"):
                note_duration(durations, fields.video_id(video), _duration(own))


def _duration(value: Any) -> float:
    if isinstance(value, dict):
        return required(value, "duration", _duration)
    return fields.positive(fields.seconds(value))


def _from_table(content: Content, durations: dict[str, float], hints: Hints) -> None:
    for sheet in read_sheets(content, {name: tables.HEADINGS[name] for name in _COLUMNS}, _COLUMNS, _COLUMNS):
        with sheet.place():
            seconds, video = tables.time_reader(sheet, hints), tables.video_reader(sheet)
            for line, row in sheet.rows:
                cells = {name: row[place] for name, place in sheet.places.items()}
                with at(f"line {line}"):
                    duration = _duration({"duration": required(cells, "duration", seconds)})
                    note_duration(durations, required(cells, "video", video), duration)
