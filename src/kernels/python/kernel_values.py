"""Python's values as strict JSON."""

from __future__ import annotations

import datetime
import math
import sys
from typing import Any

MAX_VALUES = 500_000
MAX_DEPTH = 50


class TooLarge(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it has more than {MAX_VALUES:,} values, or more than {MAX_DEPTH} levels")


def is_a(value: object, module: str, name: str) -> bool:
    """Imports nothing: a library that is not loaded has made no value."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def to_json(root: object, *, others_as_text: bool = False) -> Any:
    """NaN and the infinities become null, and dates ISO 8601. Raises TypeError for what JSON has no form of."""
    room = MAX_VALUES

    def convert(value: Any, depth: int) -> Any:
        nonlocal room
        if value is None or isinstance(value, (str, int)):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if is_a(value, "numpy", "ndarray") and value.size > room:
            raise TooLarge
        if is_a(value, "numpy", "ndarray") or is_a(value, "numpy", "generic"):
            # As it is, a time in nanoseconds would become an integer, and a long double stay what it is.
            plain = {"M": "datetime64[us]", "f": "float64"}.get(value.dtype.kind, value.dtype)
            return convert(value.astype(plain).tolist(), depth + 1)
        if isinstance(value, (list, tuple, dict)):
            room -= len(value)
            if room < 0 or depth > MAX_DEPTH:
                raise TooLarge
            if isinstance(value, dict):
                return {str(key): convert(item, depth + 1) for key, item in value.items()}
            return [convert(item, depth + 1) for item in value]
        if type(value).__name__ in ("NaTType", "NAType"):
            return None
        if isinstance(value, (datetime.date, datetime.time)):
            return value.isoformat()
        if others_as_text:
            return str(value)
        raise TypeError(f"JSON has no form of {type(value).__name__}")

    return convert(root, 0)


def columns_of(frame: Any) -> dict[str, list[Any]]:
    if frame.size > MAX_VALUES:
        raise TooLarge
    columns: dict[str, list[Any]] = {}
    for label, column in frame.items():
        name, copies = str(label), 0
        while name in columns:
            copies += 1
            name = f"{label}.{copies}"
        columns[name] = to_json(column.tolist(), others_as_text=True)
    return columns
