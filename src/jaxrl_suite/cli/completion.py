"""What the shell offers at Tab. Where nothing is offered, the shell completes paths itself.

It runs at every key press, so it imports no trainer: it knows the keys that configs spell out.
"""

import contextlib
import glob
from pathlib import Path
from typing import Any

import typer

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.yaml_text import read_yaml
from jaxrl_suite.run.presets import presets


def preset_names(incomplete: str) -> list[str]:
    """Complete a preset."""
    return [name for name in presets() if name.startswith(incomplete)]


def configs(incomplete: str) -> list[str]:
    """Complete a preset, and the paths that it would hide."""
    names = preset_names(incomplete)
    return names and names + sorted(glob.glob(f"{glob.escape(incomplete)}*"))  # noqa: PTH207


def keys(ctx: typer.Context, incomplete: str) -> list[str]:
    """Complete KEY= from the runner's keys, the chosen config or run, and its trainer's presets."""
    from jaxrl_suite.fields import flatten
    from jaxrl_suite.run.settings import Settings

    # Bash makes three words of KEY=VALUE, and this may be the value.
    if not incomplete or "=" in (ctx.params.get("overrides") or ())[-1:]:
        return []
    known = presets()
    source = str(ctx.params.get("config") or ctx.params.get("path") or "")
    path = known.get(source) or expanded(source)
    chosen = _read(path) or _read(path / "config.yaml")
    found = {*Settings.declared(), *flatten(chosen)}
    for name, file in known.items():
        if name.startswith(f"{chosen.get('trainer')}/"):
            found |= {*flatten(_read(file))}
    offers = sorted(f"{key}=" for key in found if key.startswith(incomplete))
    # After a lone match the shell would add a space.
    return [*offers, f"{offers[0]}VALUE"] if len(offers) == 1 else offers


def _read(path: Path) -> dict[Any, Any]:
    with contextlib.suppress(InputError, OSError):
        if path.is_file():
            return {key: value for key, value in read_yaml(path).items() if key != "sweep"}
    return {}
