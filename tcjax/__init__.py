"""Video-language models that get time right.

Names resolve on first use, so the operations load without Flax and the scorer loads without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tcjax.ops import (
        bridge_loss,
        info_nce_loss,
        routed_attention,
        routing_penalty,
        soft_dtw,
        soft_dtw_alignment,
        soft_dtw_divergence,
        tcas_loss,
    )

__version__ = "0.1.0"

__all__ = [
    "bridge_loss",
    "info_nce_loss",
    "routed_attention",
    "routing_penalty",
    "soft_dtw",
    "soft_dtw_alignment",
    "soft_dtw_divergence",
    "tcas_loss",
]

_HOMES: dict[str, str] = {}  # every other name lives in tcjax.ops


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tcjax' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, "tcjax.ops")), name)


def __dir__() -> list[str]:
    return __all__
