"""The options on which model is asked, and how. They are the keywords of `tcjax.load`."""

import argparse
import json
from typing import Any

from tcjax.cli.arguments import FILE, FLAG, count, picked
from tcjax.io import fields
from tcjax.loading import LoadedModel, load
from tcjax.loading.imported import import_model
from tcjax.loading.options import configured
from tcjax.runtime import keep_freed_memory, use_compilation_cache_if_needed
from tcjax.timeline.prompts import PRESETS

OPTIONS = (
    *("prompts", "route", "read", "heads", "backend", "trust_remote_code", "frame_size", "max_new_tokens"),
    *("system", "llm", "llm_model", "llm_options", "workers", "send_video"),
)


def add_model_options(group: argparse._ActionsContainer) -> None:
    """`--run` and `--model`, for a group of options that exclude each other."""
    add = group.add_argument
    add("--run", help="a run folder, or a pretrained model's name or folder")
    add("--model", metavar="NAME", help="FILE.py:NAME or MODULE:NAME of a model, or of a function to text")


def add_options(
    group: argparse._ActionsContainer,
    *,
    prompts: bool = True,
    routes: bool = True,
    grounds: bool = True,
    served: bool = True,
) -> None:
    add, number = group.add_argument, dict[str, Any](type=count, metavar="N")
    if served:
        add("--llm", metavar="URL", help="an OpenAI-compatible server; a key is read from OPENAI_API_KEY")
        add("--llm-model", metavar="NAME", help="the model at that address")
        add("--llm-options", type=json_object, metavar="JSON", help="further keys of each request")
        add("--workers", **number, help="requests at once (default 4)")
        add("--send-video", **FLAG, help="send the server the file, in place of frames")
    add("--backend", choices=("jax", "transformers"), help="what runs a Video-LLM (jax, if it has a port)")
    add("--trust-remote-code", **FLAG, help="let transformers run the checkpoint's own Python files")
    add("--frame-size", **number, help="the most pixels on a frame's longer side (512 for a server)")
    add("--max-new-tokens", **number, help="of a reply with its reasoning (1024; 4096 for a server)")
    add("--system", metavar="TEXT", help="a system prompt")
    if prompts:
        add("--prompts", metavar="NAME", help=f"the wording: {', '.join(PRESETS)}, or a TOML or JSON file")
    if routes:
        add("--route", **FLAG, help="a Video-LLM attends to the span in question, or to its own")
    if routes and grounds:
        add("--read", choices=("answer", "attention"), help="where spans come from (default: the answer)")
        add("--heads", **FILE, help="whose attention to read, from `tcjax analyze`")


def json_object(text: str) -> fields.Record:
    json.dumps(value := json.loads(text), allow_nan=False)  # Python reads NaN, which cannot be sent
    return fields.record(value)


def given(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in picked(options, *OPTIONS).items() if value}


def load_model(options: argparse.Namespace, other: str | None = None) -> LoadedModel:
    """The model that the options name; or an `other`, which is shown the same frames and the same prompts."""
    reading = picked(options, "max_frames", "encoder")
    if getattr(options, "model", None) and not other:
        return import_model(options.model, **reading, **given(options))
    keep_freed_memory()
    use_compilation_cache_if_needed()
    # With --features, --clip-seconds describes those files, and may differ from what a run trained on.
    reading |= picked(options, "clip_seconds") if getattr(options, "videos", True) else {}
    if not other:
        return load(options.run, **reading, **given(options))
    model = load(other, clip_seconds=reading.get("clip_seconds"), encoder=reading.get("encoder"))
    return configured(model, **picked(options, "max_frames", "prompts")) if model.features is None else model
