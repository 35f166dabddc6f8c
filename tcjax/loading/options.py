"""The options of `tcjax.load` and of the commands, which apply to any model that can follow them."""

import dataclasses
import logging
from pathlib import Path
from typing import Any, Literal, get_args

from tcjax.data.prompt_files import read_prompts
from tcjax.errors import InputError
from tcjax.evaluation.systems import located
from tcjax.io.fields import Record
from tcjax.loading.loaded import LoadedModel
from tcjax.models.chat_model import ChatModel
from tcjax.timeline.prompts import PRESETS

Read = Literal["answer", "attention"]

_logger = logging.getLogger(__name__)


def configured(loaded: LoadedModel, **options: Any) -> LoadedModel:
    """An option that is None or False is left as it is, and one that the model cannot follow is refused."""
    given = _given(options)
    read, heads = given.pop("read", "answer"), given.pop("heads", None)
    model, name = loaded.model, loaded.name
    if read not in get_args(Read):
        raise InputError(f"read must be 'answer' or 'attention', not {read!r}")
    if heads and read != "attention":
        raise InputError("--heads says which heads to read, so it needs --read attention")
    for option, value in given.items():
        if type(value) is int and value < 1:
            raise InputError(f"{option} must be at least 1, not {value}")
        if isinstance(model, ChatModel) and option in model.settings:
            model = model.replace(**{option: value})
        elif option == "max_frames" and hasattr(model, "resampled"):
            model = model.resampled(max_frames=value)
        elif option == "prompts" and hasattr(model, "prompted"):
            model = model.prompted(read_prompts(value, model.prompts))
        elif option == "route" and hasattr(model, "routed"):
            model = model.routed()
        else:
            raise InputError(f"{name} takes no --{option.replace('_', '-')}, which is for {_takers(option)}")
    if read == "attention":
        model = _reading_attention(model, name, heads)
    return dataclasses.replace(loaded, model=model, options=loaded.options | recorded(**options))


def recorded(**options: Any) -> Record:
    """The options that are given, as a result records them."""
    return {
        option: located(Path(value)) if option in ("prompts", "heads") and value not in PRESETS else value
        for option, value in _given(options).items()
    }


def _given(options: Record) -> Record:
    return {option: value for option, value in options.items() if value is not None and value is not False}


def _takers(option: str) -> str:
    return {
        **dict.fromkeys(("max_frames", "max_new_tokens"), "a Video-LLM"),
        **dict.fromkeys(("frame_size", "system"), "--llm or --backend transformers"),
        "prompts": "a model that is asked in words",
        "route": "a Video-LLM that runs in JAX",
        **dict.fromkeys(("backend", "encoder", "trust_remote_code"), "--run"),
    }.get(option, "--llm")


def _reading_attention(model: Any, name: str, heads: str | Path | None) -> Any:
    from tcjax.evaluation.analysis.reading import AttentionReader, HeadChoice

    if not hasattr(model, "attend"):
        raise InputError(f"{name} shows no attention, so it takes no --read attention")
    if heads:
        return AttentionReader(model, HeadChoice.read(Path(heads)))
    if known := getattr(model, "grounding_heads", None):
        return AttentionReader(model, HeadChoice(*known))
    _logger.warning(
        "No heads have been chosen for %s, so those that attend most to the video are read. "
        "For better ones, run `tcjax analyze --save-heads FILE` and pass --heads FILE",
        name,
    )
    return AttentionReader(model)
