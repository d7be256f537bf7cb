"""Write docs/config.md from the declarations of the fields.

python scripts/config_reference.py
"""

import types
from pathlib import Path
from typing import Annotated, Literal, Union, get_args, get_origin

from jaxrl_suite.algorithms import BUILT_IN, find_trainer
from jaxrl_suite.api.planning import PlanConfig
from jaxrl_suite.envs.robots import ROBOTS
from jaxrl_suite.fields import kind_of, traits_of
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.trainer import TrainerConfig

PAGE = Path(__file__).parents[1] / "docs/config.md"
INTRODUCTION = """\
# Config reference

`python scripts/config_reference.py` writes this page from the fields' declarations, so edit those.

These are the defaults, which presets change: `jaxrl presets NAME` prints a preset's own values.
[Sweeps and runs](runs.md#configs) says how to write a value.

| Kind | Meaning | In a sweep | In a restore |
|---|---|---|---|
| hyper | A number that the compiled program takes | Values share one program | Fixed |
| static | Decides a shape or a code path | Each value is compiled in turn | Fixed |
| code | A name, or [your code](extending.md#how-a-run-finds-your-code) | As static | May move |
| files | A path or a glob | As static | May move |
| saved_run | Another run's member | As static | May move |
| setting | Does not change what is learned | Refused | May change |

A key marked *inference* changes what saved weights compute. `eval`, `certify`, `record` and
`init_from` refuse any value but the one that the weights were trained with.

A restore may also raise `total_steps`. It keeps the parts that the run began with, whatever
`part_size` says, and [a dataset](datasets.md#writing-a-dataset) fixes some more keys.

The numbers in a gymnax task's `env_params` are swept as hyper keys are. Seeds are set by `seeds`
and `seed`, and are not swept by name.
"""
NOUNS = {
    bool: "true, false",
    int: "integer",
    float: "number",
    str: "text",
    dict: "keys and values",
}
SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def shown(value):
    """Spell a value as it is typed after `key=`."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(shown, value))}]"
    if isinstance(value, bool | None):
        return str(value).lower()
    if isinstance(value, int) and value >= 2**20 and value.bit_count() == 1:
        return f"2^{value.bit_length() - 1}"
    if isinstance(value, int):
        return f"{value:_}" if abs(value) >= 10_000 else str(value)
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace("e-0", "e-").replace("e+", "e")
    return str(value)


def allowed(annotation, limits=()):
    """Describe a type and its bounds."""
    origin, args = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return allowed(args[0], [*limits, *args[1:]])
    if origin in (Union, types.UnionType):
        return ", ".join(allowed(each, limits) for each in args)
    if origin is Literal:
        return ", ".join(map(shown, args))
    if origin is tuple:
        count = "" if ... in args else f"{len(args)} × "
        return f"list of {count}{allowed(args[0])}"
    if origin is types.NoneType:
        return "none"
    bounds = [
        f"{sign} {shown(bound)}"
        for side, sign in SIGNS.items()
        for limit in limits
        if (bound := getattr(limit, side, None)) is not None
    ]
    return f"{NOUNS.get(origin, 'name')} {' and '.join(bounds)}".strip()


def rows(section, prefix=""):
    """Return a table row for each of a section's keys."""
    found = []
    for key, field in section.declared().items():
        default = "required" if field.is_required() else f"`{shown(field.default)}`"
        values = allowed(field.annotation, field.metadata)
        meaning = field.description.replace("|", r"\|").replace("*", r"\*")
        kind = kind_of(field) + ", inference" * traits_of(field).get("inference", False)
        found.append(f"| `{prefix}{key}` | {default} | {values} | {kind} | {meaning} |")
    return found


def page():
    """Return the whole page."""
    shared = rows(TrainerConfig)
    tables = {"Every trainer": shared + rows(Settings)}
    for name in BUILT_IN:
        own = rows(find_trainer(name).Config)
        tables[f"`trainer: {name}`"] = [row for row in own if row not in shared]
    tables |= {f"`task: {name}`": rows(robot, "env_params.") for name, robot in ROBOTS.items()}
    tables["`jaxrl plan`"] = rows(PlanConfig)
    head = ["| Key | Default | Values | Kind | Meaning |", "|---|---|---|---|---|"]
    lines = (["", f"## {title}", "", *head, *table] for title, table in tables.items())
    return INTRODUCTION + "".join(f"{line}\n" for table in lines for line in table)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
