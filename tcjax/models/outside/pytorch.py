"""Any video-text model of transformers, through its own processor and chat template, on its own device."""

import contextlib
import copy
import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from jaxtyping import Float

from tcjax.errors import InputError
from tcjax.io import fields
from tcjax.io.digests import digest, file_state
from tcjax.models.chat_model import SETTLED, ChatModel
from tcjax.models.outside.layout import Layout, Prefix
from tcjax.models.outside.watching import Watcher
from tcjax.pretrained import hub
from tcjax.timeline import Attention, Grounding, Intervention, OrderQuestion, Video
from tcjax.timeline.answers import grounding_from_text
from tcjax.timeline.prompts import Prompt
from tcjax.timeline.replies import CUT_OFF

_TOLERANCE = 0.05  # of a logit, against their spread; above what bfloat16 rounds away

_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class _State:
    """What the copies of a model share: the last video that it read, and its key-value cache."""

    key: object = None
    prefix: Prefix | None = None
    cache: Any = None
    shares_cache: bool | None = None


class TransformersModel(ChatModel):
    """Answers by greedy decoding. A video is read once for all of its questions.

    Attributes:
        max_frames: Left out, it is the processor's own number, or else 64.
        frame_size: The most pixels on a frame's longer side, before the processor resizes it.
    """

    settings = ("max_frames", "frame_size", "max_new_tokens", "system")
    reads_swap = True
    max_frames: int | None = None
    frame_size: int | None = None
    system = ""

    def __init__(self, name: str, trust_remote_code: bool = False) -> None:
        # transformers would quietly use its own class of the same family instead.
        if not trust_remote_code and (classes := hub.own_code(name)):
            raise InputError(
                f"{name}: it needs its own code ({fields.some(classes)}); "
                "if you have read that and trust it, add --trust-remote-code"
            )
        self.name, self._settings, self._state = name, hub.settings(name), _State()
        with _errors(name):
            processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=trust_remote_code)
        with fields.at(name):
            self._layout = Layout(processor)
        self._network = functools.cache(functools.partial(_network, name, trust_remote_code))
        self.max_new_tokens = self._settings["generation_config"].get("max_new_tokens") or self.max_new_tokens

    @property
    def fingerprint(self) -> str:
        """Of all that decides the answers. A snapshot of the hub is named by its revision."""
        folder = hub.model_folder(self.name, ["config.json"])
        weights = (
            hub.sampled_digest(sorted(folder.glob("*.safetensors")))
            if Path(self.name).is_dir()
            else folder.name
        )
        asked = self.prompts, *(getattr(self, name) for name in self.settings)
        return digest(transformers.__version__, weights, self._settings, asked)

    def answers(self, video: Video, prompts: Sequence[str], *, yes_or_no: bool = False) -> list[str]:
        return [self._answer(video, prompt, SETTLED if yes_or_no else ()) for prompt in prompts]

    def attend(self, video: Video, sentences: Sequence[str]) -> list[Attention]:
        return [self._attend(video, self.prompts.to_ground(text), "sentence")[0] for text in sentences]

    def attend_order(self, video: Video, questions: Sequence[OrderQuestion]) -> list[list[Attention]]:
        return [self._attend(video, self.prompts.to_verify(each), "first", "second") for each in questions]

    def ground_redirected(
        self, video: Video, sentences: Sequence[str], interventions: Sequence[Intervention]
    ) -> list[Grounding]:
        found = []
        for prompt, change in zip(map(self.prompts.to_ground, sentences), interventions, strict=True):
            with self._watcher(video, prompt, ["sentence"], change):
                found.append(grounding_from_text(self._answer(video, prompt.text)))
        return found

    def _answer(self, video: Video, prompt: str, enough: Sequence[str] = ()) -> str:
        ids, tokenizer = (prefix := self._read(video)).question(prompt)[0], self._layout.tokenizer
        stops = np.ravel(self._network().generation_config.eos_token_id or tokenizer.eos_token_id).tolist()
        start = len(prefix.ids) + len(ids)

        def text(sequences: torch.Tensor) -> str:  # special tokens stay, since some mark reasoning
            return tokenizer.decode([i for i in sequences[0, start:].tolist() if i not in stops]).strip()

        def settled(sequences: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([bool(enough) and text(sequences) in enough], device=sequences.device)

        limit = min(self.max_new_tokens, self._room(video, start))
        options = {"eos_token_id": stops, "stopping_criteria": [settled]}
        sequences = self._generate(prefix, ids, self._state.cache, limit, **options).sequences
        finished = sequences[0, -1].item() in stops or text(sequences) in enough
        return f"{CUT_OFF} " * (not finished) + text(sequences)

    def _attend(self, video: Video, prompt: Prompt, *events: str) -> list[Attention]:
        with self._watcher(video, prompt, events) as watcher:
            prefix = self._read(video)
            self._generate(prefix, prefix.question(prompt.text)[0], self._state.cache, 1)
        return [Attention(weights, prefix.spans) for weights in watcher.weights()]

    @contextlib.contextmanager
    def _watcher(
        self, video: Video, prompt: Prompt, events: Sequence[str], change: Intervention | None = None
    ) -> Iterator[Watcher]:
        ids, offsets = (prefix := self._read(video)).question(prompt.text)
        self._room(video, len(prefix.ids) + len(ids))
        rows = [
            np.flatnonzero((offsets[:, 0] < end) & (offsets[:, 1] > start)) - len(ids)
            for start, end in map(prompt.places.__getitem__, events)
        ]
        shows = np.pad(prefix.timestamps(self._visual_ids), (0, len(ids)), constant_values=-1)
        with Watcher(shows, len(shows) if self._state.cache is None else len(ids), rows, change) as watcher:
            yield watcher
        if not watcher.layers:
            raise InputError(
                f"{self.name} shows no attention, as it does not use PyTorch's attention function"
            )

    @property
    def _visual_ids(self) -> list[int]:
        ids = (getattr(self._network().config, f"{kind}_token_id", None) for kind in ("video", "image"))
        return [token for token in ids if token is not None]

    def _room(self, video: Video, used: int) -> int:
        """How many tokens may follow a prompt of this length."""
        holds = getattr(self._network().config.get_text_config(), "max_position_embeddings", 1 << 30)
        if used >= holds:
            raise InputError(
                f"{video.path}: the prompt takes {used:,} tokens, but the model's context holds {holds:,}; "
                "lower --max-frames or --frame-size"
            )
        return holds - used

    def _read(self, video: Video) -> Prefix:
        """Has the network read the video, unless that was the last one."""
        if video.path is None:
            raise InputError(
                f"video {fields.quote(video.id)}: a Video-LLM needs the video's file, not features"
            )
        state, shown = self._state, (self.max_frames, self.frame_size, self.system)
        if state.key != (key := (video.path, file_state(Path(video.path)), video.swap, shown)):
            state.key = state.prefix = state.cache = None
            with _errors(f"{self.name}, on {video.path}"):
                prefix = self._layout.prefix(video, *shown)
            self._room(video, len(prefix.ids))
            cache = self._cache(prefix) if state.shares_cache is not False else None
            state.key, state.prefix, state.cache = key, prefix, cache
        assert state.prefix is not None
        return state.prefix

    def _cache(self, prefix: Prefix) -> Any:
        """Not every architecture can go on from a cache, so the first is tried against a whole pass."""
        state, (ids, _) = self._state, prefix.question("When?")
        whole = self._first_logits(prefix, ids, None) if state.shares_cache is None else None
        output = self._generate(prefix, [], None, 1)
        cache = next((own for own in output.values() if isinstance(own, transformers.Cache)), None)
        if whole is not None:
            state.shares_cache = False
            with contextlib.suppress(RuntimeError, ValueError, TypeError, IndexError):
                error = np.abs(self._first_logits(prefix, ids, cache) - whole).mean()
                state.shares_cache = bool(error < _TOLERANCE * whole.std())
            if not state.shares_cache:
                _logger.info("%s cannot share its cache, so it reads the video for each question.", self.name)
        return cache if state.shares_cache else None

    def _first_logits(
        self, prefix: Prefix, ids: Sequence[int], cache: Any
    ) -> Float[np.ndarray, " vocabulary"]:
        return self._generate(prefix, ids, cache, 1, output_logits=True).logits[0][0].float().cpu().numpy()

    def _generate(self, prefix: Prefix, ids: Sequence[int], cache: Any, limit: int, **options: Any) -> Any:
        network, given = self._network(), prefix.followed_by(ids, with_video=cache is None)
        inputs = transformers.BatchFeature(given).to(network.device, network.dtype)
        options |= {} if cache is None else {"cache": copy.deepcopy(cache)}
        greedy = {"do_sample": False, "num_beams": 1, "use_cache": True, "return_dict_in_generate": True}
        return network.generate(**inputs, **greedy, **options, max_new_tokens=limit)


def _network(name: str, trust_remote_code: bool) -> Any:
    """Only safetensors are read, since other formats are pickles."""
    dtype = "auto" if torch.accelerator.is_available() else torch.float32
    with _errors(name):
        loaded: Any = transformers.AutoModelForImageTextToText.from_pretrained(
            name,
            dtype=dtype,
            device_map="auto",
            use_safetensors=True,
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
        )
    network, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name}: the checkpoint lacks {fields.some(missing, 3)}")
    return network


@contextlib.contextmanager
def _errors(place: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, ImportError) as error:
        raise InputError(f"{place}: transformers says: {' '.join(str(error).split())[:400]}") from error
