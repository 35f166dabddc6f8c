import json

import pytest

from tcjax.data.pairs import Pair, PairsConfig, read_pair_splits
from tcjax.errors import InputError
from tcjax.timeline.questions import grounding_prompt


@pytest.fixture
def read(tmp_path):
    """Reads these files beside the videos `a` and `b`, which are 10 s long."""
    (tmp_path / "clips").mkdir()
    for video in "ab":
        (tmp_path / "clips" / f"{video}.mp4").touch()

    def read(files, **settings):
        for name, content in files.items():
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        config = PairsConfig(root=tmp_path, **{"train": (tmp_path / next(iter(files)),), **settings})
        return read_pair_splits(config, lambda _: 10.0, seed=0)

    return read


def test_every_pair_of_a_vtune_file_is_kept_as_written(read, tmp_path):
    asked = [{"q": "Is 'a cat' there from 1 to 2 seconds?", "a": "No."}, {"q": "Describe it.", "a": "A dog."}]
    splits = read({"vtune.json": [{"video": "Charades/videos/a.mp4", "QA": asked}]})
    assert splits.train == [Pair("a", pair["q"], pair["a"]) for pair in asked]
    assert splits.videos == {"a": tmp_path / "clips" / "a.mp4"}


def test_plain_annotations_become_pairs_and_what_is_changed_is_counted(read, caplog):
    lines = {"train.txt": "a 1 3##a door opens\na 8 14##a cat sits\nb 5 2##reversed\n"}
    assert read(lines, verification=False).train == [
        Pair("a", grounding_prompt("a door opens"), "It happens from 1.0 to 3.0 seconds."),
        Pair("a", grounding_prompt("a cat sits"), "It happens from 8.0 to 10.0 seconds."),
    ]
    assert "1 sentences have no span" in caplog.text
    assert "1 spans overrun" in caplog.text
    assert {pair.answer.split()[0] for pair in read(lines).train} == {"It", "Yes,", "No,"}


def test_videos_that_are_left_out_need_no_file_and_lend_no_sentence(read, tmp_path):
    files = {"train.txt": "a 1 3##a door opens\nc 1 2##a secret\n", "test.txt": "c 1 2##a secret\n"}
    assert "secret" not in repr(read(files, leave_out=(tmp_path / "test.txt",)).train)
    with pytest.raises(InputError, match=r"train.txt: .* has no video for 'c'"):
        read(files)
    with pytest.raises(InputError, match="no pair is left to train on"):
        read(files, leave_out=(tmp_path / "train.txt",))


def test_a_bad_pair_is_named(read):
    entries = [{"video": "a", "QA": [{"q": "Why?", "a": "So."}]}, {"video": "b", "QA": [{"q": "Why?"}]}]
    with pytest.raises(InputError, match=r"vtune.json: entry 2: 'QA': item 1: 'a' is missing"):
        read({"vtune.json": entries})
