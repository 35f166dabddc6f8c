import dataclasses
import itertools
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tcjax.cli import main
from tcjax.data.annotations import Annotations, Query
from tcjax.errors import InputError
from tcjax.evaluation import evaluate
from tcjax.evaluation.running import Evaluation
from tcjax.evaluation.tasks import TASKS, choice, measure, retrieval
from tcjax.evaluation.tasks.similarity import relevance
from tcjax.timeline import Grounding, Moment, Span, Video

STEPS = 6


def annotated(texts):
    """Video `i` has rows of a second. Its steps fill it unevenly, and the file lists them backwards."""
    queries, durations = [], {}
    for index, sentences in enumerate(texts):
        edges = (index + 1) * np.cumsum([0, 4, 16, 4, 16, 12, 12])
        spans = [Span(*map(float, pair)) for pair in itertools.pairwise(edges)]
        queries += [Query(f"v{index}", s, (span,)) for s, span in zip(sentences, spans, strict=True)][::-1]
        durations[f"v{index}"] = float(edges[-1])
    return Annotations(Path("steps.json"), "table", queries, durations)


DISTINCT = annotated([[f"video {video} step {step}" for step in range(STEPS)] for video in range(4)])


@dataclasses.dataclass
class Curves:
    """Its relevance is `inside` within a sentence's true span, and `outside` elsewhere."""

    annotations: Annotations = DISTINCT
    inside: float = 1.0
    outside: float = 0.0

    def ground(self, video, sentences):
        assert video.swap is None
        curves = {sentence: np.full(int(video.duration), self.outside) for sentence in sentences}
        for query in self.annotations.by_video()[video.id]:
            curves[query.sentence][slice(*map(int, query.windows[0]))] = self.inside
        return [Grounding([Moment(0, 4)], curves[sentence]) for sentence in sentences]

    def verify(self, video, questions):
        return []


def test_true_curves_earn_full_marks():
    result = evaluate(Curves(), DISTINCT, tasks=TASKS)
    assert result["retrieval"] == {"r@1": 100, "r@5": 100, "r@10": 100, "median_rank": 1}
    assert (result["moments"]["miou"], result["alignment"]["r1@0.7"]) == (100, 100)
    assert result["choice"] == {"other_videos": 100, "same_video": 100}
    assert result["baselines"]["equal_parts"]["alignment"]["miou"] < 60
    assert result["intervals"]["retrieval"]["median_rank"] == (1, 1)


@pytest.mark.parametrize("level", [0.3, 1.0])
def test_a_collapsed_model_scores_as_chance_however_long_the_videos_are(level):
    result = evaluate(Curves(inside=level, outside=level), DISTINCT, tasks=TASKS)
    chance = result["baselines"]["chance"]
    assert (
        result["retrieval"] == chance["retrieval"] == {"r@1": 25, "r@5": 100, "r@10": 100, "median_rank": 2.5}
    )
    assert result["choice"] == chance["choice"] == {"other_videos": 20, "same_video": 20}
    assert result["moments"]["miou"] == 0
    costs = measure(["retrieval"], Curves(inside=level, outside=level), Evaluation(DISTINCT))
    assert set(costs.draws["retrieval/median_rank"]) == {2.5}  # so the shortest video did not always win


def test_ties_count_as_the_mean_over_all_their_orders():
    costs, right = np.array([0, 1, 1, 1, 1, 1, 1, 2.0]), np.isin(range(8), [2, 3, 7])
    places = np.array([2 + min(pair) for pair in itertools.combinations(range(6), 2)])
    ranks = retrieval.rank(costs[None], right[None])
    assert ranks.expected == pytest.approx([places.mean()])
    assert ranks.within[0] == pytest.approx([(places <= depth).mean() for depth in retrieval.DEPTHS])


def test_equal_paragraphs_are_all_right_and_alike_ones_get_a_ceiling():
    soup, cake = ([f"{dish} {step}" for step in range(STEPS)] for dish in ("soup", "cake"))
    annotations = annotated([soup, [step.upper() for step in soup], soup[::-1], cake])
    baselines = evaluate(Curves(annotations), annotations, tasks=["retrieval"])["baselines"]
    assert baselines["chance"]["retrieval"]["r@1"] == 37.5
    assert baselines["any_alike"]["retrieval"]["r@1"] == pytest.approx(100 * (2 + 2 + 1 + 3) / 12, abs=0.01)


def test_no_wrong_caption_is_true_of_the_clip():
    own = [Query("a", f"step {n}", (Span(10 * n, 10 * n + 10),)) for n in range(5)]
    own += [
        Query("a", "Step 0!", (Span(60, 70),)),
        Query("a", "meanwhile", (Span(5, 8),)),
        Query("a", "when?"),
    ]
    others = [Query("b", text, (Span(0, 9),)) for text in ("STEP 0.", "step 1", "w", "W", "x", "y", "z")]
    annotations = Annotations(Path("f"), "table", own + others, {})
    for seed in range(5):
        drawn = choice.draw_distractors(annotations, seed)
        assert sorted(text.lower() for text in drawn[0][0]) == ["w", "x", "y", "z"]
        assert sorted(drawn[0][1]) == ["step 1", "step 2", "step 3", "step 4"]
        assert drawn[7] == ((), ())
        assert drawn[-1][1] == ()


def test_processes_that_share_the_videos_get_the_scores_of_one():
    class Half:
        def __init__(self, index):
            self.my_share = lambda items: items[index::2]

        def gather(self, value):
            sent.append(json.loads(json.dumps(value)))
            return sent

    sent, model, evaluation = [], Curves(outside=0.8), Evaluation(DISTINCT)
    first, both = (measure(TASKS, model, evaluation, peers=Half(index)) for index in (0, 1))
    assert both.to_json() == measure(TASKS, model, evaluation).to_json()
    # The first has heard nothing of the other's videos, which are thus missing.
    assert first.counts["missing"] == 2 * STEPS
    assert {first.scores[name] for name in ("retrieval/r@10", "moments/miou", "choice/same_video")} == {50}


UNTIMED = dataclasses.replace(DISTINCT, queries=[Query(q.video, q.sentence) for q in DISTINCT.queries])


@pytest.mark.parametrize(
    ("model", "annotations", "task", "message"),
    [
        (lambda video, prompt: "1 to 2", DISTINCT, "moments", "'v0': the model gives no relevance curves"),
        (Curves(inside=np.nan), DISTINCT, "retrieval", "a finite number"),
        (Curves(), UNTIMED, "alignment", "steps.json: no sentence has a span"),
        (Curves(), annotated(["abcdef"]), "retrieval", "more than one video"),
        (Curves(), annotated(["aabbcc", "abcdab"]), "choice", "4 wrong captions"),
        (Curves(), DISTINCT, "retreival", "no task 'retreival'"),
    ],
)
def test_what_cannot_be_asked_is_refused(model, annotations, task, message):
    with pytest.raises(InputError, match=message):
        evaluate(model, annotations, tasks=[task])


def test_curves_must_have_a_value_for_each_row():
    steps = [query.sentence for query in DISTINCT.by_video()["v0"]]
    assert relevance(Curves(), Video("v0", 64, np.zeros((64, 1))), steps).any()
    with pytest.raises(InputError, match="for each sentence and row"):
        relevance(Curves(), Video("v0", 64, np.zeros((32, 1))), steps)


def test_the_command_joins_the_tasks_with_grounding_in_every_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "m", SimpleNamespace(m=Curves))
    rows = [f"{q.video},{q.windows[0].start},{q.windows[0].end},{q.sentence}" for q in DISTINCT.queries]
    Path("steps.csv").write_text("\n".join(["video,start,end,sentence", *rows]))
    Path("lengths.csv").write_text("\n".join(["video,duration", *(f"v{n},{64 * (n + 1)}" for n in range(4))]))
    command = "eval --model m:m --annotations steps.csv --durations lengths.csv --json s.json --html s.html"

    for tasks in (["grounding", *TASKS], ["choice"]):
        assert main([*command.split(), "--tasks", *tasks]) == 0
        result = json.loads(Path("s.json").read_text())
        assert ("miou" in result) == ("moments" in result["intervals"]) == ("grounding" in tasks)
        assert (result["queries"], result["choice"]["same_video"]) == (4 * STEPS, 100)
        for shown in (capsys.readouterr().out, Path("s.html").read_text()):
            assert "multiple choice" in shown
            assert ("Equal parts" in shown) == ("alignment" in tasks)

    assert main([*command.split(), "--tasks", "choice", "--order"]) == 2
    assert main(["eval", "--predictions", "steps.csv", "--tasks", "moments"]) == 2
    assert "needs --run or --model" in capsys.readouterr().err
