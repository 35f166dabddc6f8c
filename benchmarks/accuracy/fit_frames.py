"""Fits the zero-shot model's weights for pictures, and scores them on unseen actors and kinds of video.

    tcjax extract VIDEOS --out FEATURES --clip-seconds 1
    python -m benchmarks.accuracy.fit_frames FEATURES ACTORS CLIPS ANNOTATIONS...

ACTORS is Charades' table with the columns `id` and `subject`, and CLIPS is as in joined_clips.py. Videos
without features are counted and left out. It prints FRAMES, SEEN and AGAIN as weights.py has them.

An absent sentence is a caption of another clip, or one from another video that shares no word with this
video's own. Nobody has checked that it does not happen. Intervals resample the videos.
"""

import argparse
import collections
import csv
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.accuracy import video_kinds as kinds
from benchmarks.accuracy.joined_clips import read_clips
from benchmarks.accuracy.likelihood import Choice, Choices, fit, print_weights, yes_or_no
from benchmarks.accuracy.video_kinds import Sample
from benchmarks.accuracy.zero_shot import Bench, Trial, located, table
from tcjax.data.annotations import read_annotations
from tcjax.data.features import Features
from tcjax.decoding.evidence import disjoint_spans, recurrence_terms
from tcjax.decoding.seconds import in_seconds
from tcjax.models.zero_shot import weights
from tcjax.models.zero_shot.frames import Frames, presence_terms
from tcjax.models.zero_shot.words import stems
from tcjax.report.document import Document, Table, to_markdown
from tcjax.timeline import Span, iou

NATURAL, CUT = "Charades", "cut to 10–15 s"
SHARES = {
    NATURAL: 3,
    CUT: 3,
    "one clip": 0.25,
    "looped clips": 0.25,
    "long scenes": 0.5,
    "lengthened": 0.5,
}  # in the likelihood; others have 1
FOLDS = 5


class Kind:
    """The events of some samples, as choices among their spans."""

    def __init__(self, bench: Bench, samples: Sequence[Sample]) -> None:
        self.samples, self.directions = samples, bench.model.directions(None)
        self.frames = [Frames(sample.video.features, sample.video.row_seconds) for sample in samples]
        self.events = [
            (s, f, *event) for s, f in zip(samples, self.frames, strict=True) for event in s.events
        ]
        self.choices = Choices(self._choices())

    def _choices(self) -> Iterator[Choice]:
        for (video, events, _), frames in zip(self.samples, self.frames, strict=True):
            spans, shared = frames.lattice, frames.video_terms()
            seconds = in_seconds(video, np.column_stack([spans.starts, spans.ends]))
            for sentence, truth in events:
                terms = {**shared, **frames.sentence_terms(self.logits(frames, sentence))}
                yield Choice(terms, frames.log_counts, int(iou(seconds, truth).argmax()))

    def logits(self, frames: Frames, sentence: str) -> np.ndarray:
        return frames.logits(self.directions([sentence])[0])

    def answers(self, fitted: Mapping[str, float], asked: Sequence[int]) -> Iterator[Iterator[slice]]:
        scores = np.split(self.choices.log_probabilities(fitted), self.choices.firsts[1:])
        return (disjoint_spans(self.events[n][1].lattice.distribution(scores[n])) for n in asked)

    def best(self, fitted: Mapping[str, float], asked: Sequence[int]) -> list[Span]:
        rows = zip(asked, map(next, self.answers(fitted, asked)), strict=True)
        return [Span(*in_seconds(self.events[n][0].video, [span.start, span.stop])) for n, span in rows]

    def trials(self, row: str, found: Sequence[Span]) -> list[Trial]:
        videos = [str(id(sample)) if not sample.group else sample.video.id for sample, *_ in self.events]
        return list(located(row, videos, found, [truth for *_, truth in self.events]))

    def baselines(self) -> dict[str, list[Span]]:
        """The constant span is the best one for these very events."""
        durations = np.array([sample.video.duration for sample, *_ in self.events])[:, None]
        truths = np.array([truth for *_, truth in self.events])
        shares = max(
            itertools.combinations(np.linspace(0, 1, 21), 2),
            key=lambda s: np.mean(iou(durations * s, truths) >= 0.5),
        )
        windows = []
        for sample, frames, sentence, _ in self.events:
            size = min(round(8 / frames.row_seconds), len(frames.rows))
            start = np.convolve(self.logits(frames, sentence), np.ones(size), "valid").argmax()
            windows.append(in_seconds(sample.video, [start, start + size]))
        return {
            "the best 8 s": windows,
            "a constant span": durations * shares,
            "the whole video": durations * [0, 1],
        }


def fit_spans(
    every: Mapping[str, Kind], start: Mapping[str, float], without: Sequence[str] = ()
) -> dict[str, float]:
    """`without` names kinds and groups. Videos of several actors are left out along with any one."""
    leaves_actors, parts = any(name not in every for name in without), []
    for name, kind in every.items():
        kept = np.array([sample.group not in without for sample, *_ in kind.events])
        if name not in without and not (leaves_actors and name == "joined videos"):
            parts.append((kind.choices, SHARES.get(name, 1) * kept / kept.sum()))
    return fit(parts, start)


def by_actor(every: Mapping[str, Kind], start: Mapping[str, float]) -> Iterator[Table]:
    """Each actor's videos are answered with weights that were fitted on other actors."""
    actors = collections.Counter(sample.group for sample, *_ in every[NATURAL].events)
    found = {name: np.zeros((len(every[name].events), 2)) for name in (NATURAL, CUT)}
    for fold in range(FOLDS):
        unseen = [actor for actor, _ in actors.most_common()[fold::FOLDS]]
        fitted = fit_spans(every, start, unseen)
        for name, spans in found.items():
            asked = [n for n, (sample, *_) in enumerate(every[name].events) if sample.group in unseen]
            spans[asked] = every[name].best(fitted, asked)
    methods = {name: {"tcjax": spans, **every[name].baselines()} for name, spans in found.items()}
    for name, own in methods.items():
        trials = [trial for method, spans in own.items() for trial in every[name].trials(method, spans)]
        yield table(f"{name}, on unseen actors: {len(found[name]):,} sentences", trials)
    trials, largest = [], [actor for actor, _ in actors.most_common(8)]
    for method in ("tcjax", "the best 8 s"):
        for (sample, *_, truth), span in zip(every[NATURAL].events, methods[NATURAL][method], strict=True):
            length = ("up to 20 s", "20–30 s", "30–35 s", "over 35 s")[
                np.searchsorted([20, 30, 35], sample.video.duration)
            ]
            for row in (length, f"actor {sample.group}" if sample.group in largest else "other actors"):
                trials.append((row, method, sample.video.id, iou(span, truth) >= 0.5))
    yield table("R1@0.5 by length and by actor", sorted(trials, key=lambda trial: trial[0]))


def by_kind(every: Mapping[str, Kind], fitted: Mapping[str, float]) -> Table:
    trials = []
    for name, kind in every.items():
        asked = range(len(kind.events))
        answers = {
            "in the fit": kind.best(fitted, asked),
            "left out": kind.best(fit_spans(every, fitted, [name]), asked),
        }
        for column, spans in (answers | kind.baselines()).items():
            trials += [
                (name, column, video, hit)
                for _, measure, video, hit in kind.trials("", spans)
                if measure == "R1@0.5"
            ]
    return table("R1@0.5 by kind", trials)


def presence_choices(
    bench: Bench, samples: Sequence[Sample], others: Sequence[str], rng: np.random.Generator
) -> Iterator[Choice]:
    """A true sentence and an absent one, in turn. The latter is one of the `others`."""
    for video, events, _ in samples:
        frames, own = Frames(video.features, video.row_seconds), [sentence for sentence, _ in events]
        said, shuffled = stems(" ".join(own)), map(others.__getitem__, rng.permutation(len(others)))
        absent = (s for s in shuffled if s not in own and (len(others) < 100 or not stems(s) & said))
        for pair in zip(own[:4], absent, strict=False):
            for direction, truth in zip(bench.model.directions(None)(pair), (True, False), strict=True):
                yield yes_or_no(
                    presence_terms(frames.smoothed(frames.logits(direction)).max(), frames.seconds), truth
                )


def fit_presence(every: Mapping[str, Choices]) -> tuple[dict[str, float], Table]:
    fitted = fit(
        [(own, np.full(len(own.sizes), SHARES.get(name, 1) / len(own.sizes))) for name, own in every.items()]
    )
    trials = []
    for name, own in every.items():
        for number, (true, absent) in enumerate(np.exp(own.log_probabilities(fitted)[1::2]).reshape(-1, 2)):
            outcomes = {
                "true: present": true > 0.5,
                "absent: denied": absent <= 0.5,
                "mean probability": (true + absent) / 2,
            }
            outcomes["Brier score"] = ((1 - true) ** 2 + absent**2) / 2
            trials += [(name, column, str(number // 4), outcome) for column, outcome in outcomes.items()]
    return fitted, table("presence, where half of the sentences are true", trials)


def recurrence_choices(kind: Kind) -> Iterator[Choice]:
    """Each further span that is likely in itself, given the true occurrences that were found before it."""
    for (sample, frames, sentence, _), spans in zip(
        kind.events, kind.answers(weights.FRAMES, range(len(kind.events))), strict=True
    ):
        odds, found = frames.odds(kind.logits(frames, sentence)), [next(spans)]
        truths = [span for text, span in sample.events if text == sentence]
        for span in itertools.islice(spans, 6):
            if odds[span].max() > 0:
                is_one = bool(iou(in_seconds(sample.video, [span.start, span.stop]), truths).max() >= 0.5)
                yield yes_or_no(recurrence_terms(odds, span, found), is_one)
                found += [span] * is_one


def read_natural(features: Path, actors: Path, files: Sequence[Path]) -> list[Sample]:
    with actors.open(newline="") as file:
        actor = {row["id"]: row["subject"] for row in csv.DictReader(file)}
    events, durations, stored = collections.defaultdict(list), {}, {path.stem for path in features.iterdir()}
    for annotations in map(read_annotations, files):
        durations |= annotations.durations
        for query in annotations.queries:
            events[query.video].append((query.sentence, Span(*query.windows[0])))
    print(f"{len(stored & set(events)):,} of the {len(events):,} videos have features.")
    rows = Features([features])
    return [
        Sample(rows.video(name, durations[name]), own, actor[name])
        for name, own in events.items()
        if name in stored
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("features", "actors", "clips"):
        parser.add_argument(name, type=Path)
    parser.add_argument("annotations", type=Path, nargs="+")
    parser.add_argument("--no-checks", action="store_true", help="fit once, and leave nothing out")
    options = parser.parse_args()

    bench, rng, (clips, _) = Bench(), np.random.default_rng(0), read_clips(options.clips)
    natural = read_natural(options.features, options.actors, options.annotations)
    sentences, captions = (
        [text for sample in natural for text, _ in sample.events],
        [clip.caption for clip in clips],
    )
    bench.model.directions(None)(sentences + captions)
    of_videos = {
        NATURAL: natural,
        CUT: list(kinds.cut(natural, rng)),
        "joined videos": list(kinds.joined(natural, rng)),
        "lengthened": list(kinds.lengthened(natural[::3], rng)),
    }
    of_clips = {
        "joined clips": [kinds.joined_clips(bench, clips, rng, 6) for _ in range(60)],
        "one clip": [kinds.joined_clips(bench, clips, rng, 1) for _ in range(90)],
        "looped clips": [kinds.looped_clips(bench, clips, rng, noisy=False) for _ in range(80)],
        "long scenes": [kinds.looped_clips(bench, clips, rng, noisy=True) for _ in range(80)],
    }
    every = {name: Kind(bench, samples) for name, samples in (of_videos | of_clips).items()}
    weights.FRAMES = fit_spans(every, weights.FRAMES)
    tables = [] if options.no_checks else [*by_actor(every, weights.FRAMES), by_kind(every, weights.FRAMES)]

    pairs = {name: presence_choices(bench, of_videos[name], sentences, rng) for name in (NATURAL, CUT)}
    pairs |= {
        name: presence_choices(bench, of_clips[name], captions, rng) for name in ("one clip", "joined clips")
    }
    for name, seconds in {"10 minutes": 600, "1 hour": 3600, "3 hours": 10_800}.items():
        long = (
            kinds.buried(kinds.joined_clips(bench, clips, rng, 4), natural, rng, seconds) for _ in range(25)
        )
        pairs[f"clips in {name}"] = presence_choices(bench, long, captions, rng)
    fitted, calibration = fit_presence({name: Choices(own) for name, own in pairs.items()})
    weights.SEEN.update(fitted)

    repeated = Kind(bench, [kinds.joined_clips(bench, clips, rng, 5, repeats=2) for _ in range(60)])
    further = [
        (Choices(recurrence_choices(kind)), share) for kind, share in ((repeated, 1), (every[NATURAL], 0.25))
    ]
    weights.AGAIN.update(fit([(own, np.full(len(own.sizes), share)) for own, share in further]))

    print(to_markdown(Document("Percent (95% interval)", [*tables, calibration])))
    print_weights("FRAMES", "SEEN", "AGAIN")


if __name__ == "__main__":
    main()
