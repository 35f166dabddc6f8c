"""A tiny SigLIP with random weights, in the hub's layout. Writing it needs neither torch nor JAX."""

import json
import string

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import save_file


def write_tiny_siglip(folder, seed=0):
    """Reads 32-pixel images, and sentences of up to 64 tokens, of which a word takes one a letter."""
    rng, width, tensors = np.random.default_rng(seed), 16, {}

    def add(name, *shape, mean=0.0, scale=0.3):
        tensors[name] = rng.normal(mean, scale, shape).astype(np.float32)

    def linear(name, inputs, outputs):
        add(f"{name}.weight", outputs, inputs, scale=inputs**-0.5)
        add(f"{name}.bias", outputs, scale=0.05)

    def norm(name):
        add(f"{name}.weight", width, mean=1, scale=0.1)
        add(f"{name}.bias", width, scale=0.05)

    def mlp(name, norm_name):
        norm(f"{name}.{norm_name}")
        linear(f"{name}.mlp.fc1", width, 24)
        linear(f"{name}.mlp.fc2", 24, width)

    for layer in (f"{tower}_model.encoder.layers.{n}" for tower in ("vision", "text") for n in range(2)):
        norm(f"{layer}.layer_norm1")
        for part in ("q", "k", "v", "out"):
            linear(f"{layer}.self_attn.{part}_proj", width, width)
        mlp(layer, "layer_norm2")

    add("vision_model.embeddings.patch_embedding.weight", width, 3, 8, 8, scale=0.1)
    add("vision_model.embeddings.patch_embedding.bias", width)
    add("vision_model.embeddings.position_embedding.weight", 16, width)
    norm("vision_model.post_layernorm")
    add("vision_model.head.probe", 1, 1, width)
    add("vision_model.head.attention.in_proj_weight", 3 * width, width)
    add("vision_model.head.attention.in_proj_bias", 3 * width)
    linear("vision_model.head.attention.out_proj", width, width)
    mlp("vision_model.head", "layernorm")

    vocabulary = ["<pad>", "</s>", "<unk>", *string.ascii_lowercase, *string.digits]
    add("text_model.embeddings.token_embedding.weight", len(vocabulary), width, scale=1)
    add("text_model.embeddings.position_embedding.weight", 64, width)
    norm("text_model.final_layer_norm")
    linear("text_model.head", width, width)
    add("logit_scale", 1, mean=4.7, scale=0)
    add("logit_bias", 1, mean=-13, scale=0)

    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    ids = {token: index for index, token in enumerate(vocabulary)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [], unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    tower = {"hidden_size": width, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    settings = {
        "config": {
            "model_type": "siglip",
            "vision_config": {**tower, "image_size": 32, "patch_size": 8},
            "text_config": {**tower, "vocab_size": len(vocabulary)},
        },
        "preprocessor_config": {"size": {"height": 32, "width": 32}, "image_mean": [0.4, 0.5, 0.6]},
        "tokenizer_config": {"tokenizer_class": "SiglipTokenizer", "pad_token": "</s>"},
    }
    for name, values in settings.items():
        (folder / f"{name}.json").write_text(json.dumps(values))
    return folder


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    """The folder of a tiny SigLIP. Copy it before changing it."""
    return write_tiny_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def other_siglip(tmp_path_factory):
    """Like `tiny_siglip`, with other weights."""
    return write_tiny_siglip(tmp_path_factory.mktemp("other-siglip"), seed=1)
