"""The instruments on a model whose attention, and whose use of it, is known."""

import dataclasses

import numpy as np
import pytest

from tcjax import InputError
from tcjax.evaluation import evaluate
from tcjax.evaluation.analysis import analyze
from tcjax.timeline import Attention, Grounding, Span

FOCUS = np.arange(0.025, 1, 0.05)


@pytest.fixture(scope="module")
def result(planted, planted_data):
    return analyze(planted(), *planted_data, top_heads=2, alphas=[0.25, 0.6])


def test_the_planted_heads_are_found(result):
    expected = np.full((3, 4), 0.1)
    expected[1, 2], expected[2, 0] = 0.8, 0.6
    np.testing.assert_allclose(result["heads"]["scores"], expected, atol=1e-6)
    assert result["heads"]["key"] == [[1, 2], [2, 0]]
    np.testing.assert_allclose(
        result["heads"]["discriminability"], np.where(expected > 0.1, 0.5, 0.1), atol=1e-6
    )


def test_discriminability_is_the_planted_focus(result):
    np.testing.assert_allclose([s["discriminability"] for s in result["samples"]], FOCUS.repeat(2), atol=1e-6)
    error = 1.96 * FOCUS.std() / len(FOCUS) ** 0.5
    assert result["discriminability"]["interval"] == pytest.approx([0.5 - error, 0.5 + error], abs=0.02)
    assert result["chance"]["value"] == pytest.approx(0.1)


def test_the_planted_dependence_is_found(result):
    thresholds = {"iou": 0.5, "rephrased": 2 / 3, "shifted": 0.5}
    for name, threshold in thresholds.items():
        assert [s[name] for s in result["samples"]] == (threshold < FOCUS).repeat(2).tolist()
        found = result["correlations"][name]["all"]
        assert found["count"] == 40
        assert found["r"]["value"] == pytest.approx(np.corrcoef(FOCUS, threshold < FOCUS)[0, 1])
        assert found["r"]["interval"][0] > 0.6
        assert found["r"]["p"] < 1e-9
    assert result["correlations"]["shifted"]["found"] == {"count": 20, "r": None, "partial": None}


def test_event_order(result):
    # Red's decoy is green's span, so that is where the two overlap; elsewhere one of them is at the floor.
    def term(p, q):
        return 4 * (p - q) * np.log(p / q)

    own, decoy = FOCUS / 4, (1 - FOCUS) / 4
    expected = term(own, 1e-9) + term(decoy, own) + term(1e-9, decoy)
    np.testing.assert_allclose([s["discriminability"] for s in result["order_samples"]], expected, rtol=1e-5)
    accuracy = np.where(FOCUS > 0.75, 1, 0.5)
    assert [s["consistency"] for s in result["order_samples"]] == accuracy.tolist()
    assert result["correlations"]["order"]["all"]["r"]["value"] == pytest.approx(
        np.corrcoef(expected, accuracy)[0, 1], abs=1e-4
    )


def test_the_intervention_helps_as_planted_and_its_control_does_not(result):
    sweep = result["oracle_intervention"]
    points = {(point["target"], point["alpha"]): point for point in sweep["points"]}
    assert sweep["plain"]["r1@0.5"] == 50
    for alpha in (0.25, 0.6):
        point = points["true", alpha]
        found, reworded = (100 * np.mean((1 - alpha) * FOCUS * cost + alpha > 0.5) for cost in (1, 0.75))
        assert point["scores"] == pytest.approx(
            {"miou": found, "r1@0.5": found, "rephrased": reworded, "shifted": found}, abs=0.01
        )
        assert point["moved"]["value"] == point["changes"]["r1@0.5"]["value"] == pytest.approx(found - 50)
    helped, control = (points[target, 0.6]["changes"]["miou"] for target in ("true", "random"))
    assert control["interval"][1] < 0 < helped["interval"][0]
    assert helped["p"] < 0.01


def test_a_model_that_ignores_its_attention_shows_no_effect(planted, planted_data):
    result = analyze(planted(deaf=True), *planted_data, top_heads=2, alphas=[1], order=False)
    assert result["correlations"]["iou"]["all"]["r"]["value"] > 0.8
    for point in result["oracle_intervention"]["points"]:
        assert point["moved"]["value"] == 0
        assert all(c == {"value": 0, "interval": [0, 0], "p": 1} for c in point["changes"].values())


def test_attention_that_is_unrelated_to_the_answers_predicts_nothing(planted, planted_data):
    class Unrelated(planted):
        def attend(self, video, sentences):
            features = video.features.copy()
            features[:, 2] = np.random.default_rng(int(video.id[1:].partition("-")[0])).random()
            return super().attend(dataclasses.replace(video, features=features), sentences)

    result = analyze(Unrelated(), *planted_data, top_heads=2, alphas=(), order=False)
    low, high = result["correlations"]["rephrased"]["all"]["r"]["interval"]
    assert low < 0 < high


def test_only_the_sweep_shows_the_model_a_span(planted, planted_data, result):
    model = planted()
    without = analyze(model, *planted_data, top_heads=2, alphas=())
    assert without == result | {"oracle_intervention": None}
    plain = dataclasses.replace(
        planted_data[0],
        queries=[dataclasses.replace(query, probes=None) for query in planted_data[0].queries],
    )
    assert evaluate(model, plain, planted_data[1])["miou"] == result["oracle_intervention"]["plain"]["miou"]
    assert model.redirected == 0


def test_queries_that_cannot_be_measured_are_counted(planted, planted_data):
    annotations, features = planted_data
    windows = [(), (Span(9, 3),), (Span(50, 60),)]
    odd = [dataclasses.replace(q, windows=w) for q, w in zip(annotations.queries, windows, strict=False)]
    result = analyze(
        planted(),
        dataclasses.replace(annotations, queries=[*odd, *annotations.queries[3:]]),
        features,
        alphas=(),
    )
    assert result["queries"] == 37
    assert result["counts"] == dict.fromkeys(result["counts"], 0) | {"unlabelled": 2, "uncovered": 1}


def test_answers_without_a_span_are_counted_lest_they_pass_for_steady_ones(planted, planted_data):
    class Mute(planted):
        def _answer(self, row):
            return Grounding([], text="I cannot tell.")

    result = analyze(Mute(), *planted_data, alphas=[1], order=False)
    assert result["counts"]["no_span"] == 40
    assert result["oracle_intervention"]["points"][0]["moved"]["value"] == 0
    assert result["correlations"]["iou"]["all"]["r"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: Attention(a.weights[0], a.times), r"shape \(layers, heads, tokens, times\)"),
        (lambda a: Attention(a.weights, a.times[:, 0]), r"times of shape \(40, 2\)"),
        (lambda a: Attention(a.weights, a.times[::-1]), "in order"),
        (lambda a: Attention(a.weights - 1, a.times), "after the softmax"),
        (lambda a: Attention(a.weights * 3, a.times), "add up to 2.4"),
        (lambda a: a.weights, "a list of tcjax.timeline.Attention"),
    ],
)
def test_what_is_not_attention_is_refused(planted, planted_data, change, message):
    class Broken(planted):
        def attend(self, video, sentences):
            return [change(found) for found in super().attend(video, sentences)]

    with pytest.raises(InputError, match=f"video 'v0': the model's `attend`: .*{message}"):
        analyze(Broken(), *planted_data)
