"""Starting from a cloned policy whose tasks may be others."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl_suite.errors import InputError
from jaxrl_suite.imitation.layout import Layout, describe_spaces
from jaxrl_suite.imitation.network import HEADS


def pick_heads(
    arrays: Mapping[str, np.ndarray], description: Mapping[str, Any], layout: Layout, source: str
) -> dict[str, np.ndarray]:
    """Put each task's head in its place, by name. A new task's head is NaN: it is to be drawn."""
    theirs = Layout.of(description, source)
    before, now = (describe_spaces(each.obs, each.actions) for each in (theirs, layout))
    if before != now:
        raise InputError(f"{source} has {before}, but these demonstrations have {now}.")

    names = [task.name for task in theirs.tasks]
    rows = [names.index(task.name) if task.name in names else len(names) for task in layout.tasks]
    return {
        name: np.concatenate([array, np.full_like(array[:1], np.nan)])[rows]
        if name.startswith((f"params/{HEADS}/", "action_scale/"))
        else array
        for name, array in arrays.items()
    }


def changes(theirs: Layout, layout: Layout, source: str) -> tuple[str, ...]:
    """Say which heads are new, and which are dropped."""
    before, now = ({task.name for task in each.tasks} for each in (theirs, layout))
    notes = (
        (now - before, f"{source} has no head for {{}}, so a new one starts there."),
        (before - now, f"{source} has a head for {{}} too, which is dropped."),
    )
    return tuple(note.replace("{}", ", ".join(sorted(names))) for names, note in notes if names)
