"""`tcjax analyze`, on the planted model and on files of its attention."""

import json
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
from types import SimpleNamespace

import numpy as np
import pytest

from tcjax.cli import main
from tcjax.data.probes import order_questions
from tcjax.evaluation import evaluate


@pytest.fixture
def command(planted, planted_data, monkeypatch):
    monkeypatch.setitem(sys.modules, "planted", SimpleNamespace(Planted=planted))
    path = planted_data[0].path
    data = ["--annotations", str(path), "--features", str(path.parent / "features")]
    return ["analyze", "--model", "planted:Planted", *data]


@pytest.fixture(scope="module")
def exported(planted, planted_data, tmp_path_factory):
    """What a user of another framework brings: a folder of attention, and predictions in CON's format."""

    class Asked(planted):
        def verify(self, video, questions):
            order = [question for question in questions if hasattr(question, "first")]
            verdicts = dict(zip(order, super().verify(video, order), strict=True))
            return [verdicts.get(question, verdicts[order[0]]) for question in questions]

    (annotations, features), root, model = planted_data, tmp_path_factory.mktemp("exported"), Asked()
    (root / "attention").mkdir()
    for name, queries in annotations.by_video().items():
        video, labels = features.video(name), {"tcjax_attention": 1, "video": f"clips/{name}.mp4"}
        for index, query in enumerate(queries):
            [found] = model.attend(video, [query.sentence])
            sentence = query.sentence.upper() + "."
            np.savez(root / "attention" / f"{name}-{index}", **labels, sentence=sentence, **vars(found))
        for index, question in enumerate(order_questions(queries)[0]):
            [(first, second)] = model.attend_order(video, [question])
            arrays = {"first_weights": first.weights, "second_weights": second.weights, "times": first.times}
            np.savez(root / "attention" / f"{name}-order{index}", **labels, **vars(question), **arrays)
    evaluate(model, annotations, features, order=True, save_predictions=root / "predictions.jsonl")
    return root


def analyzed(tmp_path, *arguments, name="out.json"):
    assert main([*map(str, arguments), "--json", str(tmp_path / name)]) == 0
    return json.loads((tmp_path / name).read_text())


def test_tables_plots_and_a_comparison(command, tmp_path, capsys):
    quick = ["--alphas", "0.6", "--max-videos", 12]
    analyzed(tmp_path, *command, "--no-intervention", "--max-videos", 12, name="$all$.json")
    plots = ["--plots", tmp_path / "plots", "--plot-format", "svg"]
    result = analyzed(
        tmp_path, *command, *quick, "--top-heads", 2, "--compare", tmp_path / "$all$.json", *plots
    )

    # Ten of all twelve heads are even, and get 0.1.
    focus, compared = result["discriminability"]["value"], result["comparison"]["discriminability"]
    assert (result["videos"], compared["count"]) == (12, 24)
    assert compared["difference"]["value"] == pytest.approx(10 / 12 * (focus - 0.1))
    assert compared["difference"]["p"] < 0.01
    out = capsys.readouterr().out
    assert "Key heads: 2 of 12" in out
    assert "these are not scores" in out

    texts = {
        path.stem: "".join(ET.parse(path).getroot().itertext()) for path in (tmp_path / "plots").iterdir()
    }
    assert texts.keys() == {
        "heads",
        "attention",
        "scatter",
        "violins",
        "comparison",
        "intervention",
        "probes",
        "before_after",
    }
    assert r"red costs $5 or $x^{ [bold]\x1b[2J" in texts["attention"]
    assert "$all$" in texts["comparison"]
    assert all(
        f"{kind}mean" in "".join(texts["probes"].split()) for kind in ("Original", "Rephrased", "Shifted")
    )
    for example in json.loads((tmp_path / "$all$.json").read_text())["examples"]:
        before = example["discriminability"]
        assert f"from {before:.2f} to {0.1 + (before - 0.1) * 6:.2f}"[:-1] in texts["before_after"]
    assert "these are not scores" in texts["intervention"]


def test_files_give_what_the_model_gives(command, exported, tmp_path, capsys):
    live = analyzed(tmp_path, *command, "--no-intervention", "--top-heads", 2)
    files = ["--attention", exported / "attention", "--predictions", exported / "predictions.jsonl"]
    read = analyzed(tmp_path, "analyze", *files, "--top-heads", 2)
    for key in ("heads", "discriminability", "order_discriminability", "order_samples", "counts"):
        assert read[key] == live[key]
    assert read["correlations"]["order"] == live["correlations"]["order"]
    # CON's protocol never probes a miss, so these files cannot give the correlation over all queries.
    assert read["correlations"]["rephrased"] == live["correlations"]["rephrased"] | {"all": None}
    assert "No other query has answers to its probes" in capsys.readouterr().out


@pytest.fixture
def few(exported, planted_data, tmp_path):
    """A folder with one query's attention, and the command that reads it."""
    (tmp_path / "few").mkdir()
    file = shutil.copy(exported / "attention" / "v9-1.npz", tmp_path / "few" / "one.npz")
    return file, ["analyze", "--attention", str(file.parent), "--annotations", str(planted_data[0].path)]


def test_attention_alone_for_one_query(few, tmp_path, capsys):
    file, command = few
    arrays = dict(np.load(file))
    arrays["weights"] /= arrays["weights"].sum(-1, keepdims=True)
    np.savez(file, **arrays)
    np.savez(file.with_name("repeat"), **arrays)
    np.savez(file.with_name("stray"), **arrays | {"video": "other"})
    result = analyzed(tmp_path, *command, "--plots", tmp_path / "plots", "--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count('src="data:image/png') == 2
    assert (result["queries"], result["counts"]["no_attention"], result["correlations"]) == (1, 39, {})
    assert result["discriminability"]["interval"] is None
    assert {path.name for path in (tmp_path / "plots").iterdir()} == {"heads.png", "attention.png"}
    out, err = capsys.readouterr()
    assert "renormalised over the video" in out
    assert "1 files belong to no query" in err


def test_files_for_a_rephrasing_and_for_the_shifted_video(few, tmp_path):
    file, command = few
    arrays = dict(np.load(file))
    np.savez(file.with_name("again"), **arrays | {"sentence": "green again"})
    np.savez(
        file.with_name("moved"), **arrays | {"weights": np.roll(arrays["weights"], 16, -1)}, shifted=True
    )
    [sample] = analyzed(tmp_path, *command)["samples"]
    probed = [sample[f"{kind}_discriminability"] for kind in ("rephrased", "shifted")]
    assert probed == pytest.approx([sample["discriminability"]] * 2)
    assert sample["discriminability"] > sample["chance"] + 0.05


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tcjax_attention": 2}, "one.npz: 'tcjax_attention' is 2"),
        ({"tcjax_attention": None}, "one.npz: 'tcjax_attention' is missing"),
        ({"times": None}, "one.npz: 'times' is missing"),
        ({"sentence": np.array({"a": 1})}, "one.npz: unreadable"),
        ({"weights": np.ones((4, 40))}, "one.npz: expected weights of shape"),
        ({"video": "other"}, "no file belongs to a query"),
        ({"times": np.full((40, 2), 900)}, "no timestamp overlaps"),
    ],
)
def test_bad_files(few, capsys, changes, message):
    file, command = few
    np.savez(file, **{name: a for name, a in (dict(np.load(file)) | changes).items() if a is not None})
    assert main(command) == 2
    assert message in capsys.readouterr().err


def test_two_files_that_disagree_about_a_query(few, capsys):
    file, command = few
    arrays = dict(np.load(file))
    np.savez(file.with_name("two"), **arrays | {"weights": arrays["weights"] / 2})
    assert main(command) == 2
    assert "two.npz differ, but both are for 'green shows'" in capsys.readouterr().err


def test_missing_videos_are_left_out_only_on_request(command, planted_data, tmp_path, capsys):
    folder = shutil.copytree(planted_data[0].path.parent / "features", tmp_path / "features")
    (folder / "v3.npy").unlink()
    command = [*command[:-1], str(folder), "--no-intervention", "--no-order"]
    assert main(command) == 2
    assert "'v3'" in capsys.readouterr().err
    result = analyzed(tmp_path, *command, "--allow-missing")
    assert (result["queries"], result["counts"]["missing"], result["order_samples"]) == (38, 2, [])


def test_a_model_that_shows_no_attention(command, watcher, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "planted", SimpleNamespace(Planted=watcher))
    assert main(command) == 2
    assert "shows no attention: it lacks attend, attend_order, ground_redirected" in capsys.readouterr().err
    assert not watcher.calls


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--alphas", "1.5"], "above 0 and at most 1, not 1.5"),
        (["--predictions", "p.jsonl"], "--predictions goes with --attention"),
        (["--plots", f"{__file__}/plots"], "this is a file"),
        (["--compare", "{annotations}"], "expected what `tcjax analyze --json` writes"),
        (["--json", "{annotations}"], "already reads or writes"),
    ],
)
def test_bad_options(command, planted_data, capsys, flags, message):
    assert main([*command, *(flag.format(annotations=planted_data[0].path) for flag in flags)]) == 2
    assert message in capsys.readouterr().err


def test_files_and_plots_need_neither_jax_nor_pyplot():
    modules = "tcjax.cli.analyze, tcjax.report.analysis_plots"
    check = f"import sys, {modules}; assert not {{'jax', 'matplotlib.pyplot'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)
