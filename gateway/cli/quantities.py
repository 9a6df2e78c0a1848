"""The types of the options that take a duration or a size."""

import re
from collections.abc import Mapping

import click


class Quantity(click.ParamType[float]):
    """An option's type for one or more numbers with units, such as 1h30m."""

    def __init__(self, name: str, units: Mapping[str, float], examples: str) -> None:
        self.name = name
        self._units = units
        self._examples = examples

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).lower().replace(" ", "")
        terms = re.findall(r"([0-9]{1,9}(?:\.[0-9]+)?)([a-z]+)", text)
        is_well_formed = "".join(map("".join, terms)) == text and all(unit in self._units for _, unit in terms)
        total = sum(float(number) * self._units.get(unit, 0) for number, unit in terms)
        if not is_well_formed or not total:
            self.fail(f"{value!r} is not a {self.name} with its unit, such as {self._examples}", param, ctx)
        return total


_SECONDS = {1: "s sec", 60: "m min mins minute minutes", 3600: "h hr hour hours", 86400: "d day days"}
DURATION = Quantity("duration", {unit: n for n, units in _SECONDS.items() for unit in units.split()}, "90m or 2h")
SIZE = Quantity(
    "size", {unit + end: 1024.0**n for n, unit in enumerate("kmgt", -1) for end in ("", "b", "ib")}, "500M or 4G"
)
