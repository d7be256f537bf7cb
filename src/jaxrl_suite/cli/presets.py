"""`jaxrl presets`."""

import json
import textwrap
from typing import Annotated, Any

import typer

from jaxrl_suite.cli import completion
from jaxrl_suite.cli.common import Json, Result, start_jax
from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.run import presets as files


def presets(
    name: Annotated[
        str | None,
        typer.Argument(
            help="Print this preset as a config, with every key explained.",
            autocompletion=completion.preset_names,
        ),
    ] = None,
    as_json: Json = False,
) -> Result:
    """List the presets, or show every key of one."""
    if name is None:
        found = {name: files.description(path) for name, path in files.presets().items()}
        listed = [{"name": k, "description": v} for k, v in found.items()]
        return Result({"presets": listed}, lambda: print_table(list(found.items()), left=2))
    trainer, keys = _keys_of(name)
    result = {"name": name, "trainer": trainer, "keys": keys}
    return Result(result, lambda: _print_config(trainer, keys))


def _print_config(trainer: str, keys: list[dict[str, Any]]) -> None:
    print(f"trainer: {trainer}")
    for key in keys:
        about = f"{key['help']} [{key['kind']}]"
        print("\n" + textwrap.fill(about, 98, initial_indent="# ", subsequent_indent="# "))
        print(f"{key['key']}: {json.dumps(key['value'], ensure_ascii=False)}")


def _keys_of(name: str) -> tuple[str, list[dict[str, Any]]]:
    file = files.find_config(name)
    start_jax({"device": "cpu"})  # Importing gymnax would reserve most of a GPU.

    from jaxrl_suite.api.configs import read_config
    from jaxrl_suite.fields import kind_of, nest
    from jaxrl_suite.run.request import Request
    from jaxrl_suite.run.settings import Settings
    from jaxrl_suite.run.trust import build_sweep

    sweep = build_sweep(read_config(file, Request({}, {}))[0])
    values = sweep.saved_values()
    nested, declared = nest(values), {**sweep.trainer.Config.declared(), **Settings.declared()}
    keys = [
        {
            "key": key,
            "value": values.get(key, nested.get(key, {})),
            "kind": kind_of(field),
            "help": field.description or "",
        }
        for key, field in declared.items()
        if key not in sweep.keys
    ]
    if sweep.keys:
        swept = sweep.saved_config()["sweep"]
        keys.append({"key": "sweep", "value": swept, "kind": "static", "help": "Values to try."})
    return values["trainer"], keys
