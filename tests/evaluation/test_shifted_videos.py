"""What a user's own model is shown for S-Ground."""

import json
from pathlib import Path

import numpy as np
import pytest

from tcjax import InputError, Video
from tcjax.cli import main
from tcjax.data.annotations import read_annotations
from tcjax.evaluation import evaluate
from tcjax.evaluation.analysis import analyze
from tcjax.media.video_files import read_frames
from tcjax.timeline import Attention, Grounding, Moment
from tests.colours import write_colours

CON = {"duration": 12, "sentences": ["red"], "timestamps": [[0, 4]], "shifted_timestamps": [[7, 11]]}
CENTRES = np.arange(0.5, 12)


@pytest.fixture
def con(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_colours(Path("videos/a.mp4"), ("red", 4), ("grey", 8))
    Path("con.json").write_text(json.dumps({"a": CON}))
    return read_annotations("con.json")


def is_red(frames):
    return frames[:, 0, 0, 0] > 200


def test_frames_show_the_shift_and_no_file_is_written_for_them(con, monkeypatch):
    def answer(video, prompt):
        frames, times = video.frames(12, size=16)
        assert (frames.shape, video.swap) == ((12, 9, 16, 3), None)
        return f"{times[is_red(frames)][0] - 0.5} to {times[is_red(frames)][-1] + 0.5} seconds"

    monkeypatch.setattr("tcjax.media.excerpts.write_excerpt", lambda *_: pytest.fail("it wrote a file"))
    assert evaluate(answer, con, videos="videos")["con"]["details"]["shifted"]["miou"] == 100
    with pytest.raises(InputError, match="video 'a' has no file to take frames from"):
        Video("a", 12).frames(1)


def test_analyze_shows_the_shifted_file_and_needs_only_the_methods_it_uses(con):
    paths = set()

    class Opener:
        def attend(self, video, sentences):
            paths.add(video.path)
            red = is_red(read_frames(video.path, CENTRES)) / 4
            return [Attention(red[None, None, None], CENTRES[:, None] + [-0.5, 0.5]) for _ in sentences]

        def ground(self, video, sentences):
            red = np.flatnonzero(self.attend(video, sentences)[0].weights)
            return [Grounding([Moment(red[0], red[-1] + 1)])]

    [sample] = analyze(Opener(), con, videos="videos", alphas=(), order=False)["samples"]
    assert (sample["shifted"], sample["shifted_discriminability"]) == (1, 1)
    assert [path for path in paths if path.exists()] == [Path("videos/a.mp4")]
    with pytest.raises(InputError, match="lacks ground_redirected; --no-intervention leaves out"):
        analyze(Opener(), con, videos="videos", order=False)


def test_exported_questions_come_with_their_videos(con):
    def exported(flags=""):
        command = "eval --annotations con.json --export-questions q.jsonl --videos videos --export-videos out"
        assert main(f"{command} {flags}".split()) == 0
        return json.loads(Path("q.jsonl").read_text())

    Path("a.jsonl").write_text(json.dumps((first := exported()) | {"answer": "0 - 4"}))
    second = exported("--answers a.jsonl")
    assert (Path(first["path"]), Path(second["path"]).parent) == (Path("videos/a.mp4"), Path("out"))
    assert np.flatnonzero(is_red(read_frames(second["path"], CENTRES))).tolist() == [7, 8, 9, 10]
