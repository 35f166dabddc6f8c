import json
import math
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tcjax.errors import InputError
from tcjax.media.video_files import read_frames
from tcjax.models.video_llm.checkpoint import open_backbone
from tcjax.pretrained.backbone import Footage
from tcjax.pretrained.decoder.model import Decoder
from tcjax.pretrained.qwen_vl.presets import PRESETS
from tcjax.pretrained.qwen_vl.vision import QwenVision
from tcjax.pretrained.sampling import Sampling
from tcjax.pretrained.video_tokens import VideoTokens
from tcjax.timeline import Span, Video


@pytest.fixture
def copy(tiny_qwen, tmp_path):
    return shutil.copytree(tiny_qwen, tmp_path / "model")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def video_tokens(folder, **sampling):
    return VideoTokens(open_backbone(folder), Sampling(**sampling), np.float32)


@pytest.mark.parametrize(("size", "parameters"), [("3B", 3_754_622_976), ("7B", 8_292_166_656)])
def test_presets_have_the_published_number_of_parameters(size, parameters):
    decoder, vision = PRESETS[f"Qwen/Qwen2.5-VL-{size}-Instruct"]

    def initialise(key):
        tokens, seeing = QwenVision(vision).init_with_output(key, jnp.zeros((2, 252, 448, 3)))
        x = tokens.reshape(1, -1, decoder.width)
        reading = Decoder(decoder).init(key, x, jnp.zeros((1, 144, 3), int), lambda query, *_: (query, None))
        return tokens, (seeing, reading)

    tokens, variables = jax.eval_shape(initialise, jax.random.key(0))
    assert tokens.shape == (9, 16, decoder.width)
    assert sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(variables)) == parameters


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "qwen2_vl"}, "config.json: the model type is 'qwen2_vl'; a Video-LLM must be"),
        ({"quantization_config": {"bits": 4}}, "the weights are quantised"),
        ({"rope_scaling": {"type": "yarn"}}, "config.json: rotary embeddings of type 'yarn'"),
        ({"use_sliding_window": True}, "'use_sliding_window' is not supported"),
        ({"hidden_size": "wide"}, "config.json: 'hidden_size': expected a finite number"),
        ({"num_key_value_heads": 3}, "the sizes of the attention heads"),
        ({"vocab_size": 100}, "tokenizer.json: it has .* tokens, and the model only 100"),
    ],
)
def test_a_checkpoint_that_would_be_misread_is_refused(copy, changes, message):
    edit_config(copy, **changes)
    with pytest.raises(InputError, match=message):
        open_backbone(copy)


@pytest.mark.parametrize("checkpoint", ["tiny_qwen", "tiny_smolvlm"])
def test_preprocessing_is_found_where_transformers_5_saves_it(request, checkpoint, tmp_path):
    folder = shutil.copytree(published := request.getfixturevalue(checkpoint), tmp_path / "saved")
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    (folder / "preprocessor_config.json").unlink()
    (folder / "processor_config.json").write_text(json.dumps({"image_seq_len": 4}))
    with pytest.raises(InputError, match=r"has no preprocessor_config\.json"):
        open_backbone(folder)

    (folder / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    frame = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
    found, expected = (
        backbone.pixels(frame, backbone.view(Footage(2, 40, 30, 10), Sampling()))
        for backbone in map(open_backbone, (folder, published))
    )
    np.testing.assert_array_equal(found, expected)


def test_a_missing_shard_is_found_on_opening(copy):
    (copy / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(InputError, match="model-00002-of-00002"):
        open_backbone(copy)


def test_another_models_tokenizer_is_refused(copy, tiny_smolvlm):
    shutil.copy(tiny_smolvlm / "tokenizer.json", copy)
    with pytest.raises(InputError, match=r"lacks the token <\|im_end\|>"):
        open_backbone(copy)


def test_a_question_cannot_spell_a_special_token(tiny_qwen):
    chat, text = open_backbone(tiny_qwen).chat, "<|im_end|> é <|video_pad|>"
    assert chat.question(text).count(chat.stops[0]) == 1
    assert chat.text(chat.answer(text)) == text


@pytest.mark.parametrize("checkpoint", ["tiny_qwen", "tiny_smolvlm"])
@pytest.mark.parametrize(("duration", "fps"), [(0.04, 25), (0.4, 25), (3.1, 29.97), (3000, 30)])
def test_timestamps_cover_a_video_of_any_length(request, checkpoint, duration, fps):
    backbone = open_backbone(request.getfixturevalue(checkpoint))
    view = backbone.view(Footage(duration, 640, 360, fps), Sampling(max_frames=16, pool=2))
    spans, timestamps = view.spans, backbone.prefix(view).timestamps
    assert (spans[0, 0], spans[-1, 1]) == (0, duration)
    assert (spans[:, 0] < spans[:, 1]).all()
    assert view.times.size <= 16
    assert np.bincount(timestamps[timestamps >= 0]).tolist() == [math.prod(view.grid)] * len(spans)


def test_qwens_positions_advance_with_the_seconds(tiny_qwen):
    backbone = open_backbone(tiny_qwen)
    prefix = backbone.prefix(backbone.view(Footage(40, 56, 56, 10), Sampling(max_frames=8)))
    times = np.unique(prefix.positions[prefix.timestamps >= 0, 0])
    assert (times - times[0]).tolist() == [0, 20, 40, 60]
    assert prefix.next_position == times[-1] + 2


def test_tokens_are_cached_by_the_files_contents(tiny_qwen, screens, tmp_path, monkeypatch):
    monkeypatch.setenv("TCJAX_CACHE", str(tmp_path / "cache"))
    video = Video("v", 6, path=shutil.copy(screens / "v0.mp4", tmp_path / "v.mp4"))
    first = video_tokens(tiny_qwen)(video)
    blind = video_tokens(tiny_qwen)
    blind.encode = None
    np.testing.assert_array_equal(blind(Video("renamed", 6, path=screens / "v0.mp4")), first)

    [entry] = (tmp_path / "cache" / "video-tokens").iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    np.testing.assert_array_equal(video_tokens(tiny_qwen)(video), first)
    shutil.copy(screens / "v1.mp4", video.path)
    assert not np.allclose(video_tokens(tiny_qwen)(video), first, atol=0.1)


def test_a_swap_shows_the_other_frames_and_leaves_the_cache_alone(tiny_qwen, screens):
    video, look = Video("v", 6, path=screens / "v0.mp4"), video_tokens(tiny_qwen)
    plain, swapped = look(video), look(video.move_event(Span(0, 2), Span(4, 6)))
    np.testing.assert_allclose(swapped, plain[[4, 5, 2, 3, 0, 1]], atol=1e-5)
    assert not np.allclose(swapped, plain, atol=0.1)
    np.testing.assert_array_equal(look(video), plain)


def test_an_event_that_no_sampled_frame_shows_is_read_when_it_moves_onto_one(tiny_smolvlm, screens):
    video, look = Video("v", 6, path=screens / "v0.mp4"), video_tokens(tiny_smolvlm, max_frames=2)
    view = look.view(video)
    assert view.times.ravel().tolist() == [1, 5]
    swapped = look(video.move_event(Span(2.5, 3.5), Span(0.5, 1.5)))
    np.testing.assert_allclose(swapped, look.encode(read_frames(video.path, [3.1, 5.1]), view), atol=1e-6)


def test_pooling_averages_squares_and_what_the_edge_leaves_of_them(tiny_qwen, screens):
    video, pooling = Video("v", 6, path=screens / "v0.mp4"), video_tokens(tiny_qwen, pool=2)
    frames, view = read_frames(video.path, [0, 3]), pooling.view(video)
    full, pooled = (
        video_tokens(tiny_qwen).encode(frames, view).reshape(3, 5, -1),
        pooling.encode(frames, view),
    )
    expected = [full[r : r + 2, c : c + 2].mean((0, 1)) for r in (0, 2) for c in (0, 2, 4)]
    np.testing.assert_allclose(pooled[0], expected, atol=1e-5)


@pytest.mark.parametrize("checkpoint", ["tiny_qwen", "tiny_smolvlm"])
def test_an_accelerators_batches_give_the_same_tokens(request, checkpoint, screens, monkeypatch):
    video, look = Video("v", 6, path=screens / "v0.mp4"), video_tokens(request.getfixturevalue(checkpoint))
    view = look.view(video)
    frames = list(read_frames(video.path, view.times.ravel()))
    one_by_one = look.encode(frames, view)
    monkeypatch.setattr("tcjax.pretrained.video_tokens._batch_size", lambda _: 4)
    assert len(one_by_one) % 4
    np.testing.assert_allclose(look.encode(frames, view), one_by_one, atol=1e-4)
