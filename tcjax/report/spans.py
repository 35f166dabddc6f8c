"""Times as people read them."""

from tcjax.timeline import Span


def clock(seconds: float) -> str:
    """`1:05.5`, with the hours in front if there are any."""
    minutes, tenths = divmod(round(abs(seconds) * 10), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{'-' if seconds < 0 else ''}{hours}:{tenths / 10:04.1f}"


def during(span: Span) -> str:
    return f"{clock(span[0])}–{clock(span[1])}"
