import numpy as np
import pytest

from tcjax.timeline import Video
from tcjax.timeline.curves import curve_moments, in_segments, span_mean


def test_segments_weigh_the_rows_that_they_share_and_may_outnumber_them():
    rows = np.array([[0.0], [3.0], [6.0]])
    np.testing.assert_allclose(in_segments(rows, 2)[:, 0], [1, 5])
    np.testing.assert_allclose(in_segments(rows, 6)[:, 0], [0, 0, 3, 3, 6, 6], atol=1e-6)


@pytest.mark.parametrize(
    ("span", "mean"), [((1, 4), 2), ((2, 4), 3), ((3, 3), 3), ((4, 4), 6), ((6, 6), 6), ((-5, 99), 3)]
)
def test_a_span_has_the_mean_of_what_it_covers(span, mean):
    assert span_mean(np.array([[0.0, 3.0, 6.0]]), Video("v", 6), *span) == pytest.approx([mean])


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0.99), (50, -80)])
def test_moments_bridge_a_dip_whatever_the_scale_and_end_with_the_video(scale, offset):
    curve = np.zeros(30)
    curve[[4, 5, 6, 8, 9, 10, 29]] = 1
    moments = list(curve_moments(scale * curve + offset, Video("v", 59, clip_seconds=2)))
    assert [moment.span for moment in moments] == [(8, 22), (58, 59)]
    assert moments[0].score == 1 > moments[1].score


def test_a_flat_curve_has_no_moment():
    assert not list(curve_moments(np.full(7, 0.1), Video("v", 7)))
