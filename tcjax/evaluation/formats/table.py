"""Predictions in a table, which often holds the labels too."""

import re
from collections.abc import Callable, Iterator, Sequence

from tcjax.data.annotations import Query, tables
from tcjax.data.annotations.spreadsheet import Content, Sheet, heading_key
from tcjax.data.annotations.times import Hints, time_reader
from tcjax.errors import InputError
from tcjax.evaluation.formats.matching import Entry
from tcjax.evaluation.prediction import Prediction
from tcjax.io import fields
from tcjax.io.fields import at, quote, some
from tcjax.timeline import Grounding, Moment, parse_span
from tcjax.timeline.answers import grounding_from_text

_PREDICTED = ("pred", "predicted", "prediction", "model", "hyp", "output")
_STARTS, _ENDS = (tables.edge_spellings(edge, _PREDICTED) for edge in ("start", "end"))
_ANSWERS = (
    *("prediction", "pred", "predicted", "response", "output", "outputtext"),
    *("modelanswer", "modeloutput", "modelresponse", "predanswer", "predictedanswer"),
)
SCORES = ("score", "confidence", "predscore", "probability")
_HEADINGS = {
    **tables.HEADINGS,
    "qid": ("qid", "queryid"),
    "score": SCORES,
    "rank": ("rank",),
}
_ABOUT_LABELS = re.compile("^gt|gt$|true|truth|gold|label|target|ref|prompt|question|video|clip")
_SAMPLE = 20


def read_table(
    sheet: Sheet, named: Sequence[str], hints: Hints, durations: dict[str, float]
) -> Iterator[Entry]:
    """Where other columns hold the predictions, `start` and `end` are the labels.

    Args:
        named: The headings of the predictions, if the user gave them: start and end, or the answer.
        durations: Gains those of the table.
    """
    with sheet.place():
        places = named_places(sheet, named) or _find(sheet)
        labelled = sheet.places.keys() >= {"start", "end"} and sheet.places["start"] not in places
        seconds = tables.time_reader(sheet, hints, places if len(places) == 2 else ())
        queries = tables.read_queries(sheet, seconds, labelled=labelled)
        if labelled:
            tables.note_durations(durations, sheet, queries, seconds)
        yield from _entries(sheet, queries, places, seconds)


def sheets(content: Content) -> list[Sheet]:
    return tables.query_sheets(content, _HEADINGS)


def named_places(sheet: Sheet, named: Sequence[str]) -> list[int]:
    """Where these columns are, if the sheet has them all."""
    keys, wanted = list(map(heading_key, sheet.header)), list(map(heading_key, named))
    return [keys.index(key) for key in wanted] if set(wanted) <= set(keys) else []


def ambiguous(headings: Sequence[str]) -> InputError:
    return InputError(
        f"any of {some(list(headings))} could be the model's answer; choose with --prediction-columns"
    )


def _entries(
    sheet: Sheet, queries: Sequence[Query], places: Sequence[int], seconds: Callable[[str], float]
) -> Iterator[Entry]:
    ranked_by = sheet.places.get("score", sheet.places.get("rank"))
    number = time_reader([] if ranked_by is None else sheet.column(ranked_by))
    headings = [sheet.header[place] for place in places]
    for (line, row), query in zip(sheet.rows, queries, strict=True):
        with at(f"line {line}"):
            if len(places) == 1:
                grounding = grounding_from_text(fields.text(row[places[0]]))
            else:
                cells = {sheet.header[place]: row[place] for place in places}
                span = tables.read_span(cells, headings[0], headings[1], seconds)
                grounding = Grounding([Moment(*span)] if span else [])
            score = None
            if ranked_by is not None and (cell := row[ranked_by]):
                with at(quote(sheet.header[ranked_by])):
                    score = number(cell.rstrip("% ")) * (1 if "score" in sheet.places else -1)
        yield Entry(query, Prediction(grounding), score)


def _find(sheet: Sheet) -> list[int]:
    """The columns that say that they are predictions; else `answer`; else `start` and `end`."""

    def called(spellings: Sequence[str]) -> list[int]:
        return [place for heading, place in sheet.others.items() if heading_key(heading) in spellings]

    starts, ends, answers = called(_STARTS), called(_ENDS), called(_ANSWERS)
    for group in (starts, ends, [] if starts else answers):
        if len(group) > 1:
            raise ambiguous([sheet.header[place] for place in group])
    if starts and ends:
        return starts + ends
    if answers:
        return answers
    own = [sheet.places[name] for name in ("start", "end") if name in sheet.places]
    own = [place for place in own if not _ABOUT_LABELS.search(heading_key(sheet.header[place]))]
    if not (places := called(("answer",))[:1] or (own if len(own) == 2 else [])):
        raise InputError(
            f"no columns 'start' and 'end', nor 'answer', among {some(list(sheet.header), 20)}; "
            "name the predictions with --prediction-columns"
        )
    unused = {heading: place for heading, place in sheet.others.items() if place not in places}
    if others := [heading for heading, place in unused.items() if _holds_other_spans(sheet, place, places)]:
        raise ambiguous([*(sheet.header[place] for place in places), *others])
    return places


def _holds_other_spans(sheet: Sheet, place: int, chosen: Sequence[int]) -> bool:
    """Whether another column gives spans too, and other ones."""
    if _ABOUT_LABELS.search(key := heading_key(sheet.header[place])):
        return False
    if re.search("^(start|end)|(start|end|from|begin|onset)(time)?$|^pred", key) and not re.search(
        "frame|date", key
    ):
        return True
    rows = [row for _, row in sheet.rows[:_SAMPLE]]
    spans = [(parse_span(row[place][:1000]), parse_span(" to ".join(row[p] for p in chosen))) for row in rows]
    return 2 * sum(bool(other) and other != own for other, own in spans) > len(rows)
