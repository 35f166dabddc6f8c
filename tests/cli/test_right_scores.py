"""Files and models that could be scored wrongly without anyone noticing."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from tcjax.cli import main
from tcjax.data.annotations import read_annotations
from tcjax.data.features import Features
from tcjax.data.grounding.config import DataFiles
from tcjax.data.grounding.splits import choosing_file, read_splits
from tcjax.errors import InputError
from tcjax.evaluation import evaluate, score_predictions
from tcjax.evaluation.scores.breakdown import groups
from tcjax.media.video_files import read_frames
from tcjax.timeline import parse_span
from tests.colours import write_colours

LABELS = "video,start,end,sentence"
CON = {
    "duration": 12,
    "sentences": ["red"],
    "timestamps": [[0, 4]],
    "shifted_timestamps": [[7, 11]],
    "consistency_annotations": [{"A": ["crimson"]}],
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def file(name, *lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return name


@pytest.mark.parametrize("held_out", ["test", "eval"])
def test_training_rows_are_not_scored(held_out, capsys):
    both = file(
        "own.csv", f"{LABELS},split,pred_start,pred_end", "a,0,9,x y,train,0,9", f"b,0,9,y z,{held_out},20,30"
    )
    assert score_predictions(both)["r1@0.5"] == 0
    assert main(["eval", "--predictions", both, "--split", "train", "--json", "s.json"]) == 0
    assert json.loads(Path("s.json").read_text())["r1@0.5"] == 100


def test_a_test_files_videos_are_not_trained_on_and_variants_are_compared_on_validation(caplog):
    caplog.set_level("INFO")
    file("d/charades_sta_train.txt", *(f"{video} 0 4##a door" for video in "abc"))
    file("d/charades_consistency_test.json", {"b": CON})
    file("d/val.txt", "e 0 4##a door")
    Path("d/features").mkdir()
    for video in "abce":
        np.save(f"d/features/{video}", np.ones((12, 2)))
    config = DataFiles(root=Path("d"), clip_seconds=1)
    assert (list(read_splits(config).train.by_video()), choosing_file(config).name) == (["a", "c"], "val.txt")
    assert "Left out 1 of 3" in caplog.text


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            [f"{LABELS},split", "a,0,9,x y,test", "b,0,9,x y,tset"],
            "line 3: the split 'tset' seems to be 'test'",
        ),
        (["video,step,what", "a,1,crack the eggs"], "the column 'step' holds numbers"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(lines, message):
    with pytest.raises(InputError, match=message):
        read_annotations(file("a.csv", *lines))


def test_the_column_with_words_is_the_sentence():
    labels = read_annotations(file("a.csv", "video,start,end,label,activity", "a,1,5,3,Crack the eggs"))
    assert labels.queries[0].sentence == "Crack the eggs"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("b", 2, 6, "a cat sits")], "sheet 'more': it holds spans, but no header"),
        ([LABELS.split(","), ("b", "=1+1", "=B2+4", "a cat sits")], "sheet 'more': cell B2: its formula"),
    ],
)
def test_a_workbook_loses_no_sheet_and_no_label(rows, message):
    book = openpyxl.Workbook()
    for sheet, own in (
        (book.active, [LABELS.split(","), ("a", 1, 5, "a dog runs")]),
        (book.create_sheet("more"), rows),
    ):
        for row in own:
            sheet.append(row)
    book.save("a.xlsx")
    with pytest.raises(InputError, match=message):
        read_annotations("a.xlsx")


def test_two_systems_in_one_file_are_not_averaged():
    both = file("p.csv", f"system,{LABELS},pred_start,pred_end", "A,a,0,9,x y,0,9", "B,a,0,9,x y,20,30")
    with pytest.raises(InputError, match="the column 'system' shows several answers"):
        score_predictions(both)


@pytest.mark.parametrize("order", [1, -1])
def test_scored_rows_are_a_ranking_in_any_order_and_any_form(order):
    labels = read_annotations(file("a.csv", LABELS, "a,0,10,x y", "a,40,55,x y"))
    rows = [(0, 9, 0.9), (40, 54, 0.2)][::order]
    table = file(
        "p.csv", "video,sentence,pred_start,pred_end,score", *("a,x y,{},{},{}".format(*row) for row in rows)
    )
    records = (
        {"video": "a", "sentence": "x y", "pred_start": a, "pred_end": b, "confidence": str(p)}
        for a, b, p in rows
    )
    for path in (table, file("p.jsonl", *records)):
        assert score_predictions(path, labels)["miou"] == 45


def test_progress_is_not_resumed_under_other_code(capsys, monkeypatch):
    def run(folder, body, *flags):
        monkeypatch.delitem(sys.modules, "mine", raising=False)
        file(f"{folder}/mine.py", f"def f(video, prompt):\n    return {body}")
        monkeypatch.syspath_prepend(folder)
        return main(
            ["eval", "--model", "mine:f", "--annotations", labels, "--save-predictions", "p.jsonl", *flags]
        )

    labels = file("a.csv", LABELS, "a,0,9,x y", "b,0,9,x y")
    assert run("one", "'0 to 9 s' if video.id == 'a' else None") == 2
    assert run("two", "'1 to 9 s'") == 2
    assert "--resume-anyway" in capsys.readouterr().err
    assert run("two", "'1 to 9 s'", "--resume-anyway") == 0


def test_a_model_that_opens_the_file_and_caches_by_id_sees_the_shift():
    def answer(video, prompt, known={}):  # noqa: B006
        if video.id not in known:
            red = np.flatnonzero(read_frames(video.path, np.arange(0.5, 12))[:, 0, 0, 0] > 200)
            known[video.id] = f"{red[0]} to {red[-1] + 1} seconds"
        return known[video.id]

    write_colours(Path("videos/a.mp4"), ("red", 4), ("grey", 8))
    assert (
        evaluate(answer, read_annotations(file("con.json", {"a": CON})), videos="videos")["con"]["shifted"][
            "absolute"
        ]
        == 100
    )


def test_the_saved_question_is_the_one_that_was_asked():
    file("asked.py", "def f(video, prompt):\n    return '0 to 4 s'")
    file("prompts.toml", 'version = 1\ngrounding = "Find {sentence}."')
    file("con.json", {"a": CON})
    assert (
        main(
            [
                "eval",
                "--model",
                "asked.py:f",
                "--annotations",
                "con.json",
                "--prompts",
                "prompts.toml",
                "--save-predictions",
                "p.json",
            ]
        )
        == 0
    )
    assert json.loads(Path("p.json").read_text())["prediction"]["qa"]["q"] == "Find red."


@pytest.mark.parametrize("reasoning", ["[THINK]{}[/THINK]", "<|channel>thought {} <channel|>"])
def test_reasoning_is_not_the_answer(reasoning):
    assert parse_span(reasoning.format("It may be from 1 to 2 seconds.") + "From 5 to 9 seconds.") == (5, 9)


def test_windows_at_both_ends_are_not_in_the_middle():
    entry = {"qid": 1, "vid": "a", "query": "x", "duration": 60, "relevant_windows": [[0, 4], [56, 60]]}
    assert groups(read_annotations(file("a.jsonl", entry)), "position") == {"several thirds": [0]}


@pytest.mark.parametrize(
    "labels",
    [
        {"a": {"duration": 30, "spans": [[0, 10]], "queries": ["x y"]}},
        {"video_path": "clips/a.mp4", "duration": 30, "events": [{"query": "x y", "span": [[0, 10]]}]},
    ],
)
@pytest.mark.parametrize("answer", ["0 - 8 seconds", {"timestamps": [[0, 8]], "answers": "0 - 8 seconds"}])
def test_timelens_files(labels, answer):
    results = file("p.json", {"a.mp4>>>x y>>>[0.0, 10.0]": answer})
    assert score_predictions(results, read_annotations(file("a.json", labels)))["miou"] == 80
    assert score_predictions(results)["miou"] == 80


def test_a_query_on_a_cut_of_its_video_is_asked_of_that_cut():
    def answer(video, prompt):
        lit = np.flatnonzero(video.features[:, 0])
        return f"{lit[0]} to {lit[-1] + 1} seconds"

    Path("features").mkdir()
    np.save("features/a", np.isin(np.arange(60), range(25, 30))[:, None].astype(np.float32))
    entry = {"path": "a.mp4", "question": "x", "answer": "5-10", "start": 20, "end": 40, "duration": 60}
    assert (
        evaluate(answer, read_annotations(file("a.json", [entry])), Features(["features"], clip_seconds=1))[
            "miou"
        ]
        == 100
    )


def test_ego4d_is_scored_as_its_own_scorer_does():
    query = {"query": "x", "clip_start_sec": 0, "clip_end_sec": 10}
    clip = {"clip_uid": "a", "annotations": [{"annotation_uid": "n", "language_queries": [query]}]}
    answer = {
        "clip_uid": "a",
        "annotation_uid": "n",
        "query_idx": 0,
        "predicted_times": [[0, 5], [0, 10], [20, 30]],
    }
    scores = score_predictions(
        file("p.json", {"results": [answer]}),
        read_annotations(file("a.json", {"videos": [{"clips": [clip]}]})),
    )
    assert (scores["r1@0.5"], scores["miou"]) == (0, 50)


def test_the_heading_says_when_a_run_is_scored_on_its_validation_data(lamp_run, lamp_data, capsys):
    assert main(["eval", "--run", str(lamp_run), "--annotations", str(lamp_data / "val.json")]) == 0
    assert "val.json, its validation data" in capsys.readouterr().out


def test_a_page_has_the_better_system_in_bold():
    header = f"{LABELS},pred_start,pred_end"
    ours, theirs = (file(f"{end}.csv", header, f"a,0,10,x y,0,{end}") for end in (2, 10))
    assert main(["eval", "--predictions", ours, "--compare", theirs, "--html", "page.html"]) == 0
    assert set(re.findall('class="number best">(.*?)<', Path("page.html").read_text())) == {"100.00"}
