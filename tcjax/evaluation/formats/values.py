"""The values that several prediction formats share."""

from typing import Any

import numpy as np
from jaxtyping import Float

from tcjax.errors import InputError
from tcjax.io import fields
from tcjax.timeline import Moment, Verdict
from tcjax.timeline.answers import verdict_from_text

_numbers = fields.list_of(fields.number)


def moment(value: Any) -> Moment:
    if not isinstance(value, list) or len(value) not in (2, 3):
        raise InputError(f"expected [start, end] or [start, end, score], found {fields.quote(value)}")
    return Moment(*map(fields.seconds, value))


moments = fields.list_of(moment)


def relevance(value: Any) -> Float[np.ndarray, " clips"] | None:
    return np.array(numbers) if (numbers := _numbers(value)) else None


def verdict(value: Any) -> Verdict:
    return (
        Verdict(value) if value is None or isinstance(value, bool) else verdict_from_text(fields.text(value))
    )


def verdict_text(given: Verdict) -> str | None:
    """The model's own words, if they read back as the same verdict."""
    if given.text is not None and verdict_from_text(given.text).yes == given.yes:
        return given.text
    return None if given.yes is None else "Yes" if given.yes else "No"
