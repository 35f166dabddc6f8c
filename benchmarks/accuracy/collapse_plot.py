"""Draws the dual encoder's collapse from the logs of `tcjax sweep tcp`, with a line for each seed.

python -m benchmarks.accuracy.collapse_plot runs/tcp-ablation docs/images/collapse.png
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

from tcjax.report import figures

ARMS = {
    "bridge alone": figures.GREY,
    "InfoNCE": figures.GREEN,
    "both": figures.BLUE,
    "soft-DTW alone": figures.ORANGE,
}
RETRIEVAL = "validation/reciprocal_rank"


def draw(sweep: Path) -> Figure:
    figure = Figure(figsize=(figures.PAGE_WIDTH, 2.5))
    left, right = figure.subplots(1, 2, sharex=True)
    for arm, colour in ARMS.items():
        if not (logs := sorted((sweep / "arms" / "tcp" / arm).glob("seed-*/log.jsonl"))):
            raise SystemExit(f"{sweep} has no run of the arm {arm!r}")
        style = {"color": colour, "linewidth": 0.9}
        for log in logs:
            lines = [json.loads(line) for line in log.read_text().splitlines()]
            spread = {line["step"]: 1 - line["diagnostic/clip_cosine"] for line in lines}
            scores = {line["step"]: line[RETRIEVAL] for line in lines if RETRIEVAL in line}
            left.plot(list(spread), list(spread.values()), label=arm if log == logs[0] else None, **style)
            right.plot(list(scores), list(scores.values()), marker="o", markersize=2.5, **style)
    left.set(title="Spread of the clips: 1 − mean cosine", xlabel="Step", xlim=0, yscale="log")
    left.yaxis.set_major_formatter("{x:g}")
    left.minorticks_off()
    right.set(title="Validation retrieval: mean reciprocal rank, %", xlabel="Step", ylim=0)
    figure.legend(loc="outside lower center", ncols=len(ARMS))
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="the sweep's --out")
    parser.add_argument("picture", type=Path, help="a PNG file to write")
    options = parser.parse_args()
    with figures.style():
        options.picture.write_bytes(figures.encode(draw(options.sweep), "png"))
