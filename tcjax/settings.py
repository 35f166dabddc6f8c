"""The range check that every section of a recipe uses."""

import math

from tcjax.errors import InputError


def check_range(config: object, *names: str, low: float = 0, high: float = math.inf) -> None:
    """Raises unless each named field of `config` is finite and from `low` to `high`, or is None."""
    for name in names:
        value = getattr(config, name)
        if value is not None and not (low <= value <= high and math.isfinite(value)):
            allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            raise InputError(f"{name} must be {allowed}, not {value}")
