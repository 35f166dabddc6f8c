import re

import pytest

from tcjax.timeline import Grounding, Moment, Span
from tcjax.timeline.occurrences import ground_time_words, occurrences
from tcjax.timeline.time_words import Event, events, read_time_words

SHOWN = ["fireworks", "pizza", "rocket", "fireworks", "dog", "fireworks", "cat"]  # ten seconds each


@pytest.mark.parametrize(
    ("sentence", "reading"),
    [
        ("The second time there are fireworks.", "the second of ([fireworks])"),
        ("a dog barks for the 3rd time", "the third of ([a dog barks])"),
        ("the last fireworks before the pizza", "the last of ([fireworks] before [the pizza])"),
        ("fireworks right after the first rocket", "[fireworks] after the first of ([rocket])"),
        ("What happens after the pizza?", "anything after [the pizza]"),
        ("After the pizza, what do we see?", "anything after [the pizza]"),
        ("before the rocket", "anything before [the rocket]"),
        ("what happens first", "the first of (anything)"),
        (
            "between the first and the second dog",
            "anything between the first of ([dog]) and the second of ([dog])",
        ),
        ("she laughs while eating", "[she laughs] while [eating]"),
        ("first a dog, and then a cat", "[a dog] then [a cat]"),
    ],
)
def test_readings(sentence, reading):
    assert str(read_time_words(sentence)) == reading


@pytest.mark.parametrize(
    "sentence",
    [
        "Show me a dog.",
        "a dog runs after a ball",
        "first aid on the second floor",
        "a cat sits between a dog and a sofa",
        "he rests for a while on the bed",
        "a street during the night",
        "an afternoon in Athens",
        "after",
        "He then makes a pizza",
        "And then it rains",
        "After that, she leaves",
        "Fourth of July fireworks",
        "first " * 5000,
    ],
)
def test_words_that_do_not_speak_of_time_are_left_alone(sentence):
    assert read_time_words(sentence) == Event(sentence)


def answer(sentence):
    def ground(texts):
        for text in texts:
            moments = [
                Moment(10 * n, 10 * n + 10, 0.9 + n / 100) for n, word in enumerate(SHOWN) if word in text
            ]
            if len(events(read_time_words(text))) > 1 and not re.search("dark|game", text):
                moments = []  # no single frame shows two of these
            moments = [*moments[::-1], Moment(70, 71, 0.05)]
            yield Grounding(moments, probability=moments[0].score)

    [found] = ground_time_words([sentence], ground, lambda: [Span(10 * n, 10 * n + 10) for n in range(7)])
    return found


@pytest.mark.parametrize(
    ("sentence", "best", "count"),
    [
        ("fireworks", (50, 60), 3),
        ("the first fireworks", (0, 10), 1),
        ("the second time there are fireworks", (30, 40), 1),
        ("the last fireworks", (50, 60), 1),
        ("fireworks after the rocket", (30, 40), 2),
        ("fireworks before the dog", (30, 40), 2),
        ("fireworks after the first fireworks", (30, 40), 2),
        ("the last fireworks after the pizza", (50, 60), 1),
        ("fireworks between the dog and the pizza", (30, 40), 1),
        ("what happens after the pizza", (20, 30), 1),
        ("what happens before the second fireworks", (20, 30), 1),
        ("what happens between the pizza and the dog", (20, 40), 1),
        ("what happens last", (60, 70), 1),
        ("the rocket, then fireworks", (20, 40), 1),
        ("fireworks, then the dog, then the cat", (30, 70), 1),
        ("fireworks while a dog and fireworks are seen", (50, 60), 3),
    ],
)
def test_the_parts_are_combined(sentence, best, count):
    found = answer(sentence)
    assert (found.moments[0].span, len(occurrences(found))) == (best, count)


@pytest.mark.parametrize(
    "sentence",
    [
        "the fourth fireworks",
        "the second pizza",
        "pizza after the rocket",
        "fireworks before a whale",
        "the cat, then the dog",
        "pizza while the dog barks",
        "what happens after the cat",
    ],
)
def test_what_does_not_happen_in_that_order_is_absent(sentence):
    assert not answer(sentence).present


@pytest.mark.parametrize(
    "sentence", ["fireworks after dark", "a dog during a game", "a cat between games and toys"]
)
def test_a_sentence_whose_parts_are_not_events_is_taken_as_it_stands(sentence):
    assert answer(sentence).present


@pytest.mark.parametrize("sentence", ["second course of pizza", "the Fifth Street dog"])
def test_an_ordinal_that_may_be_part_of_a_name_is_one_if_the_count_fails(sentence):
    assert answer(sentence).present


def test_an_anchor_that_runs_on_into_the_subject_gives_way():
    parts = [
        Grounding([]),
        Grounding([Moment(22, 28, 0.9)], probability=0.9),
        Grounding([Moment(15, 28, 0.6)], probability=0.6),
    ]
    [found] = ground_time_words(["fireworks after the rocket"], lambda texts: parts, list)
    assert found.moments == [(22, 28, 0.6)]
