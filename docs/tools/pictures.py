"""Draws the pictures of the concept pages into docs/images. The methods' values come from `tcjax.ops`.

python docs/tools/pictures.py
"""

from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

from tcjax import ops
from tcjax.report.figures import BLUE, GREEN, GREY, ORANGE, PAGE_WIDTH, encode, style


def soft_dtw(figure: Figure) -> None:
    generator = np.random.default_rng(0)
    sentences = np.eye(4)
    clips = np.repeat(sentences, [4, 9, 3, 8], axis=0) + 0.4 * generator.normal(size=(24, 4))
    cost = ops.squared_distances(sentences, clips / np.linalg.norm(clips, axis=1, keepdims=True))
    panels = {"Cost: darker is cheaper": -cost}
    panels |= {f"Alignment at γ = {gamma}": ops.soft_dtw_alignment(cost, gamma=gamma) for gamma in (0.1, 2)}
    axes = figure.subplots(1, 3, sharey=True)
    for axis, (title, values) in zip(axes, panels.items(), strict=True):
        axis.imshow(values, cmap="Blues", aspect="auto")
        axis.set(title=title, xlabel="clip", yticks=range(4), yticklabels=range(1, 5))
    axes[0].set_ylabel("sentence")


def bridge(figure: Figure) -> None:
    times = np.linspace(0, 3, 200)
    spread = np.sqrt(times / 3 * (3 - times))
    negatives = np.array([0, -0.7, 3.2, 3])
    cases = {"Near the bridge": ([0, 1.3, 1.7, 3], negatives), "Collapsed": ([1.5] * 4, [1.5] * 4)}
    axes = figure.subplots(1, 2, sharey=True)
    for axis, (title, case) in zip(axes, cases.items(), strict=True):
        points, others = np.array(case, float)
        mean = np.interp(times, [0, 3], points[[0, -1]])
        axis.fill_between(times, mean - spread, mean + spread, color=BLUE, alpha=0.15, lw=0, label="± √s")
        axis.plot(points, "o-", color=BLUE, label="sequence")
        axis.plot([1, 2], others[1:3], "x", color=ORANGE, ms=7, mew=1.5, label="negatives")
        loss = ops.bridge_loss(points[:, None], others[:, None])
        axis.set(title=f"{title}: loss {loss:.1f}", xlabel="time", xticks=range(4), yticks=[])
    axes[0].set_ylabel("embedding")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")


def routing(figure: Figure) -> None:
    times, segments = np.linspace(0, 24, 241), np.array([[1.0, 9], [9, 16], [19, 23]])
    prior = np.exp(-np.asarray(ops.routing_penalty(times, segments)))
    left, right = figure.subplots(1, 2)
    for (start, end), curve, colour in zip(segments, prior.T, (BLUE, ORANGE, GREEN), strict=True):
        left.axvspan(start, end, color=colour, alpha=0.12, lw=0)
        left.plot(times, curve, color=colour)
    left.set(title="The prior exp(-C) of three segments", xlabel="time", xlim=(0, 24))
    left.set_yticks([0.1, 1], ["ε", "1"])
    zeros, one_hot = np.zeros((len(times), 1, 4)), np.eye(4)[:, None]
    weights = ops.routed_attention(
        zeros, 0 * one_hot, one_hot, query_times=times, key_segments=[0, 1, 2, -1], segments=segments
    )
    labels = "prompt 1", "prompt 2", "prompt 3", "unrouted"
    right.stackplot(times, np.asarray(weights)[:, 0].T, colors=(BLUE, ORANGE, GREEN, "0.85"), labels=labels)
    right.set(title="Attention, where all logits are equal", xlabel="time", xlim=(0, 24), ylim=(0, 1))
    figure.legend(loc="outside right center")


def tcas(figure: Figure) -> None:
    def loss(logits: jax.Array) -> jax.Array:
        return ops.tcas_loss(jax.nn.softmax(logits)[None, None])

    before = after = np.log([0.06, 0.09, 0.11, 0.22, 0.25, 0.11, 0.09, 0.07])
    gradient = jax.jit(jax.grad(loss))
    for _ in range(60):
        after = after - 0.2 * gradient(after)
    axes = figure.subplots(1, 2, sharey=True)
    for axis, title, logits in zip(axes, ("Before", "After gradient descent"), (before, after), strict=True):
        row = np.asarray(jax.nn.softmax(logits))
        above, bins = row > row.mean(), np.arange(1, 9)
        axis.axhspan(
            row[~above].max(), row[above].min(), color=ORANGE, alpha=0.2, lw=0, label="min P - max N"
        )
        axis.bar(bins[above], row[above], color=BLUE, label="P, above the mean")
        axis.bar(bins[~above], row[~above], color=GREY, label="N, the rest")
        axis.set(title=f"{title}: loss {loss(logits):.2f}", xlabel="time bin", xticks=bins)
    axes[0].set_ylabel("a token's attention")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")


def con(figure: Figure) -> None:
    rows = {  # where the event is, where the answer must be, and the question
        "Ground": (2, 2.3, '"She opens the door."'),
        "R-Ground": (2, 2.3, '"The door is opened by her."'),
        "S-Ground": (6.5, 6.5, '"She opens the door.", with the event moved'),
        "H-Verify": (2, 2.3, '"Does she close the door in p?"  No'),
        "C-Verify": (2, 2.3, '"Is there a door in p?"  Yes'),
    }
    axis = figure.subplots()
    events, answers, questions = zip(*rows.values(), strict=True)
    axis.barh(list(rows), 10, 0.7, color="0.92", label="the video")
    axis.barh(list(rows), 2.5, 0.7, events, color=BLUE, alpha=0.45, label="the event")
    axis.barh(list(rows), 2.5, 0.22, answers, color=ORANGE, label="a consistent model's span; the first is p")
    for row, question in enumerate(questions):
        axis.text(10.3, row, question, va="center")
    axis.set(xlim=(0, 18), xticks=[], yinverted=True, frame_on=False)
    axis.tick_params(length=0, labelsize=8)
    figure.legend(loc="outside lower left", ncols=3)


def grounder(figure: Figure) -> None:
    stages = {
        "Towers": ("clips × words\nsimilarities", GREY),
        "Unrouted blocks": ("words read clips,\nclips read words", BLUE),
        "Soft-DTW": ("a paragraph's\nspans, in order", ORANGE),
        "Routed blocks": ("cross-attention\nunder the penalty", BLUE),
        "Heads": ("spans, relevance,\nyes or no", GREY),
    }
    figure.set_figheight(1.0)
    axis = figure.subplots()
    for place, (name, (text, colour)) in enumerate(stages.items()):
        axis.bar(place, 1, 0.84, color=colour, alpha=0.18)
        axis.text(place, 0.8, name, ha="center", va="center", weight="bold")
        axis.text(place, 0.35, text, ha="center", va="center", size=7.5)
        if place:
            axis.annotate("", (place - 0.41, 0.5), (place - 0.59, 0.5), arrowprops={"arrowstyle": "->"})
    axis.set(xlim=(-0.45, 4.45), ylim=(0, 1))
    axis.set_axis_off()


if __name__ == "__main__":
    for draw in (soft_dtw, bridge, routing, tcas, con, grounder):
        with style():
            draw(figure := Figure((PAGE_WIDTH, 1.8)))
            file = Path(__file__).parents[1] / "images" / f"{draw.__name__.replace('_', '-')}.png"
            file.write_bytes(encode(figure, "png"))
