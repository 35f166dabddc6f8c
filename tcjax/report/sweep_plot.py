"""How a sweep's scores follow each of its settings, from what `tcjax sweep --json` wrote."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from tcjax.errors import InputError
from tcjax.io import fields, files
from tcjax.io.fields import Record, optional, required
from tcjax.report import figures
from tcjax.report.attention_plots import shortened
from tcjax.report.figures import BLUE, GREEN, GREY, ORANGE, PAGE_WIDTH
from tcjax.report.sweep import headed
from tcjax.sweeps.folder import VERSION, VERSION_KEY

_CON = ["con/ground", "con/rephrased/relative", "con/shifted/relative"]
_PLAIN = ["r1@0.5", "r1@0.7", "miou"]
_IN_A_ROW = 4


class _Arm(NamedTuple):
    """Each score is a mean and half its interval."""

    settings: Record
    scores: dict[str, tuple[float, float]]


def sweep_plot(path: Path, file_format: str) -> bytes:
    """A panel for each number that some arms change, with all else as in the reference."""
    with files.reading(path) as content:
        entry = files.json_record(content)
        if VERSION_KEY not in entry:
            raise InputError("expected what `tcjax sweep --json` writes")
        files.check_version(entry, VERSION_KEY, VERSION)
        arms = {name: required(entry["arms"], name, _arm) for name in required(entry, "arms", fields.record)}
        reference = required(arms, required(entry, "reference", fields.text), lambda arm: arm)
        panels = {name: _varying(name, reference, list(arms.values())) for name in reference.settings}
        if not (panels := {name: own for name, own in panels.items() if len(own) > 1}):
            raise InputError("no two scored arms differ in one number alone, so there is no curve to draw")
    known = list(next(iter(panels.values()))[0].scores)
    scores = headed([name for name in (_CON if _CON[0] in known else _PLAIN) if name in known] or known[:3])
    rows, columns = -(-len(panels) // _IN_A_ROW), min(len(panels), _IN_A_ROW)
    with figures.style():
        figure = Figure((PAGE_WIDTH if columns > 1 else PAGE_WIDTH * 0.7, 0.7 + 1.9 * rows))
        first = None
        for place, (setting, own) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, place, sharey=first)
            first, values = first or axes, [arm.settings[setting] for arm in own]
            for (heading, name), colour, marker in zip(
                scores.items(), (BLUE, ORANGE, GREEN), "os^", strict=False
            ):
                means, margins = np.transpose([arm.scores.get(name, (np.nan, 0)) for arm in own])
                label = heading + ", relative" * name.endswith("/relative")
                axes.plot(means, marker + "-", color=colour, markersize=3, label=label)
                axes.fill_between(
                    range(len(own)), means - margins, means + margins, color=colour, alpha=0.15, lw=0
                )
            if (usual := reference.settings[setting]) in values:
                axes.axvline(
                    values.index(usual), color=GREY, linestyle="--", linewidth=0.8, label="Reference"
                )
            axes.set_xticks(range(len(own)), [f"{value:g}" for value in values])
            axes.set(xlabel=shortened(setting, 30), ylabel="Score (%)" * (place % columns == 1 % columns))
        data = shortened(f"{entry.get('sweep')} on {entry.get('annotations')}", 70)
        title = "Synthetic data. " * bool(entry.get("synthetic")) + f"{data}, with 95% intervals"
        figure.suptitle(title, x=0.005, ha="left")
        figure.legend(handles=axes.get_legend_handles_labels()[0], loc="outside lower center", ncols=4)
        return figures.encode(figure, file_format)


def _arm(value: Any) -> _Arm:
    def estimate(value: Any) -> tuple[float, float]:
        entry = fields.record(value)
        return required(entry, "mean", fields.number), optional(entry, "margin", fields.number) or 0.0

    scores = required(entry := fields.record(value), "scores", fields.record)
    return _Arm(
        required(entry, "settings", fields.record), {n: required(scores, n, estimate) for n in scores}
    )


def _varying(setting: str, reference: _Arm, arms: list[_Arm]) -> list[_Arm]:
    """The scored arms that differ from the reference in no more than this number, in its order."""
    numeric = [arm for arm in arms if arm.scores and type(arm.settings.get(setting)) in (int, float)]
    alike = [arm for arm in numeric if arm.settings | {setting: 0} == reference.settings | {setting: 0}]
    return sorted(alike, key=lambda arm: arm.settings[setting])
