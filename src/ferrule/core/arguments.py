"""Checks on the arguments that several calls share."""

import math
import numbers
import operator
from typing import Any

from ferrule.errors import InputError


def whole_number(value: Any, name: str, least: int = 1) -> int:
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or number < least:
        raise InputError(f"{name} is {value!r}, but must be a whole number, {least} or more")
    return number


def finite_number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name} is {value!r}, but must be a finite number")
    return float(value)
