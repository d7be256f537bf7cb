"""Reading YAML, and the values typed on a command line, as their writer meant them."""

import codecs
import contextlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from jaxrl_suite.errors import InputError

MAX_BYTES = 4_000_000
MAX_NODES = 1_000_000
MAX_DEPTH = 32

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_PLAIN = {
    "null": r"~|null|none|",
    "bool": r"true|false|yes|no|on|off",
    "int": rf"[-+]?{_DIGITS}",
    "float": rf"[-+]?(?:(?:{_DIGITS}\.?|(?:{_DIGITS})?\.{_DIGITS})(?:e[-+]?[0-9]+)?|\.?inf|\.?nan)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    """YAML in which 1e-4 is a number, 010 is ten, and 1:30 and 2024-01-02 are text."""

    yaml_implicit_resolvers = {}  # noqa: RUF012


for _tag, _pattern in _PLAIN.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})$", re.IGNORECASE), None
    )
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))
_Loader.add_constructor(
    "tag:yaml.org,2002:float", lambda _, node: float(re.sub(r"\.(?=[inIN])", "", node.value))
)


def read_yaml(path: Path) -> dict[Any, Any]:
    """Read a YAML or JSON config, in UTF-8 or, with its byte-order mark, UTF-16."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large for a config.")
    is_wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(text)  # JSON is YAML but for tabs, which in JSON can only be indentation.
        text = text.replace("\t", " ")
    values = _load(text, str(path), with_lines=True)
    if not isinstance(values, dict):
        raise InputError(f"{path} should hold `key: value` lines. `jaxrl presets NAME` shows some.")
    return values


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
            raise InputError(f"Cannot read {text!r}. Write {form}, with no spaces.")
        if key in pairs:
            raise InputError(f"{key} is given twice. Keep one.")
        pairs[key] = value
    return pairs


def _parse_value(text: str, key: str) -> Any:
    text = text.strip()
    is_plain = any(re.fullmatch(_PLAIN[t], text, re.IGNORECASE) for t in _PLAIN if t != "merge")
    # Anything else is text as typed: a path may hold characters that mean something in YAML.
    return _load(text, f"{key}={text}") if is_plain or text[0] in "[{'\"" else text


def _load(text: str, source: str, *, with_lines: bool = False) -> Any:
    def fail(line: int, problem: str) -> InputError:
        return InputError(f"{source}{f', line {line + 1}' if with_lines else ''}: {problem}.")

    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        problem = str(error.problem)
        if "\xa0" in text:
            problem += " (the text has non-breaking spaces: retype them)"
        if error.context and error.context_mark:
            start = f" from line {error.context_mark.line + 1}" if with_lines else ""
            problem += f", {error.context}{start}"
        raise fail(line, f"broken YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        raise fail(text.count("\n", 0, error.position), f"broken YAML: {error.reason}") from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"{source}: broken YAML: {error}.") from None


def _check(root: yaml.Node) -> None:
    """Refuse a repeated key, which YAML would drop, and aliases that expand without bound."""

    def refuse(node: yaml.Node, problem: str) -> yaml.YAMLError:
        return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)

    stack, seen = [(root, 0)], 0
    while stack:
        node, depth = stack.pop()
        seen += 1
        if seen > MAX_NODES or depth > MAX_DEPTH:
            raise refuse(node, f"it expands past {MAX_NODES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.SequenceNode):
            stack += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            names = set()
            for key, child in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise refuse(key, "a key should be a name")
                if key.value in names:
                    raise refuse(key, f"{key.value} is set twice")
                names.add(key.value)
                stack.append((child, depth + 1))
