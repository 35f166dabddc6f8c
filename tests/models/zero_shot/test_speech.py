import numpy as np
import pytest

from tcjax.media.timed_text import Cue
from tcjax.models.zero_shot import speech
from tcjax.timeline import Grounding, Moment

CUES = [
    Cue(0, 2, "Welcome to the café, everyone."),
    Cue(10, 12, "Our budgets for next"),
    Cue(12, 14, "year are tight."),
    Cue(30, 32, "It rained all year."),
    Cue(40, 42, "今日は東京に行きます"),
    Cue(90, 92, "Our budget, after the end."),
]


@pytest.mark.parametrize(
    ("sentence", "spans"),
    [
        ("when do they talk about the budget", [(10, 12)]),
        ("a tight budget", [(10, 14)]),
        ("CAFE", [(0, 2)]),
        ("year", [(12, 14), (30, 32)]),
        ("東京", [(40, 42)]),
        ("the budget of a film", []),
        ("the", []),
    ],
)
def test_words(monkeypatch, caplog, sentence, spans):
    monkeypatch.setattr(speech, "sentence_encoder", lambda: None)
    assert [moment.span for moment in speech.Speech(CUES, 60).find(sentence)] == spans
    assert "outside the video, left out: 1" in caplog.text


def test_either_is_enough_and_both_are_better():
    seen = Grounding([Moment(0, 5, 0.8), Moment(100, 400, 0.7), Moment(20, 25, 0.1)], probability=0.8)
    heard = [Moment(4, 7, 0.9), Moment(21, 22, 0.99), Moment(200, 203, 0.6)]
    both = speech.with_speech("a pizza", seen, heard)  # the picture leads, and keeps its spans
    np.testing.assert_allclose(both.moments, [(0, 5, 0.98), (100, 400, 0.88), (21, 22, 0.88)])
    spoken = speech.with_speech("they talk about a pizza", seen, heard)
    np.testing.assert_allclose(spoken.moments, [(21, 22, 0.99), (4, 7, 0.98), (200, 203, 0.88)])
    assert both.probability == both.moments[0].score


@pytest.mark.reference
def test_meaning():
    said = speech.Speech(CUES, 60)
    assert (30, 32) in [moment.span for moment in said.find("they mention wet weather")]
    assert not said.find("a dog runs into the sea")
