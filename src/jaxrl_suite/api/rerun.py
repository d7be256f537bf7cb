"""The command that trains a report's best setting again, on seeds that it has not seen."""

import itertools
import math
import os
import re
import shlex
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import yaml

from jaxrl_suite import references
from jaxrl_suite.api.job import RUNS
from jaxrl_suite.io.redaction import HIDDEN, redacted
from jaxrl_suite.report.readers.own import PROGRAM
from jaxrl_suite.report.results import Group
from jaxrl_suite.report.text import listed, setting
from jaxrl_suite.run.presets import presets
from jaxrl_suite.run.values import parse_assignments
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import RunManifest

_KEY = re.compile(r"\w[\w.]*")
_WORD = re.compile(r"[\w./:+-]+")


def can_rerun(groups: Sequence[Group]) -> bool:
    """Whether these were trained here, not imported or logged by another program."""
    return all(group.program == PROGRAM and group.trials[0].seed is not None for group in groups)


def rerun_command(
    groups: Sequence[Group], used: set[int], taken: set[Path]
) -> tuple[str | None, list[str]]:
    """Return a shell command for one setting's groups, and what to know before running it.

    The command names the run's folder, not its config.yaml: `jaxrl train` runs the code that a
    config file names without asking, and a folder may be someone else's.

    Args:
        groups: The setting on each of its tasks.
        used: Seeds that the rerun must avoid.
        taken: Folders that other commands write to. This command's are added.
    """
    commands, cautions = [], []
    for path in dict.fromkeys(group.path for group in groups):
        record = RunFolder(path).read_record()
        points = _unique([group.swept for group in groups if group.path == path])
        swept = {key: _unique([point[key] for point in points]) for key in points[0]}
        seeds = {member.seed or 0 for member in record.members}
        first, is_own = _fresh(used | seeds, len(seeds)), _is_own(path, record)
        values = jax.tree.leaves([swept, redacted({**record.config, "sweep": None})])
        if obstacle := _obstacle(swept, values, is_own):
            return None, [f"There is no command for it: {obstacle}, from seed {first}."]

        flags = _without_outlets(record, is_own)
        flags += ["--seeds", str(len(seeds)), "--seed", str(first)]
        if code := listed(filter(references.is_reference, values)):
            flags += ["--trust-code"] * is_own
            cautions.append(
                f"The command runs the code {code}."
                if is_own
                else f"The run was made elsewhere, and names the code {code}. If you trust it, add "
                "--trust-code."
            )
        is_grid = math.prod(map(len, swept.values())) == len(points)
        for grid in [swept] if is_grid else [{k: [v] for k, v in p.items()} for p in points]:
            out = _new_folder(f"{path.resolve().name}-rerun", taken)
            taken.add(out)
            words = ["jaxrl", "train", _typed_path(path), *_assignments(grid), *flags]
            commands.append(" ".join(map(_quoted, [*words, "--out", str(out)])))
    return " && ".join(commands), list(dict.fromkeys(cautions))


def _obstacle(swept: dict[str, list[Any]], values: list[Any], is_own: bool) -> str | None:
    """Say why no command could, or should, be pasted."""
    if objects := listed(filter(references.is_placeholder, values)):
        return f"its config holds the Python object {objects}. Train it from Python"
    if secret := listed(key for key, items in swept.items() if HIDDEN in str(items)):
        return f"it sweeps the secret {secret}. Train the run's folder with that setting"
    if not all(map(_KEY.fullmatch, swept)):
        return "its swept keys are not a trainer's. Train it from its preset"
    # `jaxrl train` trusts whatever is typed, so a stranger's code must not be typed for the user.
    arguments = [items for key, items in swept.items() if key.startswith("env_kwargs")]
    code = list(filter(references.is_reference, jax.tree.leaves(swept)))
    code += [value for value in jax.tree.leaves(arguments) if ":" in str(value)]
    if code and not is_own:
        return (
            f"it sweeps the code {listed(code)}, and was made elsewhere. Read that, then train it"
        )
    return None


def _without_outlets(record: RunManifest, is_own: bool) -> list[str]:
    """Keep the rerun out of the sweep's dataset, and out of someone else's W&B project."""
    is_sent = not is_own and "wandb" in jax.tree.leaves(record.config.get("log_to"))
    return ["dataset=none"] * bool(record.config.get("dataset")) + ["log_to=none"] * is_sent


def _assignments(grid: dict[str, list[Any]]) -> list[str]:
    words = []
    for key, values in grid.items():
        words += ["--sweep"] * (len(values) > 1) + [f"{key}={','.join(map(_typed, values))}"]
    return words


def _typed(value: Any) -> str:
    """Write a value so that the command line reads it back."""
    if isinstance(value, list):
        return f"[{','.join(_typed(item) for item in value)}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{_typed(key)}: {_typed(item)}' for key, item in value.items())}}}"
    if not isinstance(value, str):
        return setting(value)
    if _WORD.fullmatch(value) and parse_assignments([f"key={value}"])["key"] == value:
        return value
    quoted = yaml.safe_dump(value, default_style='"', width=math.inf).strip()
    # A sweep is split at commas and brackets, even between quotes.
    return re.sub(r"[][{},]", lambda match: f"\\x{ord(match[0]):02x}", quoted)


def _quoted(word: str) -> str:
    """Quote for the shell, in a form that can be printed and pasted."""
    if word.isprintable():
        return shlex.quote(word)
    is_safe = re.compile(rb"[\w ./=-]").match
    spelled = (chr(x) if is_safe(bytes([x])) else f"\\{x:03o}" for x in os.fsencode(word))
    return f"$'{''.join(spelled)}'"


def _typed_path(path: Path) -> str:
    text = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return f"./{text}" if text.startswith(("-", "~")) or text in presets() else text


def _new_folder(name: str, taken: set[Path]) -> Path:
    names = (RUNS / (f"{name}-{count}" if count > 1 else name) for count in itertools.count(1))
    return next(path for path in names if path not in taken and not os.path.lexists(path))


def _fresh(used: set[int], count: int) -> int:
    """Return the first of `count` unused seeds: after all others, if there is room."""
    if max(used) + count < 2**32:
        return max(used) + 1
    gaps = itertools.pairwise([-1, *sorted(used)])
    return next(before + 1 for before, after in gaps if after - before > count)


def _is_own(path: Path, record: RunManifest) -> bool:
    is_owner = not hasattr(os, "getuid") or path.stat().st_uid == os.getuid()
    return is_owner and record.host == socket.gethostname()


def _unique(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())
