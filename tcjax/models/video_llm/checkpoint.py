"""Opens a checkpoint as the backbone that it is."""

from pathlib import Path

from tcjax.errors import InputError
from tcjax.pretrained import hub
from tcjax.pretrained.backbone import Backbone
from tcjax.pretrained.qwen_vl import QwenVl
from tcjax.pretrained.smolvlm import SmolVlm

_BACKBONES: dict[str, type[Backbone]] = {"smolvlm": SmolVlm, "qwen2_5_vl": QwenVl}


def open_backbone(name: str | Path, *, weights: bool = True, tuned: bool = False) -> Backbone:
    """`name` is a folder or a name on the hub. Only its settings are fetched until they are known to fit."""
    config = hub.read_json(hub.model_folder(name, ["config.json"]) / "config.json")
    if reason := hub.why_not_ported(name, config, tuned=tuned):
        raise InputError(f"{name}: {reason}")
    return _BACKBONES[config["model_type"]](name, weights=weights)
