import json
from pathlib import Path

import numpy as np
import pytest

import tcjax
from tcjax.cli import main
from tcjax.timeline import Span, Video, iou
from tests.colours import colours, write_colours  # noqa: F401

pytestmark = pytest.mark.usefixtures("colours")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("runs/typo", "runs/typo: no such folder$"),
        ("out/lamp", "out/lamp: no such folder; beside it: 'out/lamps'$"),
        ("typo", "typo: no such folder$"),
        ("a/b/c", "a/b/c: no such folder$"),
        ("out", "out: not a run folder or a model"),
        ("out/lamps/run.json", "this is a file"),
        ("bert", "bert: its model_type is 'bert'"),
    ],
)
def test_what_is_not_a_model_is_refused_without_the_network(monkeypatch, name, message):
    monkeypatch.setattr("tcjax.pretrained.hub.model_folder", lambda *_: pytest.fail("it asked the hub"))
    for file in map(Path, ("out/lamps/run.json", "bert/config.json")):
        file.parent.mkdir(parents=True)
        file.write_text('{"model_type": "bert"}')
    with pytest.raises(tcjax.InputError, match=message):
        tcjax.load(name)


def test_a_video_may_be_a_path_or_a_file_with_moved_frames(tiny_siglip):
    model, path = tcjax.load(tiny_siglip), write_colours(Path("v.mp4"), ("red", 2), ("grey", 6))
    assert model.ground("v.mp4", ["red"])[0].moments[0].span == (0, 2)
    moved = Video("v", 8, path=path).move_event(Span(0, 2), Span(5, 7))
    assert model.ground(moved, ["red"])[0].moments[0].span == (5, 7)
    assert len(tcjax.load(tiny_siglip, clip_seconds=2).video(path).features) == 4


def test_a_run_takes_a_feature_file_of_its_own_kind_only(lamp_run, lamp_features):
    model, rows = tcjax.load(lamp_run), lamp_features(48, {"red": (10, 26)})
    np.save("good.npy", rows)
    np.save("wide.npy", np.zeros((48, 7)))
    np.savez("fast.npz", features=rows, clip_seconds=1.0)
    write_colours(Path("v.mp4"), ("red", 1))
    assert iou(model.ground("good.npy", ["the red lamp"])[0].moments[0].span, (10, 26)) > 0.7
    for file, message in {
        "wide.npy": "wide.npy: .* was trained on rows 6 wide, and these are 7",
        "fast.npz": "fast.npz: .* was trained on rows of 2 s, not of 1 s",
        "v.mp4": "do not record their encoder.* Give a feature file",
    }.items():
        with pytest.raises(tcjax.InputError, match=message):
            model.video(file)
    with pytest.raises(tcjax.InputError, match="trained on rows of 2 s, not of 1 s"):
        tcjax.load(lamp_run, clip_seconds=1)
    with pytest.raises(tcjax.InputError, match="not a Video-LLM"):
        model.resampled(4)


def test_a_run_encodes_a_video_as_it_recorded(lamp_run, tiny_siglip, other_siglip, monkeypatch):
    monkeypatch.setattr("tcjax.training.run.Run.model", lambda run: None)
    ours, theirs = (tcjax.load(folder).features.encoder for folder in (tiny_siglip, other_siglip))
    stored = json.loads((lamp_run / "run.json").read_text())
    Path("run").mkdir()
    Path("run/run.json").write_text(json.dumps(stored | {"feature_encoder": ours, "feature_width": 16}))
    video = tcjax.load("run").video(write_colours(Path("v.mp4"), ("red", 7)))
    assert (video.features.shape, video.clip_seconds) == ((4, 16), 2)
    np.savez("other.npz", features=video.features, encoder=theirs)
    with pytest.raises(tcjax.InputError, match=r"other.npz: run was trained on features from .* and these"):
        tcjax.load("run").video("other.npz")


def test_eval_runs_the_shifted_probes_on_video_files(tiny_siglip, capsys):
    Path("videos").mkdir()
    write_colours(Path("videos/a.mp4"), ("red", 3), ("grey", 9))
    Path("videos/b.mp4").write_text("not a video")
    probes = {"A": ["it is red"], "M": ["blue"], "C": {"Y": ["Is it red?"], "N": ["Is it green?"]}}
    entry = {"duration": 12, "sentences": ["red"], "timestamps": [[0, 3]], "shifted_timestamps": [[8, 11]]}
    Path("con.json").write_text(
        json.dumps(dict.fromkeys("ab", entry | {"consistency_annotations": [probes]}))
    )
    command = ["eval", "--run", str(tiny_siglip), "--annotations", "con.json", "--json", "scores.json"]

    assert main(command) == main([*command, "--videos", "videos"]) == 2
    needs, broken = capsys.readouterr().err.splitlines()
    assert needs.endswith("needs --videos or --features")
    assert "no readable file for 1 of 2 videos: 'b'; videos/b.mp4: not a video" in broken
    assert main([*command, "--videos", "videos", "--allow-missing", "--save-predictions", "saved"]) == 0
    con = json.loads(Path("scores.json").read_text())["con"]
    assert con["ground"] == 50
    assert [con[probe]["relative"] for probe in ("rephrased", "shifted", "holistic", "compositional")] == [
        100
    ] * 4
