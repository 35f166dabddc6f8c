import pytest

from tcjax.data.prompt_timeline import Prompt, PromptTimeline, read_timeline
from tcjax.errors import InputError

_TIMED = (Prompt("A cat sits.", (0, 2.5)), Prompt("It jumps.", (2, 5)))
_PLAIN = (Prompt("A cat sits."), Prompt("It jumps."))
_ENTRIES = '{"start": 0, "end": 2.5, "text": "A cat sits."}', '{"start": 2, "end": 5, "text": "It jumps."}'
_TOML = """version = 1
global = "A lawn."
negative = "Blurry."
duration = 6
prompts = [{ start = 0, end = 2.5, text = "A cat sits." }, { start = 2, end = 5, text = "It jumps." }]
"""


def _read(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    return read_timeline(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.toml", _TOML, (_TIMED, "A lawn.", "Blurry.", 6)),
        ("a.toml", '\ufeffprompts = ["A cat sits.", "It jumps."]\r\n', (_PLAIN,)),
        ("a.json", f'{{"prompts": [{",".join(_ENTRIES)}]}}', (_TIMED,)),
        ("a.JSON", '["A cat sits.", {"text": "It jumps."}]', (_PLAIN,)),
        ("a.txt", "A cat sits.\n\n It jumps. \n", (_PLAIN,)),
        (
            "a.vtt",
            "WEBVTT\n\n00:00.000 --> 00:02.500\nA cat sits.\n\n00:02.000 --> 00:05.000\nIt jumps.",
            (_TIMED,),
        ),
        ("a.srt", "1\n00:00:00,000 --> 00:00:02,500\nA cat\nsits.\n", (_TIMED[:1],)),
    ],
)
def test_formats(tmp_path, name, content, expected):
    assert _read(tmp_path, name, content) == PromptTimeline(*expected)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[{"start": 5, "end": 5, "text": "x"}]', r"prompt 1 \('x'\): it runs from 5 s to 5 s"),
        ("a.json", '[{"start": 3, "end": 1, "text": "x"}]', "must end after it starts"),
        ("a.srt", "1\n00:00:05,000 --> 00:00:05,000\nx\n", "must end after it starts"),
        ("a.json", '[{"start": -1, "end": 1, "text": "x"}]', "before the video does"),
        ("a.json", '[{"start": 0, "end": NaN, "text": "x"}]', "item 1: 'end': expected a finite number"),
        ("a.json", '[{"start": 0, "text": "x"}]', "'end' is missing"),
        ("a.json", f'[{_ENTRIES[0]}, "x"]', "prompt 2 .*to every prompt, or to none"),
        ("a.json", '["x", " "]', "item 2: 'text': expected text, found a blank"),
        ("a.json", "[]", "there are no prompts"),
        ("a.json", '["x",]', "line 1, column .*not JSON"),
        ("a.toml", _TOML.replace("= 6", "= 4"), "prompt 2 .*ends at 5 s, but the video lasts 4 s"),
        ("a.toml", _TOML.replace("global", "globl"), "'globl' has no meaning here; the keys are"),
        ("a.toml", _TOML.replace("version = 1", "version = 2"), "this release of tcjax reads 1"),
        ("a.toml", "prompts = [", "not TOML"),
        ("a.yaml", "- x", "must end in .toml"),
    ],
)
def test_refusals_name_the_file_and_the_place(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        _read(tmp_path, name, content)
