"""An attention analysis as files: a page with its tables and its plots, and each of those alone."""

import functools
import logging
from collections.abc import Mapping
from json import dumps
from pathlib import Path

from tcjax.evaluation.analysis.result import Analysis
from tcjax.io import files
from tcjax.report.analysis import analysis_document
from tcjax.report.pages import data_url, render
from tcjax.report.score_page import write_tables

PLOTS = {
    "heads": "Every head's attention on the video, and on the true span",
    "attention": "The key heads over time",
    "probes": "Discriminability for original, rephrased and shifted queries",
    "scatter": "Consistency against discriminability",
    "violins": "Discriminability at each level of consistency",
    "comparison": "Discriminability in both models",
    "before_after": "Both models' key heads over time",
    "intervention": "What redirecting the key heads does",
}

_logger = logging.getLogger(__name__)


def write_analysis(
    analysis: Analysis,
    *,
    data: str,
    model: str,
    json: Path | None = None,
    html: Path | None = None,
    markdown: Path | None = None,
    latex: Path | None = None,
    plots: Path | None = None,
    plot_format: str = "png",
) -> None:
    """Writes each file that is named, and the `PLOTS` that there is data for into the folder `plots`."""
    document = analysis_document(analysis, data=data, model=model)
    if json:
        files.write_text(json, [dumps(analysis.to_json(), indent=2, allow_nan=False), "\n"])
    write_tables(document, markdown, latex)
    if not (html or plots):
        return
    from tcjax.report.analysis_plots import analysis_plots

    drawn = functools.cache(functools.partial(analysis_plots, analysis, model))
    if html:
        pictures = {PLOTS[stem]: data_url("image/png", content) for stem, content in drawn("png").items()}
        page = render("analysis.html", title="Attention analysis", pictures=pictures, **vars(document))
        files.write_text(html, [page])
    if plots:
        write_plots(plots, drawn(plot_format), plot_format)


def write_plots(folder: Path, contents: Mapping[str, bytes], suffix: str) -> None:
    for stem, content in contents.items():
        with files.replacing(folder / f"{stem}.{suffix}") as draft:
            draft.write_bytes(content)
    _logger.info("Plots in %s: %s", folder, ", ".join(contents))
