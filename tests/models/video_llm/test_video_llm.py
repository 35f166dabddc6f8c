import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tcjax.errors import InputError
from tcjax.evaluation.analysis import measures
from tcjax.loading import load
from tcjax.models.video_llm import attention, context, decoding, load_video_llm
from tcjax.models.video_llm.lora import LoraConfig, new_adapters
from tcjax.models.video_llm.routing import span_penalties
from tcjax.pretrained.decoder.model import Decoder
from tcjax.pretrained.kernels import fastest_kernel
from tcjax.timeline import AttentiveModel, EventQuestion, Intervention, OrderQuestion, Span, Video
from tcjax.timeline.questions import grounding_prompt


@pytest.fixture(scope="module")
def model(tiny_qwen):
    return load_video_llm(tiny_qwen)


@pytest.fixture(scope="module")
def video(screens):
    return Video("v0", 6, path=screens / "v0.mp4")


def test_an_answer_does_not_depend_on_the_other_questions(model, video):
    """There are two batches, and the first outgrows the cache."""
    questions = [
        f"Is it the {'red screen or the ' * (index % 5 * 5)}blue one, {index}?" for index in range(18)
    ]
    together = model.replies(video, questions, 6)
    for index in (0, 9, 14, 17):
        [alone] = model.replies(video, [questions[index]], 6)
        np.testing.assert_allclose(together[index].first_logits, alone.first_logits, atol=1e-4)
        assert together[index].ids == alone.ids


def test_a_batch_of_answers_is_fetched_once_and_may_end_early(model, video, monkeypatch):
    questions, fetches, fetch = ["When?", "Is it the red screen?"], [], jax.device_get
    first, second = model.replies(video, questions, 6)
    monkeypatch.setattr(jax, "device_get", lambda tree: fetches.append(tree) or fetch(tree))
    asked = [model.backbone.chat.question(question) for question in questions]
    cut, stopped = decoding.decode(
        model._context(video), asked, max_tokens=6, stops=second.ids[3:4], enough=[first.ids[:2]]
    )
    assert len(fetches) == 1
    assert len(first.ids) == len(second.ids) == 6
    monkeypatch.setattr(decoding, "_USUAL_TOKENS", 1)
    assert [reply.ids for reply in model.replies(video, questions, 6)] == [first.ids, second.ids]
    assert (cut.ids, cut.finished) == (first.ids[:2], True)
    assert (stopped.ids, stopped.finished) == (second.ids[: second.ids.index(second.ids[3]) + 1], True)


@pytest.mark.parametrize("agrees", [True, False])
def test_a_fused_kernel_is_used_if_it_agrees_and_is_then_the_attention_in_blocks(monkeypatch, agrees):
    """JAX's portable kernel stands in for cuDNN's."""

    def kernel(*arrays, implementation, portable=jax.nn.dot_product_attention, **options):
        return portable(*arrays, **options) * (1 if agrees or implementation == "xla" else 0.9)

    monkeypatch.setattr(jax.nn, "dot_product_attention", kernel)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        chosen = fastest_kernel.__wrapped__(8, "float32", decoder=True)
    assert chosen == ("cudnn" if agrees else "xla")

    arrays = [np.random.default_rng(i).random((2, 11, h, 8), np.float32) for i, h in enumerate((4, 2, 2))]
    monkeypatch.setattr(attention, "_BLOCK", 4)
    found = jax.jit(lambda: attention.causal(Decoder(None, kernel=chosen), *arrays))()
    np.testing.assert_allclose(found, kernel(*arrays, is_causal=True, implementation="xla"), atol=1e-5)


def test_a_video_is_read_once_for_all_of_cons_calls(tiny_qwen, video, monkeypatch):
    model, reads, read = load_video_llm(tiny_qwen), [], context.Context.__init__
    monkeypatch.setattr(context.Context, "__init__", lambda *arguments: reads.append(read(*arguments)))
    shifts = [video.move_event(Span(0, 2), target) for target in (Span(2, 4), Span(4, 6))]
    same_id = Video("v0", 6, path=video.path.with_name("v1.mp4"))
    logits = [model.replies(v, ["When?"], 1)[0].first_logits for v in (video, *shifts, video, same_id)]
    assert len(reads) == 4
    np.testing.assert_array_equal(logits[0], logits[3])
    assert len({row.tobytes() for row in logits}) == 4


def test_both_backbones_meet_the_protocol(model, tiny_smolvlm, video):
    for each in (model, load_video_llm(tiny_smolvlm)):
        assert isinstance(each, AttentiveModel)
        [verdict] = each.verify(video, [EventQuestion("the red screen", Span(0, 2))])
        assert 0 < verdict.probability < 1
        assert each.ground(video, []) == each.attend(video, []) == []


def test_attention_covers_the_quoted_events_tokens(model, video):
    words = model.backbone.chat.words
    [(first, second)] = model.attend_order(video, [OrderQuestion("the red screen", "the red")])
    assert first.weights.shape == (2, 4, len(words("the red screen")), 6)
    assert second.weights.shape == (2, 4, len(words("the red")), 6)
    assert not np.allclose(first.weights[:, :, 0], second.weights[:, :, 0])
    assert (first.weights.sum(-1) < 1).all()
    np.testing.assert_allclose(first.times[:, 0], [0, 0.7, 1.7, 2.7, 3.7, 4.7])


def test_redirecting_keys_is_the_intervention_on_timestamps():
    rng, timestamps = np.random.default_rng(0), np.array([-1, 0, 0, 1, 1, 2, 2, -1])
    weights, target = rng.dirichlet(np.ones(8), (1, 2, 3)), np.array([0, 0.25, 0.75])
    shows, heads = (timestamps[None, :, None] == np.arange(3)).astype(np.float32), np.array([True, False])
    share = np.tile(0.6 * heads[:, None], 3)
    moved = np.asarray(attention.redirect(jnp.asarray(weights), shows, share, np.tile(target, (3, 1))))
    expected = measures.redirect(weights[0] @ shows[0], heads, 0.6, target)
    np.testing.assert_allclose(moved[0] @ shows[0], expected, atol=1e-6)
    np.testing.assert_allclose(moved[..., timestamps < 0], weights[..., timestamps < 0], atol=1e-7)


def test_an_intervention_reaches_only_its_own_sentence(model, video):
    sentence, heads = "the green screen " * 4, np.ones((2, 4), bool)
    changes = [Intervention(heads, alpha, np.eye(6)[time]) for alpha, time in ((0, 0), (1, 0), (1, 5))]
    untouched, early, late = model.ground_redirected(video, [sentence] * 3, changes)
    assert untouched.text == model.ground(video, [sentence])[0].text
    assert early.text != late.text


def test_a_prompt_past_the_context_is_refused_before_any_weight_is_read(tiny_qwen, video):
    model = load_video_llm(tiny_qwen)
    model.backbone.vision_params = model.backbone.decoder_params = None
    with pytest.raises(InputError, match=r"v0.mp4: the video takes \d+ tokens .* context holds 2,048"):
        model.ask(video, ["short", "x y " * 1000])
    with pytest.raises(InputError, match="needs the video's file"):
        model.ground(Video("v", 6, np.zeros((3, 4))), ["a"])


def test_an_answer_ends_at_the_context_limit_and_says_so(model, tiny_qwen, video, tmp_path, caplog):
    folder = shutil.copytree(tiny_qwen, tmp_path / "short")
    prompt = len(model.backbone.prefix(model.video_tokens.view(video))) + len(
        model.backbone.chat.question("Why?")
    )
    config = json.loads((folder / "config.json").read_text()) | {"max_position_embeddings": prompt + 1}
    (folder / "config.json").write_text(json.dumps(config))
    load_video_llm(folder).ask(video, ["Why?"])
    assert "The answer to 'Why?' was cut off at the token limit" in caplog.text


def test_a_checkpoints_own_settings_decide_the_frames_and_where_an_answer_ends(
    model, tiny_qwen, video, tmp_path
):
    folder = shutil.copytree(tiny_qwen, tmp_path / "own")
    [reply] = model.replies(video, ["When?"], 6)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, reply.ids[0]]}))
    [stopped] = (own := load_video_llm(folder)).replies(video, ["When?"], 6)
    assert (stopped.ids, stopped.finished, own.max_new_tokens) == (reply.ids[:1], True, 1024)
    assert model.replace(max_new_tokens=6).ground(video, ["it"])[0].text.startswith("[cut off]")

    (folder / "video_preprocessor_config.json").write_text(json.dumps({"fps": 1, "max_pixels": 6 * 784}))
    view = load_video_llm(folder).video_tokens.view(video)
    assert (view.times.size, view.grid) == (6, (1, 3))


def test_a_checkpoint_with_its_own_processor_is_not_prompted_as_a_plain_one(tiny_qwen, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_qwen, tmp_path / "own")
    (folder / "processor_config.json").write_text('{"auto_map": {"AutoProcessor": "own.Processor"}}')
    monkeypatch.setattr("tcjax.loading._EXTRA", ["absent_package"])
    with pytest.raises(InputError, match=r"own code \('own.Processor'\).* 'tcjax\[transformers\]'"):
        load(folder)
    adapters = new_adapters(LoraConfig(), load_video_llm(tiny_qwen).backbone.decoder, 0)
    assert load_video_llm(folder, adapters=adapters).adapters is adapters  # as a stored run opens it


def test_bfloat16_stays_close_to_float32(model, tiny_qwen, video):
    half, prompt = load_video_llm(tiny_qwen, precision="bfloat16"), grounding_prompt("the red screen")
    ours, exact = (each.replies(video, [prompt], 1)[0].first_logits for each in (half, model))
    assert 0 < np.abs(ours - exact).max() < 0.05 * np.abs(exact).max()
    assert len({half.fingerprint, model.fingerprint, model.resampled(max_frames=4).fingerprint}) == 3


def test_routing_keeps_a_span_and_an_instants_frame_and_leaves_no_span_alone():
    edges = np.arange(7.0)
    spans = [Span(2, 4), Span(3.2, 3.2), None, Span(4, 2), Span(8, 9)]
    within, instant, *others = np.exp(-span_penalties(np.stack([edges[:-1], edges[1:]], 1), spans))
    np.testing.assert_allclose(within, 0.1 ** np.array([2.25, 0.25, 0, 0, 0.25, 2.25]), rtol=1e-4)
    assert instant.argmax() == 3
    np.testing.assert_array_equal(others, 1)


def test_a_question_and_its_answer_are_routed_alike_and_no_other_is(model, video):
    chat, question = model.backbone.chat, "Is it the red screen?"
    [plain] = model.replies(video, [question], 6)
    early, free, late = model.replies(video, [question] * 3, 6, spans=[Span(0, 1), None, Span(5, 6)])
    np.testing.assert_allclose(free.first_logits, plain.first_logits, atol=1e-5)
    assert np.abs(early.first_logits - late.first_logits).max() > 0.01
    assert free.ids == plain.ids != early.ids

    openings = [chat.question(question) + early.ids[:count] for count in range(2, 6)]
    penalty = span_penalties(model.video_tokens.view(video).spans, [Span(0, 1)] * 4)
    read = decoding.decode(model._context(video), openings, max_tokens=1, stops=chat.stops, penalty=penalty)
    assert [reply.ids[0] for reply in read] == early.ids[2:]


def test_the_second_look_is_at_the_models_own_span(model, video):
    looks, answers = [], iter([["1 - 2 seconds", "Never", "3 - 4 seconds"], ["1 - 3 seconds", "Never", "Hm"]])

    def replies(video, prompts, max_tokens, spans=()):
        looks.append(spans)
        return [decoding.Reply(None, model.backbone.chat.answer(text), True) for text in next(answers)]

    (routed := model.routed()).replies = replies
    found = routed.ground(video, ["a", "b", "c"])
    assert looks == [(), [(1, 2), None, (3, 4)]]
    assert [[moment.span for moment in each.moments] for each in found] == [[(1, 3)], [], [(3, 4)]]
    assert routed.fingerprint != model.fingerprint
