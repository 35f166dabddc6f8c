"""One CON query on SmolVLM2, beside transformers asking each question afresh, as the official code does.

    python -m benchmarks.speed.con_query VIDEO

The query is 15 questions: a sentence and three rephrasings to ground, the sentence again with its event
moved, and ten to verify. Both sides decode greedily in float32, stop by the same rules, and must agree.
tcjax starts with no cached tokens and decodes the file; transformers is handed its inputs ready-made.
Loading the weights and compiling are not in the times: each side warms up first.
"""

import argparse
import dataclasses
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.measure import hardware
from tcjax.evaluation.video_folder import video_file
from tcjax.media.video_files import read_frames
from tcjax.models.chat_model import SETTLED
from tcjax.models.video_llm import VideoLlm, load_video_llm
from tcjax.pretrained.sampling import Sampling
from tcjax.runtime import keep_freed_memory, use_compilation_cache
from tcjax.timeline import EventQuestion, Question, Span, SubQuestion, Video
from tcjax.timeline.questions import grounding_prompt

TRUE = (
    "a person shapes a flower",
    "someone forms a flower",
    "a flower is being made",
    "hands mould a blossom",
)
FALSE = ("a person cuts a flower", "a person shapes a car", "a dog eats a flower")
PARTS = ("Is there a person?", "Is a flower being shaped?", "Is there a dog?")


@dataclasses.dataclass(frozen=True)
class Query:
    video: Video
    shifted: Video
    checks: list[Question]

    @classmethod
    def about(cls, video: Video) -> "Query":
        """The first quarter of the video changes places with the last."""
        quarter = video.duration / 4
        event, target = Span(0, quarter), Span(3 * quarter, 4 * quarter)
        events = [EventQuestion(text, event, negated=bool(i % 2)) for i, text in enumerate(TRUE + FALSE)]
        return cls(video, video.move_event(event, target), [*events, *(SubQuestion(q, event) for q in PARTS)])


def with_tcjax(model: VideoLlm, query: Query) -> list[str | None]:
    with tempfile.TemporaryDirectory() as os.environ["TCJAX_CACHE"]:
        found = [*model.ground(query.video, TRUE), *model.ground(query.shifted, TRUE[:1])]
        return [answer.text for answer in (*found, *model.verify(query.video, query.checks))]


def with_transformers(ours: VideoLlm, query: Query) -> list[Callable[[], str]]:
    """A call for each question."""
    backbone, view = ours.backbone, ours.video_tokens.view(query.video)
    model = transformers.AutoModelForImageTextToText.from_pretrained(backbone.name, dtype=torch.float32)

    def pixels(video: Video) -> torch.Tensor:
        times = view.times.ravel() + 0.5 / view.footage.fps
        frames = read_frames(video.path, times[np.abs(video.source_times(times)[:, None] - times).argmin(1)])
        return torch.tensor(np.stack([backbone.pixels(f, view) for f in frames]).transpose(0, 3, 1, 2)[None])

    def call(frames: torch.Tensor, prompt: str, verifies: bool = False) -> Callable[[], str]:
        ids = torch.tensor([[*backbone.prefix(view).ids, *backbone.chat.question(prompt)]])

        def answer(sequences: torch.Tensor) -> str:
            return backbone.chat.text(sequences[0, ids.shape[1] :].tolist())

        def settled(sequences: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([verifies and answer(sequences) in SETTLED])

        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "pixel_values": frames}
        limits = {"max_new_tokens": ours.max_new_tokens, "stopping_criteria": [settled]}
        return lambda: answer(model.generate(**inputs, **limits, do_sample=False, use_cache=True))

    plain, shifted = pixels(query.video), pixels(query.shifted)
    model(input_ids=torch.ones(1, 8, dtype=int))
    model.model.get_image_features(plain[:, :1])
    return [
        *(call(plain, grounding_prompt(sentence)) for sentence in TRUE),
        call(shifted, grounding_prompt(TRUE[0])),
        *(call(plain, question.text, verifies=True) for question in query.checks),
    ]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    parser.add_argument("--frames", type=int, default=3)
    options = parser.parse_args()
    keep_freed_memory()
    use_compilation_cache()
    torch.set_grad_enabled(False)

    model = load_video_llm(options.model, sampling=Sampling(max_frames=options.frames), precision="float32")
    query = Query.about(video_file(options.video))
    _, first = timed(lambda: with_tcjax(model, query))
    model.forget()
    ours, our_time = timed(lambda: with_tcjax(model, query))
    print(f"{hardware()}; {options.frames} frames\n\n| | time | ratio |\n|---|--:|--:|")
    print(f"| tcjax | {our_time:.1f} s | 1.0× |")
    print(f"| tcjax, first query of a process | {first:.1f} s | {first / our_time:.1f}× |", flush=True)

    calls = with_transformers(model, query)
    theirs, their_time = timed(lambda: [call() for call in calls])
    print(f"| transformers {transformers.__version__} | {their_time:.1f} s | {their_time / our_time:.1f}× |")
    if differing := [(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]:
        raise AssertionError(f"the answers differ: {differing}")
    print(f"\nAll {len(ours)} answers are the same.")


if __name__ == "__main__":
    main()
