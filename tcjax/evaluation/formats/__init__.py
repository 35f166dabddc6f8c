"""Prediction files: reading every supported format by its content, and writing ours."""

__all__: list[str] = []
