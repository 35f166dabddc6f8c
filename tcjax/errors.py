"""The one exception for input that a user can correct, and how such input is shown."""

_UNSEEN = frozenset("\u00a0\u202f\u2009\u3000\u200c\u200d")  # spaces and joiners that ordinary text holds


class InputError(ValueError):
    """Bad input. The message names the file, the place and the cause; commands print it and exit with 2.

    Examples:
        >>> import tcjax
        >>> try:
        ...     tcjax.read_timeline("story.doc")
        ... except tcjax.InputError as error:
        ...     print(error)
        story.doc: a timeline's name must end in .toml, .json, .srt, .vtt or .txt
    """


def printable(text: str) -> str:
    """Spells out control characters, which could otherwise drive a terminal or end a row."""
    return "".join(c if c.isprintable() or c in _UNSEEN else ascii(c)[1:-1] for c in text)
