import pytest

from tcjax.data.steps import read_steps, split_sentences
from tcjax.errors import InputError

STEPS = ["Add 1.5 cups of crème", "2 eggs go in"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "{}\n{}".format(*STEPS).encode()),
        ("numbered.txt", "1. {}\r\n\r\n 2) {} \r\n".format(*STEPS).encode("utf-8-sig")),
        ("bullets.md", "- [ ] {}\nStep 2: {}\n".format(*STEPS).encode("utf-16")),
        ("list.json", '["{}", "{}"]'.format(*STEPS).encode()),
        ("old.srt", "1\n0:01 --> 0:02\n{}\n\n2\n0:03 --> 0:04\n{}\n".format(*STEPS).encode()),
    ],
)
def test_the_forms_of_a_list(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_steps(tmp_path / name) == STEPS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "is empty"),
        ("[]", "found 0"),
        ('["a", 2]', "entry 2: expected text"),
        ("step\n" * 2001, "2,001"),
        ("1. Whisk\n2.\n3. Fry", "line 2: expected words, found '2.'"),
        ("Whisk\n\n?!\nFry", "line 3: expected words"),
    ],
    ids=range(6),
)
def test_bad_lists(tmp_path, content, message):
    (tmp_path / "steps").write_text(content)
    with pytest.raises(InputError, match=f"steps: .*{message}"):
        read_steps(tmp_path / "steps")


def test_a_paragraph_splits_at_the_ends_of_sentences_only():
    paragraph = "Dr. J. Lee adds 1.5 tbsp. of oil. it burns!  Why?\n2. He leaves"
    assert split_sentences(paragraph) == [
        "Dr. J. Lee adds 1.5 tbsp. of oil.",
        "it burns!",
        "Why?",
        "He leaves",
    ]


@pytest.mark.parametrize(
    "sentence",
    [
        "Prof. Smith rides a camel",
        "Sammy Davis Jr. climbs Mt. Fuji",
        "At 5 p.m. Tom passes No. 7",
        "The Yahoo! logo appears",
        "Add 2 tbsp. butter and 3 oz. milk.",
    ],
)
def test_an_abbreviation_ends_no_sentence(sentence):
    assert split_sentences(sentence) == [sentence]


def test_the_numbers_of_a_list_on_one_line_are_not_sentences():
    assert split_sentences("1. Count to 3. 2. Hide. Step 3: Wait.") == ["Count to 3.", "Hide.", "Wait."]


@pytest.mark.parametrize(
    "content",
    [
        "# Bread\n1.Crack the eggs\n\n## Later\n2.**Shape** the dough",
        "Bread\n=====\n\uf0b7\tCrack the eggs\n  o\tShape the dough",
        "0:05 Crack the eggs\n- [0:20 - 1:00] Shape the dough",
        "1. Crack the\n   eggs\n2. Shape\n\tthe dough",
        "  Crack the eggs\n  Shape the dough",
        "Method\n  Crack the eggs\n  Shape the dough",
        "1. Crack the eggs\n---\n* * *\n2. Shape the dough",
        "Ingredients:\nStep 1\nCrack the eggs\nSTEP 2:\nShape the dough",
    ],
)
def test_markup_is_removed_and_wrapped_lines_are_joined(tmp_path, content):
    (tmp_path / "steps").write_text(content, encoding="utf-8")
    assert read_steps(tmp_path / "steps") == ["Crack the eggs", "Shape the dough"]
