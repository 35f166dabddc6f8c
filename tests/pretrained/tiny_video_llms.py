"""Tiny SmolVLM2 and Qwen2.5-VL checkpoints with random weights, in the hub's layout, and videos for them."""

import json

import ml_dtypes
import numpy as np
import pytest
import tokenizers
from safetensors.numpy import save_file

from tcjax.timeline import EventQuestion, OrderQuestion, Span
from tcjax.timeline.questions import grounding_prompt

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}

_WIDTH, _VOCABULARY = 32, 512
_TEXT = {
    "hidden_size": _WIDTH,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": _VOCABULARY,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
}
_CORPUS = [
    "You are provided the following series of six frames from a video. Frame from User Assistant helpful",
    "It happens from to seconds. Yes, No, yes no the red green blue screen",
    *("Yes", "No", "yes", "no"),
    grounding_prompt("it"),
    EventQuestion("it", Span(0, 1)).text,
    OrderQuestion("it", "that").text,
]


class _Tensors(dict):
    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)

    def add(self, name, *shape, mean=0.0, scale=1.0):
        self[name] = self._rng.normal(mean, scale, shape).astype(np.float32)

    def linear(self, name, inputs, outputs, bias=True):
        self.add(f"{name}.weight", outputs, inputs, scale=inputs**-0.5)
        if bias:
            self.add(f"{name}.bias", outputs, scale=0.1)

    def norm(self, name, width, bias=False):
        self.add(f"{name}.weight", width, mean=1, scale=0.1)
        if bias:
            self.add(f"{name}.bias", width, scale=0.1)

    def gated_mlp(self, name, width, hidden, bias):
        for part, sizes in (("gate", (width, hidden)), ("up", (width, hidden)), ("down", (hidden, width))):
            self.linear(f"{name}.{part}_proj", *sizes, bias)

    def decoder(self, name, bias):
        self.add(f"{name}.embed_tokens.weight", _VOCABULARY, _WIDTH, scale=0.3)
        self.norm(f"{name}.norm", _WIDTH)
        for layer in (f"{name}.layers.0", f"{name}.layers.1"):
            for part, outputs in (("q", _WIDTH), ("k", _WIDTH // 2), ("v", _WIDTH // 2), ("o", _WIDTH)):
                self.linear(f"{layer}.self_attn.{part}_proj", _WIDTH, outputs, bias and part != "o")
            self.gated_mlp(f"{layer}.mlp", _WIDTH, 48, False)
            self.norm(f"{layer}.input_layernorm", _WIDTH)
            self.norm(f"{layer}.post_attention_layernorm", _WIDTH)


def _write_tokenizer(folder, specials):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=_VOCABULARY, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    tokenizer.save(str(folder / "tokenizer.json"))


def _write_settings(folder, config, preprocessor):
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    (folder / "generation_config.json").write_text('{"max_new_tokens": 64}')  # random weights never stop


def write_tiny_smolvlm(folder, seed=0):
    """A frame becomes 2 × 2 tokens."""
    tensors, vision = _Tensors(seed), "model.vision_model"
    tensors.decoder("model.text_model", bias=False)
    tensors.add("lm_head.weight", _VOCABULARY, _WIDTH, scale=0.5)
    tensors.add(f"{vision}.embeddings.patch_embedding.weight", 16, 3, 8, 8, scale=0.1)
    tensors.add(f"{vision}.embeddings.patch_embedding.bias", 16)
    tensors.add(f"{vision}.embeddings.position_embedding.weight", 16, 16)
    for part in ("q", "k", "v", "out"):
        tensors.linear(f"{vision}.encoder.layers.0.self_attn.{part}_proj", 16, 16)
    tensors.linear(f"{vision}.encoder.layers.0.mlp.fc1", 16, 24)
    tensors.linear(f"{vision}.encoder.layers.0.mlp.fc2", 24, 16)
    for norm in ("encoder.layers.0.layer_norm1", "encoder.layers.0.layer_norm2", "post_layernorm"):
        tensors.norm(f"{vision}.{norm}", 16, bias=True)
    tensors.linear("model.connector.modality_projection.proj", 64, _WIDTH, bias=False)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    specials = ["<|im_start|>", "<end_of_utterance>", "<image>", "<global-img>", "<fake_token_around_image>"]
    _write_tokenizer(folder, specials)
    tower = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {
        "model_type": "smolvlm",
        "image_token_id": 2,
        "pad_token_id": _VOCABULARY - 1,
        "scale_factor": 2,
        "tie_word_embeddings": False,
        "text_config": {"model_type": "llama", **_TEXT},
        "vision_config": {**tower, "image_size": 32, "patch_size": 8},
    }
    sizes = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 32}}
    _write_settings(folder, config, {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 1, **sizes})
    return folder


def write_tiny_qwen(folder, seed=0, tied=False):
    """In bfloat16 and two shards. Its windows of 2 × 2 tokens do not divide the test videos' 3 × 5."""
    tensors = _Tensors(seed)
    tensors.decoder("model", bias=True)
    if not tied:
        tensors.add("lm_head.weight", _VOCABULARY, _WIDTH, scale=0.5)
    tensors.add("visual.patch_embed.proj.weight", 16, 3, 2, 14, 14, scale=0.03)
    for block in (f"visual.blocks.{index}" for index in range(3)):
        tensors.norm(f"{block}.norm1", 16)
        tensors.norm(f"{block}.norm2", 16)
        tensors.linear(f"{block}.attn.qkv", 16, 48)
        tensors.linear(f"{block}.attn.proj", 16, 16)
        tensors.gated_mlp(f"{block}.mlp", 16, 24, True)
    tensors.norm("visual.merger.ln_q", 16)
    tensors.linear("visual.merger.mlp.0", 64, 64)
    tensors.linear("visual.merger.mlp.2", 64, _WIDTH)
    shards = {name: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shards.values()):
        own = {
            name: value.astype(ml_dtypes.bfloat16) for name, value in tensors.items() if shards[name] == shard
        }
        save_file(own, folder / shard, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))

    names = ("endoftext", "im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad")
    _write_tokenizer(folder, [f"<|{name}|>" for name in names])
    config = {
        "model_type": "qwen2_5_vl",
        **_TEXT,
        **{
            f"{name}_token_id": 3 + i
            for i, name in enumerate(("vision_start", "vision_end", "image", "video"))
        },
        "bos_token_id": 0,
        "eos_token_id": 2,
        "rope_scaling": {"type": "mrope", "mrope_section": [2, 1, 1]},
        "tie_word_embeddings": tied,
        "vision_config": {
            **{"depth": 3, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2},
            **{"out_hidden_size": _WIDTH, "window_size": 56, "fullatt_block_indexes": [1]},
            "tokens_per_second": 2,
        },
    }
    colours = {"image_mean": [0.48, 0.46, 0.41], "image_std": [0.27, 0.26, 0.28]}
    _write_settings(folder, config, {**colours, "min_pixels": 3136, "max_pixels": 12845056})
    return folder


@pytest.fixture(scope="session")
def tiny_smolvlm(tmp_path_factory):
    return write_tiny_smolvlm(tmp_path_factory.mktemp("smolvlm"))


@pytest.fixture(scope="session")
def tiny_qwen(tmp_path_factory):
    return write_tiny_qwen(tmp_path_factory.mktemp("qwen"))


@pytest.fixture(scope="session")
def tiny_tied_qwen(tmp_path_factory):
    return write_tiny_qwen(tmp_path_factory.mktemp("tied_qwen"), tied=True)


@pytest.fixture(scope="session")
def screens(tmp_path_factory):
    """`train.json` and three videos of 6 s, which show three colours for 2 s each. Copy it to change it."""
    from tcjax.media.video_writer import write_video

    root, entries = tmp_path_factory.mktemp("screens"), {}
    texture = np.kron(np.random.default_rng(0).integers(-30, 30, (9, 14, 3)), np.ones((10, 10, 1), int))
    for index in range(3):
        order = np.roll(list(COLOURS), index).tolist()
        frames = [(texture + COLOURS[colour]).astype(np.uint8) for colour in order for _ in range(10)]
        write_video(root / f"v{index}.mp4", frames, 5)
        sentences = [f"the {colour} screen" for colour in order]
        entries[f"v{index}"] = {"duration": 6, "timestamps": [[0, 2], [2, 4], [4, 6]], "sentences": sentences}
    (root / "train.json").write_text(json.dumps(entries))
    return root


_RECIPE = """
version = 1
task = "tuning"

[data]
verification = false
validation = "train.json"
evaluation = "train.json"

[model]
remat = false

[video]
max_frames = 6

[lora]
rank = 16
alpha = 24.0
targets = ["query", "key", "value", "out", "gate", "up", "down"]

[tcas]
threshold = 0.02

[train]
steps = 130
batch_size = 3
learning_rate = 1e-2
log_every = 10
validate_every = 130
checkpoint_every = 130
"""


@pytest.fixture(scope="session")
def tune_command(tiny_qwen, screens, tmp_path_factory):
    (recipe := tmp_path_factory.mktemp("recipes") / "screens.toml").write_text(_RECIPE)

    def command(out, *flags, root=screens, model=tiny_qwen):
        paths = ("--data.root", root, "--model.name", model, "--out", out)
        return ["train", *map(str, (recipe, *paths, *flags))]

    return command


@pytest.fixture(scope="session")
def tuned_run(tune_command, tmp_path_factory):
    """`tiny_qwen`, tuned until it knows `screens` by heart. Copy it before changing it."""
    from tcjax.cli import main

    out = tmp_path_factory.mktemp("runs") / "screens"
    assert main(tune_command(out)) == 0
    return out
