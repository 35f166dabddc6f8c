"""The one exception for input that a user can correct."""


class InputError(ValueError):
    """Bad input. The message names the file, the place and the cause; commands print it and exit with 2."""
