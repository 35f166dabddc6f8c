"""Opens a checkpoint as the backbone that it is."""

from pathlib import Path

from tcjax.errors import InputError
from tcjax.io import fields
from tcjax.pretrained import hub
from tcjax.pretrained.backbone import Backbone
from tcjax.pretrained.qwen_vl import QwenVl
from tcjax.pretrained.smolvlm import SmolVlm

_BACKBONES: dict[str, type[Backbone]] = {"smolvlm": SmolVlm, "qwen2_5_vl": QwenVl}


def open_backbone(name: str | Path, *, weights: bool = True) -> Backbone:
    """`name` is a folder or a name on the hub. Only its config is fetched until that is known to fit."""
    path = hub.model_folder(name, ["config.json"]) / "config.json"
    config = hub.read_json(path)
    if (kind := str(config.get("model_type"))) not in _BACKBONES:
        raise InputError(
            f"{path}: the model type is {fields.quote(kind)}; "
            "a Video-LLM must be SmolVLM2 ('smolvlm') or Qwen2.5-VL ('qwen2_5_vl')"
        )
    if config.get("quantization_config"):
        raise InputError(f"{path}: the weights are quantised; use the checkpoint that they were made from")
    return _BACKBONES[kind](name, weights=weights)
