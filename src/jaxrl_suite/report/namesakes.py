"""The tasks that gymnax and Gymnasium both have under one name, and how the two differ."""

from collections.abc import Iterator, Sequence

from jaxrl_suite.report.results import Group

DIFFERENCES: dict[str, dict[str, str]] = {
    "Acrobot-v1": {},
    "CartPole-v1": {},
    "MountainCar-v0": {},
    "MountainCarContinuous-v0": {
        "left wall": "at the left wall gymnax's car keeps its speed, and Gymnasium's stops",
        "beyond the goal": "beyond the goal, gymnax stops a car that rolls back and so ends the "
        "episode, and Gymnasium lets it roll on",
    },
    "Pendulum-v1": {},
}
"""For each task, where the two differ and how. A test steps both, and holds this table to that."""


def difference(task: str | None) -> str | None:
    """Say how gymnax's task differs from Gymnasium's of the same name, if it does."""
    if not (ways := DIFFERENCES.get(task or "")):
        return None
    return f"gymnax's {task} is not quite Gymnasium's: {'; '.join(ways.values())}."


def about_namesakes(groups: Sequence[Group]) -> Iterator[str]:
    """Name the differences that lie between some of these groups, which are compared."""
    for task in DIFFERENCES:
        # Only our settings have `trainer`, and in them a name without a prefix is gymnax's.
        sides = {
            "trainer" in group.settings and group.settings.get("env") == task
            for group in groups
            if group.subject is None or group.subject.rpartition(":")[2].lower() == task.lower()
        }
        if len(sides) > 1 and (text := difference(task)):
            yield f"{text} To compare on the very same task, train with env=gymnasium:{task}."
