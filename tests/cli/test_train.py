import json
import shutil

import chex
import numpy as np
import pytest

import tcjax
from tcjax.cli import main
from tcjax.training.checkpoints import best_variables


def read_log(run):
    lines = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [{name: value for name, value in line.items() if not name.startswith("time/")} for line in lines]


@pytest.fixture
def own_data(lamp_data, tmp_path):
    return shutil.copytree(lamp_data, tmp_path / "data")


@pytest.fixture
def own_run(lamp_run, tmp_path):
    return shutil.copytree(lamp_run, tmp_path / "run")


def test_the_run_learns_and_is_scored_on_its_own_data(lamp_run, tmp_path):
    assert main(["eval", "--run", str(lamp_run), "--json", str(tmp_path / "scores.json")]) == 0
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["queries"] == 12
    assert scores["r1@0.7"] > 90
    assert scores["miou"] == max(line.get("validation/miou", 0) for line in read_log(lamp_run))


def test_the_log_has_each_term_and_its_activity(lamp_run):
    log = read_log(lamp_run)
    assert [line["step"] for line in log] == list(range(1, 161))
    for method in ("soft_dtw", "bridge", "tcas"):
        assert log[0][f"active/{method}"] > 0
        assert log[0][f"loss/{method}"] > 0
    assert "loss/info_nce" not in log[0]
    (events,) = (lamp_run / "tensorboard").iterdir()
    assert b"loss/soft_dtw" in events.read_bytes()


def test_a_changed_recipe_is_refused(own_run, train_command, capsys):
    before = (own_run / "run.json").read_text()
    assert main(train_command(own_run, "--loss.tcas", "0", "--seed", "3")) == 2
    message = capsys.readouterr().err
    assert "loss.tcas was 0.5 and is now 0.0" in message
    assert "seed was 0 and is now 3" in message
    assert (own_run / "run.json").read_text() == before


def test_changed_features_are_refused(own_run, own_data, train_command, capsys):
    np.save(own_data / "features/train3.npy", np.load(own_data / "features/train3.npy") + 1)
    assert main(train_command(own_run, root=own_data)) == 2
    assert "the training features changed" in capsys.readouterr().err


def test_changed_annotations_are_refused(own_run, own_data, train_command, capsys):
    entries = json.loads((own_data / "train.json").read_text())
    entries["train0"]["timestamps"][0][1] += 1
    (own_data / "train.json").write_text(json.dumps(entries))
    assert main(train_command(own_run, root=own_data)) == 2
    assert "the training annotations changed" in capsys.readouterr().err


def test_moved_data_is_no_change(own_run, own_data, train_command, capsys):
    assert main(train_command(own_run, root=own_data)) == 0
    assert "already trained to step 160" in capsys.readouterr().err


@pytest.mark.parametrize("video", ["train5", "val2"])
def test_a_nan_row_is_named_and_the_run_stays_whole(
    video, own_run, own_data, lamp_run, train_command, capsys
):
    rows = np.load(own_data / f"features/{video}.npy")
    rows[7, 1] = np.nan
    np.save(own_data / f"features/{video}.npy", rows)
    assert main(train_command(own_run, "--train.steps", "200", root=own_data)) == 2
    message = capsys.readouterr().err
    assert video in message
    assert "row 7" in message
    chex.assert_trees_all_equal(best_variables(own_run), best_variables(lamp_run))


def test_a_wrong_clip_length_is_reported(train_command, tmp_path, capsys):
    assert main(train_command(tmp_path / "run", "--data.clip-seconds", "1")) == 2
    assert "48 rows of 1 s cover 48 s" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_folder_with_other_files_is_left_alone(train_command, tmp_path, capsys):
    (tmp_path / "thesis.tex").write_text("")
    assert main(train_command(tmp_path)) == 2
    assert "is not a run" in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cooking"], "needs --data.root"),
        (["--data.root", "a\x1b[2Jb"], r"a\x1b[2Jb: data.root"),
        (["cookin.toml"], "the shipped recipes are"),
        (["--data.root", "nowhere"], "nowhere: data.root is not a folder"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    assert main(["train", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_flag_out_of_range(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--train.steps", "0"])
    assert "steps must be at least 1" in capsys.readouterr().err


def test_three_lines_of_moment_detr_train_and_score(own_data, train_command, tmp_path):
    entries = json.loads((own_data / "train.json").read_text())
    for name in ("train.json", "val.json"):
        (own_data / name).unlink()
    lines = [
        {
            "qid": qid,
            "vid": video,
            "duration": 96,
            "query": entry["sentences"][0],
            "relevant_windows": entry["timestamps"][:qid],
        }
        for qid, (video, entry) in zip((1, 2, 3), entries.items(), strict=False)
    ]
    (own_data / "train.jsonl").write_text("\n".join(map(json.dumps, lines)))
    flags = ["--train.steps", "1", "--model.dtype", "bfloat16", "--loss.info-nce", "1"]
    flags += ["--model.absolute-position", "1"]
    assert main(train_command(tmp_path / "run", *flags, root=own_data)) == 0
    assert main(["eval", "--run", str(tmp_path / "run"), "--json", str(tmp_path / "scores.json")]) == 0
    assert json.loads((tmp_path / "scores.json").read_text())["queries"] == 3
    (line,) = read_log(tmp_path / "run")
    assert line["active/soft_dtw"] == line["loss/soft_dtw"] == line["loss/bridge"] == 0  # one event a video
    assert line["loss/info_nce"] > 0


def test_a_moved_run_needs_no_training_data(own_run, lamp_features):
    stored = json.loads((own_run / "run.json").read_text())
    stored["recipe"]["data"]["root"] = "/nowhere"
    (own_run / "run.json").write_text(json.dumps(stored))
    video = tcjax.Video("new", 96, lamp_features(48, {"blue": (30, 50)}))
    (found,) = tcjax.load(own_run).ground(video, ["the blue lamp"])
    assert found.moments[0].span == pytest.approx((30, 50), abs=3)
