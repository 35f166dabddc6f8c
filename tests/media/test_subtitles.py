import re

import pytest

from tcjax.media.subtitles import find_cues
from tests.media.sources import write_source


def test_a_file_beside_the_video_comes_before_its_track(tmp_path):
    def subtitles(name, text):
        (tmp_path / name).write_text(f"1\n00:00:01,000 --> 00:00:02,500\n{text}\n")
        return tmp_path / name

    assert find_cues(write_source(tmp_path / "bare.mkv"))[0] == []
    video = write_source(tmp_path / "a.b.mkv", subtitles("other.srt", "<i>in the</i>\ntrack"))
    [(start, end, text)], _ = find_cues(video)
    assert (start, end, text) == (pytest.approx(1, abs=0.05), pytest.approx(2.5, abs=0.05), "in the track")
    for name in ("a.b.mkv.es-419.vtt", "a.b.de.srt", "a.b.en.sdh.srt", "a.b.English.srt", "a.b.SRT"):
        subtitles(name, name)
        assert find_cues(video) == ([(1, 2.5, name)], tmp_path / name)


def test_what_is_not_this_videos_speech_is_not_read(tmp_path):
    video = write_source(tmp_path / "trip.mkv")
    (tmp_path / "trip.nyc.mkv").touch()
    (tmp_path / "trip.nyc.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nAnother video")
    log = "FrameCnt: 1 2023-05-01 [iso: 100] [shutter: 1/640.0] [latitude: 47.1]"
    (tmp_path / "trip.en.srt").write_text(
        "".join(f"00:00:0{n},000 --> 00:00:0{n},033\n{log}\n\n" for n in range(3))
    )
    assert find_cues(video) == ([], video)


@pytest.mark.parametrize(
    "fault", [b"00:00:09,000 --> 00:00:08,000\nBack", b"00:00:09,000 --> 00:00:10,000\n\x81"]
)
def test_one_bad_cue_costs_no_other(tmp_path, fault, caplog):
    (tmp_path / "a.srt").write_bytes(
        b"\n\n".join([fault, *["00:00:01,000 --> 00:00:02,000\ncafé".encode()] * 20])
    )
    assert [cue.text for cue in find_cues(tmp_path / "a.mp4")[0]].count("café") == 20
    assert re.search("a.srt: line [12]: .*: 1", caplog.text)
