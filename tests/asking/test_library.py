import errno
import os
from pathlib import Path

import numpy as np
import pytest

import tcjax
from tcjax.asking import library, vector_index
from tcjax.asking.vector_index import Entry, VectorIndex
from tcjax.data.features.files import Track, write_track
from tcjax.pretrained.siglip_encoder import SiglipEncoder
from tcjax.pretrained.video_features import video_features
from tests.colours import colour_rows, colours, write_colours  # noqa: F401


def test_the_scan_finds_each_videos_best_row_after_reopening(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_index, "_RESCORED_ROWS", 100)
    monkeypatch.setattr(vector_index, "_CHUNK_ROWS", 128)
    rng, index = np.random.default_rng(0), VectorIndex(tmp_path / "index")
    videos = {str(n): rng.normal(size=100) + rng.normal(size=(rng.integers(1, 60), 100)) for n in range(40)}
    for name, rows in {"gone": np.ones((3, 100)), **videos}.items():
        index.add(name, Entry("", 1, 1), {"space": rows})
    index.remove("gone")
    query = rng.normal(size=100)
    exact, found = (
        {name: (rows @ query).max() for name, rows in videos.items()},
        VectorIndex(tmp_path / "index").scan("space", query),
    )
    assert found.keys() == exact.keys()
    best = sorted(exact, key=exact.get)[-8:]
    np.testing.assert_allclose([found[name] for name in best], [exact[name] for name in best], atol=0.3)


def test_a_search_reads_few_videos_and_follows_the_folder(colours, monkeypatch):  # noqa: F811
    def write(name, colour):
        write_track(
            Path(f"all/{name}.safetensors"), Track("", colour_rows(("grey", 9), (colour, 4)), None, 0.5)
        )

    def hits(sentence):
        read.clear()
        return [
            match.path.stem
            for match in library.Library(Path("all"), model).search([sentence], 2)
            if match.present
        ]

    for number in range(30):
        write(number, "blue" if number == 17 else "green")
    read, video, model = [], library.Library.video, tcjax.load(colours)
    monkeypatch.setattr(library, "_READ_SECONDS", 0)
    monkeypatch.setattr(library.Library, "video", lambda self, path: read.append(path) or video(self, path))
    assert (hits("blue"), hits("red"), hits("blue after grey"), len(read)) == (["17"], [], ["17"], 7)
    write(25, "red")
    write("new", "blue")
    Path("all/17.safetensors").unlink()
    assert (hits("blue"), len(read), hits("red")) == (["new"], 9, ["25"])
    [index] = Path(".cache/libraries").iterdir()
    index.write_text("damaged")
    assert hits("red") == ["25"]
    assert (hits("red"), len(read)) == (["25"], 7)  # it was made anew, once


def test_a_word_that_is_said_once_is_found_among_many_videos(colours, monkeypatch):  # noqa: F811
    Path("all/#recycle").mkdir(parents=True)
    for name in [*map(str, range(12)), "#recycle/old"]:
        write_colours(Path(f"all/{name}.mp4"), ("grey", 2), fps=1)
        said = "a quokka" if name in ("9", "#recycle/old") else "a dog"
        Path(f"all/{name}.srt").write_text(f"1\n00:00:00,000 --> 00:00:01,000\nThere is {said}")
    write_track(Path("all/features.safetensors"), Track("", colour_rows(("red", 4)), None, 0.5))
    monkeypatch.setattr(library, "_READ_SECONDS", 0)
    searched = library.Library(Path("all"), tcjax.load(colours))
    for sentence, found in {"quokka": "9", "red": "features"}.items():
        assert [match.path.stem for match in searched.search([sentence], 2) if match.present] == [found]


@pytest.mark.parametrize("seconds", [2.5, 60])
def test_sparse_rows_keep_the_cuts_and_skip_still_frames(colours, monkeypatch, seconds):  # noqa: F811
    stretches, encoded = (("red", 3.5), ("blue", seconds), ("green", 3)), []
    embed = SiglipEncoder(colours).image_stream()
    monkeypatch.setattr(
        SiglipEncoder, "image_stream", lambda *_: lambda frames: embed(encoded.append(f) or f for f in frames)
    )
    video = video_features(write_colours(Path("v.mp4"), *stretches, fps=2), SiglipEncoder(colours), stride=4)
    np.testing.assert_array_equal(video.features, colour_rows(*stretches))
    assert len(encoded) == 3


def test_a_locked_folder_costs_only_itself_and_a_full_disk_is_one_message(colours, monkeypatch, caplog):  # noqa: F811
    for name in ("all/a", "all/locked/b"):
        write_track(Path(f"{name}.safetensors"), Track("", colour_rows(("red", 4)), None, 0.5))

    def refusing(path, scandir=os.scandir):
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    searched = library.Library(Path("all"), tcjax.load(colours))
    assert [match.path.stem for match in searched.search(["red"], 5)] == ["a"]
    assert "locked: Permission denied; this folder is left out" in caplog.text

    searched._index._database.execute("PRAGMA max_page_count = 1")  # SQLite's own way to fill a disk
    noise = np.random.default_rng(0).normal(size=(4000, 16)).astype(np.float32)
    write_track(Path("all/c.safetensors"), Track("", noise, None, 0.5))
    with pytest.raises(tcjax.InputError, match="the index cannot be written: database or disk is full"):
        searched.refresh()
