"""JSON that may be nested too deeply, or hold too many values, to be handled safely."""

import json
from typing import Any

from jaxrl_suite.io.limits import MAX_DEPTH, MAX_VALUES

MAX_LEVELS = 2 * MAX_DEPTH  # A saved record holds a config some levels down.


def parse_json(text: str | bytes, *, any_length: bool = False) -> Any:
    """Parse JSON, or raise `ValueError`. `any_length` is for records that list members or runs."""
    commas = text.count(",") if isinstance(text, str) else text.count(b",")
    if commas > MAX_VALUES and not any_length:
        raise ValueError(f"it has more than {MAX_VALUES:,} values")
    too_deep = ValueError(f"it is nested more than {MAX_LEVELS} levels deep")
    try:
        found = json.loads(text)
    except RecursionError:
        raise too_deep from None
    level = [[found]]
    for _ in range(MAX_LEVELS + 1):
        inner = (x for each in level for x in (each.values() if type(each) is dict else each))
        if not (level := [x for x in inner if type(x) in (dict, list)]):
            return found
    raise too_deep
