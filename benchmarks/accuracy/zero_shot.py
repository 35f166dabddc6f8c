"""The zero-shot model's accuracy on videos joined from captioned clips, beside simpler methods.

    python -m benchmarks.accuracy.zero_shot CLIPS [--part tuning] [--videos 300]

See joined_clips.py for CLIPS. The first 10.5 s of each clip are encoded once and kept in tcjax's cache, and
videos are put together from those rows. The peers get their thresholds from the tuning clips. Intervals
resample the captions, since each returns in many videos.
"""

import argparse
import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.accuracy.joined_clips import ROW_SECONDS, ROWS, Clip, Joined, join, read_clips
from tcjax import runtime
from tcjax.data.features.files import Track, read_track, write_track
from tcjax.evaluation.scores import statistics
from tcjax.evaluation.scores.tallies import mean_of
from tcjax.io.digests import digest, file_digest
from tcjax.media.video_files import frames_at
from tcjax.models.zero_shot.model import ZeroShot
from tcjax.pretrained.siglip_encoder import SiglipEncoder
from tcjax.report.document import Document, Table, to_markdown
from tcjax.timeline import EventQuestion, Span, Video, iou
from tcjax.timeline.chains import alignment_cost
from tcjax.timeline.clips import clip_edges
from tcjax.timeline.occurrences import occurrences

Trial = tuple[str, str, str, float]
"""A row and a column of a table, the caption that was tried, and the outcome from 0 to 1."""


class Bench:
    def __init__(self) -> None:
        self.encoder = SiglipEncoder()
        self.model = ZeroShot(self.encoder)
        self.rows = functools.cache(self._rows)
        self.text = functools.cache(lambda caption: self.encoder.encode_texts([caption])[0])

    def cached(self, clip: Clip) -> Path:
        key = digest(file_digest(clip.path), self.encoder.name, ROWS, ROW_SECONDS)
        return runtime.cache_folder() / "benchmark" / f"{key}.safetensors"

    def _rows(self, clip: Clip) -> np.ndarray:
        if not (file := self.cached(clip)).is_file():
            rows = self.encoder.encode_images(frames_at(clip.path, (np.arange(ROWS) + 0.5) * ROW_SECONDS))
            write_track(file, Track(str(clip.path), rows, self.encoder.name, ROW_SECONDS))
        return read_track(file).rows

    def video(self, joined: Joined) -> Video:
        edges = clip_edges(joined.duration, ROW_SECONDS)
        times = (edges[:-1] + edges[1:]) / 2
        pieces = [joined.pieces[n] for n in np.searchsorted([span.end for span in joined.spans], times)]
        rows = [
            self.rows(p.clip)[int((t + p.shift) / ROW_SECONDS)] for p, t in zip(pieces, times, strict=True)
        ]
        return Video("joined", joined.duration, np.stack(rows), ROW_SECONDS)

    def cosines(self, video: Video, sentences: Sequence[str]) -> np.ndarray:
        return np.stack([self.text(sentence) for sentence in sentences]) @ video.features.T


def threshold(curve: np.ndarray, share: float) -> Span:
    """The rows around the peak that stay above a share of the way up from the lowest."""
    peak = int(curve.argmax())
    low = np.flatnonzero(curve < curve.min() + share * np.ptp(curve))
    start, end = low[low < peak].max(initial=-1) + 1, low[low > peak].min(initial=len(curve))
    return Span(start * ROW_SECONDS, end * ROW_SECONDS)


def hard_dtw(cosines: np.ndarray) -> np.ndarray:
    """Every row goes to one step, and every step gets a row."""
    steps, rows = cosines.shape
    best = np.full((steps + 1, rows + 1), -np.inf)
    best[0, 0] = 0
    for row in range(rows):
        best[1:, row + 1] = cosines[:, row] + np.maximum(best[1:, row], best[:-1, row])
    edges, step = [rows], steps
    for row in reversed(range(rows)):
        if step and best[step - 1, row] >= best[step, row]:
            edges.insert(0, row)
            step -= 1
    return np.array(list(itertools.pairwise(edges))) * ROW_SECONDS


def even_split(duration: float, count: int) -> np.ndarray:
    return np.array(list(itertools.pairwise(np.linspace(0, duration, count + 1))))


def located(
    row: str, sentences: Sequence[str], found: Sequence[Span], truth: Sequence[Span]
) -> Iterator[Trial]:
    for sentence, overlap in zip(sentences, iou(found, truth).tolist(), strict=True):
        for column, outcome in (("R1@0.5", overlap >= 0.5), ("R1@0.7", overlap >= 0.7), ("mIoU", overlap)):
            yield row, column, sentence, outcome


def others(clips: Sequence[Clip], joined: Joined, rng: np.random.Generator, count: int) -> list[str]:
    absent = [clip.caption for clip in clips if clip.caption not in joined.sentences]
    return rng.choice(absent, count, replace=False).tolist()


def best_share(bench: Bench, clips: Sequence[Clip], rng: np.random.Generator) -> float:
    videos = [join(clips, rng) for _ in range(100)]
    curves = [curve for joined in videos for curve in bench.cosines(bench.video(joined), joined.sentences)]
    truth = [span for joined in videos for span in joined.spans]
    hits = {s: np.mean(iou([threshold(c, s) for c in curves], truth) >= 0.5) for s in np.arange(3, 9) / 10}
    return max(hits, key=hits.__getitem__)


def grounding(
    bench: Bench, clips: Sequence[Clip], rng: np.random.Generator, *, share: float
) -> Iterator[Trial]:
    video = bench.video(joined := join(clips, rng))
    found = {
        "tcjax": [g.moments[0].span for g in bench.model.ground(video, joined.sentences)],
        "threshold": [threshold(curve, share) for curve in bench.cosines(video, joined.sentences)],
        "even split (knows the order)": even_split(joined.duration, 6),
    }
    for method, spans in found.items():
        yield from located(method, joined.sentences, spans, joined.spans)


def presence(bench: Bench, clips: Sequence[Clip], rng: np.random.Generator) -> Iterator[Trial]:
    for count in (1, 6, 20):
        video, row = bench.video(joined := join(clips, rng, count)), f"{count} clip{'s' * (count > 1)}"
        piece, [absent] = joined.pieces[rng.integers(count)], others(clips, joined, rng, 1)
        true, false = bench.model.ground(video, [piece.clip.caption, absent])
        yield row, "R1@0.5", piece.clip.caption, iou(true.moments[0].span, piece.span) >= 0.5
        yield row, "true: present", piece.clip.caption, true.present
        yield row, "absent: not present", absent, not false.present


def alignment(bench: Bench, clips: Sequence[Clip], rng: np.random.Generator) -> Iterator[Trial]:
    """A step that is reported as not present is a miss."""
    video = bench.video(joined := join(clips, rng))
    for case, listed, extra in (("all", 6, 0), ("background", 4, 0), ("skipped", 6, 2), ("both", 4, 2)):
        pieces = [joined.pieces[n] for n in sorted(rng.choice(6, listed, replace=False))]
        steps = [piece.clip.caption for piece in pieces]
        for absent in others(clips, joined, rng, extra):
            steps.insert(rng.integers(len(steps) + 1), absent)
        ours = bench.model.align(video, steps)
        real = [n for n, step in enumerate(steps) if step in joined.sentences]
        found = {
            "tcjax": np.array([g.moments[0].span if g.present else (0, 0) for g in ours]),
            "hard DTW": hard_dtw(bench.cosines(video, steps)),
            "even split": even_split(joined.duration, len(steps)),
        }
        for method, spans in found.items():
            yield from located(
                f"{case}, {method}", [steps[n] for n in real], spans[real], [p.span for p in pieces]
            )
        for step, result in zip(steps, ours, strict=True):
            if step not in joined.sentences:
                yield f"{case}, tcjax", "skipped steps dropped", step, not result.present


def verification(bench: Bench, clips: Sequence[Clip], rng: np.random.Generator) -> Iterator[Trial]:
    video = bench.video(joined := join(clips, rng))
    own, other = (joined.pieces[n] for n in rng.choice(6, 2, replace=False))
    cases = {
        "true: yes": (EventQuestion(own.clip.caption, own.span), True),
        "wrong span: no": (EventQuestion(own.clip.caption, other.span), False),
        "absent: no": (EventQuestion(others(clips, joined, rng, 1)[0], own.span), False),
    }
    verdicts = bench.model.verify(video, [question for question, _ in cases.values()])
    for (column, (question, truth)), verdict in zip(cases.items(), verdicts, strict=True):
        yield "tcjax", column, question.sentence, verdict.yes == truth


def time_words(bench: Bench, clips: Sequence[Clip], rng: np.random.Generator) -> Iterator[Trial]:
    """One of five clips comes three times. A part is found if all its occurrences are, at IoU 0.5."""
    video = bench.video(joined := join(clips, rng, 5, repeats=2))
    texts, spans = [sentence.rstrip(". ") for sentence in joined.sentences], joined.spans
    again = max(texts, key=texts.count)
    first, second, third = (n for n, text in enumerate(texts) if text == again)
    early, late, anchor = second - 1, second + 1, int(rng.choice([first + 1, second + 1]))
    cases = [
        ("first, second, last", f"the first time {again}", spans[first], [first]),
        ("first, second, last", f"the second time {again}", spans[second], [first]),
        ("first, second, last", f"{again} for the last time", spans[third], [first]),
        ("before, after", f"{again} after {texts[early]}", spans[second], [first, early]),
        ("before, after", f"{again} before {texts[late]}", spans[second], [first, late]),
        ("between", f"{again} between {texts[early]} and {texts[late]}", spans[second], [first, early, late]),
        ("then", f"{texts[early]}, then {again}", (spans[early].start, spans[second].end), [first, early]),
        ("what happens after", f"what happens after {texts[anchor]}", spans[anchor + 1], [anchor]),
    ]
    listed = dict(zip(texts, map(occurrences, bench.model.ground(video, texts)), strict=True))

    def found(n: int) -> bool:
        own = [span for span, text in zip(spans, texts, strict=True) if text == texts[n]]
        return all(any(iou(moment.span, span) >= 0.5 for moment in listed[texts[n]]) for span in own)

    yield "every occurrence, and no other", "all", again, found(first) and len(listed[again]) == 3
    for row, sentence, truth, parts in cases:
        [answer] = bench.model.ground(video, [sentence])
        right = answer.present and iou(answer.moments[0].span, truth) >= 0.5
        for name in (row, "all time words"):
            yield name, "all", again, right
            if all(map(found, parts)):
                yield name, "where the parts are found", again, right


def search(bench: Bench, clips: Sequence[Clip], rng: np.random.Generator) -> Iterator[Trial]:
    """Eight videos of 1 to 8 clips. In the last case one more has the right clips in the reverse order."""
    order = [clips[n] for n in rng.permutation(len(clips))]
    edges = np.cumsum([0, 1, 1, 2, 3, 4, 5, 6, 8])
    library = [join(order[start:end], rng, end - start) for start, end in itertools.pairwise(edges)]
    videos = [bench.video(joined) for joined in library]

    def ranks(case: str, sentences: Sequence[str], target: int, among: Sequence[Video]) -> Iterator[Trial]:
        ask = bench.model.align if len(sentences) > 1 else bench.model.ground
        costs = {
            "tcjax": [alignment_cost(ask(video, sentences)) for video in among],
            "mean of the frames": [-bench.cosines(video, sentences).mean() for video in among],
            "best frames": [-bench.cosines(video, sentences).max(1).mean() for video in among],
        }
        for method, cost in costs.items():  # a tie is a toss
            yield method, case, sentences[0], (cost[target] == min(cost)) / cost.count(min(cost))

    target = int(rng.integers(len(library)))
    yield from ranks("a sentence", [str(rng.choice(library[target].sentences))], target, videos)
    target = int(rng.integers(3, len(library)))
    yield from ranks("three sentences", paragraph := library[target].sentences[:3], target, videos)
    backwards = Video("", videos[target].duration, videos[target].features[::-1], ROW_SECONDS)
    yield from ranks("three, beside a reversed copy", paragraph, target, [*videos, backwards])


def table(title: str, trials: Sequence[Trial]) -> Table:
    groups = collections.defaultdict(list)
    for row, column, caption, outcome in trials:
        groups[row, column].append((caption, float(outcome)))
    cells = {}
    for key, group in groups.items():
        captions, outcomes = zip(*group, strict=True)
        tallies = {"mean": mean_of(outcomes, np.ones(len(outcomes)))}
        low, high = statistics.intervals(statistics.resample(tallies, captions, seed=0))["mean"]
        cells[key] = f"{100 * np.mean(outcomes):.1f} ({low:.0f}–{high:.0f})"
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    return Table(title, ("", *columns), [(row, *(cells.get((row, c), "") for c in columns)) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--part", choices=("tuning", "held-out"), default="held-out")
    parser.add_argument("--videos", type=int, default=300)
    options = parser.parse_args()
    runtime.use_compilation_cache()

    bench, parts = Bench(), read_clips(options.clips)
    clips, share = parts[options.part == "held-out"], best_share(bench, parts[0], np.random.default_rng(0))
    tasks: dict[str, Callable[..., Iterator[Trial]]] = {
        "ground, in six clips": functools.partial(grounding, share=share),
        "ground, by the video's length": presence,
        "align": alignment,
        "time words: R1@0.5": time_words,
        "verify": verification,
        "search: the right video comes first": search,
    }
    tables = []
    for title, task in tasks.items():
        rng = np.random.default_rng(0)
        tables.append(
            table(title, [trial for _ in range(options.videos) for trial in task(bench, clips, rng)])
        )
    heading = f"{options.videos} videos from the {len(clips)} {options.part} clips; percent (95% interval)"
    print(to_markdown(Document(heading, tables)))


if __name__ == "__main__":
    main()
