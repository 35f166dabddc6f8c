import numpy as np
import pytest
import scipy.stats

from tcjax.evaluation import analysis

TIMES = [[0, 2], [2, 4], [4, 6], [6, 8]]


def test_rows_are_summed_within_timestamps_and_text_is_dropped():
    rows = [[[0.1, 0.2, 0.3, 0.15, 0.25], [0.5, 0.0, 0.1, 0.0, 0.4]]]
    weights = analysis.by_timestamp(rows, [-1, 0, 0, 1, -1])
    np.testing.assert_allclose(weights, [[[0.5, 0.15], [0.1, 0]]])
    np.testing.assert_allclose(analysis.cross_modal_scores(weights), [0.375])


def test_key_heads_are_ranked_across_layers():
    scores = [[0.1, 0.7], [0.9, 0.7]]
    assert analysis.key_heads(scores, 2).tolist() == [[False, True], [True, False]]
    assert analysis.key_heads(scores).all()
    with pytest.raises(ValueError, match="at least 1"):
        analysis.key_heads(scores, 0)


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ((2, 4), [0, 1, 0, 0]),
        ((3, 6.5), [0, 0.5, 1, 0.25]),
        ([(6, 20), (0, 1)], [0.5, 0, 0, 1]),
        ([(0, 3), (1, 2), (2.5, 3.5)], [1, 0.75, 0, 0]),
        ((9, 10), [0, 0, 0, 0]),
    ],
)
def test_coverage(spans, expected):
    assert analysis.coverage(TIMES, spans).tolist() == expected


def test_frames_may_be_instants():
    assert analysis.coverage([[1, 1], [3, 3], [5, 5]], (2, 5)).tolist() == [0, 1, 1]


def test_discriminability_ignores_how_much_goes_to_text():
    tokens = np.array([[0.1, 0.3, 0.1, 0.0], [0.0, 0.1, 0.1, 0.1]])
    weights = [tokens, tokens / 100, np.full((2, 4), 0.1), np.zeros((2, 4))]
    np.testing.assert_allclose(
        analysis.discriminability(weights, TIMES, (2, 5)), [0.625, 0.625, 0.375, np.nan]
    )


def test_order_discriminability_is_the_symmetric_divergence():
    first, second = np.random.default_rng(0).random((2, 5, 3, 7)) / 7
    p, q = first.sum(1), second[:, :2].sum(1)
    expected = scipy.stats.entropy(p, q, axis=1) + scipy.stats.entropy(q, p, axis=1)
    np.testing.assert_allclose(analysis.order_discriminability(first, second[:, :2]), expected)
    np.testing.assert_allclose(analysis.order_discriminability(first, first / 3), 0, atol=1e-12)
    assert analysis.order_discriminability([[1, 0]], [[0, 1]]) == pytest.approx(2 * np.log(1e9))


def test_sample_consistency():
    assert analysis.sample_consistency([0.8, 0], [[1, 0.5, 0], [1, 1, 1]]).tolist() == [0.4, 0]


def test_redirection_keeps_each_row_s_total_and_the_other_heads():
    weights = np.random.default_rng(0).random((2, 2, 3, 4)) / 4
    heads = np.array([[True, False], [False, True]])
    moved = analysis.redirect(weights, heads, 0.4, analysis.span_target(TIMES, (2, 6)))
    np.testing.assert_allclose(moved.sum(-1), weights.sum(-1))
    np.testing.assert_array_equal(moved[~heads], weights[~heads])
    before, after = (analysis.discriminability(w, TIMES, (2, 6))[heads] for w in (weights, moved))
    np.testing.assert_allclose(after, 0.6 * before + 0.4)


def test_a_span_between_timestamps_targets_the_nearest():
    assert analysis.span_target([[1, 1], [5, 5]], (3.5, 4)).tolist() == [0, 1]


def test_correlation_agrees_with_scipy():
    x, noise = np.random.default_rng(0).standard_normal((2, 400))
    found, expected = analysis.correlation(x, x / 2 + noise).r, scipy.stats.pearsonr(x, x / 2 + noise)
    assert (found.value, found.p) == pytest.approx(tuple(expected))
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()), abs=0.02)


def test_copies_within_a_video_do_not_narrow_the_interval():
    x, y = np.random.default_rng(0).standard_normal((2, 30))
    videos = [str(number) for number in range(30)]
    once, copied = analysis.correlation(x, y, videos), analysis.correlation([*x] * 20, [*y] * 20, videos * 20)
    assert copied.r.interval == pytest.approx(once.r.interval, abs=1e-3)
    assert analysis.correlation(x, y, ["one"] * 30).r.interval is None


def test_the_partial_correlation_exposes_a_common_cause():
    length, a, b = np.random.default_rng(0).standard_normal((3, 500))
    x, y = length + a, length + b
    found = analysis.correlation(x, y, given=length)
    residuals = [side - np.polyval(np.polyfit(length, side, 1), length) for side in (x, y)]
    assert found.partial.value == pytest.approx(np.corrcoef(residuals)[0, 1])
    assert found.partial.interval[0] < 0 < found.partial.interval[1] < 0.3 < found.r.interval[0]
    assert analysis.correlation(x, y, given=x).partial is None


def test_a_correlation_that_is_undefined():
    assert analysis.correlation([1, 2], [1, 2]).r is None
    assert analysis.correlation([1, 2, 3], [0.3, 0.1 + 0.2, 0.3]).r is None
    with pytest.raises(ValueError, match="finite"):
        analysis.correlation([1, 2, np.nan], [1, 2, 3])
