"""The look that all plots share, and how they become files. Nothing here touches pyplot."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#8C8C8C"

PAGE_WIDTH = 7.0  # inches: both columns of a paper

_STYLE: dict[Any, Any] = {
    # A user's `$` or `\` is a character, never the start of a formula.
    **{"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False},
    **{"font.size": 8, "axes.titlesize": 8.5, "figure.titlesize": 9, "figure.labelsize": 8},
    **{"xtick.labelsize": 7, "ytick.labelsize": 7, "legend.fontsize": 7.5, "legend.frameon": False},
    **{"legend.handlelength": 1.5, "legend.handletextpad": 0.5, "legend.columnspacing": 1.4},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.titlelocation": "left"},
    **{"axes.linewidth": 0.6, "xtick.major.width": 0.6, "ytick.major.width": 0.6, "lines.linewidth": 1.2},
    **{"figure.constrained_layout.use": True, "savefig.dpi": 200},
    **{"figure.constrained_layout.w_pad": 0.06, "figure.constrained_layout.h_pad": 0.06},
    # Publishers refuse Type 3 fonts. With a fixed salt and no date, the same plot is the same file.
    **{"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "tcjax"},
}
_NO_DATE: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Figures are made and encoded within this. The rest, such as the font, follows matplotlibrc."""
    with matplotlib.rc_context(_STYLE):
        yield


def encode(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, metadata=_NO_DATE.get(file_format))
    return buffer.getvalue()
