import json

import numpy as np
import pytest

from tcjax.data.annotations import read_annotations
from tcjax.data.features import Features
from tcjax.timeline import EventQuestion, Grounding, Moment, OrderQuestion, Verdict

COLOURS = ["red", "green", "blue"]


class Watcher:
    """A perfect model that knows only what it is shown: a colour's column is lit while it happens."""

    def __init__(self):
        self.calls = []

    def ground(self, video, sentences):
        self.calls.append(("ground", video, sentences))
        columns = [self._column(video, sentence) for sentence in sentences]
        return [Grounding([Moment(*self._span(column))], relevance=column) for column in columns]

    def verify(self, video, questions):
        self.calls.append(("verify", video, questions))
        return [Verdict(self._answer(video, question)) for question in questions]

    def _answer(self, video, question):
        if isinstance(question, OrderQuestion):
            first, second = (
                self._span(self._column(video, text)) for text in (question.first, question.second)
            )
            return (first < second) == question.asks_if_earlier
        is_event = isinstance(question, EventQuestion)
        column = self._column(video, question.sentence if is_event else question.question)
        return column[int(question.span.start) : int(question.span.end)].any() != (
            is_event and question.negated
        )

    def _column(self, video, text):
        return video.features[:, next(place for place, colour in enumerate(COLOURS) if colour in text)]

    def _span(self, column):
        rows = np.flatnonzero(column)
        return rows[0], rows[-1] + 1


@pytest.fixture
def watcher():
    return Watcher()


@pytest.fixture
def con(tmp_path):
    """Ten 40-second videos in which red shows and later green does, as CON annotations and features."""
    (tmp_path / "features").mkdir()
    videos = {}
    for number in range(10):
        spans = {"red": [number, number + 4], "green": [16, 22]}
        rows = np.zeros((40, 3))
        for colour, (start, end) in spans.items():
            rows[start:end, COLOURS.index(colour)] = 1
        np.save(tmp_path / "features" / f"v{number}.npy", rows)
        videos[f"v{number}"] = {
            "duration": 40,
            "sentences": [f"{colour} shows" for colour in spans],
            "timestamps": list(spans.values()),
            "shifted_timestamps": [[30, 34], [18, 24]],
            "consistency_annotations": [
                {
                    "A": [f"{colour} is seen", f"there is {colour}", f"{colour} appears"],
                    "M": ["blue shows", "blue is seen", "there is blue"],
                    "C": {"Y": [f"Is it {colour}?"], "N": ["Is it blue?"]},
                }
                for colour in spans
            ],
        }
    (tmp_path / "con.json").write_text(json.dumps(videos))
    return read_annotations(tmp_path / "con.json"), Features([tmp_path / "features"], clip_seconds=1)


@pytest.fixture
def jsonl(tmp_path):
    def write(records, name="predictions.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    return write
