"""Units of time: bringing one clock's durations into the unit of another."""

from typing import Literal, NamedTuple

from jaxrl_suite.errors import InputError

TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d"]
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86_400.0}
UNSTATED, STEPS = "unstated", "steps"
"""The unit of a clock that names none, and that of a log without a clock, whose steps count 1."""

_MOST_RATIO = 10
"""Steps that differ by more than this are more likely in another unit than at another rate."""


class Clock(NamedTuple):
    """How long the steps of a log, a model or a task are.

    Attributes:
        step: A typical step's duration.
        unit: A key of `SECONDS`, `UNSTATED` or `STEPS`. None for a model that did not record it.
        owner: What to call the log or the model in a message.
    """

    step: float
    unit: str | None
    owner: str

    def __str__(self) -> str:
        unit = f" {self.unit}" if self.unit in SECONDS else ""
        return f"{self.step:.6g}{unit} in {self.owner}"


def conversion(own: Clock, other: Clock, is_confirmed: bool = False) -> float:
    """Return the factor that brings `own`'s durations into `other`'s unit.

    A clock that states no unit is taken to count seconds, if the two steps are then alike, or
    else the other's unit, if they are nearly the same as they stand.

    Args:
        own: The clock to convert.
        other: The clock whose unit is wanted.
        is_confirmed: Whether the user gave `own`'s unit, so that any length of step is meant.

    Raises:
        InputError: If a unit is not stated, and the steps suggest that it differs.
    """
    if other.unit == STEPS:
        return other.step / own.step
    factor = SECONDS.get(own.unit or "", 1.0) / SECONDS.get(other.unit or "", 1.0)
    if {own.unit, other.unit} <= set(SECONDS) or _is_alike(own.step * factor, other.step):
        return factor
    may_be_same = other.unit is None or own.unit not in SECONDS
    if may_be_same and 1 / 3 < own.step / other.step < 3:
        return 1.0
    if is_confirmed:
        return factor
    if own.unit in SECONDS:
        remedy = (
            f"If {other.owner} counts seconds, confirm that with time_unit=s. If not, write both "
            "clocks in one unit of time, under the same name."
        )
    else:
        remedy = (
            "Give the unit in the column's name, as in time_ms, or as time_unit="
            f"{'|'.join(SECONDS)}. A spreadsheet's serial dates count in d."
        )
    raise InputError(
        f"A typical step lasts {own}, but {other}, so their units of time seem to differ. {remedy}"
    )


def check_same_unit(own: Clock, other: Clock, remedy: str) -> None:
    """Refuse clocks that cannot be used together as they are."""
    try:
        is_same = conversion(own, other) == 1 and (own.unit == STEPS) <= (own.step == other.step)
    except InputError:
        is_same = False
    if not is_same:
        raise InputError(
            f"A typical step lasts {own}, but {other}, so their units of time seem to differ. "
            + remedy
        )


def _is_alike(step: float, other: float) -> bool:
    return 0.999 / _MOST_RATIO <= step / other < _MOST_RATIO
