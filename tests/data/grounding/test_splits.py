import dataclasses
import json

import numpy as np
import pytest

from tcjax.data.annotations import read_annotations
from tcjax.data.grounding.config import DataConfig
from tcjax.data.grounding.splits import absolute_paths, evaluation_file, read_splits
from tcjax.errors import InputError
from tcjax.training.recipe import SHIPPED, read_recipe


@pytest.fixture
def charades(tmp_path):
    (tmp_path / "features").mkdir()
    for index in range(20):
        np.save(tmp_path / "features" / f"V{index}", np.zeros((30, 4)))
    (tmp_path / "charades_sta_train.txt").write_text(
        "".join(f"V{i} 1.0 5.5##a person sits.\n" for i in range(20))
    )
    (tmp_path / "Charades_v1_train.csv").write_text("id,length\n")
    return tmp_path


def write_con(path, videos):
    probes = {"A": ["a"], "M": ["m"], "C": {"Y": ["y?"], "N": ["n?"]}}
    entry = {"duration": 30, "sentences": ["s"], "timestamps": [[1, 5]], "shifted_timestamps": [[8, 12]]}
    path.write_text(json.dumps({video: {**entry, "consistency_annotations": [probes]} for video in videos}))


def test_without_a_validation_file_videos_are_held_out(charades):
    splits = read_splits(DataConfig(root=charades))
    train, validation = splits.train.by_video().keys(), splits.validation.by_video().keys()
    assert (len(train), len(validation), train & validation) == (18, 2, set())


def test_a_validation_file_can_be_kept_as_a_test_set(lamp_data):
    config = DataConfig(root=lamp_data, always_hold_out=True)
    assert {video[:5] for video in read_splits(config).validation.by_video()} == {"train"}
    assert evaluation_file(config).name == "val.json"


def test_the_charades_recipe_leaves_out_the_con_videos(charades, caplog):
    write_con(charades / "charades_consistency_test.json", ["V1", "V2", "V3"])
    (charades / "charades_sta_test.txt").write_text("T0 1.0 5.5##a person stands.\n")
    config = dataclasses.replace(read_recipe(SHIPPED / "charades.toml").data, root=charades)
    assert evaluation_file(config).name == "charades_consistency_test.json"
    with caplog.at_level("INFO", "tcjax"):
        splits = read_splits(config)
    assert {*splits.train.by_video(), *splits.validation.by_video()} == {f"V{i}" for i in (0, *range(4, 20))}
    assert "Left out 3 of 20" in caplog.text


def test_leaving_everything_out_is_an_error(charades):
    write_con(charades / "all.json", [f"V{i}" for i in range(20)])
    with pytest.raises(InputError, match=r"all\.json: .*leaves nothing"):
        read_splits(DataConfig(root=charades, leave_out=(charades / "all.json",)))


def test_an_ambiguous_training_file_is_not_guessed(charades):
    (charades / "train.json").write_text("{}")
    with pytest.raises(InputError, match=r"charades_sta_train\.txt and train\.json .* --data\.train"):
        read_splits(DataConfig(root=charades))


def test_missing_features_are_named(charades):
    for video in ("V4", "V11"):
        (charades / "features" / f"{video}.npy").unlink()
    with pytest.raises(InputError, match=r"2 of 20 videos: (?=.*V4)(?=.*V11)"):
        read_splits(DataConfig(root=charades))


def labels(video="V0", **more):
    return json.dumps({video: {"duration": 30, "sentences": ["s"], "timestamps": [[1, 5]]} | more})


PUBLISHED = {
    "ActivityNet Captions": (
        {"train.json": labels(), "val_1.json": labels("V1"), "val_2.json": labels("V1"), "readme.txt": "hi"}
        | {f"{split}_ids.json": '["V0"]' for split in ("train", "val", "test")},
        ("train.json", "val_1.json", "val_2.json"),
    ),
    "Moment-DETR": (
        {f"data/{name}.jsonl": labels() for name in ("hl_train", "hl_val", "subs_train")}
        | {"data/hl_test.jsonl": labels(timestamps=[]), "requirements.txt": "torch"},
        ("hl_train.jsonl", "hl_val.jsonl", "hl_val.jsonl"),
    ),
    "CON": (
        {
            f"{name}{kind}_test.json": labels("V1")
            for name in ("activitynet", "charades")
            for kind in ("", "_consistency")
        }
        | {"CHARADES_TRAIN.CSV": "V0,1,5,s"},
        ("CHARADES_TRAIN.CSV", None, "charades_consistency_test.json"),
    ),
    "one table": (
        {
            "all.csv": "video,start,end,text,Split\nV0,1,5,s,Training\nV1,1,5,s,dev\nV2,1,5,s,test",
            "b.csv": "x",
        },
        ("all.csv#train", "all.csv#validation", "all.csv#test"),
    ),
}


@pytest.mark.parametrize(("contents", "expected"), PUBLISHED.values(), ids=PUBLISHED)
def test_folders_as_their_publishers_ship_them(charades, contents, expected):
    (charades / "charades_sta_train.txt").unlink()
    (charades / "Charades_v1_train.csv").unlink()
    for name, content in contents.items():
        (charades / name).parent.mkdir(exist_ok=True)
        (charades / name).write_text(content)
    splits = read_splits(config := DataConfig(root=charades))
    stored = evaluation_file(absolute_paths(config))
    assert (
        splits.train.path.name,
        splits.validation and splits.validation.path.name,
        stored.name,
    ) == expected
    assert len(splits.train.queries) == len(read_annotations(stored).queries) == 1


def test_several_test_files_are_not_guessed_between(charades):
    for name in ("a_test.json", "b_test.json"):
        (charades / name).write_text(labels())
    with pytest.raises(InputError, match=r"--data\.evaluation"):
        evaluation_file(DataConfig(root=charades))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("charades.json", '{"V3": {"duration": 10}}'),
        ("Charades_v1_train.csv", "id,length\nV3,10"),
        ("con_test.json", labels(duration=10)),
    ],
)
def test_any_duration_in_the_folder_shows_a_wrong_rate(charades, name, content):
    (charades / name).write_text(content)
    with pytest.raises(InputError, match=r"that would be clip_seconds = 0\.333"):
        read_splits(DataConfig(root=charades, clip_seconds=1))
    assert not read_splits(DataConfig(root=charades, clip_seconds=1 / 3)).train.durations


def test_without_any_duration_the_labels_hint_at_a_wrong_rate(charades, caplog):
    read_splits(DataConfig(root=charades, clip_seconds=0.2))
    assert "check data.clip_seconds" not in caplog.text
    read_splits(DataConfig(root=charades, clip_seconds=1))
    assert "the labels reach up to 18% of their videos; check data.clip_seconds" in caplog.text
