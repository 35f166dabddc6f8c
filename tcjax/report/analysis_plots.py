"""The plots of an attention analysis: what discriminability predicts, and what an intervention does."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tcjax.evaluation.analysis.comparison import Paired
from tcjax.evaluation.analysis.estimates import Correlation, Estimate
from tcjax.evaluation.analysis.intervention import Sweep
from tcjax.evaluation.analysis.result import Analysis, Relation
from tcjax.evaluation.analysis.samples import PROBED
from tcjax.report import figures
from tcjax.report.analysis import ORACLE, SCORES, interval_text
from tcjax.report.attention_plots import attention_over_time, before_and_after, head_map, shortened
from tcjax.report.figures import BLUE, GREEN, GREY, ORANGE, PAGE_WIDTH

_OUTCOMES = {
    "iou": "IoU with the true span",
    "rephrased": "Consistency under rephrasing",
    "shifted": "Consistency under a shift",
    "order": "EOJ consistency of a video",
}
_TARGETS = {"true": ("To the true span", BLUE, "o"), "random": ("To a random span (control)", ORANGE, "s")}
_QUERIES = dict(zip(("discriminability", *PROBED), ("Original", "Rephrased", "Shifted"), strict=True))
_LEVELS = (0, 0.25, 0.5, 0.75, 1)
_ORDER_LEVELS = (0, 0.6, 0.75, 0.9, 1)  # guessing gets half
_FEWEST_FOR_A_VIOLIN = 5


def analysis_plots(analysis: Analysis, model: str, file_format: str) -> dict[str, bytes]:
    """The contents of each plot that the analysis has the data for, by the file's stem."""
    with figures.style():
        drawn = {"heads": head_map(analysis), "attention": attention_over_time(analysis)}
        if analysis.means.keys() & PROBED:
            drawn["probes"] = _probes(analysis)
        if analysis.relations:
            drawn |= {"scatter": _scatter(analysis.relations), "violins": _violins(analysis.relations)}
        if (other := analysis.comparison) and other.pairs:
            drawn["comparison"] = _comparison(other.pairs, [model, other.name])
        if other and other.curves:
            drawn["before_after"] = before_and_after(other.curves, [model, other.name])
        if analysis.intervention:
            drawn["intervention"] = _intervention(analysis.intervention)
        if analysis.synthetic:
            for figure in drawn.values():
                figure.suptitle(f"Synthetic data. {figure.get_suptitle()}".rstrip(". "), x=0.005, ha="left")
        return {stem: figures.encode(figure, file_format) for stem, figure in drawn.items()}


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    """One row of up to three panels, or two rows of two."""
    rows, columns = (2, 2) if count == 4 else (1, count)
    figure = Figure((PAGE_WIDTH if count > 1 else PAGE_WIDTH / 2, 0.3 + 2.45 * rows))
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def _measure(name: str) -> str:
    return "EOJ discriminability (nats)" if name.startswith("order") else "Discriminability"


def _scatter(relations: Mapping[str, Relation]) -> Figure:
    figure, panels = _panels(len(relations))
    for axes, (name, relation) in zip(panels, relations.items(), strict=True):
        x, y, found = relation.discriminability, relation.outcome, relation.found
        size, opacity = (16, 0.8) if len(x) < 60 else (8, 0.55) if len(x) < 1000 else (3, 0.35)
        for kept, colour in ((~found, GREY), (found, GREEN if name == "order" else BLUE)):
            axes.scatter(x[kept], y[kept], size, colour, alpha=opacity, linewidths=0)
        shown = relation.overall or relation.among_found
        if shown and shown.r:
            ends = np.array([x.min(), x.max()])
            axes.plot(ends, np.polynomial.Polynomial.fit(x, y, 1)(ends), color=ORANGE)
        axes.set(xlabel=_measure(name), ylabel=_OUTCOMES[name], ylim=(-0.03, 1.03))
        axes.set_title(_correlation_text(shown, "\n" if len(panels) == 3 else ", "), fontsize=8)
    dots = {BLUE: "Query with IoU ≥ 0.5"}
    dots |= {} if all(relation.found.all() for relation in relations.values()) else {GREY: "IoU < 0.5"}
    dots |= {GREEN: "Video"} if "order" in relations else {}
    marks = [
        Line2D([], [], c=colour, marker="o", ms=3.5, ls="", label=label) for colour, label in dots.items()
    ]
    marks.append(Line2D([], [], color=ORANGE, label="Least squares"))
    figure.legend(handles=marks, loc="outside lower center", ncols=len(marks))
    return figure


def _correlation_text(found: Correlation | None, separator: str) -> str:
    if found is None or found.r is None:
        return "r is undefined"
    return f"r = {_estimate_text(found.r, 'z.2f')}{separator}{_p_text(found.r)}, n = {found.count:,}"


def _p_text(estimate: Estimate) -> str:
    return f"p = {estimate.p:.3f}" if estimate.p and estimate.p >= 0.001 else "p < 0.001"


def _estimate_text(estimate: Estimate, style: str) -> str:
    return f"{estimate.value:{style}} ({interval_text(estimate, style)})".removesuffix(" ()")


def _violins(relations: Mapping[str, Relation]) -> Figure:
    figure, panels = _panels(len(relations))
    for axes, (name, relation) in zip(panels, relations.items(), strict=True):
        edges = _ORDER_LEVELS if name == "order" else _LEVELS
        levels = [f"{low:g}–{high:g}".replace("0.", ".") for low, high in itertools.pairwise(edges)]
        level = np.digitize(relation.outcome, edges[1:-1])
        groups = [relation.discriminability[level == index] for index in range(len(levels))]
        labels = [f"{label}\nn={len(group):,}" for label, group in zip(levels, groups, strict=True)]
        _draw_violins(axes, groups, labels, [GREEN if name == "order" else BLUE] * len(groups))
        axes.set(xlabel=_OUTCOMES[name], ylabel=_measure(name))
    _explain_violins(figure)
    return figure


def _probes(analysis: Analysis) -> Figure:
    figure, [axes] = _panels(1)
    probed = list(map(analysis.heads.probed, analysis.samples))
    groups = {"discriminability": analysis.heads.pooled(analysis.samples)}
    groups |= {
        name: np.array([own[name] for own in probed if name in own])
        for name in PROBED
        if name in analysis.means
    }
    labels = [f"{_QUERIES[name]}\nmean {own.mean():.2f}, n={len(own):,}" for name, own in groups.items()]
    _draw_violins(axes, list(groups.values()), labels, [BLUE, GREEN, ORANGE][: len(groups)])
    chance = axes.axhline(analysis.means["chance"].value, color=GREY, linestyle="--", linewidth=0.8)
    chance.set_label("Even attention")
    axes.set_ylabel("Discriminability")
    _explain_violins(figure, chance)
    return figure


def _comparison(comparison: Mapping[str, Paired], names: Sequence[str]) -> Figure:
    figure, panels = _panels(len(comparison))
    for axes, (name, pair) in zip(panels, comparison.items(), strict=True):
        _draw_violins(axes, [pair.ours, pair.theirs], [shortened(text, 24) for text in names], [BLUE, GREY])
        difference = f"Difference {_estimate_text(pair.difference, '+z.3f')}"
        axes.set_title(f"{difference}\n{_p_text(pair.difference)}, n = {len(pair.ours):,}", fontsize=8)
        axes.set(xlabel=_QUERIES.get(name, ""), ylabel=_measure(name))
    _explain_violins(figure)
    return figure


def _draw_violins(
    axes: Axes, groups: Sequence[Float[np.ndarray, " samples"]], labels: Sequence[str], colours: Sequence[str]
) -> None:
    """A group that is too small for a density shows its points instead."""
    for place, (values, colour) in enumerate(zip(groups, colours, strict=True)):
        if len(values) < _FEWEST_FOR_A_VIOLIN or np.ptp(values) < 1e-9:
            axes.scatter(np.full(len(values), place), values, 12, colour, alpha=0.7, linewidths=0)
            continue
        axes.violinplot([values], [place], widths=0.8, showextrema=False)
        axes.collections[-1].set(alpha=None, facecolor=(colour, 0.35), edgecolor=colour, linewidth=0.5)
        low, median, high = np.percentile(values, [25, 50, 75])
        axes.plot([place, place], [low, high], color="black", linewidth=2, solid_capstyle="butt")
        axes.plot(place, median, "o", color="black", markerfacecolor="white", markersize=4)
    axes.set_xticks(range(len(groups)), labels)
    axes.set_xlim(-0.55, len(groups) - 0.45)
    axes.set_ylim(0, 1.05 * np.concatenate(groups).max() or 1)


def _explain_violins(figure: Figure, *others: Line2D) -> None:
    median = Line2D([], [], color="black", linewidth=2, marker="o", markerfacecolor="white", markersize=4)
    median.set_label("Median and quartiles")
    figure.legend(handles=[median, *others], loc="outside lower center", ncols=2)


def _intervention(sweep: Sweep) -> Figure:
    """Changes are drawn and not levels, because their intervals are paired, and so far narrower."""
    figure = Figure((PAGE_WIDTH, 2.7))
    panels = figure.subplots(1, len(sweep.plain), sharey=True, squeeze=False)[0]
    for axes, (name, plain) in zip(panels, sweep.plain.items(), strict=True):
        axes.axhline(0, color=GREY, linewidth=0.6)
        for target, (label, colour, marker) in _TARGETS.items():
            points = [point for point in sweep.points if point.target == target]
            alphas, changes = [0, *(p.alpha for p in points)], [p.changes[name] for p in points]
            axes.plot(alphas, [0, *(c.value for c in changes)], marker + "-", c=colour, ms=3, label=label)
            low, high = np.transpose([(0, 0), *(c.interval or (c.value, c.value) for c in changes)])
            axes.fill_between(alphas, low, high, color=colour, alpha=0.18, linewidth=0)
        axes.set(title=f"{SCORES[name]}, from {plain:.1f}", xlabel="Strength α")
        axes.xaxis.set_major_formatter("{x:g}")
    panels[0].set_ylabel("Change (points)")
    marks = panels[0].get_legend_handles_labels()[0]
    if sweep.points[0].moved.interval:
        marks.append(Patch(color=GREY, alpha=0.3, linewidth=0, label="95% interval"))
    figure.legend(handles=marks, loc="outside lower center", ncols=len(marks))
    figure.suptitle(ORACLE, x=0.005, ha="left")
    return figure
