"""What is worth knowing of a run's rows so far: the latest and the best values."""

import math
from collections.abc import Mapping

from jaxrl_suite.errors import InputError

_CHOICES = {"max": max, "min": min}


class Summary:
    """Follows rows, and ignores every NaN in them.

    Args:
        best: The columns whose best value to keep, each with `max` or `min`.

    Attributes:
        latest: Each column's newest number.
    """

    def __init__(self, best: Mapping[str, str]) -> None:
        if not (isinstance(best, Mapping) and all(way in list(_CHOICES) for way in best.values())):
            raise InputError(
                f"best should map each column to 'max' or 'min', as in {{'ReturnAverage': 'max'}}, "
                f"not {best!r}."
            )
        self._ways = dict(best)
        self._best: dict[str, float] = {}
        self.latest: dict[str, float] = {}

    def add(self, row: Mapping[str, float]) -> None:
        """Take the next row."""
        self.latest |= {name: value for name, value in row.items() if not math.isnan(value)}
        for name, way in self._ways.items():
            if (value := self.latest.get(name)) is not None:
                self._best[name] = _CHOICES[way](self._best.get(name, value), value)

    def values(self) -> dict[str, float]:
        """Return `<column>Best` and, since the best of many is optimistic, `<column>Final`."""
        return {
            name + suffix: values[name]
            for name in self._best
            for suffix, values in (("Best", self._best), ("Final", self.latest))
        }
