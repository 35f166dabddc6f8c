import numpy as np
import pytest

from tcjax.media.timed_text import Cue
from tcjax.models.zero_shot import joining, speech
from tcjax.timeline import Grounding, Moment, Span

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
    assert sorted(moment.span for moment in speech.Speech(CUES, 60).mentions(sentence).moments) == spans
    assert "outside the video, left out: 1" in caplog.text


def test_either_is_enough_and_both_are_better():
    seen = Grounding([Moment(0, 5, 0.8), Moment(100, 400, 0.7), Moment(20, 25, 0.1)], probability=0.8)
    heard = Grounding([Moment(21, 22, 0.99), Moment(4, 7, 0.9), Moment(200, 203, 0.6)], probability=0.99)
    both = joining.with_speech("a pizza", seen, heard)  # the picture leads, and keeps its spans
    np.testing.assert_allclose(both.moments, [(0, 5, 0.98), (100, 400, 0.88), (21, 22, 0.88)])
    spoken = joining.with_speech("they talk about a pizza", seen, heard)
    np.testing.assert_allclose(spoken.moments, [(21, 22, 0.99), (4, 7, 0.98), (200, 203, 0.88)])
    assert both.probability == both.moments[0].score


NARRATION = [
    *(Cue(start, start + 3, f"Well, number {start}.") for start in range(0, 200, 10)),
    Cue(3, 6, "Later on we shall bake the bread."),
    Cue(44, 46, "Now knead the dough."),
    Cue(54, 56, "Knead until the dough is smooth."),
    Cue(123, 126, "Time to bake the bread."),
]
STEPS = ["knead the dough", "slice an onion", "bake the bread"]


@pytest.fixture
def narration(monkeypatch):
    monkeypatch.setattr(speech, "sentence_encoder", lambda: None)
    return speech.Speech(NARRATION, 200)


def test_a_step_covers_all_that_is_said_of_it_and_a_question_on_speech_only_the_cue(narration):
    start, end, _ = narration.ground("knead the dough").moments[0]
    assert 35 < start <= 45 < 55 <= end < 65
    assert narration.ground("they say that it is smooth").moments[0].span == (54, 56)


def test_order_tells_a_step_from_an_earlier_mention_of_it(narration):
    knead, onion, bake = narration.align(STEPS)
    assert (knead.present, onion.present, bake.present) == (True, False, True)
    assert knead.moments[0].end <= bake.moments[0].start <= 124 < bake.moments[0].end


def test_speech_fills_only_the_room_that_another_models_steps_leave(narration):
    missed, late = Grounding([]), Grounding([Moment(100, 110)])
    knead, onion, bake = joining.with_spoken_steps(STEPS, [missed, late, missed], narration)
    assert (knead.present, onion, bake.present) == (True, late, True)
    assert knead.moments[0].end <= 100 < 110 <= bake.moments[0].start <= 124
    assert not joining.with_spoken_steps(STEPS, [late, missed, missed][::-1], narration.within(Span(0, 40)))[
        0
    ].present


@pytest.mark.reference
def test_meaning():
    said = speech.Speech(CUES, 60)
    assert (30, 32) in [moment.span for moment in said.ground("they mention wet weather").moments]
    assert not said.ground("a dog runs into the sea").present
