"""The values typed on a command line, as their writer meant them."""

import re
from collections.abc import Iterable
from typing import Any

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.yaml_text import NAMING_KEYS, comma_fault, parse_yaml, plain_type


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Read `key=value` arguments."""
    return {key: _parse_value(text, key) for key, text in _split(texts, "key=value").items()}


def parse_sweeps(texts: Iterable[str]) -> dict[str, list[Any]]:
    """Read `key=a,b,c` arguments. A comma inside brackets belongs to its value."""
    sweeps = {}
    for key, text in _split(texts, "--sweep key=a,b,c").items():
        items, depth = [""], 0
        for character in text:
            depth += (character in "[{") - (character in "]}")
            if character == "," and not depth:
                items.append("")
            else:
                items[-1] += character
        if not all(item.strip() for item in items):
            raise InputError(
                f"--sweep {key}={text} has an empty value. Write a,b,c with no spaces."
            )
        sweeps[key] = [_parse_value(item, key) for item in items]
    return sweeps


def _split(texts: Iterable[str], form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = (piece.strip() for piece in text.partition("="))
        if not (key and equals and value):
            raise InputError(f"Cannot read {text!r}. Write {form}, with no spaces, and quote a *.")
        if key in pairs:
            raise InputError(f"{key} is given twice. Keep one.")
        is_numeric = key not in NAMING_KEYS and re.fullmatch(r"[-+\d.,_e ]+", value)
        if is_numeric and (problem := comma_fault(value)):
            raise InputError(f"Cannot read {text}: {problem}.")
        pairs[key] = value
    return pairs


def _parse_value(text: str, key: str) -> Any:
    text = text.strip()
    # Anything else is text as typed: a path may hold characters that mean something in YAML.
    is_yaml = plain_type(text) not in ("str", "merge") or text[0] in "[{'\""
    return parse_yaml(text, f"{key}={text[:200]}", key) if is_yaml else text
