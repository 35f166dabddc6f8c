import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcjax.timeline import iou

spans = st.tuples(st.floats(0, 1e4), st.floats(0, 1e4))


@pytest.mark.parametrize(
    ("other", "expected"),
    [((0, 10), 1), ((5, 15), 1 / 3), ((0, 5), 0.5), ((10, 20), 0), ((8, 2), 0), ((3, 3), 0)],
)
def test_known_values_are_exact(other, expected):
    assert iou((0, 10), other) == expected


@given(spans, spans)
def test_is_symmetric_and_within_0_and_1(a, b):
    assert 0 <= iou(a, b) == iou(b, a) <= 1


def test_broadcasts():
    both = np.array([[0, 4], [2, 4]])
    assert iou(both[:, None], both).tolist() == [[1, 0.5], [0.5, 1]]
