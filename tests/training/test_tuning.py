import dataclasses
import functools
import itertools
import json
import shutil

import jax
import numpy as np
import pytest
import scipy.special

import tcjax
from tcjax.cli import main
from tcjax.data.pairs import Pair
from tcjax.models.video_llm import VideoLlm, attention, load_video_llm
from tcjax.models.video_llm.attention import Tokens
from tcjax.models.video_llm.decoding import decode
from tcjax.models.video_llm.lora import LoraConfig, adapted_decoder, new_adapters
from tcjax.ops import tcas_rows
from tcjax.timeline import Video
from tcjax.timeline.questions import grounding_prompt
from tcjax.training.run import Run
from tcjax.training.tuning import objective
from tcjax.training.tuning.examples import Examples
from tcjax.training.tuning.objective import FROZEN, TcasConfig

PAIRS = [Pair("v0", "When is the red screen?", "From 0 to 2 seconds."), Pair("v0", "Is it blue?", "No")]
TCAS = TcasConfig(top_heads=3, threshold=0.2, time_bins=4)


@pytest.fixture(scope="module")
def model(tiny_qwen):
    """With adapters that change something."""
    base, rng = load_video_llm(tiny_qwen), np.random.default_rng(0)
    blank = new_adapters(LoraConfig(rank=4, alpha=4), base.backbone.decoder, 0)
    drawn = jax.tree.map(lambda x: rng.normal(0, 0.2, x.shape).astype(np.float32), blank.params)
    return VideoLlm(base.video_tokens, blank._replace(params=drawn))


@pytest.fixture(scope="module")
def videos(screens):
    return {name: Video(name, 6, path=screens / f"{name}.mp4") for name in ("v0", "v1")}


@pytest.fixture(scope="module")
def batch(model, videos):
    return next(Examples(model.video_tokens, videos, PAIRS, 512, seed=0).batches(1, 0))


def step(model, batch, *, remat=False, tcas=TCAS):
    """The metrics and the adapters' gradient."""
    decoder = adapted_decoder(model.backbone.decoder, model.adapters.config, np.float32, remat=remat)
    frozen = model.backbone.decoder_params(np.float32)

    @functools.partial(jax.grad, has_aux=True)
    def gradient(params, frozen, batch):
        loss, metrics = objective.tuning_loss(decoder, tcas, {FROZEN: frozen, "params": params}, batch, None)
        return loss, metrics | {"loss": loss}

    return jax.jit(gradient)(model.adapters.params, frozen, batch)[::-1]


@pytest.fixture(scope="module")
def outcome(model, batch):
    return step(model, batch)


def test_the_loss_is_that_of_each_pair_on_its_own_under_decoding(model, videos, outcome):
    chat, surprises, rows = model.backbone.chat, [], []
    video = model._context(videos["v0"])
    for pair in PAIRS:
        answer = chat.answer(pair.answer)
        tokens = Tokens.of_text(chat.question(pair.question) + answer, video.next_position, 1)
        openings = [chat.question(pair.question) + answer[:count] for count in range(len(answer))]
        replies = [decode(video, [ids], max_tokens=1, stops=chat.stops)[0] for ids in openings]
        logits = np.stack([reply.first_logits for reply in replies])
        surprises += list(-scipy.special.log_softmax(logits, -1)[np.arange(len(answer)), answer])
        rows.append(video.fork().watch(tokens))
    binned = np.concatenate(rows, axis=2).reshape(1, 8, -1, 3, 2).sum(-1)
    sharpening = tcjax.tcas_loss(binned, top_heads=TCAS.top_heads, threshold=TCAS.threshold).item()

    metrics = {name: float(value) for name, value in outcome[0].items()}
    assert 0 < metrics["tcas/kept_rows"] < 1
    assert metrics["tcas/loss"] == pytest.approx(sharpening, rel=1e-4)
    assert metrics["loss"] == pytest.approx(np.mean(surprises) + 0.5 * sharpening, rel=1e-4)


def test_diffuse_attention_passes_a_threshold_only_after_the_sum(model, batch, outcome):
    metrics, gradient = step(model, batch, tcas=dataclasses.replace(TCAS, thresholded="tokens"))
    assert 0 == metrics["tcas/kept_rows"] < outcome[0]["tcas/kept_rows"]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_only_a_single_video_token_passes_a_threshold_before_the_sum():
    shows = np.eye(3)[None, [0, 0, 1, 1, 2], :] * [
        1,
        1,
        0,
    ]  # two bins of two tokens, a text token, an empty bin
    weights = np.array([[[[0.25, 0.05, 0.05, 0.05, 0.6], [0.15, 0.15, 0.05, 0.05, 0.6]]]])
    rows = objective._flat_below(0.2, shows, weights @ shows[0], weights)
    np.testing.assert_allclose(rows[0, 0, :, :2], [[0.3, 0.1], [0.2, 0.2]], rtol=1e-6)
    assert tcas_rows(rows, time_mask=shows.any(1))[1] == 0.5


def test_blocks_and_rematerialisation_leave_the_gradient_as_it_is(model, batch, outcome, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK", 64)
    ours, expected = jax.tree.leaves(step(model, batch, remat=True)), jax.tree.leaves(outcome)
    for a, b in zip(ours, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_an_epoch_holds_each_pair_once_and_a_batch_depends_only_on_its_step(model, videos):
    pairs = [Pair(video, f"Why {i}?", str(i) * (1 + i)) for video in videos for i in range(5)]
    examples = Examples(model.video_tokens, videos, pairs, 80, seed=3)
    assert 2 < len(examples) < len(pairs)
    epoch = next(examples.batches(len(examples), 1))
    answers = [token for pair in pairs for token in model.backbone.chat.answer(pair.answer)]
    assert sorted(epoch.targets[epoch.weights > 0]) == sorted(answers)
    assert sum((batch.weights > 0).sum() for batch in examples.once(len(examples) - 1)) == len(answers)

    [fourth] = itertools.islice(examples.batches(3, 0), 3, 4)
    jax.tree.map(np.testing.assert_array_equal, fourth, next(examples.batches(3, 3)))


def test_tuning_teaches_the_spans_and_sharpens_attention(tuned_run, tmp_path):
    lines = [json.loads(line) for line in next(tuned_run.glob("*.jsonl")).read_text().splitlines()]
    assert lines[-1]["tcas/loss"] < 0.5 * lines[0]["tcas/loss"]
    assert lines[-1]["tcas/kept_rows"] > 0.9
    assert lines[-1]["validation/accuracy"] > 99
    assert set(Run.open(tuned_run).variables) == {"params"}

    assert main(["eval", "--run", str(tuned_run), "--json", str(tmp_path / "scores.json")]) == 0
    assert json.loads((tmp_path / "scores.json").read_text())["miou"] > 90


def test_changed_videos_or_weights_are_refused(
    tuned_run, tune_command, screens, tiny_tied_qwen, tmp_path, capsys
):
    run, root = shutil.copytree(tuned_run, tmp_path / "run"), shutil.copytree(screens, tmp_path / "data")
    shutil.copy(root / "v1.mp4", root / "v0.mp4")
    assert main(tune_command(run, root=root, model=tiny_tied_qwen)) == 2
    assert "the base model changed; the videos changed" in capsys.readouterr().err

    description = json.loads((run / "run.json").read_text())
    description["recipe"]["model"]["name"] = str(tiny_tied_qwen)
    (run / "run.json").write_text(json.dumps(description))
    assert main(["export", "--run", str(run), "--out", str(tmp_path / "peft")]) == 2
    assert "no longer the checkpoint that this run tuned" in capsys.readouterr().err


def test_a_pair_past_the_context_is_refused_before_a_run_is_made(tune_command, tmp_path, capsys):
    (tmp_path / "long.json").write_text(json.dumps([{"video": "v1", "QA": [{"q": "x y " * 999, "a": "No"}]}]))
    assert main(tune_command(tmp_path / "run", "--data.train", tmp_path / "long.json")) == 2
    assert "v1.mp4: the video takes" in capsys.readouterr().err
    assert not (tmp_path / "run" / "run.json").exists()


# The commands are tested here, so that one worker makes the run that they need.


def test_ask_prints_a_tuned_runs_answers(tuned_run, screens, capsys):
    questions = [grounding_prompt(f"the {c} screen") for c in ("red", "blue")]
    command = ["ask", str(screens / "v0.mp4"), "--run", str(tuned_run)]
    assert main([*command[:2], questions[0], *command[2:]]) == 0
    assert capsys.readouterr().out == "It happens from 0.0 to 2.0 seconds.\n"
    assert main([*command[:2], *questions, *command[2:], "--json"]) == 0
    second = {"question": questions[1], "answer": "It happens from 4.0 to 6.0 seconds."}
    assert json.loads(capsys.readouterr().out)[1] == second


def test_ask_refuses_what_it_cannot_answer(tiny_qwen, tiny_siglip, screens, capsys):
    for video, question, run, message in (
        ("v0.mp4", " ", tiny_qwen, "QUESTION: expected text"),
        ("v0.mp4", "caf\udce9", tiny_qwen, "is not valid Unicode"),
        ("none.mp4", "Why?", tiny_qwen, "none.mp4: No such file"),
        ("v0.mp4", "Why?", tiny_siglip, "is not a Video-LLM"),
    ):
        assert main(["ask", str(screens / video), question, "--run", str(run)]) == 2
        assert message in capsys.readouterr().err


def test_a_run_that_pools_tokens_is_not_exported(tuned_run, tmp_path, capsys):
    run = shutil.copytree(tuned_run, tmp_path / "run")
    description = json.loads((run / "run.json").read_text())
    description["recipe"]["video"]["pool"] = 2
    (run / "run.json").write_text(json.dumps(description))
    assert main(["export", "--run", str(run), "--out", str(tmp_path / "peft")]) == 2
    assert "pools tokens" in capsys.readouterr().err


def test_export_writes_pefts_files_and_overwrites_nothing(tuned_run, tmp_path, capsys):
    command = ["export", "--run", str(tuned_run), "--out", str(tmp_path / "peft")]
    assert main(command) == 0
    written = [str(path.relative_to(tmp_path)) for path in sorted(tmp_path.rglob("*"))]
    assert written == ["peft", "peft/adapter_config.json", "peft/adapter_model.safetensors"]
    assert main(command) == 2
    assert "it exists already" in capsys.readouterr().err
