"""The one exception for input that a user can correct, and how such input is shown."""


class InputError(ValueError):
    """Bad input. The message names the file, the place and the cause; commands print it and exit with 2."""


def printable(text: str) -> str:
    """Spells out control characters, which could otherwise drive a terminal or end a row."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
