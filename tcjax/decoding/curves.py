"""From a curve in any unit, such as a similarity or a share of attention, to its spans. Time is in rows."""

from collections.abc import Iterator

import numpy as np

from tcjax.decoding.evidence import Curve, disjoint_spans
from tcjax.decoding.lattice import Lattice
from tcjax.decoding.seconds import to_seconds
from tcjax.timeline import Moment, Video

_SHARPNESS = 1000.0  # the best span's log-weight: a curve without a unit says nothing of its own doubt


def curve_moments(curve: Curve, video: Video, level: float = 0.5) -> Iterator[Moment]:
    """Disjoint moments, best first, scored against the best. A flat curve has none.

    A span scores its area above a line `level` of the way from the curve's mean to its peak, less any area
    below it. So neither the curve's scale nor its offset matters, and a short dip is bridged.
    """
    gains = np.asarray(curve, np.float64) - np.max(curve)
    gains -= (1 - level) * gains.mean()
    spans = Lattice(np.abs(np.diff(gains, prepend=0, append=0)))
    if (best := (areas := spans.sums(gains)).max()) > 0:
        for span in disjoint_spans(spans.distribution(_SHARPNESS * areas / best).only(areas > 0)):
            start, end = to_seconds([span.start, span.stop], video, len(gains)).tolist()
            yield Moment(start, end, round(float(gains[span].sum() / best), 6))
