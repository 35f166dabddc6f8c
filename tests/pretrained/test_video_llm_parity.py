"""SmolVLM2 and Qwen2.5-VL against transformers.

Its video processors cannot be built without torchvision. So frames go through its PIL image processors, and
the video processors' own methods for sampling, patching and prompts are called on stand-ins.
"""

import dataclasses
import functools
import importlib
import math
import sys
import types

import jax
import numpy as np
import pytest

from tcjax.cli import main
from tcjax.media.video_files import probe, read_frames
from tcjax.models.video_llm import load_video_llm
from tcjax.models.video_llm.lora import LoraConfig, new_adapters
from tcjax.models.video_llm.peft import write_peft
from tcjax.pretrained import hub
from tcjax.pretrained.backbone import Footage
from tcjax.pretrained.qwen_vl import weights as qwen_weights
from tcjax.pretrained.qwen_vl.presets import PRESETS
from tcjax.pretrained.sampling import Sampling
from tcjax.timeline import Video
from tcjax.timeline.questions import grounding_prompt
from tcjax.training.run import Run

pytestmark = pytest.mark.reference

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
QUESTIONS = ["What is shown?", grounding_prompt("the red screen")]
FOOTAGES = [
    Footage(duration, width, height, fps)
    for duration, fps in ((0.4, 25), (3.1, 10), (30.03, 29.97), (65.5, 24), (700, 30))
    for width, height in ((1920, 1080), (480, 270), (360, 640), (40, 30))
]


def metadata(footage):
    from transformers.video_utils import VideoMetadata

    return VideoMetadata(total_num_frames=footage.frames, fps=footage.fps, duration=footage.duration)


def smolvlm_prompt(footage, max_frames, tokens):
    """The frames' numbers and the text that stands for the video."""
    from transformers.models.smolvlm.processing_smolvlm import SmolVLMProcessor
    from transformers.models.smolvlm.video_processing_smolvlm import SmolVLMVideoProcessor

    facts = metadata(footage)
    facts.frames_indices = SmolVLMVideoProcessor.sample_frames(None, facts, num_frames=max_frames, fps=1)
    processor = types.SimpleNamespace(
        image_seq_len=tokens,
        image_token="<image>",
        fake_image_token="<fake_token_around_image>",
        global_image_token="<global-img>",
    )
    return facts.frames_indices, SmolVLMProcessor.replace_video_token(
        processor, {"video_metadata": [facts]}, 0
    )


def smolvlm_inputs(folder, path, question, max_frames, tokens, tokenizer=None):
    import transformers
    from transformers.models.smolvlm.image_processing_pil_smolvlm import SmolVLMImageProcessorPil
    from transformers.models.smolvlm.processing_smolvlm import DEFAULT_CHAT_TEMPLATE

    footage = Footage(*dataclasses.astuple(probe(path))[:4])
    indices, video = smolvlm_prompt(footage, max_frames, tokens)
    tokenizer = tokenizer or transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json")
    )
    turn = {"role": "user", "content": [{"type": "video"}, {"type": "text", "text": question}]}
    text = tokenizer.apply_chat_template(
        [turn], chat_template=DEFAULT_CHAT_TEMPLATE, add_generation_prompt=True, tokenize=False
    )
    frames = list(read_frames(path, indices / footage.fps))
    images = SmolVLMImageProcessorPil.from_pretrained(folder, do_image_splitting=False)
    ids = tokenizer(text.replace("<video>", video), return_tensors="pt")["input_ids"]
    return {"input_ids": ids, "pixel_values": images([frames], return_tensors="pt")["pixel_values"]}


@functools.cache
def qwen_video_module():
    """It imports torchvision for its annotations, so an empty one stands in for that moment."""
    importlib.import_module("transformers.video_processing_utils")
    blank = types.ModuleType("torchvision")
    blank.transforms = blank.v2 = blank.functional = blank
    with pytest.MonkeyPatch.context() as patch:
        for part in ("", ".transforms", ".transforms.v2", ".transforms.v2.functional"):
            patch.setitem(sys.modules, f"torchvision{part}", blank)
        return importlib.import_module("transformers.models.qwen2_vl.video_processing_qwen2_vl")


def qwen_frames(footage, max_frames):
    processor = types.SimpleNamespace(num_frames=None, temporal_patch_size=2, min_frames=4)
    return (
        qwen_video_module()
        .Qwen2VLVideoProcessor.sample_frames(processor, metadata(footage), max_frames=max_frames, fps=2)
        .numpy()
    )


def qwen_inputs(folder, path, question, max_frames):
    import torch
    import transformers
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

    facts = metadata(footage := Footage(*dataclasses.astuple(probe(path))[:4]))
    facts.frames_indices = qwen_frames(footage, max_frames)
    frames = list(read_frames(path, facts.frames_indices / footage.fps))
    stills = Qwen2VLImageProcessorPil.from_pretrained(folder)(frames, return_tensors="pt")
    # The image processor returns patches of each frame, doubled. They are put back together as frames.
    _, rows, columns = stills["image_grid_thw"][0].tolist()
    patches = stills["pixel_values"].reshape(len(frames), rows // 2, columns // 2, 2, 2, 3, 2, 14, 14)
    pixels = patches[..., 0, :, :].permute(0, 5, 1, 3, 6, 2, 4, 7).reshape(1, len(frames), 3, rows * 14, -1)
    patches, *grid = qwen_video_module().Qwen2VLVideoProcessor.patchify(None, pixels, 14, 2, 2)

    text = (
        "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n<|vision_start|>"
        + "<|video_pad|>" * (math.prod(grid) // 4)
        + f"<|vision_end|>{question}<|im_end|>\n<|im_start|>assistant\n"
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    ids = tokenizer(text, return_tensors="pt")["input_ids"]
    return {
        "input_ids": ids,
        "mm_token_type_ids": 2 * (ids == tokenizer.convert_tokens_to_ids("<|video_pad|>")),
        "pixel_values_videos": patches[0],
        "video_grid_thw": torch.tensor([grid]),
        "second_per_grid_ts": torch.tensor([2 / facts.sampled_fps]),
    }


def reference(folder):
    import torch
    import transformers

    model, report = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values())
    return model.eval().requires_grad_(False)


def assert_same_replies(ours, theirs, path, inputs_for, questions=QUESTIONS, tokens=8, tolerance=2e-4):
    """Ours answers all the questions at once, and theirs one at a time."""
    video, chat = Video("v", math.nan, path=path), ours.backbone.chat
    prefix = ours.backbone.prefix(ours.video_tokens.view(video))
    for question, reply in zip(questions, ours.replies(video, questions, tokens), strict=True):
        inputs = inputs_for(question)
        assert inputs["input_ids"][0].tolist() == [*prefix.ids, *chat.question(question)]
        result = theirs.generate(
            **inputs,
            max_new_tokens=tokens,
            do_sample=False,
            use_cache=True,
            eos_token_id=list(chat.stops),
            output_logits=True,
            return_dict_in_generate=True,
        )
        np.testing.assert_allclose(reply.first_logits, result.logits[0][0], atol=tolerance)
        assert reply.ids == result.sequences[0, inputs["input_ids"].shape[1] :].tolist()


@pytest.mark.parametrize("max_frames", [4, 10])  # timestamps 3 s apart, and 1.2 s
@pytest.mark.parametrize("checkpoint", ["tiny_qwen", "tiny_tied_qwen"])
def test_qwen_answers_as_in_transformers(request, screens, checkpoint, max_frames):
    folder, path = request.getfixturevalue(checkpoint), screens / "v0.mp4"
    ours = load_video_llm(folder, sampling=Sampling(max_frames=max_frames))
    assert_same_replies(ours, reference(folder), path, lambda q: qwen_inputs(folder, path, q, max_frames))


def test_a_checkpoint_that_transformers_saved_is_read(tiny_qwen, screens, tmp_path):
    theirs, path = reference(tiny_qwen), screens / "v1.mp4"
    theirs.save_pretrained(tmp_path, max_shard_size="100KB")
    for file in ("preprocessor_config.json", "tokenizer.json"):
        (tmp_path / file).write_bytes((tiny_qwen / file).read_bytes())
    assert_same_replies(load_video_llm(tmp_path), theirs, path, lambda q: qwen_inputs(tiny_qwen, path, q, 64))


def test_attention_is_that_of_transformers(tiny_qwen, screens):
    path, sentence = screens / "v0.mp4", "the green screen"
    ours, inputs = load_video_llm(tiny_qwen), qwen_inputs(tiny_qwen, path, grounding_prompt(sentence), 64)
    _, found = ours.attend(Video("v", 6, path=path), ["another", sentence])

    full = np.stack(reference(tiny_qwen)(**inputs, output_attentions=True).attentions)[:, 0]
    ids, event = inputs["input_ids"][0].tolist(), ours.backbone.chat.words(sentence)
    [start] = [i for i in range(len(ids)) if ids[i : i + len(event)] == event]
    rows = full[:, :, start : start + len(event), inputs["mm_token_type_ids"][0].numpy() == 2]
    np.testing.assert_allclose(found.weights, rows.reshape(*rows.shape[:3], 6, 15).sum(-1), atol=1e-5)


def test_frames_and_sizes_are_chosen_as_in_transformers(tiny_qwen, tiny_smolvlm):
    smart_resize = qwen_video_module().smart_resize
    qwen, smolvlm = (load_video_llm(folder).backbone for folder in (tiny_qwen, tiny_smolvlm))
    for footage in FOOTAGES:
        for sampling in (Sampling(), Sampling(max_frames=8, max_pixels=100_000), Sampling(max_frames=342)):
            view = qwen.view(footage, sampling)
            frames = np.round(view.times.ravel() * footage.fps)
            np.testing.assert_array_equal(frames, qwen_frames(footage, sampling.max_frames))
            assert view.size == smart_resize(footage.height, footage.width, 28, 3136, sampling.max_pixels)

            view, (indices, text) = (
                smolvlm.view(footage, sampling),
                smolvlm_prompt(footage, sampling.max_frames, 4),
            )
            np.testing.assert_array_equal(np.round(view.times.ravel() * footage.fps), indices)
            assert smolvlm.prefix(view).ids.tolist() == smolvlm.chat.markup(f"<|im_start|>User: {text[:-2]}")


@pytest.mark.parametrize("name", PRESETS)
def test_presets_have_the_shapes_of_transformers_models(name):
    import torch
    import transformers

    decoder, vision = PRESETS[name]
    config = transformers.Qwen2_5_VLConfig(
        text_config={
            "vocab_size": decoder.vocabulary_size,
            "hidden_size": decoder.width,
            "intermediate_size": decoder.mlp_width,
            "num_hidden_layers": decoder.layers,
            "num_attention_heads": decoder.heads,
            "num_key_value_heads": decoder.key_heads,
            "max_position_embeddings": 128_000,
            "rms_norm_eps": 1e-6,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
        },
        vision_config={"hidden_size": 1280, "out_hidden_size": decoder.width, "tokens_per_second": 2},
        tie_word_embeddings=decoder.tied,
    )
    assert qwen_weights.read_config(config.to_dict()) == (decoder, vision)
    with torch.device("meta"):
        count = transformers.Qwen2_5_VLForConditionalGeneration(config).num_parameters()
    assert count == {2048: 3_754_622_976, 3584: 8_292_166_656}[decoder.width]  # as in test_backbones.py


def test_a_run_exported_to_peft_gives_the_same_logits(tuned_run, tiny_qwen, screens, tmp_path):
    import peft

    assert main(["export", "--run", str(tuned_run), "--out", str(tmp_path / "peft")]) == 0
    theirs, path = peft.PeftModel.from_pretrained(reference(tiny_qwen), tmp_path / "peft"), screens / "v2.mp4"
    ours = Run.open(tuned_run).model()
    assert_same_replies(ours, theirs, path, lambda q: qwen_inputs(tiny_qwen, path, q, 6), tolerance=1e-3)


def test_smolvlm_with_adapters_answers_as_in_peft(tiny_smolvlm, screens, tmp_path):
    import peft

    rng, path = np.random.default_rng(0), screens / "v0.mp4"
    blank = new_adapters(LoraConfig(rank=4, alpha=6), load_video_llm(tiny_smolvlm).backbone.decoder, 0)
    drawn = jax.tree.map(lambda x: rng.normal(0, 0.2, x.shape).astype(np.float32), blank.params)
    ours = load_video_llm(tiny_smolvlm, adapters=blank._replace(params=drawn))
    write_peft(tmp_path, ours.adapters, ours.backbone)
    theirs = peft.PeftModel.from_pretrained(reference(tiny_smolvlm), tmp_path)
    assert_same_replies(ours, theirs, path, lambda q: smolvlm_inputs(tiny_smolvlm, path, q, 64, 4))


def test_real_smolvlm_answers_as_in_transformers_on_a_real_clip(shared_data):
    import transformers

    ours, path = load_video_llm(SMOLVLM, sampling=Sampling(max_frames=2)), shared_data / "clips/video7020.mp4"
    folder, question = hub.model_folder(SMOLVLM, ["config.json"]), "What is made between 2.5 and 10 seconds?"
    inputs = smolvlm_inputs(
        folder, path, question, 2, 64, transformers.AutoTokenizer.from_pretrained(SMOLVLM)
    )

    view = ours.video_tokens.view(Video("clip", math.nan, path=path))
    pixels = np.stack([ours.backbone.pixels(frame, view) for frame in read_frames(path, view.times.ravel())])
    np.testing.assert_allclose(pixels, inputs["pixel_values"][0].permute(0, 2, 3, 1), atol=1e-6)
    assert_same_replies(ours, reference(SMOLVLM), path, lambda _: inputs, [question], 16, tolerance=2e-3)
