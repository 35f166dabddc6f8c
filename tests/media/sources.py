"""Small video files with sound and subtitles."""

import av
import numpy as np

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
