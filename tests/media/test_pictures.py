import av
import numpy as np
import pytest

from tcjax.media.video_files import read_frames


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
