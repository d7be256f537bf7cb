"""The config fields of a host simulator."""

from collections.abc import Mapping
from typing import Any, Literal

from jaxrl_suite import references
from jaxrl_suite.envs.simulators.names import ATARI, GYMNASIUM, MUJOCO, PROCGEN, split
from jaxrl_suite.envs.simulators.recipe import Recipe
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import Section, setting, static

_PLAIN = {"embed_time": False, "embed_action": False, "color": "rgb", "frame_stack": 1}
_DEFAULTS: dict[str, dict[str, Any]] = {
    GYMNASIUM: _PLAIN,
    ATARI: {"embed_time": True, "embed_action": True, "color": "grey", "frame_stack": 4},
    PROCGEN: {"embed_time": True, "embed_action": True, "color": "yuv", "frame_stack": 1},
    MUJOCO: _PLAIN | {"embed_time": True},
}
_ONLY_FOR = {
    "color": (ATARI, PROCGEN),
    "frame_stack": (GYMNASIUM, ATARI, PROCGEN),
    "stack_padding": (GYMNASIUM, ATARI, PROCGEN),
    "preprocessing": (ATARI,),
    "frame_skip": (ATARI,),
    "frame_size": (ATARI,),
    "noop_max": (ATARI,),
    "terminal_on_life_loss": (ATARI,),
    "sticky_actions": (ATARI,),
    "full_action_space": (ATARI,),
    "difficulty": (PROCGEN,),
}
_HOW_IT_RUNS = {"workers", "timeout_seconds"}


class SimulatorConfig(Section):
    """How a host simulator is preprocessed and run. None stands for its family's default."""

    time_limit: int | None = static(
        None, "Steps after which an episode is cut off. Default: the task's.", ge=1, lt=2**31
    )
    embed_time: bool | None = static(
        None,
        "Append a clock to the observation. Default: on, but for Gymnasium.",
        inference=True,
    )
    clock: Literal["elapsed", "remaining"] = static(
        "elapsed",
        "The share of the time limit that embed_time shows. remaining counts down from 1.",
        inference=True,
    )
    embed_action: bool | None = static(
        None,
        "Paint the last action on the frame. Default: on for Atari and Procgen.",
        inference=True,
    )
    color: Literal["grey", "rgb", "yuv"] | None = static(
        None, "The frames' channels. Default: grey for Atari, yuv for Procgen.", inference=True
    )
    frame_stack: int | None = static(
        None,
        "Frames in an observation, newest first. Default: 4 for Atari, else 1.",
        ge=1,
        le=64,
        inference=True,
    )
    stack_padding: Literal["first", "zeros"] = static(
        "first", "What fills a new episode's stack: its first frame, or zeros.", inference=True
    )
    preprocessing: Literal["dna", "sb3"] = static(
        "dna",
        "Atari: whose wrappers to follow. sb3 turns frames grey before resizing them, and presses "
        "FIRE at a start: of a game, and with terminal_on_life_loss of each life.",
        inference=True,
    )
    frame_skip: int = static(4, "Atari: frames for which an action is held.", ge=1, le=1000)
    frame_size: int = static(
        84, "Atari: the side of a resized frame.", ge=8, le=210, inference=True
    )
    noop_max: int = static(30, "Atari: most idle frames at an episode's start.", ge=0, le=10_000)
    terminal_on_life_loss: bool = static(False, "Atari: a lost life ends the return, not the game.")
    sticky_actions: float = static(
        0.0, "Atari: the chance that a frame repeats the last frame's action.", ge=0, le=1
    )
    full_action_space: bool = static(
        False, "Atari: all 18 actions, not only the game's own.", inference=True
    )
    difficulty: Literal["easy", "hard"] = static("hard", "Procgen: the levels' distribution.")
    workers: int | None = setting(
        None, "Processes that step the simulators. Default: one for each core.", ge=1
    )
    timeout_seconds: float = setting(
        120.0, "A worker that takes longer over one step counts as hung.", gt=0
    )

    @staticmethod
    def defaults_for(env: Any) -> dict[str, Any]:
        """Return what None stands for in `env`'s family, by dotted key."""
        return {f"simulator.{key}": value for key, value in _DEFAULTS[split(env)[0]].items()}

    def recipe(self, env: Any, env_kwargs: Mapping[str, Any]) -> Recipe:
        """Fill in the defaults of `env`'s family, and refuse the keys that it has no use for."""
        family, name = split(env)
        title = references.label(env)
        if name == "":
            raise InputError(f"env={title} needs a name after the colon, as in atari:Pong.")
        chosen = self.model_dump(exclude=_HOW_IT_RUNS, exclude_defaults=True)
        for key in chosen:
            if family not in (families := _ONLY_FOR.get(key, (family,))):
                raise InputError(
                    f"simulator.{key} does not apply to env={title}, only to "
                    f"{' and '.join(f'{other}:NAME' for other in families)}. Leave it out."
                )
        source = env if name is None else None
        values = self.model_dump(exclude=_HOW_IT_RUNS) | _DEFAULTS[family] | chosen
        return Recipe(
            title=title,
            family=family,
            name=name or "",
            source=source,
            kwargs=dict(env_kwargs),
            **values,
        )
