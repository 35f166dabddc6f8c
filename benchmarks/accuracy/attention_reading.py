"""How well an untuned Video-LLM grounds when spans are read off its attention, and what routing adds.

    python -m benchmarks.accuracy.attention_reading CLIPS

CLIPS is as in joined_clips.py. A video joins four clips in 12 s, at one frame a second. The heads are chosen
on one half of the clips, and everything is scored on the other. A false sentence is another event's of the
same video, so only the time can refute it.
"""

import argparse
import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.accuracy.joined_clips import Clip, read_clips
from benchmarks.accuracy.zero_shot import Trial, located, table
from tcjax import runtime
from tcjax.data.annotations import Annotations, Query
from tcjax.evaluation.analysis.reading import AttentionReader, choose_heads
from tcjax.models.video_llm import VideoLlm, load_video_llm
from tcjax.pretrained.backbone import Footage, View
from tcjax.pretrained.sampling import Sampling
from tcjax.pretrained.video_tokens import Grids, VideoTokens
from tcjax.report.document import Document, to_markdown
from tcjax.timeline import EventQuestion, Model, Span, Video

SECONDS, EVENTS, SHORTEST = 12, 4, 2


class JoinedTokens(VideoTokens):
    """Videos of one frame a second that are put together from each clip's cached tokens."""

    def __init__(self, clips: VideoTokens) -> None:
        super().__init__(clips.backbone, Sampling(max_frames=SECONDS), clips.dtype)
        self._frames = functools.cache(lambda clip: clips(Video(clip.path.stem, math.nan, path=clip.path)))
        self._shown: dict[str, list[tuple[Clip, float]]] = {}

    def join(self, name: str, clips: Sequence[Clip], count: int, rng: np.random.Generator) -> Annotations:
        """Makes videos. A cut falls anywhere between two frames."""
        queries = []
        for video in (f"{name}{index}" for index in range(count)):
            chosen = [clips[index] for index in rng.choice(len(clips), EVENTS, replace=False)]
            lengths = SHORTEST + rng.multinomial(SECONDS - EVENTS * SHORTEST, rng.dirichlet(np.ones(EVENTS)))
            cuts = [0.0, *(lengths.cumsum()[:-1] - rng.random(EVENTS - 1)).tolist(), SECONDS]
            self._shown[video] = [(c, i / n) for c, n in zip(chosen, lengths, strict=True) for i in range(n)]
            for index, clip in enumerate(chosen):
                queries.append(Query(video, clip.caption, (Span(*cuts[index : index + 2]),)))
        return Annotations(Path(name), "CON", queries, {query.video: SECONDS for query in queries})

    def identity(self, video: Video) -> Hashable:
        return video.id

    def view(self, video: Video) -> View:
        return self.backbone.view(Footage(SECONDS, 512, 512, fps=1), self.sampling)

    def __call__(self, video: Video) -> Grids:
        shown = [(self._frames(clip), progress) for clip, progress in self._shown[video.id]]
        return np.stack([frames[int(progress * len(frames))] for frames, progress in shown])


def grounding(method: str, model: Model, video: Video, queries: Sequence[Query]) -> Iterator[Trial]:
    found = model.ground(video, sentences := [query.sentence for query in queries])
    spans = [each.moments[0].span if each.moments else Span(0, 0) for each in found]
    return located(method, sentences, spans, [query.windows[0] for query in queries])


def verification(method: str, model: Model, video: Video, queries: Sequence[Query]) -> Iterator[Trial]:
    questions = [
        EventQuestion(queries[index - offset].sentence, query.windows[0])
        for index, query in enumerate(queries)
        for offset in (0, 1)
    ]
    chances = [verdict.probability for verdict in model.verify(video, questions)]
    for query, (true, false) in zip(queries, np.array(chances, float).reshape(-1, 2), strict=True):
        yield method, "right", query.sentence, np.mean([true > 0.5, false <= 0.5])
        yield method, "the true sentence is the likelier", query.sentence, true > false


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    parser.add_argument("--videos", type=int, default=24, help="to score; half as many choose the heads")
    parser.add_argument("--frames", type=int, default=3, help="distinct ones in a clip")
    options = parser.parse_args()
    runtime.use_compilation_cache()

    video_tokens = JoinedTokens(
        load_video_llm(options.model, sampling=Sampling(max_frames=options.frames)).video_tokens
    )
    model, rng, clips = VideoLlm(video_tokens), np.random.default_rng(0), read_clips(options.clips)
    tuning = video_tokens.join("tuning", clips[0], options.videos // 2, rng)
    test = video_tokens.join("test", clips[1], options.videos, rng)
    choice = choose_heads(model, ((Video(v, SECONDS), queries) for v, queries in tuning.by_video().items()))
    print(f"Heads, of {choice.shape}: {choice.heads}\n", flush=True)

    spans, verdicts = [], []
    for name, queries in test.by_video().items():  # all at once, so that each video is read only once
        video, truths = Video(name, SECONDS), [query.windows[0] for query in queries]
        spans += grounding("the chosen heads", AttentionReader(model, choice), video, queries)
        spans += grounding("the heads that attend most to the video", AttentionReader(model), video, queries)
        spans += grounding("words", model, video, queries)
        quarter = [Span(0, SECONDS / 4)] * EVENTS
        spans += located("blind: the first quarter", [query.sentence for query in queries], quarter, truths)
        verdicts += verification("plain", model, video, queries)
        verdicts += verification("routed", model.routed(), video, queries)
    heading = f"{len(test.queries)} sentences in {options.videos} videos; percent (95% interval)"
    print(to_markdown(Document(heading, [table("ground", spans), table("verify", verdicts)])))


if __name__ == "__main__":
    main()
