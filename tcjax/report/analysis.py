"""An attention analysis as tables and notes."""

from collections.abc import Iterator, Mapping

import numpy as np

from tcjax.evaluation.analysis.comparison import Paired
from tcjax.evaluation.analysis.estimates import FEWEST_VIDEOS, Correlation, Estimate
from tcjax.evaluation.analysis.intervention import Sweep
from tcjax.evaluation.analysis.result import Analysis
from tcjax.evaluation.analysis.samples import COUNTS
from tcjax.report.document import Document, Table

MEANS = {
    "discriminability": "Discriminability",
    "rephrased_discriminability": "Rephrased queries",
    "shifted_discriminability": "Shifted videos",
    "chance": "Even attention would get",
    "share_of_all": "In the span, of all attention",
    "order_discriminability": "EOJ discriminability, nats",
}
OUTCOMES = {"iou": "IoU", "rephrased": "Rephrased", "shifted": "Shifted", "order": "EOJ"}
SCORES = {"miou": "mIoU", "r1@0.5": "R1@0.5", "rephrased": "R-Ground", "shifted": "S-Ground"}
ORACLE = "Oracle intervention: the model is shown the span, so these are not scores"

_LISTED_HEADS = 8


def analysis_document(analysis: Analysis, *, data: str, model: str) -> Document:
    kind = " of synthetic data" if analysis.synthetic else ""
    heading = f"{model} on {data}: {len(analysis.samples):,} queries in {len(analysis.videos):,} videos{kind}"
    means = [(MEANS[name], f"{e.value:.3f}", interval_text(e, ".3f")) for name, e in analysis.means.items()]
    tables = [_heads(analysis), Table("Attention of the key heads", ("", "Mean", "95% interval"), means)]
    if analysis.relations:
        tables.append(_correlations(analysis))
    if analysis.comparison and analysis.comparison.pairs:
        tables.append(_comparison(analysis.comparison.pairs, analysis.comparison.name))
    if analysis.intervention:
        tables.append(_intervention(analysis.intervention))
    return Document(heading, tables, list(_notes(analysis)))


def interval_text(estimate: Estimate | None, style: str = "z.2f") -> str:
    if estimate is None or estimate.interval is None:
        return ""
    return " to ".join(format(bound, style) for bound in estimate.interval)


def _p_text(p: float | None) -> str:
    return "" if p is None else f"{p:.3f}" if p >= 0.001 else f"{max(p, 1e-300):.0e}"


def _heads(analysis: Analysis) -> Table:
    heads, ranked = analysis.heads, analysis.heads.ranked()
    rows = [
        (*map(str, place), f"{heads.scores[place]:.3f}", f"{heads.discriminability[place]:.3f}")
        for place in ranked[:_LISTED_HEADS]
    ]
    title = f"Key heads: {len(ranked):,} of {heads.key.size:,}"
    title += f", of which the first {len(rows)}" if len(rows) < len(ranked) else ""
    return Table(title, ("Layer", "Head", "Cross-modal score", "Discriminability"), rows, labels=0)


def _correlations(analysis: Analysis) -> Table:
    def cells(found: Correlation) -> tuple[str, ...]:
        if found.r is None:
            return f"{found.count:,}", "undefined", "", "", "", ""
        partial = f"{found.partial.value:z.2f}" if found.partial else ""
        plain = f"{found.r.value:z.2f}", interval_text(found.r), _p_text(found.r.p)
        return f"{found.count:,}", *plain, partial, interval_text(found.partial)

    rows = [
        (OUTCOMES[name] + among, *cells(found))
        for name, relation in analysis.relations.items()
        for among, found in (("", relation.overall), (", found", relation.among_found))
        if found
    ]
    header = ("", "n", "r", "95% interval", "p", "Partial r", "95% interval")
    return Table("Does discriminability predict consistency?", header, rows)


def _comparison(comparison: Mapping[str, Paired], other: str) -> Table:
    rows = [
        (
            MEANS[name].split(",")[0],
            *(f"{len(pair.ours):,}", f"{pair.ours.mean():.3f}", f"{pair.theirs.mean():.3f}"),
            *(f"{pair.difference.value:+z.3f}", interval_text(pair.difference, "+z.3f")),
            _p_text(pair.difference.p),
        )
        for name, pair in comparison.items()
    ]
    header = ("", "n", "Model", "Other", "Difference", "95% interval", "p")
    return Table(f"Paired comparison with {other}", header, rows)


def _intervention(sweep: Sweep) -> Table:
    rows = [("none", "0", *(f"{score:.1f}" for score in sweep.plain.values()), "", "", "")]
    for point in sweep.points:
        change = point.changes["miou"]
        rows.append(
            (
                *(point.target, f"{point.alpha:g}", *(f"{point.scores[name]:.1f}" for name in sweep.plain)),
                *(f"{point.moved.value:.1f}", f"{change.value:+z.1f}", interval_text(change, "+z.1f")),
            )
        )
    header = ("Span", "Alpha", *(SCORES[name] for name in sweep.plain), "Moved", "mIoU gain", "95% interval")
    return Table(ORACLE, header, rows)


def _notes(analysis: Analysis) -> Iterator[str]:
    if analysis.heads.key.all() and analysis.heads.key.size > 1:
        yield "Every head is a key head; --top-heads takes fewer."
    if np.allclose(analysis.heads.scores, 1, atol=0.02):
        yield (
            "Every cross-modal score is near 1, so their ranking says little: the tokens hardly attend to "
            "text, or the weights were renormalised over the video."
        )
    if len(analysis.videos) < FEWEST_VIDEOS:
        yield f"Intervals need at least {FEWEST_VIDEOS} videos."
    if relations := analysis.relations.values():
        yield "Partial r holds constant the share of the video that the true span covers."
        yield "Intervals resample whole videos; p takes the queries for independent."
    if any(relation.among_found for relation in relations):
        yield "Found means an IoU of at least 0.5." + (
            ""
            if all(r.overall for r in relations)
            else " No other query has answers to its probes; see `eval --probe-all`."
        )
    if any(c and c.r is None for r in relations for c in (r.overall, r.among_found)):
        yield "r is undefined for fewer than three samples, or where either quantity never varies."
    if relations and not {"rephrased", "shifted"} & analysis.relations.keys():
        yield "Sample consistency needs the rephrasings or shifts of a CON file; `tcjax probes` makes shifts."
    if analysis.intervention:
        yield "Moved is the percentage of answers with an IoU under 0.5 against the unredirected one."
    yield from (f"{COUNTS[name]}: {count:,}" for name, count in analysis.counts.items() if count)
