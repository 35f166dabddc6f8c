import json

import numpy as np
import pytest

from tcjax.cli import main


@pytest.fixture
def root(tmp_path):
    """A sound data set."""
    (tmp_path / "features").mkdir()
    for split, videos in {"train": "abcde", "test": "fg", "con_test": "f"}.items():
        entry = {"duration": 60, "sentences": ["opens"], "timestamps": [[0, 10]]}
        (tmp_path / f"{split}.json").write_text(json.dumps(dict.fromkeys(videos, entry)))
    for video in "abcdefg":
        np.save(tmp_path / "features" / f"{video}.npy", np.ones((30, 4)))
    return tmp_path


def check(root, *options):
    status = main(["check", str(root), "--json", str(root / "report.json"), *options])
    findings = json.loads((root / "report.json").read_text())["findings"]
    return status, {finding["kind"]: finding["cases"] for finding in findings}


def test_a_sound_data_set_passes_twice(root, capsys):
    assert check(root, "--clip-seconds", "2") == check(root) == (0, {})
    assert "No faults found." in capsys.readouterr().out


def test_a_split_in_a_file_of_another_kind_is_named(root, capsys):
    (root / "test.ods").write_bytes(b"PK")
    assert check(root) == (0, {})
    [line] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Not read")]
    assert "test.ods" in line

    (root / "other" / "annotations").mkdir(parents=True)
    (root / "test.ods").rename(root / "other" / "annotations" / "test.ods")
    assert main(["check", str(root / "other")]) == 2
    assert "test.ods" in capsys.readouterr().err


def test_every_fault_in_the_features_is_found_in_one_pass(root):
    (root / "features" / "a.npy").write_bytes(b"cut short")
    np.save(root / "features" / "c.npy", np.full((30, 4), np.nan))
    np.save(root / "features" / "d.npy", np.ones((30, 5)))
    np.save(root / "features" / "e.npy", np.ones((60, 4)))
    (root / "features" / "g.npy").unlink()
    status, findings = check(root, "--clip-seconds", "2")
    assert (status, findings["missing_features"]) == (2, ["'g'"])
    causes = ["'a': unreadable", "'c': NaN or infinity", "'d': rows are 5 wide", "'e': 60 rows of 2 s"]
    assert all(cause in case for cause, case in zip(causes, findings["bad_features"], strict=True))


def test_without_a_stated_rate_a_truncated_file_stands_out(root):
    np.save(root / "features" / "b.npy", np.ones((10, 4)))
    assert check(root) == (0, {"uneven_rates": ["'b': 10 rows for 60 s, where most have one for 2 s"]})


def test_faults_in_the_labels_are_warnings(root):
    (root / "val.txt").write_text("a 9 2##back\na 50 70##over\na 1 2##twice\na 1 2##Twice.")
    assert check(root, "--clip-seconds", "2") == (
        0,
        {
            "shared_videos": ["'a'"],
            "reversed": ["'a' [9, 2]: 'back'"],
            "overrunning": ["'a' [50, 70] of 60 s: 'over'"],
            "duplicates": ["'a' [1, 2]: 'twice', 2 times"],
        },
    )


def test_an_unreadable_file_does_not_hide_the_others(root, capsys):
    (root / "val.json").write_text('{"a": ')
    status, findings = check(root)
    assert (status, list(findings)) == (2, ["unreadable"])
    assert "train.json" in capsys.readouterr().out


def test_the_report_replaces_no_file_that_the_folder_gave(root, capsys):
    before = (root / "test.json").read_text()
    assert main(["check", str(root), "--json", str(root / "test.json")]) == 2
    assert "already reads" in capsys.readouterr().err
    assert (root / "test.json").read_text() == before
