"""The occurrences of an event, and the answer to a sentence with time words from those of its parts."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tcjax.timeline.protocol import Grounding, Moment
from tcjax.timeline.spans import Span, iou
from tcjax.timeline.time_words import Event, Nth, Reading, Relation, events, read_time_words

Ground = Callable[[Sequence[str]], Sequence[Grounding]]

_SHARED = 0.5  # spans that share this much of the shorter happen together
_SLIVER_SECONDS = 1.0  # what is left over where an end is not exact


def occurrences(grounding: Grounding) -> list[Moment]:
    """The moments that are present, in the order of time. The best has the grounding's probability."""
    if not grounding.present:
        return []
    best, *others = grounding.moments
    if grounding.probability is None:
        return sorted(disjoint(grounding.moments)) if grounding.text else [best]  # all that a reply lists
    likely = [moment for moment in others if moment.score > 0.5]
    return sorted(disjoint([best._replace(score=grounding.probability), *likely]))


def disjoint(moments: Iterable[Moment]) -> list[Moment]:
    """Those that do not overlap an earlier one of the list."""
    kept, in_time = list[Moment](), list[Moment]()
    for moment in moments:
        if not overlapping(in_time, moment):
            kept.append(moment)
            if moment.end > moment.start:
                bisect.insort(in_time, moment)
    return kept


def overlapping(ordered: Sequence[Moment], moment: Moment | Span) -> list[Moment]:
    """Of moments that are disjoint and in the order of time, those that share some with `moment`."""
    first = bisect.bisect_right(ordered, moment.start, key=lambda other: other.end)
    stop = bisect.bisect_left(ordered, moment.end, key=lambda other: other.start)
    return [other for other in ordered[first:stop] if overlap(other, moment)]


def overlap(first: Moment | Span, second: Moment | Span) -> float:
    """The seconds that they share."""
    return max(0.0, min(first.end, second.end) - max(first.start, second.start))


def ground_time_words(
    sentences: Sequence[str], ground: Ground, scenes: Callable[[], Sequence[Span]]
) -> list[Grounding]:
    """Grounds each sentence both as it stands and by its time words, and lets the video choose the reading.

    Args:
        ground: Takes texts as they stand. Its moments are disjoint, and their scores are probabilities.
        scenes: The stretches between cuts, which answer "what happens".
    """
    texts = texts_to_ground(sentences)
    found = dict(zip(texts, ground(texts), strict=True))
    return [better_reading(sentence, found[sentence], found, scenes)[1] for sentence in sentences]


def texts_to_ground(sentences: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(text for own in sentences for text in (own, *events(read_time_words(own)))))


def better_reading(
    sentence: str, whole: Grounding, parts: Mapping[str, Grounding], scenes: Callable[[], Sequence[Span]]
) -> tuple[Reading, Grounding]:
    """Time words count if the video shows their events. "Fireworks after dark" is one picture, and not two.

    Where the events are there, but not in that order or number, the sentence is absent.
    """
    if isinstance(reading := read_time_words(sentence), Event):
        return reading, whole
    own, moments = [parts[text] for text in events(reading)], _Combiner(parts, scenes).moments(reading)
    chance = moments[0].score if moments else 0.0
    if chance <= 0.5 and whole.present and _names_an_event(reading):
        lacks_a_part = not all(part.present for part in own)
        fits_better = all((whole.probability or 0) > (part.probability or 0) + 1e-6 for part in own)
        may_be_a_name = isinstance(reading, Nth) and not reading.surely_counts
        if may_be_a_name or (lacks_a_part and (own[0].present or fits_better)):
            return Event(sentence), whole
    moments = moments or [moment._replace(score=0.0) for moment in whole.moments[:1]]
    return reading, dataclasses.replace(own[0] if own else whole, moments=moments, probability=chance)


def _names_an_event(reading: Reading) -> bool:
    """ "What happens after the pizza" does not, so it has no other reading."""
    if isinstance(reading, Event):
        return bool(reading.text)
    return _names_an_event(reading.of if isinstance(reading, Nth) else reading.subject)


@dataclasses.dataclass(frozen=True)
class _Combiner:
    """A combination is as likely as its least likely part."""

    parts: Mapping[str, Grounding]
    scenes: Callable[[], Sequence[Span]]

    def moments(self, reading: Reading) -> list[Moment]:
        """Those that are present come first."""
        match reading:
            case Event(text):
                return list(self.parts[text].moments) if text else [Moment(*span) for span in self.scenes()]
            case Nth(index, of):
                found = self.moments(of)
                # If it seems to happen less often than that, the next likeliest moments make up the count.
                counted = sorted(found[: max(len(_likely(found)), index + 1, -index)])
                chance = min((moment.score for moment in counted), default=0.0)
                chosen = counted[index:][:1] if -index <= len(counted) else []
                return [moment if chance > 0.5 else moment._replace(score=chance) for moment in chosen]
        related = [moment for moment in self._related(reading) if moment.end > moment.start]
        return disjoint(sorted(related, key=lambda moment: -1 if moment.score > 0.5 else -moment.score))

    def _related(self, relation: Relation) -> Iterator[Moment]:
        subjects, open_ended = self.moments(relation.subject), relation.subject == Event("")
        anchors = [_likely(self.moments(anchor)) for anchor in relation.anchors]
        if relation.word != "while" and not open_ended:
            anchors = [[_apart(anchor, subjects) for anchor in own] for own in anchors]
        for chosen in itertools.product(*anchors):
            anchor, chance = chosen[0], min(moment.score for moment in chosen)
            match relation.word:
                case "after":
                    found = _inside(subjects, anchor.end, math.inf, open_ended)[: 1 if open_ended else None]
                case "before":
                    found = _inside(subjects, 0, anchor.start, open_ended)[::-1][: 1 if open_ended else None]
                case "between":
                    early, late = sorted(chosen)
                    gap = Moment(early.end, late.start)
                    found = [gap] if open_ended else _inside(subjects, gap.start, gap.end, False)
                case "while":
                    together = [m for m in subjects if _together(m, anchor)]
                    found = [anchor] if open_ended else [_cut(m, *anchor.span) for m in together]
                case _:  # "then" runs from the closest subject, unless the anchor comes in between too
                    since = max((other.end for other in anchors[0] if other.end <= anchor.start), default=0)
                    earlier = sorted(_likely(_inside(subjects, since, anchor.start, False)))
                    found = [moment._replace(end=anchor.end) for moment in earlier[-1:]]
            yield from (moment._replace(score=min(moment.score, chance)) for moment in found)
        # In "he smiles after scoring", single frames may not tell the two parts apart.
        if subjects and anchors[0] and not set(events(relation.subject)) & set(events(relation.anchors[0])):
            subject, anchor = subjects[0], anchors[0][0]
            if not open_ended and iou(subject.span, anchor.span) > _SHARED:
                yield subject._replace(score=min(subject.score, anchor.score))


def _likely(moments: Sequence[Moment]) -> list[Moment]:
    """Those that are present, or else the least unlikely one."""
    return [moment for moment in moments if moment.score > 0.5] or sorted(moments, key=lambda m: -m.score)[:1]


def _inside(moments: Sequence[Moment], start: float, end: float, are_scenes: bool) -> list[Moment]:
    """The moments that lie mostly within a stretch, cut to it and in order. Any part of a scene will do."""
    cut = ((moment, _cut(moment, start, end)) for moment in sorted(moments))
    return [
        part
        for whole, part in cut
        if part.span.length > (_SLIVER_SECONDS if are_scenes else _SHARED * whole.span.length)
    ]


def _apart(anchor: Moment, subjects: Sequence[Moment]) -> Moment:
    """Where an anchor runs on into a likelier subject, as a rocket may into fireworks, it gives way."""
    for subject in subjects:
        at_an_end = subject.start <= anchor.start or subject.end >= anchor.end
        if subject.score > anchor.score and overlap(subject, anchor) and at_an_end:
            sides = _cut(anchor, 0, subject.start), _cut(anchor, subject.end, math.inf)
            rest = max(sides, key=lambda side: side.span.length)
            anchor = rest if rest.span.length > _SLIVER_SECONDS else anchor
    return anchor


def _together(first: Moment, second: Moment) -> bool:
    return overlap(first, second) > _SHARED * min(first.span.length, second.span.length)


def _cut(moment: Moment, start: float, end: float) -> Moment:
    return moment._replace(start=max(moment.start, start), end=min(moment.end, end))
