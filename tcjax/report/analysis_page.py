"""An attention analysis as a page: its tables and its plots."""

from collections.abc import Mapping

from tcjax.report import markup
from tcjax.report.document import Document
from tcjax.report.markup import tag

_TITLES = {
    "heads": "Every head's attention on the video, and on the true span",
    "attention": "The key heads over time",
    "scatter": "Consistency against discriminability",
    "violins": "Discriminability at each level of consistency",
    "comparison": "Discriminability in both models",
    "intervention": "What redirecting the key heads does",
}
_PICTURE = (
    "display:block;width:100%;max-width:900px;margin:auto;padding:8px;background:#fff;border-radius:6px"
)


def analysis_page(document: Document, plots: Mapping[str, bytes]) -> str:
    """`plots` holds PNG files, by the stems that `analysis_plots` gives them."""
    notes = tag("ul", (tag("li", note) for note in document.notes))
    pictures = {_TITLES[stem]: markup.data_url("image/png", content) for stem, content in plots.items()}
    return markup.page(
        "Attention analysis",
        document.heading,
        map(markup.table, document.tables),
        markup.section("Notes", notes) if document.notes else None,
        (
            markup.section(title, tag("img", src=url, alt=title, style=_PICTURE))
            for title, url in pictures.items()
        ),
    )
