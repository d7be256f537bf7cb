"""Whether a model's columns and its clock are those of something else."""

from collections.abc import Collection

from jaxrl_suite.ensemble.data_source import DataSource
from jaxrl_suite.ensemble.files.names import is_numbered
from jaxrl_suite.ensemble.log import Log
from jaxrl_suite.ensemble.model import Model
from jaxrl_suite.ensemble.units import UNSTATED, Clock, check_same_unit
from jaxrl_suite.envs.control import ControlTask
from jaxrl_suite.errors import InputError

ROLES = ("observations", "actions")

Named = Log | DataSource | Model | ControlTask


def match_columns(
    own: Named, other: Named, who: str, whom: str, unlisted: Collection[str] = ()
) -> tuple[str, ...]:
    """Refuse columns that cannot be `other`'s. If only their names differ, return a note.

    `unlisted` are the roles whose order the user did not give. There, other names are matched by
    their place only if they are numbered, as `obs_0` is.
    """
    ours, theirs = ((list(x.obs_names), list(x.action_names)) for x in (own, other))
    if ours == theirs:
        return ()
    has, needs = (f"{', '.join(obs)} and {', '.join(action)}" for obs, action in (ours, theirs))
    for role, names, wanted in zip(ROLES, ours, theirs, strict=True):
        places = {name.casefold(): at for at, name in enumerate(wanted)}
        is_moved = any(places.get(name.casefold(), at) != at for at, name in enumerate(names))
        new = [name for name in names if name.casefold() not in places]
        is_guess = role in unlisted and len(new) > 1 and not all(map(is_numbered, new))
        if is_moved or is_guess or len(names) != len(wanted):
            raise InputError(
                f"{who} has {has}, but {whom} has {needs}. If they are of one system, list the "
                "data's columns in that order, as columns.observations and columns.actions."
            )
    return (f"{who}'s {has} are taken, in order, as {needs} of {whom}.",)


def match_task_clock(clock: Clock, task: ControlTask) -> None:
    """Refuse to control a task with a model whose logs counted time in another unit."""
    check_same_unit(
        clock,
        Clock(task.dt, UNSTATED, f"env=oderl-{task.name}"),
        "Train on logs whose clock counts the task's seconds. For logs without a clock, set dt.",
    )
