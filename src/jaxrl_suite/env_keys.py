"""Which config keys belong to the environment."""

OPEN_SECTIONS = ("env_kwargs", "env_params", "randomize")
"""Their entries are named by the environment. One that a config lacks has the task's default."""

TASK_KEYS = (
    *("simulator.time_limit", "simulator.difficulty", "simulator.sticky_actions"),
    *("return_range", "max_episode_steps"),
)
"""Our own keys that change what a score in one environment measures."""


def is_open_key(key: str) -> bool:
    """Whether a dotted key lies in one of `OPEN_SECTIONS`."""
    return key.partition(".")[0] in OPEN_SECTIONS


def is_env_key(key: str) -> bool:
    """Whether a dotted key is needed to build the environment, with its preprocessing."""
    return is_open_key(key) or key.partition(".")[0] in ("env", "simulator")


def changes_task(key: str) -> bool:
    """Whether scores under two values of a key measure unlike things. Preprocessing does not."""
    return is_open_key(key) or key in ("env", *TASK_KEYS)
