"""A tiny Wan 2.2 checkpoint with random weights, written without PyTorch."""

import json
import string

import numpy as np
import pytest
import safetensors.numpy
import tokenizers
from tokenizers import models, pre_tokenizers, processors

from tcjax.pretrained.wan import configs, weights
from tcjax.pretrained.wan.transformer import Transformer
from tcjax.pretrained.wan.umt5 import Umt5
from tcjax.pretrained.wan.vae import VaeDecoder

_TRANSFORMER = {
    **{"patch_size": [1, 2, 2], "num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 2},
    **{"in_channels": 4, "out_channels": 4, "text_dim": 24, "freq_dim": 16, "ffn_dim": 40, "eps": 1e-6},
}
_SETTINGS = {
    "model_index.json": {"_class_name": "WanPipeline", "boundary_ratio": 0.875},
    "scheduler/scheduler_config.json": {
        "_class_name": "UniPCMultistepScheduler",
        **{"flow_shift": 3.0, "prediction_type": "flow_prediction", "use_flow_sigmas": True},
    },
    "transformer/config.json": _TRANSFORMER,
    "transformer_2/config.json": _TRANSFORMER,
    "text_encoder/config.json": {
        **{"vocab_size": 80, "d_model": 24, "d_ff": 40, "d_kv": 8, "num_heads": 2, "num_layers": 2},
        **{"relative_attention_num_buckets": 32, "relative_attention_max_distance": 128},
        **{"layer_norm_epsilon": 1e-6, "feed_forward_proj": "gated-gelu"},
    },
    "vae/config.json": {
        **{"base_dim": 4, "z_dim": 4, "dim_mult": [1, 2, 4, 4], "num_res_blocks": 1},
        "temperal_downsample": [False, True, True],
        **{"latents_mean": [0.5, -0.3, 0.1, 0.9], "latents_std": [2.0, 1.5, 0.7, 1.1]},
    },
}


@pytest.fixture(scope="session")
def wan_settings():
    """The content of each settings file."""
    return _SETTINGS


@pytest.fixture(scope="session")
def tokenizer():
    """Built as umT5's is: pieces of words that take in the space before them, and an end token."""
    words = [
        "▁a",
        "▁cat",
        "▁dog",
        "▁the",
        "▁sit",
        "▁run",
        "▁jump",
        "ing",
        "▁",
        *string.ascii_lowercase,
        ".",
        ",",
    ]
    scores = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>")] + [(piece, -1.0) for piece in words]
    tokenizer = tokenizers.Tokenizer(models.Unigram(scores, unk_id=2))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return tokenizer


@pytest.fixture(scope="session")
def weightless_wan(tmp_path_factory, tokenizer):
    """All of a checkpoint but its weights. Copy it before changing it."""
    return _write_settings(tmp_path_factory.mktemp("weightless_wan"), tokenizer)


@pytest.fixture(scope="session")
def tiny_wan(tmp_path_factory, tokenizer):
    """Copy it before changing it."""
    folder, rng = _write_settings(tmp_path_factory.mktemp("wan"), tokenizer), np.random.default_rng(0)
    config = configs.read_config(folder)
    networks = {
        "text_encoder/model": Umt5(config.text),
        "transformer/diffusion_pytorch_model": Transformer(config.experts[0]),
        "transformer_2/diffusion_pytorch_model": Transformer(config.experts[1]),
        "vae/diffusion_pytorch_model": VaeDecoder(config.vae),
    }
    for stem, network in networks.items():
        tensors = {
            name: rng.normal(path.endswith("scale"), np.prod(source.shape[1:] or 9) ** -0.5, source.shape)
            for path, source in weights.sources(network).items()
            for name in source.names
        }
        tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
        safetensors.numpy.save_file(tensors, folder / f"{stem}.safetensors")
    return folder


def _write_settings(folder, tokenizer):
    for file, content in {**_SETTINGS, "tokenizer/tokenizer.json": json.loads(tokenizer.to_str())}.items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(json.dumps(content))
    return folder
