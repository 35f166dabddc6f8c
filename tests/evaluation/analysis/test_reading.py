"""Spans from attention, on a model whose heads are known."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tcjax.cli import main
from tcjax.evaluation.analysis.reading import AttentionReader, HeadChoice
from tcjax.timeline import Attention, Video

EDGES = np.array([0, 1, 3, 6, 7, 9, 10, 11, 12.0])
SHOWN = {"red": [1, 2], "blue": [5], "twice": [1, 2, 6]}


class Biased:
    """Head (1, 0) follows a sentence, but gives far more to the last frame. The others look at the first."""

    def attend(self, video, sentences):
        return [Attention(self._weights(s), np.stack([EDGES[:-1], EDGES[1:]], 1)) for s in sentences]

    def _weights(self, sentence):
        weights = np.zeros((3, 4, 2, 8))
        weights[1:, ..., 0] = 0.9
        weights[1, 0] = [0.01] * 7 + [0.5]
        weights[1, 0, :, SHOWN.get(sentence, [])] += 0.1
        return weights

    def ground(self, video, sentences):
        return AttentionReader(self, HeadChoice((3, 4), ((0, 0),))).ground(video, sentences)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "m", SimpleNamespace(M=Biased))
    entry = {"duration": 12, "sentences": ["red", "blue"], "timestamps": [[1, 6], [9, 10]]}
    Path("val.json").write_text(json.dumps({"v": entry}))
    return lambda name, flags: main([name, *f"--model m:M --annotations val.json {flags}".split()])


def test_spans_are_ranked_and_the_empty_querys_attention_is_taken_out():
    [found] = AttentionReader(Biased(), HeadChoice((3, 4), ((1, 0),))).ground(Video("v", 12), ["twice"])
    assert [moment.span for moment in found.moments] == [(1, 6), (10, 11)]
    assert found.moments[0].score > found.moments[1].score


def test_analyze_saves_the_heads_that_eval_reads(command, capsys):
    def miou(flags):
        assert command("eval", f"--json scores.json {flags}") == 0
        return json.loads(Path("scores.json").read_text())["miou"]

    assert command("analyze", "--no-intervention --no-order --save-heads heads.json") == 0
    assert HeadChoice.read(Path("heads.json")).heads[0] == (1, 0)
    assert (miou(""), miou("--read attention --heads heads.json")) == (0, 100)
    assert "No heads have been chosen" not in capsys.readouterr().err
    assert miou("--read attention") == 100
    assert "No heads have been chosen" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "entry", "message"),
    [
        (
            "--read attention",
            {"shape": [2, 2]},
            "heads.json: chosen for a model with (layers, heads) = (2, 2)",
        ),
        ("--read attention", {"heads": [[3, 0]]}, "heads.json: expected 'heads' to list"),
        ("--read attention", {"heads": [[1]]}, "heads.json: expected 'heads' to list"),
        ("--read attention --route", {}, "takes no --route"),
        ("--read attention --prompts heads.json", {}, "takes no --prompts"),
        ("", {}, "needs --read attention"),
    ],
)
def test_what_does_not_fit_the_model_is_refused(command, capsys, flags, entry, message):
    Path("heads.json").write_text(json.dumps({"tcjax_heads": 1, "shape": [3, 4], "heads": [[1, 0]]} | entry))
    assert command("eval", f"--heads heads.json {flags}") == 2
    assert message in capsys.readouterr().err
