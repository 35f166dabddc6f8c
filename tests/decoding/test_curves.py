import numpy as np
import pytest

from tcjax.decoding.curves import curve_moments
from tcjax.timeline import Video


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0.99), (50, -80)])
def test_moments_bridge_a_dip_whatever_the_scale_and_end_with_the_video(scale, offset):
    curve = np.zeros(30)
    curve[[4, 5, 6, 8, 9, 10, 29]] = 1
    moments = list(curve_moments(scale * curve + offset, Video("v", 59, clip_seconds=2)))
    assert [moment.span for moment in moments] == [(8, 22), (58, 59)]
    assert moments[0].score == 1 > moments[1].score


def test_a_flat_curve_has_no_moment():
    assert not list(curve_moments(np.full(7, 0.1), Video("v", 7)))
