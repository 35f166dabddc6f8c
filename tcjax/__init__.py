"""Video-language models that get time right.

Names resolve on first use, so the operations load without Flax and the scorer loads without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tcjax.data.prompt_timeline import read_timeline
    from tcjax.errors import InputError
    from tcjax.loading import load
    from tcjax.loading.generators import load_generator
    from tcjax.ops import (
        bridge_loss,
        info_nce_loss,
        routed_attention,
        routing_penalty,
        soft_dtw,
        soft_dtw_alignment,
        soft_dtw_divergence,
        soft_dtw_pairwise,
        soft_dtw_spans,
        tcas_loss,
    )
    from tcjax.timeline import Video

__version__ = "0.1.0"

__all__ = [
    "InputError",
    "Video",
    "bridge_loss",
    "info_nce_loss",
    "load",
    "load_generator",
    "read_timeline",
    "routed_attention",
    "routing_penalty",
    "soft_dtw",
    "soft_dtw_alignment",
    "soft_dtw_divergence",
    "soft_dtw_pairwise",
    "soft_dtw_spans",
    "tcas_loss",
]

# Every other name lives in tcjax.ops.
_HOMES = {
    "InputError": "tcjax.errors",
    "Video": "tcjax.timeline",
    "load": "tcjax.loading",
    "load_generator": "tcjax.loading.generators",
    "read_timeline": "tcjax.data.prompt_timeline",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tcjax' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, "tcjax.ops")), name)


def __dir__() -> list[str]:
    return __all__
