import shutil
import wave
from fractions import Fraction

import av
import numpy as np
import pytest

from tcjax.errors import InputError
from tcjax.io.fields import VIDEO_SUFFIXES, video_id
from tcjax.media.listing import list_videos
from tcjax.media.video_files import frames_at, frames_every, probe, read_frames
from tcjax.media.video_writer import write_video


def numbered(number):
    """A frame that shows its number in eight stripes, which survive compression."""
    bits = (number >> np.arange(8)) & 1
    return np.broadcast_to((255 * bits.repeat(8)).astype(np.uint8)[None, :, None], (32, 64, 3)).copy()


def numbers(frames):
    return [int((frame[16, 4::8, 0] > 127) @ (1 << np.arange(8))) for frame in frames]


def encode(path, times, *, frames=None, codec="libx264", rate=10, sound=0, prepare=None, **container_options):
    """A video whose frames appear at `times`, with B-frames, and with `sound` seconds of audio from 0."""
    tick = Fraction(1, rate) if path.suffix == ".avi" or codec == "mpeg2video" else Fraction(1, 30_000)
    options = {"g": "10", "bf": "0" if codec == "wmv2" else "2"}
    options |= {"x265-params": "log-level=none"} if codec == "libx265" else {}
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate, options=options, time_base=tick)
        stream.codec_context.width, stream.codec_context.height = 64, 32
        if prepare:
            prepare(stream)
        if sound:
            add_sound(container, sound)
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(numbered(number) if frames is None else frames[number])
            frame.pts, frame.time_base = round(time / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_a_title_that_is_not_utf8_does_not_matter(tmp_path):
    path = encode(tmp_path / "a.mkv", [0, 0.1], prepare=lambda stream: stream.metadata.update(title="cafe!"))
    assert b"cafe!" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe!", "café!".encode("latin-1")))
    assert numbers(frames_at(path, [0, 0.1])) == [0, 1]


def add_sound(container, seconds):
    stream = container.add_stream("aac", 8000, layout="mono")
    silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds), np.float32), "fltp", "mono")
    silence.sample_rate, silence.pts = 8000, 0
    container.mux([*stream.encode(silence), *stream.encode()])


@pytest.mark.parametrize(
    ("name", "codec"),
    [(f"a.{suffix}", "libx264") for suffix in ("mp4", "mkv", "avi", "ts", "flv")]
    + [("a.webm", "libvpx"), ("b.avi", "mpeg4"), ("a.mpg", "mpeg2video")]
    + [("a.wmv", "wmv2"), ("a.mov", "libx265"), ("b.mkv", "libx265")],
)
def test_each_format_gives_the_frame_on_show(tmp_path, name, codec):
    path = encode(tmp_path / name, np.arange(200) / 25, codec=codec, rate=25)
    info = probe(path)
    assert (info.duration, info.width, info.height, info.fps) == pytest.approx((8, 64, 32, 25))
    times = [-1, 0, 0.039, 0.04, 0.04, 0.13, 3.19, 3.2, 7.5, 7.99, 100]  # with gaps that are jumped
    assert numbers(frames_at(path, times)) == [0, 0, 0, 1, 1, 3, 79, 80, 187, 199, 199]


@pytest.mark.parametrize(
    ("name", "options"),
    [("fragments.mp4", {"movflags": "frag_keyframe+empty_moov"}), ("without a duration.mkv", {"live": "1"})],
)
def test_recordings_that_were_written_as_a_stream(tmp_path, name, options):
    path = encode(tmp_path / name, np.arange(60) / 10, **options)
    assert probe(path).duration == 6
    assert numbers(frames_at(path, [0.05, 5.55])) == [0, 55]


def test_a_cut_between_keyframes_starts_where_its_edit_list_says(tmp_path):
    path = encode(tmp_path / "a.mp4", np.arange(-4, 56) / 10)
    assert probe(path).duration == 5.6
    assert numbers(frames_at(path, [0, 4.55])) == [4, 49]


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_a_broadcast_that_was_joined_between_keyframes(tmp_path, codec):
    path = encode(tmp_path / "a.ts", np.arange(60) / 25, codec=codec, rate=25)
    with av.open(str(path)) as container:
        fifth = [packet.pos for packet in container.demux()][4]
    path.write_bytes(path.read_bytes()[fifth:])
    assert numbers(frames_at(path, [probe(path).duration - 1.02])) == [34]


def test_ntsc_time_does_not_drift(tmp_path):
    path = tmp_path / "ntsc.mp4"
    write_video(path, (numbered(number % 256) for number in range(1500)), 30_000 / 1001)
    assert probe(path).duration == pytest.approx(50.05)
    assert numbers(frames_at(path, [50])) == [1498 % 256]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize("first", [0, 7])
def test_variable_rate_and_a_late_first_timestamp(tmp_path, suffix, first):
    times = np.concatenate([np.arange(20) / 20, 1 + np.arange(4), 5 + np.arange(20) / 10])
    path = encode(tmp_path / f"a{suffix}", first + times)
    assert probe(path).duration == pytest.approx(7, abs=0.11)
    assert numbers(frames_every(path, 1)) == [10, 20, 21, 22, 23, 29, 39]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_the_clock_starts_with_the_sound_if_that_comes_first(tmp_path, name):
    path = encode(tmp_path / name, 2 + np.arange(10) / 10, sound=5)
    assert probe(path).duration == pytest.approx(5, abs=0.13)  # Matroska keeps the codec's lead-in
    assert numbers(frames_at(path, [1, 2.55])) in ([0, 5], [0, 4])


@pytest.mark.parametrize(("count", "expected"), [(1, [0]), (4, [2]), (31, [2, 7, 12, 17, 22, 27, 30])])
def test_short_videos_and_a_last_partial_clip(tmp_path, count, expected):
    write_video(tmp_path / "a.mp4", map(numbered, range(count)), 10)
    assert probe(tmp_path / "a.mp4").duration == count / 10
    assert numbers(frames_every(tmp_path / "a.mp4", 0.5)) == expected


def test_times_in_any_order(tmp_path):
    path = encode(tmp_path / "a.mp4", np.arange(10) / 10)
    assert numbers(read_frames(path, [0.75, 0.15, 0.75, 0])) == [7, 1, 7, 0]
    with pytest.raises(ValueError, match="times must ascend"):
        list(frames_at(path, [0.5, 0.1]))


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_stand_upright(tmp_path, turns, mirror):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16] = 255
    path = encode(
        tmp_path / "a.mp4", [0], frames=[stored], prepare=lambda s: s.set_display_rotation(90 * turns, mirror)
    )
    expected = np.rot90(stored, turns)[:, :: -1 if mirror else 1]
    np.testing.assert_array_equal(read_frames(path, [0])[0] > 127, expected > 127)
    assert (probe(path).height, probe(path).width) == expected.shape[:2]


def test_wide_pixels_are_made_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert read_frames(encode(tmp_path / "a.mp4", [0], prepare=widen), [0]).shape == (1, 32, 96, 3)


def test_colours_survive_and_odd_sizes_are_padded(tmp_path):
    write_video(tmp_path / "a.mp4", [np.full((15, 17, 3), (200, 40, 90), np.uint8)], 1)
    np.testing.assert_allclose(
        read_frames(tmp_path / "a.mp4", [0])[0], np.full((16, 18, 3), (200, 40, 90)), atol=4
    )


def test_the_stated_colour_matrix_is_used(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 1, width=16, height=16)
        stream.codec_context.colorspace = 1  # BT.709, in which pure green is (173, 42, 26)
        planes = np.repeat(np.uint8([173, 42, 26]), [256, 64, 64]).reshape(24, 16)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")), *stream.encode()])
    np.testing.assert_allclose(read_frames(tmp_path / "a.mp4", [0])[0, 8, 8], (0, 255, 0), atol=4)


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "a.mp4").write_text("earlier")
    with pytest.raises(ValueError, match="expected uint8"):
        write_video(tmp_path / "a.mp4", [numbered(0), numbered(1)[:8]], 1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("name", ["crème brûlée 1.mp4", "12:30 take.mp4", "pipe:0", "100%d.mp4", "-a"])
def test_a_name_is_only_ever_a_file_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_video(name, [numbered(5)], 1)
    assert numbers(frames_at(name, [0])) == [5]


def test_files_that_are_not_videos(tmp_path):
    encode(tmp_path / "real.ts", [0, 0.1])
    contents = {
        "notes.txt": "Some words.\n" * 500,
        "page.mp4": "<html>Not found</html>",
        "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n",
        "joined.mp4": "ffconcat version 1.0\nfile real.ts\n",
    }
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
        with pytest.raises(InputError, match=f"{name}: not a video file"):
            probe(tmp_path / name)
    (tmp_path / "empty.mp4").touch()
    for name, cause in (("empty.mp4", "is empty"), ("absent.mp4", "No such file"), (".", "found a folder")):
        with pytest.raises(InputError, match=cause):
            probe(tmp_path / name)


def test_audio_is_called_audio_even_with_cover_art(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        cover = container.add_stream("png", width=64, height=32, pix_fmt="rgb24")
        cover.disposition = av.stream.Disposition.attached_pic.value
        add_sound(container, 1)
        container.mux([*cover.encode(av.VideoFrame.from_ndarray(numbered(1))), *cover.encode()])
    with av.open(str(tmp_path / "a.mp4")) as container:
        assert container.streams.video
    for name in ("a.wav", "a.mp4"):
        with pytest.raises(InputError, match=f"{name}: the file holds only audio"):
            probe(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("a.mp4", "a.mkv", "a.avi")),
        ("a.mp4", {"movflags": "faststart"}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.mxf", {"codec": "mpeg2video", "rate": 25}),
    ],
)
def test_a_truncated_file_is_refused_before_decoding(tmp_path, name, options):
    noise = np.random.default_rng(0).integers(0, 256, (60, 32, 64, 3), np.uint8)
    path = encode(tmp_path / name, np.arange(60) / (rate := options.get("rate", 10)), frames=noise, **options)
    assert probe(path).duration == pytest.approx(60 / rate)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=f"{name}: the video is cut short"):
        probe(path)


def test_damage_in_the_middle_is_reported_with_its_time(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (60, 32, 64, 3), np.uint8)
    path = encode(tmp_path / "a.mp4", np.arange(60) / 10, frames=noise)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) * 3 // 4] = bytes(len(data) * 3 // 4 - len(data) // 2)
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"cannot be decoded past [23]\.\d s"):
        list(frames_every(path, 0.5))


def test_recordings_joined_byte_by_byte_are_refused(tmp_path):
    path = encode(tmp_path / "a.ts", np.arange(50) / 10)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(InputError, match="timestamps start again"):
        probe(path)


def test_a_folder_is_listed_by_id(tmp_path):
    with pytest.raises(InputError, match="no videos here"):
        list_videos(tmp_path)
    (tmp_path / "day 2").mkdir()
    (tmp_path / "day 2" / "loop").symlink_to(tmp_path)
    for name in ("b.MP4", "day 2/cafe\u0301.v2.mkv", "._b.mp4", "notes.txt"):
        (tmp_path / name).touch()
    assert list_videos(tmp_path) == {"b": tmp_path / "b.MP4", "café.v2": tmp_path / "day 2/cafe\u0301.v2.mkv"}
    shutil.copy(tmp_path / "b.MP4", tmp_path / "day 2" / "b.webm")
    with pytest.raises(InputError, match=r"b\.MP4, .*b\.webm: these share the id 'b'"):
        list_videos(tmp_path)


def test_annotations_may_name_any_listed_file_with_its_suffix(tmp_path):
    names = [f"take {number}{suffix.upper()}" for number, suffix in enumerate(VIDEO_SUFFIXES)]
    for name in names:
        (tmp_path / name).touch()
    assert list_videos(tmp_path) == {video_id(name): tmp_path / name for name in names}
