import pytest

from tcjax.data.prompt_files import read_prompts, taught_prompts, write_prompts
from tcjax.errors import InputError
from tcjax.timeline import EventQuestion, OrderQuestion, Span, SubQuestion
from tcjax.timeline.prompts import Prompts


def test_h_verify_has_four_wordings_of_each_polarity():
    for negated in (False, True):
        questions = [EventQuestion(f"event {index}", Span(1, 2), negated) for index in range(40)]
        wordings = {
            Prompts().to_verify(question).text.replace(question.sentence, "it") for question in questions
        }
        assert len(wordings) == 4
        assert EventQuestion("it", Span(1, 2), negated).text in wordings
    for question in (SubQuestion("Is it?", Span(1, 2)), OrderQuestion("a", "b")):
        assert Prompts().to_verify(question).text == question.text


def test_a_sentence_is_placed_even_where_the_template_says_the_same():
    prompt = Prompts(grounding="{{x}} When? {sentence}!").to_ground("{x} When?")
    assert prompt == ("{x} When? {x} When?!", {"sentence": (10, 19)})


def test_the_wordings_of_vtune_pairs_are_recovered(tmp_path):
    pairs = [
        *[("Find 'the man's 2 dogs' {here}, in seconds.", "The query happens in 1.5 - 3.0 seconds.")] * 2,
        ("When is 'a cat'?", "From 1 to 2 seconds."),
        ("Does 'he is not in' occur from 1.5 to 12.0 seconds?", "Yes, it does."),
        ("From 3 to 4 seconds, isn't 'a cat' there?", "No, it is there from 3 to 4 seconds."),
        ("Describe the video.", "A cat."),
    ]
    prompts = Prompts(**taught_prompts(pairs))
    assert prompts == Prompts(
        grounding="Find '{sentence}' {{here}}, in seconds.",
        present=("Does '{sentence}' occur from {start} to {end} seconds?",),
        absent=("From {start:.0f} to {end:.0f} seconds, isn't '{sentence}' there?",),
    )
    assert prompts.to_verify(EventQuestion("a cat", Span(3, 4), negated=True)).text == pairs[4][0]
    write_prompts(tmp_path / "prompts.json", prompts)
    assert read_prompts(tmp_path / "prompts.json", Prompts()) == prompts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('grounding = "When is {event}?"', "'grounding' must hold {sentence} once"),
        ('grounding = "{sentence.__class__}"', "must hold"),
        ('present = "{sentence} {start:99999} {end}"', "'present' must hold {end}, {sentence}, {start}"),
        ('grounding = "{sentence} {"', "brace doubled"),
        ("absent = []", "'absent' has no wording"),
        ('{"ground": "{sentence}"}', "'ground' is no kind of prompt"),
        ("When is {sentence}?", "not TOML"),
        ("version = 2", "reads 1"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "p.toml").write_text(content)
    with pytest.raises(InputError, match=f"p.toml: .*{message}"):
        read_prompts(tmp_path / "p.toml", Prompts())
