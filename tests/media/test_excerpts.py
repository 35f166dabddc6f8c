from fractions import Fraction

import av
import numpy as np
import pytest

from tcjax.media.excerpts import write_excerpt
from tcjax.media.video_files import probe, read_frames
from tcjax.timeline import Span
from tests.media.sources import RATE, write_source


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


def test_sound_that_changes_its_layout_midway_is_kept(tmp_path):
    with av.open(str(tmp_path / "a.ts"), "w") as out:
        video, sound = (
            out.add_stream("libx264", 10, width=32, height=32),
            out.add_stream("ac3", 48_000, bit_rate=192_000),
        )
        for _ in range(40):
            out.mux(video.encode(av.VideoFrame(32, 32)))
        out.mux(video.encode())
        for start, layout, hertz in ((0, "stereo", 400), (2 * 48_000, "5.1(side)", 800)):
            encoder = av.CodecContext.create("ac3", "w")
            encoder.bit_rate, encoder.time_base = 384_000, Fraction(1, 48_000)
            encoder.sample_rate, encoder.layout, encoder.format = 48_000, layout, "fltp"
            tone = 0.3 * np.sin(2 * np.pi * hertz * np.arange(2 * 48_000) / 48_000, dtype=np.float32)
            frame = av.AudioFrame.from_ndarray(np.tile(tone, (encoder.layout.nb_channels, 1)), "fltp", layout)
            frame.sample_rate, frame.pts = 48_000, start
            for packet in (*encoder.encode(frame), *encoder.encode()):
                packet.stream = sound
                out.mux(packet)
    write_excerpt(tmp_path / "a.ts", Span(1, 3), tmp_path / "b.mp4")
    with av.open(str(tmp_path / "b.mp4")) as clip:
        heard = np.hstack([frame.to_ndarray()[0] for frame in clip.decode(audio=0)])
    assert [np.abs(np.fft.rfft(heard[at : at + 12000])).argmax() * 4 for at in (12000, 66000)] == [400, 800]
