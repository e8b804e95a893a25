"""Checks whose messages name one parameter and its value."""

import math
from collections.abc import Collection
from difflib import get_close_matches
from numbers import Real

from ..errors import InputError


def check_range(owner: str, name: str, value: float, low: float, high: float = math.inf) -> None:
    """Raise an ``InputError`` unless the argument ``name`` of ``owner`` is in [low, high]."""
    if not (isinstance(value, Real) and low <= value <= high):
        expected = f"at least {low}" if high == math.inf else f"in [{low}, {high}]"
        raise InputError(f"{owner}: {name} must be {expected}, got {value!r}.")


def check_spelling(key: str, known_keys: Collection[str], prefix: str = "") -> None:
    """Raise an ``InputError`` if ``key`` resembles one of ``known_keys``, but is none of them."""
    if key not in known_keys and (matches := get_close_matches(key, known_keys, 1, cutoff=0.8)):
        raise InputError(f"Unknown setting {prefix}{key}. Did you mean {prefix}{matches[0]}?")
