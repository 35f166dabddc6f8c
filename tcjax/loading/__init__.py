"""`tcjax.load`: from a run folder or a pretrained model's name to a model that answers about video files.

Each kind of model is imported only once it is known to be wanted.
"""

import importlib.util
from pathlib import Path
from typing import Any, Literal, get_args

from tcjax.errors import InputError
from tcjax.io import fields, storage
from tcjax.loading import sources
from tcjax.loading.feature_kind import FeatureKind
from tcjax.loading.loaded import LoadedModel
from tcjax.loading.options import Read, configured
from tcjax.models.outside.served import ServedModel
from tcjax.models.outside.server import ChatServer, is_address

__all__ = ["LoadedModel", "load"]

Backend = Literal["jax", "transformers"]

_EXTRA = ("transformers", "torch", "torchvision", "accelerate")


def load(
    run_or_name: str | Path | None = None,
    *,
    clip_seconds: float | None = None,
    max_frames: int | None = None,
    encoder: str | Path | None = None,
    prompts: str | Path | None = None,
    route: bool = False,
    read: Read | None = None,
    heads: str | Path | None = None,
    backend: Backend | None = None,
    trust_remote_code: bool = False,
    llm: str | None = None,
    llm_model: str | None = None,
    llm_options: dict[str, Any] | None = None,
    workers: int | None = None,
    send_video: bool = False,
    frame_size: int | None = None,
    max_new_tokens: int | None = None,
    system: str | None = None,
) -> LoadedModel:
    """A model with `ground`, `verify` and `align`, which take a video file's path or a `Video`.

    Args:
        run_or_name: A run folder, or the hub name or folder of a SigLIP or of a Video-LLM.
            Left out, it is the zero-shot model on google/siglip2-base-patch16-224.
        clip_seconds: The time that a row of features covers. The zero-shot model looks at one frame in that
            time, 0.5 s by default. A run needs it only if neither it nor a feature file records a rate.
        max_frames: How many frames a Video-LLM looks at.
        encoder: Where the SigLIP that made a run's features is, if it has moved. Its fingerprint is checked.
        prompts: The words that a Video-LLM is asked in: a file, or a preset such as "con". A tuned run
            defaults to its own.
        route: Whether a Video-LLM attends only to the span that a question is about, and takes a second look
            at each span that it gives.
        read: With "attention", spans are read off the model's attention, and nothing is generated.
        heads: The heads to read, as `tcjax analyze --save-heads` wrote them.
        backend: What runs a Video-LLM. By default it is "jax" for SmolVLM2 and Qwen2.5-VL, and otherwise
            "transformers", which needs the extra of that name.
        trust_remote_code: Whether transformers may run Python files that come with the checkpoint.
        llm: In place of `run_or_name`, an OpenAI-compatible address. A key is read from OPENAI_API_KEY.
        llm_model: The model at that address.
        llm_options: Further keys of each request, such as `{"reasoning_effort": "low"}`.
        workers: How many requests are out at once; 4 by default.
        send_video: Whether the server gets the video file in place of frames.
        frame_size: The most pixels on a frame's longer side, for a server or for transformers.
        max_new_tokens: The limit of a reply, reasoning included.
        system: A system prompt, for a server or for transformers.

    Examples:
        >>> from tcjax.data.features import Features
        >>> model = load("runs/lamps")
        >>> video = Features(["lamps/features"], clip_seconds=2.0).video("val0")
        >>> [found] = model.ground(video, ["the red lamp"])
        >>> start, end, score = found.moments[0]
        >>> 0 <= start < end <= video.duration
        True
    """
    options: dict[str, Any] = {"prompts": prompts, "route": route, "read": read, "heads": heads}
    options |= {"frame_size": frame_size, "max_new_tokens": max_new_tokens, "system": system}
    options |= {"max_frames": max_frames, "llm_options": llm_options, "send_video": send_video}
    is_run = bool(run_or_name and sources.holds_run(run_or_name))
    if is_address(run_or_name) or (llm and run_or_name) or ((llm_model or workers) and not llm):
        raise InputError("a served model is named by --llm URL --llm-model NAME, in place of --run")
    if encoder is not None and not is_run:
        raise InputError("encoder says where a run's SigLIP has moved to, so it needs a run")
    if backend not in (None, *get_args(Backend)):
        raise InputError(f"backend must be 'jax' or 'transformers', not {backend!r}")
    if backend == "transformers" and (is_run or not run_or_name):
        raise InputError("--backend transformers needs --run with a checkpoint's name or folder")
    if llm:
        server = ChatServer(llm, llm_model, workers)
        loaded = LoadedModel(server.model, ServedModel(server), options={"llm": server.address})
    elif run_or_name is None:
        loaded = _zero_shot(None, clip_seconds)
    elif is_run:
        loaded = _run(run_or_name, clip_seconds, encoder)
    else:
        loaded = _pretrained(str(run_or_name), clip_seconds, backend, trust_remote_code)
    if clip_seconds is not None and loaded.features is None:
        raise InputError(f"{loaded.name} reads frames, not rows of features, so it takes no clip_seconds")
    return configured(loaded, **options)


def _pretrained(name: str, clip_seconds: float | None, backend: Backend | None, trusted: bool) -> LoadedModel:
    from tcjax.pretrained import hub

    config = hub.read_json(sources.settings_file(name, "config.json"))
    if (kind := config.get("model_type")) == "siglip" and backend != "transformers":
        return _zero_shot(name, clip_seconds)
    reason = "--backend transformers" if backend == "transformers" else hub.why_not_ported(name, config)
    if reason and not (backend or config.keys() & {"vision_config", "auto_map"}):
        raise InputError(f"{name}: its model_type is {fields.quote(kind)}, which is no SigLIP or Video-LLM")
    if backend == "jax" or not reason:
        from tcjax.models.video_llm import load_video_llm

        return LoadedModel(name, load_video_llm(name))
    if not all(map(importlib.util.find_spec, _EXTRA)):
        raise InputError(
            f"{name}: {reason}; to run it in transformers, install the extra 'tcjax[transformers]'"
        )
    from tcjax.models.outside.pytorch import TransformersModel

    return LoadedModel(name, TransformersModel(name, trusted), options={"backend": "transformers"})


def _zero_shot(name: str | None, clip_seconds: float | None) -> LoadedModel:
    from tcjax.models.zero_shot.model import ZeroShot
    from tcjax.pretrained.siglip_encoder import DEFAULT_SIGLIP, FIRST_SIGLIP, SiglipEncoder

    name, other = (name, None) if name else (DEFAULT_SIGLIP, FIRST_SIGLIP)
    encoder = SiglipEncoder(name)
    features = FeatureKind(f"{name} needs", encoder.width, encoder.name, clip_seconds, lambda: encoder, other)
    return LoadedModel(name, ZeroShot(encoder), features)


def _run(path: str | Path, clip_seconds: float | None, encoder: str | Path | None) -> LoadedModel:
    from tcjax.training.run import Run

    run = Run.open(path)
    name = run.path.name if storage.is_remote(path) else run.path.resolve().name
    if run.recipe.task == "generation":
        raise InputError(f"{path}: this run makes videos and answers no questions; see `tcjax generate`")
    features = None if run.feature_width is None else FeatureKind.of_run(run, clip_seconds, encoder)
    return LoadedModel(name, run.model(), features, run)
