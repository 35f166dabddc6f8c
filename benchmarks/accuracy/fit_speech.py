"""Fits the zero-shot model's weights for speech on some recipes, and scores it on others.

    python -m benchmarks.accuracy.fit_speech SUBTITLES TRAINING VALIDATION

SUBTITLES holds ID.srt for each video of the two annotation files. The tables SPEECH and HEARD are printed as
weights.py has them. An absent step is one of another training video; many are common to all cooking,
and nobody has checked that they do not happen. Intervals resample the videos.
"""

import argparse
import collections
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.likelihood import Choice, Choices, fit, print_weights, yes_or_no
from benchmarks.accuracy.zero_shot import Trial, even_split, located, table
from tcjax.data.annotations import read_annotations
from tcjax.media.timed_text import Cue, read_cues
from tcjax.models.zero_shot import speech, weights
from tcjax.models.zero_shot.speech import ROW_SECONDS, Speech, length_terms
from tcjax.report.document import Document, to_markdown
from tcjax.timeline import Span, iou


class Recipe(NamedTuple):
    name: str
    speech: Speech
    steps: list[str]
    spans: list[Span]


def read_recipes(subtitles: Path, file: Path) -> Iterator[Recipe]:
    annotations, steps = read_annotations(file), collections.defaultdict(list)
    for query in annotations.queries:
        steps[query.video].append(query)
    for name, own in steps.items():
        said = Speech(read_cues(subtitles / f"{name}.srt"), annotations.durations[name])
        yield Recipe(
            name, said, [query.sentence for query in own], [Span(*query.windows[0]) for query in own]
        )


def by_length(recipes: Sequence[Recipe]) -> dict[str, list[Recipe]]:
    """The videos as they are, one step of each with 5 s on either side, and eight end to end."""

    def brief(recipe: Recipe) -> Iterator[Recipe]:
        for step, (start, end) in list(zip(recipe.steps, recipe.spans, strict=True))[1::3]:
            if said := recipe.speech.within(Span(start - 5, end + 5)):
                yield Recipe(recipe.name, said, [step], [])

    def long(parts: Sequence[Recipe]) -> Recipe:
        starts = np.cumsum([0, *(part.speech.duration for part in parts)])
        cues = [
            Cue(c.start + at, c.end + at, c.text)
            for p, at in zip(parts, starts, strict=False)
            for c in p.speech.cues
        ]
        said = Speech(cues, starts[-1])
        said.vectors = np.concatenate([part.speech.vectors for part in parts])
        return Recipe(
            " ".join(part.name for part in parts),
            said,
            [step for part in parts for step in part.steps[1::3]],
            [],
        )

    return {
        "around a step": [part for recipe in recipes for part in brief(recipe)],
        "a video": list(recipes),
        "eight videos": [long(recipes[first : first + 8]) for first in range(0, len(recipes) - 7, 8)],
    }


def span_choices(recipes: Sequence[Recipe]) -> Iterator[Choice]:
    for _, said, steps, truths in recipes:
        spans = said.lattice
        seconds = ROW_SECONDS * np.column_stack([spans.starts, spans.ends])
        for step, truth in zip(steps, truths, strict=True):
            terms = {**length_terms(spans, ROW_SECONDS), **said.sentence_terms(step, spans, ROW_SECONDS)}
            yield Choice(terms, spans.log_counts(), int(iou(seconds, truth).argmax()))


def asked(recipes: Sequence[Recipe], others: Sequence[Recipe]) -> Iterator[tuple[Recipe, str, bool]]:
    rng = np.random.default_rng(0)
    for recipe in recipes:
        absent = [step for other in others if other.name not in recipe.name for step in other.steps]
        for step in recipe.steps:
            yield from ((recipe, step, True), (recipe, absent[rng.integers(len(absent))], False))


def presence_choices(recipes: Sequence[Recipe], others: Sequence[Recipe]) -> Iterator[Choice]:
    """At the cue that is best by the weights so far."""
    for recipe, step, truth in asked(recipes, others):
        best, terms = recipe.speech.cue_odds(step).argmax(), recipe.speech.presence_terms(step)
        yield yes_or_no({name: term[best] if np.ndim(term) else term for name, term in terms.items()}, truth)


def fitted(start: dict[str, float], *kinds: Iterator[Choice]) -> dict[str, float]:
    return fit([(own, np.ones(len(own.sizes))) for own in map(Choices, kinds)], start)


def grounding(recipe: Recipe) -> Iterator[Trial]:
    name, said, steps, truths = recipe
    middles = [sum(said.cues[(said.vectors @ speech.meaning(step)).argmax()][:2]) / 2 for step in steps]
    found = {
        "ground": [said.ground(step).moments[0].span for step in steps],
        "20 s at the best cue": np.add.outer(middles, [-10, 10]),
        "align": [step.moments[0].span for step in said.align(steps)],
        "align; a step that is not found is a miss": [
            s.moments[0].span if s.present else (0, 0) for s in said.align(steps)
        ],
        "equal parts": even_split(said.duration, len(steps)),
    }
    for method, spans in found.items():
        yield from located(method, [name] * len(steps), spans, truths)


def presence(recipes: Sequence[Recipe], others: Sequence[Recipe]) -> Iterator[Trial]:
    def trials(row: str, video: str, chance: float, truth: bool) -> Iterator[Trial]:
        yield row, "true: present" if truth else "absent: present", video, chance > 0.5
        yield from (
            (row, "mean probability", video, chance),
            (row, "Brier score", video, (chance - truth) ** 2),
        )

    for length, own in by_length(recipes).items():
        for recipe, step, truth in asked(own, others):
            yield from trials(
                f"ground, in {length}", recipe.name, recipe.speech.mentions(step).probability, truth
            )
    for recipe, other in zip(recipes, others[:: len(others) // len(recipes) or 1], strict=False):
        for steps, truth in ((recipe.steps, True), (other.steps, False)):
            for step in recipe.speech.align(steps):
                yield from trials(
                    "align, with its own list or another's", recipe.name, step.probability, truth
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("subtitles", "training", "validation"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()

    speech.meaning = functools.cache(speech.meaning)
    training, validation = (
        list(read_recipes(options.subtitles, f)) for f in (options.training, options.validation)
    )
    weights.SPEECH.update(fitted(weights.SPEECH, span_choices(training)))
    lengths = by_length(training).values()
    for _ in range(2):
        weights.HEARD.update(fitted(weights.HEARD, *(presence_choices(own, training) for own in lengths)))

    spans = table("spans", [trial for recipe in validation for trial in grounding(recipe)])
    heading = f"{sum(len(recipe.steps) for recipe in validation):,} steps; percent (95% interval)"
    print(to_markdown(Document(heading, [spans, table("presence", list(presence(validation, training)))])))
    print_weights("SPEECH", "HEARD")


if __name__ == "__main__":
    main()
