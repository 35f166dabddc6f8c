"""A Video-LLM behind the model protocol."""

import dataclasses
import functools
import hashlib
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tcjax.io import fields
from tcjax.models.chat_model import SETTLED, ChatModel
from tcjax.models.video_llm import attention
from tcjax.models.video_llm.checkpoint import open_backbone
from tcjax.models.video_llm.context import TOGETHER, Context, Redirection
from tcjax.models.video_llm.decoding import Reply, decode, packed
from tcjax.models.video_llm.lora import Adapters, adapted_decoder
from tcjax.models.video_llm.routing import span_penalties
from tcjax.pretrained.precision import Precision, compute_dtype
from tcjax.pretrained.sampling import Sampling
from tcjax.pretrained.video_tokens import VideoTokens
from tcjax.timeline import Attention, Grounding, Intervention, OrderQuestion, Question, Span, Verdict, Video
from tcjax.timeline.answers import grounding_from_text, parse_verdict
from tcjax.timeline.prompts import Prompt
from tcjax.timeline.replies import CUT_OFF


class VideoLlm(ChatModel):
    """Answers in words, by greedy decoding. It reads `Video.path`, and loads its weights on first use."""

    settings = ("max_new_tokens",)
    reads_swap, one_by_one = True, False

    def __init__(self, video_tokens: VideoTokens, adapters: Adapters | None = None) -> None:
        self.video_tokens, self.adapters, self._routes = video_tokens, adapters, False
        self.backbone, self._chat = video_tokens.backbone, video_tokens.backbone.chat
        self.max_new_tokens = self.backbone.generation.max_new_tokens or self.max_new_tokens
        self._decoder = adapted_decoder(
            self.backbone.decoder, adapters and adapters.config, video_tokens.dtype
        )
        self._recent: dict[bool, tuple[Hashable, Context]] = {}

    def resampled(self, **changes: Any) -> "VideoLlm":
        """This model with some fields of its `Sampling` replaced."""
        sampling = dataclasses.replace(self.video_tokens.sampling, **changes)
        return self.replace(
            video_tokens=VideoTokens(self.backbone, sampling, self.video_tokens.dtype), _recent={}
        )

    def routed(self) -> "VideoLlm":
        """This model, attending to the span of a question, and taking a second look at each span it gives."""
        return self.replace(_routes=True)

    @property
    def grounding_heads(self) -> tuple[tuple[int, int], tuple[tuple[int, int], ...]] | None:
        """The numbers of layers and heads, and the heads to read spans from, if any are known."""
        shape = self.backbone.decoder.layers, self.backbone.decoder.heads
        return (shape, heads) if (heads := self.backbone.grounding_heads.get(shape)) else None

    def forget(self) -> None:
        """Frees the key-value caches of the videos last asked about."""
        self._recent.clear()

    @property
    def fingerprint(self) -> str:
        """A digest of all that decides the answers."""
        config, params = self.adapters or (None, {})
        shown = self.backbone.video_settings, self.video_tokens.sampling, self.video_tokens.dtype.name
        asked = self.prompts, self._routes, self.backbone.generation, self.max_new_tokens
        settings = repr((self.backbone.fingerprint, config, shown, asked))
        leaves = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(params))
        return hashlib.sha256(settings.encode() + b"".join(leaves)).hexdigest()

    def answers(self, video: Video, prompts: Sequence[str], *, yes_or_no: bool = False) -> list[str]:
        enough = SETTLED if yes_or_no else ()
        return list(map(self._text, self.replies(video, prompts, self.max_new_tokens, enough=enough)))

    def ground(self, video: Video, sentences: Sequence[str]) -> list[Grounding]:
        prompts = [self.prompts.to_ground(sentence).text for sentence in sentences]
        first = self._groundings(self.replies(video, prompts, self.max_new_tokens))
        spans = [found.moments[0].span if found.moments else None for found in first]
        if not (self._routes and any(spans)):
            return first
        second = self._groundings(self.replies(video, prompts, self.max_new_tokens, spans=spans))
        return [again if again.moments else found for found, again in zip(first, second, strict=True)]

    def verify(self, video: Video, questions: Sequence[Question]) -> list[Verdict]:
        """A verdict's probability weighs "yes" against "no" as the answer's first word."""
        prompts, verdicts = [self.prompts.to_verify(question).text for question in questions], []
        yes, no = ([self._chat.answer(word)[0] for word in (w, w.lower())] for w in ("Yes", "No"))
        spans = [getattr(question, "span", None) for question in questions] if self._routes else []
        for reply in self.replies(video, prompts, self.max_new_tokens, enough=SETTLED, spans=spans):
            for_yes, for_no = (np.logaddexp.reduce(reply.first_logits[ids]) for ids in (yes, no))
            probability, text = np.exp(for_yes - np.logaddexp(for_yes, for_no)), self._text(reply)
            verdicts.append(Verdict(parse_verdict(text), float(probability), text))
        return verdicts

    def attend(self, video: Video, sentences: Sequence[str]) -> list[Attention]:
        prompts = [self.prompts.to_ground(sentence) for sentence in sentences]
        return [found for [found] in self._attend(video, prompts, ["sentence"])]

    def attend_order(self, video: Video, questions: Sequence[OrderQuestion]) -> list[list[Attention]]:
        return self._attend(video, [*map(self.prompts.to_verify, questions)], ["first", "second"])

    def ground_redirected(
        self, video: Video, sentences: Sequence[str], interventions: Sequence[Intervention]
    ) -> list[Grounding]:
        prompts, redirections = [self.prompts.to_ground(sentence) for sentence in sentences], []
        for prompt, change in zip(prompts, interventions, strict=True):
            share = np.zeros((len(self._chat.question(prompt.text)), *change.heads.shape), np.float32)
            share[self._tokens_of(prompt, "sentence")] = change.alpha * change.heads
            redirections.append(Redirection(share, np.tile(change.target, (len(share), 1))))
        texts = [prompt.text for prompt in prompts]
        return self._groundings(self.replies(video, texts, self.max_new_tokens, redirections=redirections))

    def replies(
        self,
        video: Video,
        prompts: Sequence[str],
        max_tokens: int,
        *,
        enough: Sequence[str] = (),
        redirections: Sequence[Redirection] = (),
        spans: Sequence[Span | None] = (),
    ) -> list[Reply]:
        """The answers as tokens. One ends early if it opens with a text that is `enough`.

        With `spans`, each prompt and its answer are routed to that stretch of the video.
        """
        questions, room = self._tokenize(video, prompts)
        penalties, replies = span_penalties(self.video_tokens.view(video).spans, spans), []
        for batch in _batches(len(questions)):
            parts = zip(*redirections[batch], strict=True)
            replies += decode(
                self._context(video),
                questions[batch],
                max_tokens=min(max_tokens, room),
                stops=self._chat.stops,
                repetition_penalty=self.backbone.generation.repetition_penalty,
                enough=[self._chat.answer(text)[:-1] for text in enough],
                redirection=Redirection(*map(np.concatenate, parts)) if redirections else None,
                penalty=penalties[batch] if spans else None,
            )
        return replies

    def _attend(
        self, video: Video, prompts: Sequence[Prompt], events: Sequence[str]
    ) -> list[list[Attention]]:
        """For each prompt, the attention of the fields that `events` names."""
        questions, _ = self._tokenize(video, [prompt.text for prompt in prompts])
        spans, found = self.video_tokens.view(video).spans, []
        for batch in _batches(len(questions)):
            context = self._context(video).fork()
            rows = context.watch(packed(questions[batch], context.next_position))
            ends = np.cumsum([len(ids) for ids in questions[batch]])
            for own, prompt in zip(np.split(rows, ends[:-1], axis=2), prompts[batch], strict=True):
                found.append([Attention(own[:, :, self._tokens_of(prompt, e)], spans) for e in events])
        return found

    def _groundings(self, replies: Sequence[Reply]) -> list[Grounding]:
        return [grounding_from_text(self._text(reply)) for reply in replies]

    def _text(self, reply: Reply) -> str:
        return f"{CUT_OFF} " * (not reply.finished) + self._chat.text(reply.ids)

    def _tokens_of(self, prompt: Prompt, field: str) -> list[int]:
        return self._chat.covering(prompt.text, *prompt.places[field])

    def _tokenize(self, video: Video, prompts: Sequence[str]) -> tuple[list[list[int]], int]:
        """The questions' ids, and how many tokens the context leaves for the answer to the longest."""
        questions = [self._chat.question(prompt) for prompt in prompts]
        prefix, longest = (
            self.backbone.prefix(self.video_tokens.view(video)),
            max(map(len, questions), default=0),
        )
        with fields.at(video.path):
            return questions, self.backbone.room_after(len(prefix), longest)

    def _context(self, video: Video) -> Context:
        """The last video stays read, and beside it the last shifted copy: CON goes back and forth."""
        shifted, identity = video.swap is not None, self.video_tokens.identity(video)
        if shifted not in self._recent or self._recent[shifted][0] != identity:
            self._recent.pop(shifted, None)
            prefix = self.backbone.prefix(self.video_tokens.view(video))
            tokens, visual = (
                attention.Tokens.of_prefix(prefix),
                attention.in_place(self.video_tokens(video), prefix),
            )
            self._recent[shifted] = identity, Context(self._decoder, self._variables, tokens, visual)
        return self._recent[shifted][1]

    @functools.cached_property
    def _variables(self) -> dict[str, Any]:
        adapters = {"lora": self.adapters.params} if self.adapters else {}
        return jax.device_put({"params": self.backbone.decoder_params(self.video_tokens.dtype), **adapters})


def load_video_llm(
    name: str | Path,
    *,
    sampling: Sampling | None = None,
    precision: Precision = "auto",
    adapters: Adapters | None = None,
) -> VideoLlm:
    """SmolVLM2 or Qwen2.5-VL, from the Hugging Face hub or a folder."""
    backbone = open_backbone(name, tuned=adapters is not None)
    return VideoLlm(VideoTokens(backbone, sampling or Sampling(), compute_dtype(precision)), adapters)


def _batches(count: int) -> list[slice]:
    return [slice(start, start + TOGETHER) for start in range(0, count, TOGETHER)]
