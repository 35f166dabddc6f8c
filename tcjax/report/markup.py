"""HTML pages in one file. A plain `str` is always shown as text; only `Markup` is taken as it is."""

import base64
import html
import re
from collections.abc import Iterable
from importlib import resources

from tcjax.errors import printable
from tcjax.report.document import Table
from tcjax.timeline import Span

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_VOID = ("img", "input", "meta", "link")


class Markup(str):
    """HTML that needs no escaping."""


Content = str | Iterable["Content"] | None


def tag(name: str, /, *children: Content, **attributes: object) -> Markup:
    """An element. `class_` and `aria_label` stand for `class` and `aria-label`; None leaves either out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{pairs}>" + ("" if name in _VOID else f"{_joined(children)}</{name}>"))


def page(title: str, subtitle: str, *sections: Content, script: bool = False) -> str:
    head = [
        tag("meta", charset="utf-8"),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("link", rel="icon", href="data:,"),
        tag("style", _asset("page.css")),
    ]
    main = tag("main", tag("header", tag("h1", title), tag("p", subtitle)), sections)
    body = tag("body", main, tag("script", _asset("player.js")) if script else None)
    return f"<!doctype html>\n{tag('html', tag('head', head), body, lang='en')}\n"


def section(title: str, *content: Content, class_: str | None = None) -> Markup:
    return tag("section", tag("h2", title), content, class_=class_)


def table(source: Table) -> Markup:
    def row(cells: Iterable[str], kind: str) -> Markup:
        styles = [None] * source.labels + ["number"] * len(source.header)
        return tag("tr", (tag(kind, cell, class_=style) for cell, style in zip(cells, styles, strict=False)))

    rows = tag("tbody", (row(cells, "td") for cells in source.rows))
    return section(source.title, tag("table", tag("thead", row(source.header, "th")), rows), class_="scores")


def placed(span: Span, duration: float) -> str:
    """The style that puts an element at `span` on a track."""
    start, end = (min(max(time / duration, 0), 1) for time in sorted(span))
    return f"left:{start:.3%};width:{end - start:.3%}"


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _escaped(text: str) -> str:
    return html.escape(_CONTROL.sub(lambda found: printable(found[0]), text))


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else _escaped(content)
    return "".join(map(_joined, content or ()))


def _asset(name: str) -> Markup:
    return Markup(resources.files(__package__).joinpath(name).read_text(encoding="utf-8"))
