"""Deciding what each column of a log is."""

from jaxrl_suite.fields import Section, static


class Columns(Section):
    """The columns of a log. Those that are not set are found by their conventional names."""

    observations: tuple[str, ...] = static((), "Observation columns, or patterns such as q*.")
    actions: tuple[str, ...] = static((), "Action columns, or patterns such as torque*.")
    next_observations: tuple[str, ...] = static(
        (), "Columns of the observation after the action, where each row is a transition."
    )
    time: str | None = static(None, "The column of time stamps: numbers or ISO date-times.")
    delta: str | None = static(None, "The column that says how long each row's action was held.")
    episode: str | None = static(None, "The column that names each row's episode.")
    done: tuple[str, ...] = static((), "Columns that are true on an episode's last row.")
