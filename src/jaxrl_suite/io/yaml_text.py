"""Reading and writing YAML: as its writer meant it, and no larger than a config can be."""

import contextlib
import itertools
import json
import math
import re
from pathlib import Path
from typing import Any

import yaml

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.limits import MAX_DEPTH, MAX_KEY, MAX_TEXT, MAX_VALUES
from jaxrl_suite.io.text import read_text

MAX_DIGITS = 100
NAMING_KEYS = frozenset(
    {"name", "dataset", "init_from", "wandb_project", "wandb_entity", "data", "demos"}
    | {"reference_policy", "shaping.agent"}
)
"""Keys that take a name or a path, which stays as typed: 007 and 2024_01_02 are no numbers."""

_TAG = "tag:yaml.org,2002:"
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_PLAIN = {
    "null": r"~|null|none|",
    "bool": r"true|false|yes|no|on|off",
    "int": rf"[-+]?{_DIGITS}",
    "float": rf"[-+]?(?:(?:{_DIGITS}\.?|(?:{_DIGITS})?\.{_DIGITS})(?:e[-+]?[0-9]+)?|\.?inf|\.?nan)",
    "merge": r"<<",
}
_PATTERNS = {tag: re.compile(rf"(?:{x})\Z", re.IGNORECASE | re.ASCII) for tag, x in _PLAIN.items()}
_PYTHON_TAG = re.compile(r"!!(python/\S+|binary)")
_SPLIT_NUMBER = re.compile(r"(?<![\w.])(?:0|[1-9]\d{0,2}),0\d+")
_SEPARATORS = (",", ":", "- ", "-\n", "-\r", "?")
_TOO_LARGE = (
    f"it expands past {MAX_VALUES:,} values, {MAX_TEXT:,} characters or {MAX_DEPTH} levels, which "
    "is more than a config can need"
)
_HINTS = {
    r"\xa0": "the text has non-breaking spaces: retype them",
    r"(?m)^```": "delete the lines that start with ```",
    r"(?m)^ *//": "a comment starts with #, not //",
    r"(?m)^ *\t": "indent with spaces, not tabs",
}


def read_yaml(path: Path) -> dict[Any, Any]:
    """Read a YAML or JSON config."""
    values = read_document(path)
    if not isinstance(values, dict):
        raise InputError(f"{path} should hold `key: value` lines. `jaxrl presets NAME` shows some.")
    return values


def read_document(path: Path) -> Any:
    """Read whatever a YAML or JSON file holds. An empty one holds None."""
    try:
        text = read_text(path, "a config")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    with contextlib.suppress(ValueError, RecursionError):
        if "\t" in text:  # JSON is YAML but for tabs, which in JSON can only be indentation.
            json.loads(text)
            text = text.replace("\t", " ")
    return parse_yaml(text, str(path))


def read_python_dump(path: Path) -> Any:
    """Read the YAML that another program dumped, without the tags that would build its objects.

    The RL Baselines3 Zoo dumps an `OrderedDict`, which is then a list of pairs.
    """
    value = parse_yaml(_PYTHON_TAG.sub("", read_text(path, "a config")), str(path))
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def dump_yaml(value: Any) -> str:
    """Write plain data so that `parse_yaml` reads it back."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def plain_type(text: str) -> str:
    """Return the type that text has without quotes: null, bool, int, float, merge or str."""
    return next((tag for tag, pattern in _PATTERNS.items() if pattern.match(text)), "str")


def comma_fault(text: str) -> str | None:
    """Say why a list of numbers looks like one that was cut at a comma, as 0,001 or 1,024 would."""
    if not (found := _SPLIT_NUMBER.search(text)):
        return None
    return f"{found[0]} would be read as two numbers. Write 0.5 or 1_000 with no comma"


def _fault(node: yaml.Node, problem: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _scalar(loader: yaml.SafeLoader, node: Any) -> Any:
    kind, text = node.tag.removeprefix(_TAG), str(loader.construct_scalar(node))
    if kind == "str":  # JSON writes a character past U+FFFF as two escapes.
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
    if not _PATTERNS[kind].match(text):
        raise _fault(node, f"{text[:40]!r} is no {kind}")
    if kind == "int" and len(text) > MAX_DIGITS:
        raise _fault(node, f"a whole number has more than {MAX_DIGITS} digits")
    if kind == "float":
        return float(re.sub(r"\.(?=[inIN])", "", text))
    return int(text) if kind == "int" else loader.bool_values.get(text.lower())


class _Loader(yaml.SafeLoader):
    """YAML of plain data, in which 1e-4 is a number, 010 is ten, and 2024-01-02 is text."""

    yaml_implicit_resolvers = {None: [(_TAG + tag, x) for tag, x in _PATTERNS.items()]}  # noqa: RUF012
    yaml_constructors = {  # noqa: RUF012
        **{
            tag: yaml.SafeLoader.yaml_constructors[tag]
            for tag in (None, f"{_TAG}seq", f"{_TAG}map")
        },
        **{_TAG + kind: _scalar for kind in ("null", "bool", "int", "float", "str")},
    }

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        """Stop at once: the scanner's time grows with the square of the depth."""
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(TokenClass)


class _Dumper(yaml.SafeDumper):
    """Writes lists on one line, and quotes text that could be read as anything else."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence(f"{_TAG}seq", data, flow_style=True)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_word = data[:1].isalpha() and plain_type(data) == "str"
        return self.represent_scalar(f"{_TAG}str", data, None if is_word else "'")


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)


def parse_yaml(text: str, source: str, key: str | None = None) -> Any:
    """Parse a file's text, or else the value of `key`. Errors name `source`."""

    def fail(line: int, problem: str) -> InputError:
        return InputError(f"{source}{'' if key else f', line {line + 1}'}: broken YAML: {problem}.")

    if sum(map(text.count, _SEPARATORS)) > MAX_VALUES:  # Parsing them would take a minute.
        raise fail(0, _TOO_LARGE)
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _measure(root, {})
        return loader.construct_document(_checked(root, key or "", set()))
    except yaml.MarkedYAMLError as error:
        problem = str(error.problem)[:300]
        if hint := next((x for sign, x in _HINTS.items() if re.search(sign, text)), None):
            problem += f" ({hint})"
        if error.context and error.context_mark:
            start = "" if key else f" from line {error.context_mark.line + 1}"
            problem += f", {error.context[:300]}{start}"
        raise fail(error.problem_mark.line if error.problem_mark else 0, problem) from None
    except yaml.reader.ReaderError as error:
        raise fail(text.count("\n", 0, error.position), error.reason) from None
    except RecursionError:
        raise fail(loader.line, _TOO_LARGE) from None
    except (ValueError, OverflowError):  # PyYAML does not check that an escape is a character.
        raise fail(loader.line, r"an escape is invalid. Write a path with / or in '...'") from None


def _measure(node: yaml.Node, known: dict[int, tuple[float, ...]]) -> tuple[float, ...]:
    """Count the values, characters and levels that a node expands to, without expanding it."""
    if isinstance(node, yaml.ScalarNode):
        return 1, len(node.value), 0
    if id(node) not in known:
        known[id(node)] = (math.inf,) * 3  # For an alias inside its own anchor.
        is_list = isinstance(node, yaml.SequenceNode)
        inner = node.value if is_list else itertools.chain.from_iterable(node.value)
        values, characters, levels = zip(
            (1, 0, 0), *(_measure(x, known) for x in inner), strict=True
        )
        size = known[id(node)] = sum(values), sum(characters), max(levels) + 1
        if size[0] > MAX_VALUES or size[1] > MAX_TEXT or size[2] > MAX_DEPTH:
            raise _fault(node, _TOO_LARGE)
    return known[id(node)]


def _checked(node: yaml.Node, key: str, seen: set[str]) -> yaml.Node:
    """Copy a node, keeping names as text, and refuse a repeated key, which YAML would drop."""
    if isinstance(node, yaml.ScalarNode):
        is_name = key.removeprefix("sweep.") in NAMING_KEYS
        is_number = node.tag in (f"{_TAG}int", f"{_TAG}float")
        return yaml.ScalarNode(f"{_TAG}str", node.value) if is_name and is_number else node
    if isinstance(node, yaml.SequenceNode):
        items = [_checked(item, key, set()) for item in node.value]
        for a, b in itertools.pairwise(items):
            are_whole = all(
                isinstance(x, yaml.ScalarNode) and x.tag == f"{_TAG}int" for x in (a, b)
            )
            is_joined = are_whole and a.end_mark.index + 1 == b.start_mark.index
            if is_joined and (problem := comma_fault(f"{a.value},{b.value}")):
                raise _fault(a, problem)
        return yaml.SequenceNode(node.tag, items, node.start_mark, node.end_mark)
    pairs, names = [], set()
    for name, value in node.value:
        if not isinstance(name, yaml.ScalarNode):
            raise _fault(name, "a key should be a name")
        dotted = f"{key}.{name.value}" if key else name.value
        if len(dotted) > MAX_KEY:
            raise _fault(name, f"a key has more than {MAX_KEY} characters")
        if name.value in names or dotted in seen:
            raise _fault(name, f"{dotted} is set twice")
        names.add(name.value)
        if name.tag == f"{_TAG}merge":  # What it brings may be set again.
            pairs.append((name, _checked(value, key, set())))
            continue
        if not isinstance(value, yaml.MappingNode):
            seen.add(dotted)
        pairs.append((yaml.ScalarNode(f"{_TAG}str", name.value), _checked(value, dotted, seen)))
    return yaml.MappingNode(node.tag, pairs, node.start_mark, node.end_mark)
