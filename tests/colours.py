"""Videos of plain colours, and a SigLIP whose towers are replaced by ones that know those colours' names."""

import numpy as np
import pytest

from tcjax.media.video_writer import write_video
from tcjax.pretrained.siglip_encoder import SiglipEncoder

COLOURS = {
    "red": (220, 20, 20),
    "green": (20, 220, 20),
    "blue": (20, 20, 220),
    "yellow": (220, 220, 20),
    "grey": (120, 120, 120),
}
_AXES = np.eye(16, dtype=np.float32)


def write_colours(path, *stretches, fps=4):
    """A video of (colour, seconds) stretches."""
    shades = [COLOURS[colour] for colour, seconds in stretches for _ in range(round(seconds * fps))]
    write_video(path, (np.full((36, 64, 3), shade, np.uint8) for shade in shades), fps)
    return path


def colour_rows(*stretches):
    """The features of such a video, at two rows a second."""
    places = [list(COLOURS).index(colour) for colour, seconds in stretches for _ in range(round(2 * seconds))]
    return _AXES[places]


def _teach_colours(monkeypatch):
    """Cosines are on SigLIP's scale: 0.13 for a sentence that names the colour, and otherwise -0.03."""

    def image_stream(self, quick=False):
        def embed(frames):
            for frame in frames:
                yield _AXES[[np.abs(np.array([*COLOURS.values()]) - frame.mean((0, 1))).sum(1).argmin()]]

        return embed

    def encode_texts(self, sentences):
        vectors = np.zeros((len(sentences), 16), np.float32)
        for vector, sentence in zip(vectors, sentences, strict=True):
            vector[: len(COLOURS)] = [0.13 if colour in sentence else -0.03 for colour in COLOURS]
            vector[-1] = np.sqrt(1 - vector @ vector)
        return vectors

    monkeypatch.setattr(SiglipEncoder, "image_stream", image_stream)
    monkeypatch.setattr(SiglipEncoder, "encode_texts", encode_texts)


@pytest.fixture
def colours(tiny_siglip, tmp_path, monkeypatch):
    """The folder of a SigLIP that knows the colours. Works in `tmp_path`, with a cache of its own."""
    monkeypatch.setenv("TCJAX_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr("tcjax.cli.model_options.use_compilation_cache_if_needed", lambda: None)
    monkeypatch.setattr("tcjax.models.zero_shot.speech.sentence_encoder", lambda: None)
    monkeypatch.chdir(tmp_path)
    _teach_colours(monkeypatch)
    return str(tiny_siglip)
