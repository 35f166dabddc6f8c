import dataclasses
import json

import numpy as np
import pytest

from tcjax.data.annotations import read_annotations
from tcjax.data.features import Features
from tcjax.timeline import Attention, Grounding, Moment, Verdict

SPANS = {"red": (4, 8), "green": (16, 20)}
FOCUS = np.arange(0.025, 1, 0.05)
TIMES = np.stack([np.arange(40.0), np.arange(1.0, 41)], axis=1)


@dataclasses.dataclass
class Planted:
    """Three layers of four heads, of which two look at the video and the rest mostly at text.

    Those two give a colour the video's `focus`, and the rest to a decoy: for red, that is where green shows.
    A rephrasing costs a quarter of the focus. The answer is the stretch that they look at most, unless the
    model is `deaf` to redirection. Order is told rightly if the focus is above 0.75.
    """

    deaf: bool = False
    redirected: int = 0

    def attend(self, video, sentences):
        return [Attention(self._weights(video, sentence), TIMES) for sentence in sentences]

    def attend_order(self, video, questions):
        return [self.attend(video, [question.first, question.second]) for question in questions]

    def ground(self, video, sentences):
        return [self._answer(self._weights(video, sentence)[1, 2, 0]) for sentence in sentences]

    def ground_redirected(self, video, sentences, interventions):
        self.redirected += len(sentences)
        answers = []
        for sentence, change in zip(sentences, interventions, strict=True):
            row = self._weights(video, sentence)[1, 2, 0]
            alpha = 0 if self.deaf else change.alpha * change.heads[1, 2]
            answers.append(self._answer((1 - alpha) * row + alpha * row.sum() * change.target))
        return answers

    def verify(self, video, questions):
        sharp = video.features[0, 2] > 0.75
        return [Verdict(not sharp or ("red" in q.first) == q.asks_if_earlier) for q in questions]

    def _weights(self, video, sentence):
        red = "red" in sentence
        focus = video.features[0, 2] * (0.75 if "again" in sentence else 1)
        start = 16 if red else 24
        curve = focus * video.features[:, 0 if red else 1] / 4
        curve[start : start + 4] += (1 - focus) / 4
        weights = np.full((3, 4, len(sentence.split()), 40), 0.1 / 40)
        weights[1, 2], weights[2, 0] = 0.8 * curve, 0.6 * curve
        return weights

    def _answer(self, row):
        start = int(np.convolve(row, np.ones(4), "valid").argmax())
        return Grounding([Moment(start, start + 4)])


@pytest.fixture(scope="session")
def planted():
    return Planted


@pytest.fixture(scope="session")
def planted_data(tmp_path_factory):
    """Twenty videos, with a focus of 0.025, 0.075, … 0.975, as CON annotations and features."""
    root, videos = tmp_path_factory.mktemp("planted"), {}
    (root / "features").mkdir()
    for number, focus in enumerate(FOCUS):
        rows = np.zeros((40, 3))
        for column, (start, end) in enumerate(SPANS.values()):
            rows[start:end, column] = 1
        rows[:, 2] = focus
        np.save(root / "features" / f"v{number}.npy", rows)
        videos[f"v{number}"] = {
            "duration": 40,
            "sentences": ["red costs $5 or $x^{ [bold]\x1b[2J", "green shows"],
            "timestamps": list(SPANS.values()),
            "shifted_timestamps": [[32, 36], [32, 36]],
            "consistency_annotations": [
                {"A": [f"{colour} again"], "M": [], "C": {"Y": [], "N": []}} for colour in SPANS
            ],
        }
    (root / "con.json").write_text(json.dumps(videos))
    return read_annotations(root / "con.json"), Features([root / "features"], clip_seconds=1)
