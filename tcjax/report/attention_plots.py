"""Pictures of attention itself: the map of the heads, and the key heads over time."""

import textwrap
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from tcjax.errors import printable
from tcjax.evaluation.analysis.comparison import Curve
from tcjax.evaluation.analysis.result import Analysis, Example
from tcjax.report.figures import BLUE, GREEN, GREY, ORANGE, PAGE_WIDTH

_SHOWN_HEADS = 6
_LABELLED = 8  # the most heads in a layer, and layers, whose cells have room for a number


def head_map(analysis: Analysis) -> Figure:
    """Layers by heads: how much of the attention is on the video, and how much of that on the true span."""
    heads = analysis.heads
    layers, count = heads.key.shape
    figure = Figure((PAGE_WIDTH, 1.25 + float(np.clip(2.9 * layers / count, 0.45, 3.8))))
    chance = analysis.means["chance"].value
    panels = {
        "Cross-modal score": heads.scores,
        f"Discriminability (even attention: {chance:.2f})": heads.discriminability,
    }
    for axes, (title, values) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        image = axes.imshow(values, "Blues", vmin=0, aspect="auto", origin="lower", interpolation="nearest")
        figure.colorbar(image, location="bottom", aspect=35, fraction=0.2).outline.set_visible(False)
        axes.set(title=title, xlabel="Head", ylabel="Layer")
        axes.spines[:].set_visible(True)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(_LABELLED, integer=True, min_n_ticks=1))
        if max(layers, count) <= _LABELLED:
            for (layer, head), value in np.ndenumerate(np.ma.masked_invalid(values).filled(-1)):
                colour = "white" if image.norm(value) > 0.6 else "black"
                axes.text(
                    head, layer, f"{value:.2f}" if value >= 0 else "", ha="center", va="center", c=colour
                )
        if not heads.key.all():
            for layer, head in heads.ranked():
                x, y = head + 0.46 * np.array([-1, 1, 1, -1]), layer + 0.46 * np.array([-1, -1, 1, 1])
                axes.fill(x, y, fill=False, edgecolor=ORANGE, linewidth=0.9)
    if not heads.key.all():
        mark = Patch(fill=False, edgecolor=ORANGE, label=f"The {heads.key.sum():,} key heads")
        figure.legend(handles=[mark], loc="outside lower center")
    return figure


def attention_over_time(analysis: Analysis) -> Figure:
    """For a good, a typical and a poor query: the key heads' mean, and below it the first few one by one."""
    names = [f"L{layer} H{head}" for layer, head in analysis.heads.ranked()[:_SHOWN_HEADS]]
    heights = [0.8, 0.115 * len(names)]
    figure = Figure((PAGE_WIDTH, 0.5 + (sum(heights) + 0.65) * len(analysis.examples)))
    rows = figure.subplots(2 * len(analysis.examples), height_ratios=heights * len(analysis.examples))
    for example, above, below in zip(analysis.examples, rows[0::2], rows[1::2], strict=True):
        edges = _edges(example.times)
        above.sharex(below)
        _draw_mean(above, example, edges)
        _draw_heads(below, example.curves[: len(names)], names, edges)
    rows[-1].set_xlabel("Time (s)")
    figure.align_ylabels(rows[0::2])
    figure.set_layout_engine("constrained", h_pad=0.03, hspace=0)
    marks = [
        Line2D([], [], color=BLUE, label="Mean of the key heads"),
        Patch(color=BLUE, linewidth=0, label="One head, against its own peak"),
        Patch(color=GREEN, alpha=0.25, linewidth=0, label="True span"),
    ]
    if any(example.answer for example in analysis.examples):
        marks.append(Line2D([], [], color=ORANGE, linewidth=3, label="The model's answer"))
    figure.legend(handles=marks, loc="outside lower center", ncols=len(marks))
    return figure


def before_and_after(curves: Sequence[tuple[Curve, Curve]], names: Sequence[str]) -> Figure:
    """Two models on the same queries. Attention is drawn per second, since their timestamps may differ."""
    figure, colours = Figure((PAGE_WIDTH, 0.55 + 1.35 * len(curves))), (BLUE, GREY)
    for axes, (ours, theirs) in zip(figure.subplots(len(curves), squeeze=False).flat, curves, strict=True):
        for start, end in ours.spans:
            axes.axvspan(start, end, color=GREEN, alpha=0.25, linewidth=0)
        for curve, colour in ((theirs, GREY), (ours, BLUE)):
            edges = _edges(curve.times)
            density = curve.attention / np.diff(edges).clip(1e-3)
            axes.stairs(density, edges, color=colour, linewidth=1.2, baseline=None)
        change = f"Discriminability from {theirs.discriminability:.2f} to {ours.discriminability:.2f}"
        axes.set_title(
            f"“{shortened(ours.sentence, 95)}”\n{change}, in video {shortened(ours.video, 40)}", fontsize=8
        )
        axes.set(xlim=(edges[0], edges[-1]), ylim=(0, None), ylabel="Attention / s")
        axes.yaxis.set_major_locator(MaxNLocator(3))
    axes.set_xlabel("Time (s)")
    marks = [
        Line2D([], [], color=c, label=shortened(name, 40)) for name, c in zip(names, colours, strict=True)
    ]
    true_span = Patch(color=GREEN, alpha=0.25, linewidth=0, label="True span")
    figure.legend(handles=[*reversed(marks), true_span], loc="outside lower center", ncols=3)
    return figure


def _edges(times: Float[np.ndarray, "times 2"]) -> Float[np.ndarray, " edges"]:
    starts, ends = times.T
    return np.concatenate([starts[:1], (ends[:-1] + starts[1:]) / 2, ends[-1:]])


def _draw_mean(axes: Axes, example: Example, edges: Float[np.ndarray, " edges"]) -> None:
    curve, query = example.mean.attention, example.query
    for start, end in query.windows:
        axes.axvspan(start, end, color=GREEN, alpha=0.25, linewidth=0)
    axes.stairs(curve, edges, color=BLUE, linewidth=1.1, baseline=None)
    if example.answer:
        axes.plot(example.answer, [1.13 * curve.max()] * 2, color=ORANGE, linewidth=3, solid_capstyle="butt")
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.2 * curve.max()), ylabel="Attention")
    axes.tick_params(labelbottom=False, bottom=False)
    axes.yaxis.set_major_locator(MaxNLocator(3))
    sentence, video = shortened(query.sentence, 95), shortened(query.video, 40)
    rank = f"Discriminability {example.discriminability:.2f}, the {example.percentile}th percentile"
    axes.set_title(f"“{sentence}”\n{rank}, in video {video}", fontsize=8)


def _draw_heads(
    axes: Axes, curves: Float[np.ndarray, "heads times"], names: list[str], edges: Float[np.ndarray, " edges"]
) -> None:
    shades = curves / curves.max(-1, keepdims=True)
    axes.pcolormesh(edges, np.arange(len(names) + 1), shades, cmap="Blues", vmin=0, vmax=1, rasterized=True)
    axes.set_yticks(np.arange(0.5, len(names)), names, fontsize=6)
    axes.set_ylim(len(names), 0)
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


def shortened(text: str, width: int) -> str:
    text = printable(" ".join(text.split()))
    return text if len(text) <= width else textwrap.wrap(text, width - 1)[0] + "…"
