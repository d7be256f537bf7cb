"""Names, values and numbers as a report shows them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any


def plain(text: object) -> str:
    """Spell out the characters that would steer a terminal or reorder a page."""
    return "".join(
        letter if letter.isprintable() else letter.encode("unicode_escape").decode()
        for letter in str(text)
    )


def number(value: float | None) -> str:
    """Write a score with about four digits."""
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:.1f}" if 100 <= abs(value) < 1e7 else f"{value:.4g}"


def span(interval: tuple[float, float] | None) -> str:
    """Write an interval."""
    return "-" if interval is None else f"[{number(interval[0])}, {number(interval[1])}]"


def setting(value: Any) -> str:
    """Write a config value as it would be typed."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(setting, value))}]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def setting_name(values: Mapping[str, Any]) -> str:
    """Name a setting by its values."""
    return ", ".join(f"{key}={setting(value)}" for key, value in values.items())


def counted(count: int, noun: str) -> str:
    """Write "1 run" or "2 runs"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[str], most: int = 4) -> str:
    """Name the first few, and count the others."""
    unique = list(dict.fromkeys(names))
    rest = f" and {len(unique) - most:,} more" if len(unique) > most else ""
    return "; ".join(unique[:most]) + rest
