import re

import av
import numpy as np
import pytest

from tcjax.media.excerpts import write_excerpt
from tcjax.media.subtitles import find_cues
from tcjax.media.timed_text import Cue, chapters, read_cues
from tcjax.media.video_files import probe, read_frames
from tcjax.timeline import Span

RATE = 8000


def write_source(path, subtitles=None):
    """Each second is brighter than the last, and its tone is 200 Hz higher."""
    with av.open(str(path), "w") as out:
        video, audio = (
            out.add_stream("libx264", 10, width=32, height=32),
            out.add_stream("mp2", 16000, layout="mono"),
        )
        if subtitles:
            text = av.open(str(subtitles))
            track = out.add_stream_from_template(text.streams.subtitles[0])
        for second in range(5):
            for _ in range(10):
                out.mux(video.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), 50 * second, np.uint8))))
            tone = np.sin(2 * np.pi * 200 * (second + 1) * np.arange(RATE) / RATE)
            sound = av.AudioFrame.from_ndarray(tone[None].astype(np.float32) / 2, "flt", "mono")
            sound.sample_rate, sound.pts = RATE, second * RATE
            out.mux(audio.encode(sound))
        out.mux([*video.encode(), *audio.encode()])
        for packet in text.demux() if subtitles else ():
            if packet.size:
                packet.stream = track
                out.mux(packet)
    return path


@pytest.mark.parametrize("suffix", [".mkv", ".ts"])
def test_an_excerpt_has_the_picture_and_the_sound_of_its_span(tmp_path, suffix):
    write_excerpt(
        write_source(tmp_path / f"source{suffix}"), Span(2.5, 3.5), path := tmp_path / "new/part.mp4"
    )
    assert probe(path).duration == pytest.approx(1, abs=0.05)
    np.testing.assert_allclose(read_frames(path, [0.3, 0.7]).mean((1, 2, 3)), [100, 150], atol=4)
    with av.open(str(path)) as excerpt:
        sound = np.hstack([frame.to_ndarray()[0] for frame in excerpt.decode(audio=0)])
    tones = [np.abs(np.fft.rfft(sound[first : first + 12000])).argmax() * 4 for first in (4800, 31200)]
    assert tones == [600, 800]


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


def test_a_note_is_no_cue_and_chapters_of_one_second_are_one(tmp_path):
    (tmp_path / "a.vtt").write_text("WEBVTT\n\nNOTE\n10:30 -> lunch\n\n00:01.000 --> 00:02.000\nHello")
    assert read_cues(tmp_path / "a.vtt") == [(1, 2, "Hello")]
    assert chapters([Cue(0.1, 0.5, "Mix"), Cue(0.5, 2, "Pour")]) == "0:00 Mix; Pour\n"


def write_tones(path, layout, tracks, seconds=2):
    """One frame, with a track at full scale for each (hertz, language)."""
    with av.open(str(path), "w") as out:
        video = out.add_stream("libx264", 10, width=32, height=32)
        sounds = [out.add_stream("flac", RATE, layout=layout) for _ in tracks]
        for sound, (_, language) in zip(sounds, tracks, strict=True):
            sound.metadata["language"] = language
        out.mux([*video.encode(av.VideoFrame(32, 32)), *video.encode()])
        for sound, (hertz, _) in zip(sounds, tracks, strict=True):
            tone = np.sin(2 * np.pi * hertz * np.arange(seconds * RATE) / RATE).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(np.tile(tone, (sound.layout.nb_channels, 1)), "fltp", layout)
            frame.sample_rate, frame.pts = RATE, 0
            out.mux([*sound.encode(frame), *sound.encode()])
    return path


def test_a_clip_keeps_every_track_unclipped_and_a_still_picture_lasts_as_long_as_its_sound(tmp_path):
    source = write_tones(tmp_path / "a.mkv", "5.1", [(300, "eng"), (500, "eng"), (700, "fra")])
    assert probe(source).duration == pytest.approx(2, abs=0.05)
    write_excerpt(source, Span(0.5, 1.5), tmp_path / "b.mp4")
    for track, tones in enumerate([[300, 500], [700]]):
        with av.open(str(tmp_path / "b.mp4")) as clip:
            sound = np.hstack([frame.to_ndarray()[0] for frame in clip.decode(audio=track)])[12000:36000]
        spectrum = np.abs(np.fft.rfft(sound))
        assert (2 * np.flatnonzero(spectrum > spectrum.max() / 2)).tolist() == tones
        assert 0.5 < np.abs(sound).max() < 1


def write_tagged(path, planes, options):
    with av.open(str(path), "w") as out:
        video = out.add_stream(
            "libx264", 10, width=32, height=32, pix_fmt="yuv444p", options={"crf": "2", **options}
        )
        frame = av.VideoFrame.from_ndarray(np.broadcast_to(planes, (3, 32, 32)).astype(np.uint8), "yuv444p")
        out.mux([*video.encode(frame), *video.encode()])
    return path


@pytest.mark.parametrize(
    ("tags", "planes"),
    [
        ("colorprim=bt2020:transfer=arib-std-b67:colormatrix=bt2020nc", (91, 104, 176)),
        ("colormatrix=YCgCo", (83, 86, 211)),
    ],
)
def test_colours_are_those_that_a_player_shows(tmp_path, tags, planes):
    source = write_tagged(tmp_path / "a.mp4", np.reshape(planes, (3, 1, 1)), {"x264-params": tags})
    np.testing.assert_allclose(read_frames(source, [0])[0, 16, 16], (220, 30, 30), atol=20)


def test_an_interlaced_picture_is_not_combed(tmp_path):
    planes = np.full((3, 32, 1), 128)
    planes[0, ::2] = 235
    source = write_tagged(tmp_path / "a.mp4", planes, {"x264-params": "tff=1", "flags": "+ildct+ilme"})
    assert np.ptp(read_frames(source, [0])) < 10
