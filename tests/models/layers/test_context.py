import jax
import numpy as np

from tcjax.models.layers.context import Context, activity

SCENES = np.repeat([0, 1, 2], 10)
FEATURES = (np.eye(8)[SCENES] + np.random.default_rng(0).normal(0, 0.05, (30, 8))).astype(np.float32)
RELEVANCE = 5 * np.isin(np.arange(30), (12, 13)).astype(np.float32)[None]


@jax.jit
def cues(features, mask, relevance):
    context = Context.of(features, mask)
    return context, context.curves(relevance)[0]


def test_a_few_relevant_clips_point_to_their_whole_scene():
    context, curves = cues(FEATURES, np.ones(30, bool), RELEVANCE)
    for curve in curves.T[1:5]:
        assert curve[SCENES == 1].min() > curve[SCENES != 1].max()
    assert np.flatnonzero(context.scenes[:, 0] < 0).tolist() == [10, 20]


def test_padding_changes_no_cue():
    padded = (np.pad(FEATURES, [(0, 9), (0, 0)], constant_values=7), np.arange(39) < 30)
    _, curves = cues(*padded, np.pad(RELEVANCE, [(0, 0), (0, 9)], constant_values=7))
    np.testing.assert_allclose(curves[:30], cues(FEATURES, np.ones(30, bool), RELEVANCE)[1], atol=1e-4)


def test_activity_marks_cuts_and_blank_clips_whatever_the_padding():
    features = FEATURES * (np.arange(30) < 27)[:, None]
    into, out_of, _, blank = (plain := activity(features, np.ones(30, bool))).T
    assert np.flatnonzero(into > 0).tolist() == [10, 20, 27]
    assert np.flatnonzero(out_of > 0).tolist() == [9, 19, 26]
    assert np.flatnonzero(blank).tolist() == [27, 28, 29]
    padded = activity(np.pad(features, [(0, 9), (0, 0)], constant_values=7), np.arange(39) < 30)
    np.testing.assert_allclose(padded[:30], plain, atol=1e-4)
