"""TimeIT and VTune: instruction pairs, of which the grounding ones are queries."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tcjax.data.annotations.benchmarks import note_duration
from tcjax.data.annotations.queries import Annotations, Query
from tcjax.io import fields
from tcjax.io.fields import Records, at, list_of, optional, required
from tcjax.timeline import Span
from tcjax.timeline.answers import parse_spans

# An opening mark follows no letter and a closing one precedes none, which tells both from an apostrophe.
_OPENING = re.compile(r"""(?<!\w)['"‘“]""")
_CLOSING = {"'": "'", '"': '"', "‘": "’", "“": "”"}
_ANSWER_FORMAT = re.compile(
    r"(?<=[.?!'\"’”] )(?:the output format|answer as|answer in|please answer)\b", re.I
)

_logger = logging.getLogger(__name__)


def annotations(path: Path, records: Records) -> Annotations:
    queries = []
    durations: dict[str, float] = {}
    synthetic, others, unquoted = False, 0, 0
    for place, entry in records:
        with at(place):
            video = required(entry, "video", fields.video_in_path)
            note_duration(durations, video, optional(entry, "length", fields.positive))
            synthetic |= bool(optional(entry, "synthetic", fields.flag))
            for question, answer in required(entry, "QA", list_of(_pair)):
                sentence = question[slice(*quoted_place(question) or (0, 0))].strip()
                if span := grounded(question.replace(sentence, "") if sentence else question, answer):
                    queries.append(Query(video, sentence or question, (span,)))
                    unquoted += not sentence
                else:
                    others += 1
    if others:
        _logger.warning(
            "%s: %d pairs do not ask for one span (verification, captioning) and are left out", path, others
        )
    if unquoted:
        _logger.warning(
            "%s: %d questions quote no sentence, so the whole question is the sentence", path, unquoted
        )
    return Annotations(path, "TimeIT/VTune", queries, durations, synthetic)


def pairs(records: Records) -> Iterator[tuple[str, str, str]]:
    """The video, question and answer of every pair, whatever it asks."""
    for place, entry in records:
        with at(place):
            video = required(entry, "video", fields.video_in_path)
            yield from ((video, *pair) for pair in required(entry, "QA", list_of(_pair)))


def _pair(value: Any) -> tuple[str, str]:
    entry = fields.record(value)
    return required(entry, "q", fields.words), required(entry, "a", fields.text)


def quoted_place(question: str) -> tuple[int, int] | None:
    """What stands between the outermost quotation marks, before any instructions on how to answer."""
    if not (opening := _OPENING.search(question)):
        return None
    rest = _ANSWER_FORMAT.split(question[opening.end() :])[0]
    closings = [found.start() for found in re.finditer(_CLOSING[opening[0]] + r"(?!\w)", rest)]
    return (opening.end(), opening.end() + closings[-1]) if closings else None


def grounded(instruction: str, answer: str) -> Span | None:
    """The span of a grounding pair. Verification names a span in the question, or answers yes or no."""
    spans = parse_spans(answer)
    verifies = parse_spans(_ANSWER_FORMAT.split(instruction)[0]) or re.match(
        r"(yes|no)\b", answer.strip(), re.I
    )
    return spans[0] if len(spans) == 1 and not verifies else None
