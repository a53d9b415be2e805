"""Reads a matplotlib axis in the terms of the data that was plotted on it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from matplotlib import dates, ticker
from matplotlib.axis import Axis
from matplotlib.category import UnitData


class Scale:
    def __init__(self, axis: Axis) -> None:
        self.label = axis.get_label_text() or None
        units = re.findall(r"\s\(([^()]+)\)|\[([^\[\]]+)\]", self.label or "")
        self.unit = "".join(units[-1]) if units else None
        self.name, self._decode = decoder(axis)
        self.ticks = [float(tick) for tick in axis.get_majorticklocs()]
        self.tick_labels = [str(label) for label in axis.get_major_formatter().format_ticks(self.ticks)]
        self._ticks_are_names = self.name == "categorical" or isinstance(axis.get_major_locator(), ticker.FixedLocator)

    def value_at(self, position: float) -> float | str | None:
        return self._decode(position) if math.isfinite(position) else None

    def name_at(self, position: float) -> str:
        """Of a bar or a box, which stands beside its tick when it is one of a group."""
        if self._ticks_are_names and self.ticks:
            distance, label = min((abs(tick - position), label) for tick, label in zip(self.ticks, self.tick_labels))
            if label and distance <= 0.5:
                return label
        value = self.value_at(position)
        return value if isinstance(value, str) else f"{round(position, 12) + 0:.12g}"

    def describe_ticks(self, prefix: str) -> dict[str, Any]:
        ticks = [self.value_at(tick) for tick in self.ticks] if self.name == "datetime" else self.ticks
        return {f"{prefix}_ticks": ticks, f"{prefix}_tick_labels": self.tick_labels, f"{prefix}_scale": self.name}


def decoder(axis: Axis) -> tuple[str, Callable[[float], float | str]]:
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    if isinstance(axis.units, UnitData):
        names = {position: name for name, position in axis.units._mapping.items()}
        return "categorical", lambda position: names.get(position, position)
    # pandas plots a regular time series by the numbers of its periods.
    if frequency := getattr(axis, "freq", None):
        from pandas import Period

        return "datetime", lambda position: Period(ordinal=int(position), freq=frequency).start_time.isoformat()
    if re.search("Date(time)?Converter", type(converter).__name__):
        return "datetime", lambda position: date_at(position, axis.units)
    return axis.get_scale(), float


def date_at(position: float, zone: Any) -> str:
    date = dates.num2date(position, zone)
    return (date if zone else date.replace(tzinfo=None)).isoformat()
