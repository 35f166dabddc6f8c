"""Results laid out for people."""

__all__: list[str] = []
