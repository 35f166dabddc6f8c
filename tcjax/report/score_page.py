"""An evaluation as a page, with the examples that explain its tables, and as its other files."""

from json import dumps
from pathlib import Path

from tcjax.evaluation.prediction import Predictions
from tcjax.evaluation.scores.examples import Example, least_consistent, worst_grounded
from tcjax.evaluation.systems import Standings
from tcjax.io import files
from tcjax.report.document import Document, to_latex, to_markdown
from tcjax.report.pages import render
from tcjax.report.query_table import write_query_table
from tcjax.report.scores import standings_document

_EXAMPLES = 10
_GROUPS = {"Least consistent examples": least_consistent, "Furthest misses": worst_grounded}


def write_scores(
    standings: Standings,
    *,
    json: Path | None = None,
    per_query: Path | None = None,
    html: Path | None = None,
    markdown: Path | None = None,
    latex: Path | None = None,
) -> None:
    """Writes each file that is named."""
    if json:
        files.write_text(json, [dumps(standings.to_json(), indent=2), "\n"])
    if per_query:
        write_query_table(per_query, standings.predictions)
    if html:
        files.write_text(html, [score_page(standings_document(standings), standings.first.predictions)])
    write_tables(standings_document(standings, wide=True), markdown, latex)


def write_tables(document: Document, markdown: Path | None, latex: Path | None) -> None:
    for path, rendered in ((markdown, to_markdown), (latex, to_latex)):
        if path:
            files.write_text(path, [rendered(document)])


def score_page(document: Document, predictions: Predictions | None) -> str:
    return render(
        "scores.html",
        title="Evaluation",
        **vars(document),
        groups={name: choose(predictions, _EXAMPLES) for name, choose in _GROUPS.items() if predictions},
        durations=predictions.annotations.durations if predictions else {},
        latest_time=_latest_time,
    )


def _latest_time(example: Example) -> float:
    """The length of a track whose video has no known duration."""
    return max(1, *(max(span) for item in example.outcomes for span in (item.found, item.target) if span))
