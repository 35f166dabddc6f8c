"""The grounder as a model that shows its attention."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tcjax.evaluation import analysis
from tcjax.models.closed_set.attention import Redirection, TextToVideo
from tcjax.models.closed_set.grounder import Grounder
from tcjax.models.closed_set.predictor import ClosedSetPredictor
from tcjax.models.words import WordEncoder
from tcjax.timeline import AttentiveModel, Intervention, OrderQuestion, Video
from tcjax.training.run import Run

LAMPS = {"red": (8, 24), "green": (40, 56)}
SENTENCES = ["the red lamp", "the green lamp is lit"]
BOTH_HEADS = np.ones((1, 2), bool)


@pytest.fixture(scope="module")
def model(request):
    """The stored lamp run, with heads that are made to follow its relevance, and so look at the lamp."""
    run = Run.open(request.config.rootpath / "tests" / "stored" / "run_v1")
    variables = jax.tree.map(np.array, run.variables)
    layer = variables["params"]["fusion"]["TextToVideo_0"]
    layer["query"], layer["prior_gain"] = jax.tree.map(np.zeros_like, layer["query"]), layer["prior_gain"] + 2
    return ClosedSetPredictor(
        Grounder(run.recipe.model), variables, WordEncoder.load(run.folder("text_encoder"))
    )


@pytest.fixture(scope="module")
def video(lamp_features):
    return Video("lamps", 91, lamp_features(46, LAMPS), clip_seconds=2)


def test_attention_is_in_seconds_and_without_padding(model, video):
    assert isinstance(model, AttentiveModel)
    red, green = model.attend(video, SENTENCES)
    assert (red.weights.shape, green.weights.shape) == ((1, 2, 4, 12), (1, 2, 6, 12))
    assert red.times[[0, -2, -1]].tolist() == [[0, 8], [80, 88], [88, 91]]
    assert 0 < red.weights.sum(-1).min() < red.weights.sum(-1).max() <= 1
    for found, (start, end) in zip((red, green), LAMPS.values(), strict=True):
        assert start <= found.times[found.weights.sum((0, 1, 2)).argmax(), 0] < end
    [(first, second)] = model.attend_order(video, [OrderQuestion(*reversed(SENTENCES))])
    np.testing.assert_allclose(first.weights, green.weights, atol=1e-6)
    np.testing.assert_allclose(second.weights, red.weights, atol=1e-6)


def test_an_intervention_reaches_its_own_sentence_and_heads_alone(model, video):
    elsewhere = np.eye(12)[9]
    idle = [Intervention(BOTH_HEADS, 0, elsewhere), Intervention(~BOTH_HEADS, 1, elsewhere)]
    plain, *untouched, redirected = model.ground_redirected(
        video, SENTENCES[:1] * 11, [*idle * 5, Intervention(BOTH_HEADS, 1, elsewhere)]
    )
    assert plain.moments[0].span == pytest.approx(LAMPS["red"], abs=3)
    for found in untouched:
        np.testing.assert_allclose(found.moments[0], plain.moments[0], atol=1e-4)
    assert abs(redirected.moments[0].score - plain.moments[0].score) > 1e-3


def test_an_intervention_that_does_not_fit_is_refused(model, video):
    with pytest.raises(ValueError, match=r"a target of \(12,\)"):
        model.ground_redirected(video, SENTENCES[:1], [Intervention(BOTH_HEADS, 1, np.ones(46) / 46)])
    with pytest.raises(ValueError, match="0 interventions for 2 sentences"):
        model.ground_redirected(video, SENTENCES, [])


def test_the_layer_redirects_as_the_reference_does_and_reads_the_result():
    random, layer = np.random.default_rng(0), TextToVideo(2, jnp.float32)
    text, keys, prior = (random.standard_normal(s, np.float32) for s in ((1, 3, 8), (5, 8), (1, 5)))
    arguments = text, np.ones((1, 3), bool), keys, np.ones(5, bool), prior
    heads, target = np.array([[True, False]]), np.array([0, 0.5, 0.5, 0, 0], np.float32)

    def both(layer):
        return layer(*arguments), layer(*arguments, Redirection(0.3 * heads, target[None]))

    ((update, plain), (changed, redirected)), _ = jax.jit(nn.init_with_output(both, layer))(jax.random.key(0))
    np.testing.assert_allclose(redirected, analysis.redirect(plain, heads, 0.3, target), atol=1e-6)
    assert np.abs(changed - update).max() > 0.01
