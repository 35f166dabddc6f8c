import dataclasses
import json
import math
import re

import numpy as np
import pytest

from tcjax.data.annotations import read_annotations
from tcjax.data.features import Features
from tcjax.errors import InputError
from tcjax.evaluation import evaluate, grounding_scores, score_predictions
from tcjax.timeline import EventQuestion, Grounding, Moment, Verdict

PROBES = ("rephrased", "shifted", "shifted_disjoint", "holistic", "compositional")


def asked(model, kind):
    return [item for name, _, items in model.calls if name == kind for item in items]


def test_a_perfect_model_scores_100_beside_blind_baselines(watcher, con):
    result = evaluate(watcher, *con, order=True)
    assert (result["queries"], result["r1@0.7"], result["con"]["ground"]) == (20, 100, 100)
    assert [result["con"][kind]["relative"] for kind in PROBES] == [100] * 5
    assert result["order"] == {"accuracy": 100, "consistency": 100}
    constant = result["baselines"]["constant"]
    assert constant["con"]["rephrased"] == {"absolute": 50, "relative": 100}
    assert (constant["con"]["holistic"]["relative"], constant["con"]["compositional"]["relative"]) == (
        57.14,
        50,
    )
    assert constant["order"]["accuracy"] == 50


def test_calls_are_few_and_show_no_true_span(watcher, con):
    evaluate(watcher, *con)
    first = [(name, len(items)) for name, video, items in watcher.calls if video.id.startswith("v0")]
    assert first == [("ground", 8), ("ground", 1), ("ground", 1), ("verify", 18)]
    assert all(video.swap is None for _, video, _ in watcher.calls)


def test_rephrasings_and_verification_concern_the_models_own_span(watcher, con):
    ground = watcher.ground

    def too_long(video, sentences):
        spans = [found.moments[0].span for found in ground(video, sentences)]
        return [Grounding([Moment(start, end + 3)]) for start, end in spans]

    watcher.ground = too_long
    result = evaluate(watcher, *con)
    assert (result["r1@0.7"], result["con"]["details"]["rephrased"]["miou"]) == (0, 100)
    assert {question.span.length for question in asked(watcher, "verify")} == {7, 9}


def test_only_queries_that_pass_are_probed_and_negations_ignore_the_others(watcher, con):
    def negations():
        return {q for q in asked(watcher, "verify") if isinstance(q, EventQuestion) and q.span == (16, 22)}

    evaluate(watcher, *con)
    before, ground = negations(), watcher.ground
    watcher.calls.clear()
    watcher.ground = lambda video, texts: ground(video, [text.replace("red", "green") for text in texts])
    result = evaluate(watcher, *con)
    assert result["con"]["holistic"] == {"absolute": 50, "relative": 100}
    assert result["con"]["details"]["holistic"]["count"] == 10 * 7
    assert negations() == before


def test_the_seed_decides_the_negations(con):
    def prompts(seed):
        seen = []
        evaluate(lambda video, prompt: seen.append(prompt) or "16 - 22", con[0], seed=seed)
        return seen

    assert prompts(0) == prompts(0) != prompts(1)
    assert 20 < sum(bool(re.search("' (absent|missing|not) ", prompt)) for prompt in prompts(0)) < 50


def test_a_function_to_text_runs_the_whole_protocol(con):
    def answer(video, prompt):
        if "yes or no" in prompt:
            return "Hard to say." if "Is it" in prompt else "Yes, it is."
        times = np.arange(40) + 0.5
        green = times[(video.source_times(times) > 16) & (video.source_times(times) < 22)]
        return f"From 0:{green[-1] - 5.5:02.0f} to 0:{green[-1] + 0.5:02.0f}."

    result = evaluate(answer, con[0])
    assert (result["con"]["ground"], result["con"]["shifted"]["relative"]) == (50, 100)
    assert result["con"]["compositional"]["relative"] == 0
    assert result["counts"]["unparsed"] == len(result["unparsed"]) == 20
    assert result["unparsed"][0] == {
        "video": "v0",
        "sentence": "green shows",
        "probe": "compositional",
        "answer": "Hard to say.",
    }


def test_a_model_that_finds_nothing_still_has_every_score(con):
    result = evaluate(lambda video, prompt: "no idea", con[0])
    assert all(
        result["con"][kind] == {"absolute": 0, "relative": 0} for kind in PROBES if "disjoint" not in kind
    )
    json.dumps(result, allow_nan=False)


def test_missing_features_are_named_or_count_as_misses(watcher, con, tmp_path):
    for video in ("v3", "v7"):
        (tmp_path / "features" / f"{video}.npy").unlink()
    features = Features([tmp_path / "features"])
    with pytest.raises(InputError, match="2 of 10 videos: 'v3', 'v7'"):
        evaluate(watcher, con[0], features)
    assert not watcher.calls
    result = evaluate(watcher, con[0], features, allow_missing=True, save_predictions=tmp_path / "saved")
    assert (result["queries"], result["r1@0.5"], result["counts"]["missing"]) == (20, 80, 4)
    assert score_predictions(tmp_path / "saved")["con"] == result["con"]


def test_saved_predictions_are_in_the_official_form_and_score_the_same(watcher, con, tmp_path):
    annotations = dataclasses.replace(con[0], synthetic=True)
    result = evaluate(watcher, annotations, con[1], order=True, save_predictions=tmp_path / "saved")
    assert score_predictions(tmp_path / "saved") == score_predictions(tmp_path / "saved", con[0]) == result
    record = json.loads((tmp_path / "saved").read_text().splitlines()[0])
    assert record.keys() == {"meta", "prediction", "rephrased", "shifted", "holistic", "compositional"}
    assert (record["prediction"]["qa"]["t"], record["prediction"]["iou"]) == ([0, 4], 1)
    assert (record["rephrased"]["ious"], record["shifted"]["iou"]) == ([1, 1, 1], 1)
    assert all(a["a"] == ("No" if a["c"] == "pos" else "Yes") for a in record["holistic"]["misaligned"])


@pytest.mark.parametrize(
    "saliency", [{}, {"relevant_clip_ids": [8, 9, 10], "saliency_scores": [[4, 4, 4]] * 3}]
)
def test_a_three_line_moment_detr_file_scores_unedited(watcher, con, jsonl, tmp_path, saliency):
    labels = {"query": "green shows", "duration": 40, "relevant_windows": [[16, 22]], **saliency}
    annotations = read_annotations(
        jsonl([{"qid": number, "vid": f"v{number}", **labels} for number in range(3)])
    )
    result = evaluate(watcher, annotations, con[1], save_predictions=tmp_path / "saved")
    assert (result["map"], result.get("hit@1")) == (100, 100 if saliency else None)
    assert score_predictions(tmp_path / "saved") == result
    assert len(json.loads((tmp_path / "saved").read_text().splitlines()[0])["pred_saliency_scores"]) == 20
    names = ["r1@0.3", "r1@0.5", "r1@0.7", "miou", "map"]
    assert grounding_scores(watcher, annotations, con[1]) == dict.fromkeys(names, 100)


def test_a_file_without_labels_gives_predictions_and_no_scores(watcher, con, jsonl, tmp_path):
    annotations = read_annotations(jsonl([{"qid": 5, "vid": "v1", "query": "red shows", "duration": 40}]))
    result = evaluate(watcher, annotations, con[1], save_predictions=tmp_path / "saved")
    assert ("r1@0.5" in result, result["counts"]["unlabelled"]) == (False, 1)
    assert json.loads((tmp_path / "saved").read_text())["pred_relevant_windows"] == [[1, 5, 1]]


class TestResuming:
    @pytest.fixture
    def saved(self, watcher, con, tmp_path):
        """The target of an evaluation that was interrupted in its seventh video."""

        class Interrupted:
            verify = watcher.verify

            def ground(self, video, sentences):
                if video.id == "v6":
                    raise KeyboardInterrupt
                return watcher.ground(video, sentences)

        with pytest.raises(KeyboardInterrupt):
            evaluate(Interrupted(), *con, order=True, save_predictions=tmp_path / "saved")
        watcher.calls.clear()
        return tmp_path / "saved"

    def test_asks_only_the_rest_and_ends_as_an_unbroken_run(self, watcher, con, saved, tmp_path):
        partial = tmp_path / "saved.partial"
        partial.write_text(partial.read_text()[:-40])
        resumed = evaluate(watcher, *con, order=True, save_predictions=saved)
        assert sorted({video.id[:2] for _, video, _ in watcher.calls}) == ["v5", "v6", "v7", "v8", "v9"]
        assert resumed == evaluate(watcher, *con, order=True, save_predictions=tmp_path / "unbroken")
        assert saved.read_text() == (tmp_path / "unbroken").read_text()
        assert not partial.exists()

    def test_refuses_and_says_what_changed(self, watcher, con, saved, tmp_path):
        with pytest.raises(InputError, match="the model and the seed changed; delete the file"):
            evaluate(watcher, *con, order=True, seed=1, name="other", save_predictions=saved)
        np.save(tmp_path / "features" / "v0.npy", np.ones((40, 3)))
        with pytest.raises(InputError, match="the features changed"):
            evaluate(watcher, *con, order=True, save_predictions=saved)


@pytest.mark.parametrize(
    ("method", "results", "message"),
    [
        ("ground", lambda count: [Grounding([])], "expected 8 results, found 1"),
        ("ground", lambda count: [(0, 1)] * count, "expected a list of tcjax.timeline.Grounding"),
        ("ground", lambda count: [Grounding([0, 1])] * count, "expected a list of tcjax.timeline.Moment"),
        ("ground", lambda count: [Grounding([Moment(0, math.nan)])] * count, "expected a finite number"),
        ("verify", lambda count: [Verdict("no")] * count, "expected `yes` to be True, False or None"),
    ],
)
def test_a_model_that_breaks_the_protocol_is_told_how(watcher, con, method, results, message):
    setattr(watcher, method, lambda video, items: results(len(items)))
    with pytest.raises(InputError, match=f"video 'v0': the model's `{method}`: {message}"):
        evaluate(watcher, *con)
