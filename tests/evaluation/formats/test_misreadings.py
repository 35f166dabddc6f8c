"""Prediction files that could be taken for something else, and scores that call for a second look."""

import json

import pytest

from tcjax.data.annotations import read_annotations
from tcjax.errors import InputError
from tcjax.evaluation import score_predictions
from tcjax.evaluation.formats.prediction_file import PredictionFile


@pytest.fixture
def scored(tmp_path):
    def scored(content, labels="a,10,20,sits,60\nb,30,40,waves,60"):
        (tmp_path / "labels").write_text(f"video,start,end,sentence,duration\n{labels}")
        (tmp_path / "guesses").write_text(content if isinstance(content, str) else json.dumps(content))
        return score_predictions(
            tmp_path / "guesses", read_annotations(tmp_path / "labels") if labels else None
        )

    return scored


@pytest.mark.parametrize(
    "content",
    [
        "video,sentence,start,end,pred_start,pred_end\na,sits,10,20,10,15",
        "video,sentence,Start (predicted),End (predicted),start,end\na,sits,0:10,0:15,10,20",
        "video,sentence,gt_start,gt_end,start,end\na,sits,10,20,10,15",
        "video,sentence,answer,prediction\na,sits,10 - 20,10 - 15 s",
        'video,sentence,start,end,model,output\na,sits,10,20,gpt-4,"[10, 15]"',
        "video,sentence,start,end,raw\na,sits,10,15,From 10 to 15 seconds.",
        [{"video": "a", "sentence": "sits", "answer": "10 - 20", "prediction": "10 - 15 s"}],
        [{"video": "a", "sentence": "sits", "timestamp": [10, 20], "pred": [10, 15]}],
        [{"video": "a", "sentence": "sits", "start": 10, "end": 20, "pred_start": 10, "pred_end": 15}],
    ],
)
def test_the_predictions_are_scored_and_not_the_labels_beside_them(scored, content):
    assert scored(content)["miou"] == 25


@pytest.mark.parametrize(
    ("header", "cells", "named"),
    [
        ("start,end,qwen_start,qwen_end", "10,20,10,15", ["qwen_start", "qwen_end"]),
        ("start,end,qwen_from,qwen_to", "10,20,10,15", ["qwen_from", "qwen_to"]),
        ("answer,qwen", "10 - 20,10 - 15 s", ["Qwen"]),
        ("response,prediction", "10 - 20,10 - 15 s", ["prediction"]),
        ("gt_start,gt_end,a,b", "10,20,10,15", ["a", "b"]),
    ],
)
def test_where_several_columns_could_be_the_predictions_the_user_names_them(
    scored, tmp_path, header, cells, named
):
    with pytest.raises(InputError, match="--prediction-columns"):
        scored(f"video,sentence,{header}\na,sits,{cells}")
    found = PredictionFile(tmp_path / "guesses", named).against(read_annotations(tmp_path / "labels"))
    assert found.items[0].grounding.moments[0].span == (10, 15)


@pytest.mark.parametrize(
    ("column", "worse", "better"), [("score", 0.2, 0.9), ("confidence", -9, -1), ("rank", 2, 1)]
)
def test_scored_rows_are_a_ranking_for_every_repeat_of_the_sentence(scored, column, worse, better):
    rows = [
        f"a,sits,30,40,{worse}",
        f"b,waves,0,1,{better}",
        f"a,sits,10,20,{better}",
        f"b,waves,30,40,{worse}",
    ]
    labels = "a,10,20,sits,60\nb,30,40,waves,60\na,11,20,sits,60\na,30,40,sits,60"
    result = scored("\n".join([f"video,sentence,start,end,{column}", *rows]), labels)
    assert (result["r1@0.7"], result["r5@0.7"], result["counts"]["missing"]) == (50, 100, 0)


@pytest.mark.parametrize(
    "labels", ["", "a,10,20,sits,60\nb,30,40,waves,60", "b,30,40,waves,60\na,10,20,sits,60"]
)
def test_time_r1s_results_are_scored_alone_or_against_annotations_in_any_order(scored, labels):
    results = [
        {
            "qid": "charades_0",
            "pred": [10, 15],
            "target": [10, 20],
            "duration": 60,
            "output_text": "10 to 15",
        },
        {
            "qid": "charades_1",
            "pred": [None, None],
            "target": [30, 40],
            "duration": 60,
            "output_text": "<think>",
        },
    ]
    result = scored(results, labels)
    assert (result["miou"], result["counts"]["unparsed"], result["counts"]["missing"]) == (25, 1, 0)


def test_a_span_that_was_taken_from_unfinished_reasoning_gets_a_warning(scored, caplog):
    scored([{"qid": "x_0", "pred": [6, 18], "target": [10, 20], "output_text": "<think>Maybe 6 to 18, but"}])
    assert "--prediction-columns output_text" in caplog.text


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        (("11,19", "31,62"), {}),
        (("300,600", "900,1200"), {"outside_predictions": 2}),
        (("0.16,0.33", "0.5,0.66"), {"fractional_predictions": 2}),
        (("20,10", "31,39"), {"reversed_predictions": 1}),
        (("10,20", "30,40"), {"exact_predictions": 2}),
    ],
)
def test_implausible_predictions_are_counted(scored, spans, expected):
    counts = scored("video,sentence,start,end\na,sits,{}\nb,waves,{}".format(*spans))["counts"]
    assert {name: count for name, count in counts.items() if count} == expected


@pytest.mark.parametrize(
    ("labels", "count"), [("a,0.1,0.3,sits,9\nb,0.5,0.9,x,9", 2), ("a,70,70.1,sits,900\nb,5,50,x,60", 1)]
)
def test_implausible_labels_are_counted(scored, labels, count):
    assert scored("video,sentence,start,end\na,sits,1,2", labels)["counts"]["tiny"] == count


def test_the_whole_video_is_a_baseline_where_durations_are_known(scored):
    guess = "video,sentence,start,end\na,sits,1,2"
    assert scored(guess, "a,0,30,sits,60\nb,0,15,x,60")["baselines"]["whole_video"]["miou"] == 37.5
    assert "whole_video" not in scored(guess, "a,0,30,sits,")["baselines"]


def test_saliency_in_a_very_long_video_needs_no_row_for_each_clip(scored):
    entry = {"vid": "a", "query": "x", "duration": 1.9e6, "relevant_windows": [[0, 4]]}
    entry |= {"relevant_clip_ids": [1, 949_999], "saliency_scores": [[4] * 100] * 2}
    result = scored(entry | {"pred_relevant_windows": [[0, 4, 1]], "pred_saliency_scores": [0.5, 1]}, "")
    assert result["highlights"]["good"] == {"hit@1": 100, "map": 50}
