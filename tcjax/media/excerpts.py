"""Writes a stretch of a video as an mp4 with its sound. It is encoded anew, so it may start anywhere."""

import contextlib
import heapq
import tempfile
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from jaxtyping import Float

from tcjax.media.video_files import frames_at
from tcjax.media.video_index import opened, read_index
from tcjax.media.video_writer import new_mp4, write_video
from tcjax.timeline import Span

Clock = Callable[[np.ndarray], np.ndarray]

_LEAST_FPS, _MOST_FPS = 10, 60
_SAMPLE_RATE, _BLOCK = 48_000, 1024
_LEAD_SECONDS = 1.0  # a decoder of sound needs some packets to settle
_CEILING = 0.9  # of the mix, with room for the encoder's overshoot
_JITTER = _SAMPLE_RATE // 100  # of a rounded timestamp; anything more is a gap in the sound


def write_excerpt(source: Path, span: Span, path: Path, source_times: Clock = np.asarray) -> None:
    """Writes H.264 and stereo AAC, whole or not at all. Frames are upright, as a player shows the source.

    Sound tracks of one language are mixed, as a game's and a microphone's are. Other languages stay apart.

    Args:
        source_times: Rearranges the stretch. It gives the time within it that is shown at each time.
    """
    index = read_index(source)
    usual = float(np.median(np.diff(index.times))) if len(index.times) > 1 else 1
    fps = Fraction(np.clip(1 / max(usual, 1e-3), _LEAST_FPS, _MOST_FPS)).limit_denominator(1001)
    count = max(1, round(span.length * fps))
    times = source_times(span.start + (np.arange(count) + 0.5) / float(fps))
    runs = np.split(times, np.flatnonzero(np.diff(times) < 0) + 1)
    frames = (frame for run in runs for frame in frames_at(source, run))
    with opened(source) as container, contextlib.ExitStack() as stack:
        if not (languages := _languages(container)):
            write_video(path, frames, fps)
            return
        silent = Path(stack.enter_context(tempfile.TemporaryDirectory()), "picture.mp4")
        write_video(silent, frames, fps)
        start, samples, sounds = index.origin + span.start, round(count / fps * _SAMPLE_RATE), {}
        heard = (
            source_times(span.start + np.arange(0.5, samples) / _SAMPLE_RATE) - span.start
        ) * _SAMPLE_RATE
        for language, tracks in languages.items():
            mix = np.sum([_sound(stack.enter_context(opened(source)), n, start, samples) for n in tracks], 0)
            mix /= max(1, np.abs(mix).max(initial=0) / _CEILING)
            sounds[language] = mix[:, heard.astype(int).clip(0, samples - 1)]
        _add_sound(stack.enter_context(opened(silent)), sounds, path)


def _languages(container: InputContainer) -> dict[str, list[int]]:
    """The sound tracks of each language, the default one's first."""
    found: dict[str, list[int]] = {}
    for track in sorted(container.streams.audio, key=lambda own: not own.disposition & Disposition.default):
        if track.codec_context:
            found.setdefault(track.language or "und", []).append(track.index)
    return found


def _sound(container: InputContainer, track: int, start: float, count: int) -> Float[np.ndarray, "2 count"]:
    """From the timestamp `start` on, with silence wherever the track has none."""
    stream = next(stream for stream in container.streams.audio if stream.index == track)
    if start > _LEAD_SECONDS and container.format.name.partition(",")[0] in ("mov", "matroska"):
        container.seek(round((start - _LEAD_SECONDS) * av.time_base))
    samples, position, form = np.zeros((2, count), np.float32), -(1 << 62), None
    for frame in container.decode(stream):
        if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):  # as in a broadcast
            resampler = av.AudioResampler("fltp", "stereo", _SAMPLE_RATE)
        due = position if frame.time is None else round((frame.time - start) * _SAMPLE_RATE)
        if abs(due - position) > _JITTER:
            position = due
        for block in resampler.resample(frame):
            first, last = np.clip([position, position + block.samples], 0, count)
            samples[:, first:last] = block.to_ndarray()[:, first - position : last - position]
            position += block.samples
        if position >= count:
            break
    return samples


def _add_sound(
    picture: InputContainer, sounds: Mapping[str, Float[np.ndarray, "2 samples"]], path: Path
) -> None:
    with new_mp4(path) as out:
        video = out.add_stream_from_template(picture.streams.video[0])
        tracks = [out.add_stream("aac", _SAMPLE_RATE, layout="stereo") for _ in sounds]
        for audio, language in zip(tracks, sounds, strict=True):
            audio.metadata["language"] = language

        def copied() -> Iterator[av.Packet]:
            for packet in picture.demux():
                if packet.dts is not None:
                    packet.stream = video
                    yield packet

        def encoded(audio: av.AudioStream, sound: np.ndarray) -> Iterator[av.Packet]:
            for first in range(0, sound.shape[1], _BLOCK):
                block = av.AudioFrame.from_ndarray(sound[:, first : first + _BLOCK].copy(), "fltp", "stereo")
                block.sample_rate, block.pts = _SAMPLE_RATE, first
                yield from audio.encode(block)
            yield from audio.encode()

        streams = copied(), *map(encoded, tracks, sounds.values())
        for packet in heapq.merge(*streams, key=lambda p: (p.dts or 0) * (p.time_base or 0)):
            out.mux(packet)
