"""SmolVLM2 (Marafioti et al., 2025): SigLIP, a pixel shuffle, and a Llama that reads each frame's time."""

from tcjax.pretrained.smolvlm.backbone import SmolVlm

__all__ = ["SmolVlm"]
