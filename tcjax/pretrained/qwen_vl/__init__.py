"""Qwen2.5-VL (Bai et al., 2025): a windowed vision transformer, and rotary positions that follow time."""

from tcjax.pretrained.qwen_vl.backbone import QwenVl

__all__ = ["QwenVl"]
