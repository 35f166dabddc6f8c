"""From a decoded frame to what a screen shows: progressive, upright, in square pixels and in sRGB."""

import functools
import threading
from collections.abc import Callable

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from jaxtyping import UInt8

Frame = UInt8[np.ndarray, "height width 3"]

# As H.273 numbers them: PQ and HLG, BT.2020, and a matrix.
_HDR_TRANSFERS, _WIDE_PRIMARIES, _YCGCO = (16, 18), 9, 8

_graphs_in_use = threading.Lock()


def rgb_converter(first: av.VideoFrame, pixel_aspect: float) -> Callable[[av.VideoFrame], Frame]:
    """Converts frames to RGB, at the size and in the orientation that the first is shown with."""
    width = max(1, round(first.width * min(max(pixel_aspect, 1 / 8), 8)))
    convert = functools.partial(VideoReformatter().reformat, width=width, height=first.height, format="rgb24")
    # The display matrix takes (x, y) to (a x + c y, b x + d y): quarter turns and mirrors.
    matrix = first.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
    axes, signs = ((1, 0, 2), (b, c)) if abs(b) > abs(a) else ((0, 1, 2), (d, a))
    mirrored = tuple(axis for axis, sign in enumerate(signs) if sign < 0)
    return lambda frame: np.ascontiguousarray(
        np.flip(convert(_filtered(frame)).to_ndarray().transpose(axes), mirrored)
    )


def _filtered(frame: av.VideoFrame) -> av.VideoFrame:
    if not (filters := _filters(frame)):
        return frame
    source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1000"
    with _graphs_in_use:
        graph = _graph(
            f"buffer={source}:colorspace={frame.colorspace}:range={frame.color_range}", *filters, "buffersink"
        )
        graph.vpush(frame)
        return graph.vpull()


def _filters(frame: av.VideoFrame) -> list[str]:
    """Each gives a frame for a frame, so any frame can be had alone."""
    filters = ["field=top"] * frame.interlaced_frame
    if frame.colorspace == _YCGCO:  # which FFmpeg's scaler refuses
        filters += ["colorspace=all=bt709:iall=bt709:ispace=ycgco:fast=1"]
    elif frame.color_trc in _HDR_TRANSFERS or frame.color_primaries == _WIDE_PRIMARIES:
        filters += ["scale=out_primaries=bt709:out_transfer=bt709:intent=relative_colorimetric"]
        filters += ["format=rgb24"]
    return filters


@functools.lru_cache(maxsize=4)  # a table of colours takes seconds to make
def _graph(*filters: str) -> av.filter.Graph:
    graph = av.filter.Graph()
    graph.link_nodes(*(graph.add(*text.split("=", 1)) for text in filters)).configure()
    return graph
