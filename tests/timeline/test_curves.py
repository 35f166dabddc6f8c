import numpy as np
import pytest

from tcjax.timeline import Video
from tcjax.timeline.curves import in_segments, span_mean


def test_segments_weigh_the_rows_that_they_share_and_may_outnumber_them():
    rows = np.array([[0.0], [3.0], [6.0]])
    np.testing.assert_allclose(in_segments(rows, 2)[:, 0], [1, 5])
    np.testing.assert_allclose(in_segments(rows, 6)[:, 0], [0, 0, 3, 3, 6, 6], atol=1e-6)


@pytest.mark.parametrize(
    ("span", "mean"), [((1, 4), 2), ((2, 4), 3), ((3, 3), 3), ((4, 4), 6), ((6, 6), 6), ((-5, 99), 3)]
)
def test_a_span_has_the_mean_of_what_it_covers(span, mean):
    assert span_mean(np.array([[0.0, 3.0, 6.0]]), Video("v", 6), *span) == pytest.approx([mean])
