"""`--backend transformers`, on tiny checkpoints of current families and on the real SmolVLM2."""

import functools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import tcjax
from tcjax.cli import main
from tcjax.evaluation.analysis import measures
from tcjax.timeline import EventQuestion, Intervention, OrderQuestion, Span
from tcjax.timeline.questions import grounding_prompt
from tests.colours import write_colours
from tests.models.outside import tiny_checkpoints
from tests.models.outside.mock_server import colour_of, write_benchmark

pytestmark = pytest.mark.reference

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
FAMILIES = ("qwen3_vl", "internvl", "gemma4")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return functools.cache(lambda family: getattr(tiny_checkpoints, family)(tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """At 5 frames a second, which no processor assumes."""
    stretches = ("red", 20), ("green", 20), ("blue", 20), ("grey", 20)
    return write_colours(tmp_path_factory.mktemp("long") / "v.mp4", *stretches, fps=5)


@pytest.mark.parametrize(
    ("family", "pattern", "times"),
    [
        ("qwen3_vl", r"<([\d.]+) seconds>", ["13.3", "66.5"]),  # the middle of each pair of frames
        ("internvl", r"frames are at (.*) seconds", ["10.0, 30.0, 50.0, 70.0"]),
        ("gemma4", r"(\d\d:\d\d) <\|image>", ["00:00", "00:20", "00:40", "01:00"]),
    ],
)
def test_each_family_is_told_the_right_times(checkpoint, long_video, family, pattern, times, monkeypatch):
    model, shown = tcjax.load(checkpoint(family), max_frames=4, system="Be brief."), []
    process = (layout := model.model._layout)._process
    monkeypatch.setattr(
        layout, "_process", lambda frames, *rest: shown.append(frames) or process(frames, *rest)
    )
    video = model.video(long_video)
    for each, colours in (
        (video, "red green blue grey"),
        (video.move_event(Span(0, 20), Span(60, 80)), "grey green blue red"),
    ):
        prefix = model.model._read(each)
        prompt = layout.tokenizer.decode([*prefix.ids, *prefix.question("When?")[0]])
        assert re.findall(pattern, prompt) == times
        assert ("frames are at" in prompt, "Be brief." in prompt) == (family == "internvl", True)
        assert list(map(colour_of, shown[-1])) == colours.split()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_shared_cache_gives_the_answers_and_attention_of_a_plain_pass(checkpoint, long_video, family):
    import torch
    import transformers

    model = tcjax.load(checkpoint(family), max_frames=4)
    video, sentence = model.video(long_video), "the <|im_end|> screen"
    _, answer = model.ask(video, ["Why?", prompt := grounding_prompt(sentence)])
    [ours], prefix = model.attend(video, [sentence]), model.model._read(video)
    assert model.model._state.shares_cache

    eager = transformers.AutoModelForImageTextToText.from_pretrained(
        checkpoint(family), attn_implementation="eager"
    )
    inputs = prefix.followed_by(prefix.question(prompt)[0], with_video=True)
    ids = inputs["input_ids"][0].tolist()
    assert ids.count(prefix.tokenizer.eos_token_id) == 1
    assert prefix.tokenizer.decode(eager.generate(**inputs)[0, len(ids) :]).strip() == answer
    with torch.no_grad():
        full = np.stack(eager(**inputs, output_attentions=True).attentions)[:, 0]
    event = prefix.tokenizer(sentence, split_special_tokens=True)["input_ids"]
    [start] = [place for place in range(len(ids)) if ids[place : place + len(event)] == event]
    rows = full[:, :, start : start + len(event), np.isin(ids, model.model._visual_ids)]
    np.testing.assert_allclose(
        ours.weights, rows.reshape(*rows.shape[:3], len(ours.times), -1).sum(-1), atol=1e-4
    )

    (unshared := tcjax.load(checkpoint(family), max_frames=4)).model._state.shares_cache = False
    assert unshared.ask(video, [prompt]) == [answer]
    np.testing.assert_allclose(unshared.attend(video, [sentence])[0].weights, ours.weights, atol=1e-4)


def test_an_intervention_is_the_redirection_of_the_weights():
    import torch

    from tcjax.models.outside.watching import Watcher

    torch.manual_seed(0)
    query, key, value = torch.randn(1, 4, 3, 8), torch.randn(1, 2, 9, 8), torch.randn(1, 2, 9, 8)
    timestamps = np.array([-1, 0, 0, 1, 1, -1, -1, -1, -1])
    change = Intervention(np.array([[True, False, False, True]]), 0.6, np.array([0.25, 0.75]))
    with Watcher(timestamps, 3, [np.array([-2])], change):
        found = torch.nn.functional.scaled_dot_product_attention(query, key, value, enable_gqa=True)
    weights = (query @ key.repeat_interleave(2, 1).mT / 8**0.5).softmax(-1)[0].numpy()
    target = np.repeat(change.target / 2, 2)
    weights[:, 1:2, 1:5] = measures.redirect(weights[:, 1:2, 1:5], change.heads[0], 0.6, target)
    np.testing.assert_allclose(found[0], weights @ value.repeat_interleave(2, 1)[0].numpy(), atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_eval_and_analyze_run_without_naming_the_backend(checkpoint, family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_benchmark(tmp_path, 1)
    common = (
        f"--run {checkpoint(family)} --annotations con.json --videos videos --max-frames 4 --json out.json"
    )

    def run(command):
        assert main(f"{command} {common}".split()) == 0
        return json.loads(Path("out.json").read_text())

    result = run("eval --prompts con")
    assert result["provenance"]["model"]["backend"] == "transformers"
    assert result["counts"]["cut_off"] + result["counts"]["unparsed"] == 2
    result = run("analyze --alphas 1 --save-heads heads.json")
    assert 0 < result["shifted_discriminability"]["value"] < 1
    assert (len(result["oracle_intervention"]["points"]), len(result["order_samples"])) == (2, 1)
    assert run("eval --read attention --heads heads.json")["counts"]["empty"] == 0


def test_a_checkpoints_own_code_runs_only_if_it_is_trusted(checkpoint, tmp_path, monkeypatch):
    folder = shutil.copytree(checkpoint("qwen2_5_vl"), tmp_path / "own")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (folder / "own.py").write_text(
        "import transformers\n\nclass Own(transformers.Qwen2_5_VLProcessor):\n    pass\n"
    )
    settings = json.loads((folder / "processor_config.json").read_text())
    settings |= {"processor_class": "Own", "auto_map": {"AutoProcessor": "own.Own"}}
    (folder / "processor_config.json").write_text(json.dumps(settings))
    with pytest.raises(tcjax.InputError, match=r"its own code \('own.Own'\); .* --trust-remote-code"):
        tcjax.load(folder)
    assert not (tmp_path / "modules").exists()
    assert type(tcjax.load(folder, trust_remote_code=True).model._layout._processor).__name__ == "Own"


def test_the_port_follows_the_generation_and_video_settings_as_transformers_does(
    checkpoint, screens, tmp_path
):
    folder = shutil.copytree(checkpoint("qwen2_5_vl"), tmp_path / "penalised")
    settings = json.loads((folder / "generation_config.json").read_text()) | {"max_new_tokens": 24}
    answers = []
    for penalty in (1.0, 1.5):
        (folder / "generation_config.json").write_text(json.dumps(settings | {"repetition_penalty": penalty}))
        ours, theirs = (
            tcjax.load(folder),
            tcjax.load(folder, backend="transformers", system="You are a helpful assistant."),
        )
        answers += ours.ask(screens / "v0.mp4", ["What is shown?"])
        assert theirs.ask(screens / "v0.mp4", ["What is shown?"]) == answers[-1:]
    assert answers[0] != answers[1]
    assert ours.model.video_tokens.view(ours.video(screens / "v0.mp4")).times.size == 6


def test_smolvlm_answers_as_its_port_does(shared_data):
    ours, theirs = (
        tcjax.load(SMOLVLM, backend=name, max_frames=2, max_new_tokens=12) for name in ("jax", "transformers")
    )
    video, sentence = ours.video(min((shared_data / "clips").glob("*.mp4"))), "a person talks"
    questions = [EventQuestion(sentence, Span(0, 5)), OrderQuestion(sentence, "a car drives")]

    def texts(model):
        found = [*model.ground(video, [sentence]), *model.verify(video, questions)]
        return [each.text for each in found] + model.ask(video, ["What is shown?"])

    assert texts(ours) == texts(theirs)
    [a], [b] = (model.attend(video, [sentence]) for model in (ours, theirs))
    np.testing.assert_allclose(a.times, b.times)
    np.testing.assert_allclose(a.weights, b.weights, atol=0.02)
