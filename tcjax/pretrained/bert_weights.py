"""Reads a Hugging Face BERT checkpoint into the parameters of `Bert`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tcjax.errors import InputError
from tcjax.pretrained.bert import BertConfig


def read_config(path: Path) -> BertConfig:
    """Reads a `config.json`, and refuses other architectures."""
    try:
        raw = json.loads(path.read_bytes())
        positions = raw.get("position_embedding_type", "absolute")
        if (raw["model_type"], raw.get("hidden_act"), positions) == ("bert", "gelu", "absolute"):
            return BertConfig(
                vocabulary_size=raw["vocab_size"],
                max_tokens=raw["max_position_embeddings"],
                width=raw["hidden_size"],
                mlp_width=raw["intermediate_size"],
                layers=raw["num_hidden_layers"],
                heads=raw["num_attention_heads"],
                norm_epsilon=raw["layer_norm_eps"],
            )
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(f"{path}: not the config of a BERT model: {error!r}") from error
    raise InputError(
        f"{path}: the model type is {raw['model_type']!r}; "
        "a text encoder must be a 'bert' model with GELU and absolute positions"
    )


def read_params(path: Path, config: BertConfig) -> dict[str, Any]:
    """Reads a `model.safetensors` as float32."""
    try:
        stored = safetensors.numpy.load_file(path)
        weights = {name.removeprefix("bert."): value.astype(np.float32) for name, value in stored.items()}
        return _convert(weights, config)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: damaged weights: {error}") from error
    except KeyError as error:
        raise InputError(f"{path}: the tensor {error} is missing") from error


def _convert(weights: Mapping[str, np.ndarray], config: BertConfig) -> dict[str, Any]:
    heads = (config.heads, config.width // config.heads)

    def norm(name: str) -> dict[str, np.ndarray]:
        return {"scale": weights[f"{name}.weight"], "bias": weights[f"{name}.bias"]}

    def dense(name: str, inputs: tuple[int, ...], outputs: tuple[int, ...] = (-1,)) -> dict[str, np.ndarray]:
        kernel = weights[f"{name}.weight"].T.reshape(*inputs, *outputs)
        return {"kernel": kernel, "bias": weights[f"{name}.bias"].reshape(outputs)}

    def layer(name: str) -> dict[str, Any]:
        attention = {
            part: dense(f"{name}.attention.self.{part}", (config.width,), heads)
            for part in ("query", "key", "value")
        }
        return {
            "attention": {**attention, "out": dense(f"{name}.attention.output.dense", heads)},
            "attention_norm": norm(f"{name}.attention.output.LayerNorm"),
            "mlp_in": dense(f"{name}.intermediate.dense", (config.width,)),
            "mlp_out": dense(f"{name}.output.dense", (config.mlp_width,)),
            "mlp_norm": norm(f"{name}.output.LayerNorm"),
        }

    # A single sentence has token type 0 throughout, so that embedding folds into the positions.
    first_type = weights["embeddings.token_type_embeddings.weight"][0]
    return {
        "words": {"embedding": weights["embeddings.word_embeddings.weight"]},
        "positions": weights["embeddings.position_embeddings.weight"] + first_type,
        "embedding_norm": norm("embeddings.LayerNorm"),
        **{f"layer_{index}": layer(f"encoder.layer.{index}") for index in range(config.layers)},
    }
