"""The keys under which an environment gives a Stable-Baselines3 model the inputs that it knows."""

from typing import Any

from jaxrl_suite.env_keys import is_env_key
from jaxrl_suite.envs.simulators import names
from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.sb3 import clock
from jaxrl_suite.interop.sb3.model import Model
from jaxrl_suite.interop.sb3.zoo import Sidecars
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.trust import build_sweep

_CLOCK, _ATARI = "TimeFeatureWrapper", "AtariWrapper"
_HARMLESS = {
    *("Monitor", "VecMonitor", "RecordEpisodeStatistics", "VecCheckNan"),
    *("VecTransposeImage", "FlattenObservation", "ClipAction"),
}
"""Wrappers that only watch, or do what we do too."""

_ATARI_WRAPPER = {
    "noop_max": "simulator.noop_max",
    "frame_skip": "simulator.frame_skip",
    "screen_size": "simulator.frame_size",
    "terminal_on_life_loss": "simulator.terminal_on_life_loss",
    "action_repeat_probability": "simulator.sticky_actions",
}
_ALL_ATARI_ACTIONS = 18


def env_keys(model: Model, sidecars: Sidecars, changes: Request) -> dict[str, Any]:
    """Return what to add to the user's `env`. The user's own keys take precedence."""
    env = changes.values["env"]
    family = names.split(env)[0] if names.is_host(env) else None
    _check_wrappers(sidecars, family)
    keys = {f"env_kwargs.{key}": value for key, value in sidecars.env_kwargs.items()}
    if family is None:
        return keys
    if family == names.ATARI:
        return _image_keys(model, sidecars, changes) | _atari_keys(model, sidecars, changes)
    if family == names.PROCGEN or len(model.obs.shape) == 3:
        colors = {"simulator.color": "rgb"} if family == names.PROCGEN else {}
        return keys | colors | _image_keys(model, sidecars, changes)
    return keys | _vector_keys(model, sidecars, changes, family, keys)


def _check_wrappers(sidecars: Sidecars, family: str | None) -> None:
    for name, arguments in sidecars.wrappers.items():
        is_ours = {
            _CLOCK: not arguments.get("test_mode"),
            _ATARI: family == names.ATARI and {*arguments} <= {*_ATARI_WRAPPER, "clip_reward"},
        }
        if name == _ATARI and family != names.ATARI:
            raise InputError(f"{sidecars.source} names {_ATARI}. Give env=atari:GAME.")
        if not is_ours.get(name, name in _HARMLESS):
            raise InputError(
                f"The model was trained under the wrapper {name!a}, which we do not have"
                f"{' with those arguments' if name in is_ours else ''}. Give an env of your own "
                f"that applies it, and delete it from {sidecars.source}. Or give no env."
            )


def _image_keys(model: Model, sidecars: Sidecars, changes: Request) -> dict[str, Any]:
    """Stable-Baselines3 draws nothing on the frames, and `VecFrameStack` starts with zeros."""
    keys: dict[str, Any] = {"simulator.embed_time": False, "simulator.embed_action": False}
    for key in (key for key in keys if changes.values.get(key)):
        raise InputError(
            f"{key} would draw on the frames, and the model in {model.archive.source} never saw "
            "that. Leave the key out."
        )
    if frames := changes.values.get("simulator.frame_stack") or sidecars.config.get("frame_stack"):
        keys |= {"simulator.frame_stack": frames, "simulator.stack_padding": "zeros"}
    return keys


def _atari_keys(model: Model, sidecars: Sidecars, changes: Request) -> dict[str, Any]:
    """Follow `make_atari_env`, with the arguments that the zoo has recorded."""
    game, kwargs = sidecars.env_id or "NoFrameskip-v4", dict(sidecars.env_kwargs)
    if kwargs.pop("frameskip", 1 if "NoFrameskip" in game else None) != 1:
        raise InputError(
            f"The model was trained in {game}, whose emulator skips frames itself, as ours does "
            "not. Give an env of your own that makes its frames, or no env."
        )
    sticky = kwargs.pop("repeat_action_probability", 0.0 if game.endswith("-v4") else 0.25)
    kwargs.pop("full_action_space", None)
    arguments = {"terminal_on_life_loss": True} | sidecars.wrappers.get(_ATARI, {})
    keys = {
        "greedy": False,  # The zoo scores its Atari agents by sampling.
        "simulator.preprocessing": "sb3",
        "simulator.stack_padding": "zeros",
        "simulator.full_action_space": model.actions.size == _ALL_ATARI_ACTIONS,
        "raw_reward_clip": 1.0 if arguments.pop("clip_reward", True) else None,
        **{_ATARI_WRAPPER[name]: value for name, value in arguments.items()},
        **({"simulator.sticky_actions": sticky} if sticky else {}),
        **{f"env_kwargs.{key}": value for key, value in kwargs.items()},
    }
    if len(model.obs.shape) != 3:
        return keys
    channels, side, _ = model.obs.shape
    depth = 1 if changes.values.get("simulator.color") in (None, "grey") else 3
    frames = sidecars.config.get("frame_stack") or max(channels // depth, 1)
    is_told = sidecars.wrappers or {"simulator.color", "simulator.frame_stack"} & {*changes.values}
    if channels % 3 == 0 and not is_told:
        raise InputError(
            f"The {channels} channels of the model in {model.archive.source} may be grey frames or "
            "coloured ones. Add simulator.color=grey or simulator.color=rgb."
        )
    return keys | {"simulator.frame_stack": frames, "simulator.frame_size": side}


def _vector_keys(
    model: Model, sidecars: Sidecars, changes: Request, family: str, kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Add a clock if the model has one, and only then."""
    values = Request.of(kwargs).changed_by(changes).values
    plain = {key: value for key, value in values.items() if is_env_key(key)}
    plain |= {"trainer": "ppo", "simulator.embed_time": False}
    config: Any = build_sweep(Request.of(plain), trusted=set(changes.values)).points[0].config
    task, keys = config.task(), dict[str, Any]()
    limit = changes.values.get("simulator.time_limit") or task.time_limit
    if family == names.MUJOCO and not changes.values.get("simulator.time_limit"):
        limit = keys["simulator.time_limit"] = limit - 1  # Ours is the DNA code's, one step longer.
    is_named = _CLOCK in sidecars.wrappers
    is_wanted = changes.values.get("simulator.embed_time")
    has_room = len(task.obs.shape) == 1 and model.obs.shape == (task.obs.shape[0] + 1,)
    if is_wanted is False or not has_room:
        return keys | {"simulator.embed_time": False}
    if limit is None and is_named:
        limit = keys["simulator.time_limit"] = sidecars.wrappers[_CLOCK].get("max_steps", 1000)
    possible = clock.directions(model, limit)
    if is_named or changes.values.get("simulator.clock"):
        return keys | {"simulator.embed_time": True, "simulator.clock": "remaining"}
    if possible == ["remaining"] or (possible and (is_wanted or family == names.MUJOCO)):
        return keys | {"simulator.embed_time": True, "simulator.clock": possible[0]}
    raise InputError(
        f"The model in {model.archive.source} takes one number more than {task.label} gives, and "
        f"nothing shows that it is a clock. If it is {_CLOCK}'s, add simulator.clock=remaining; "
        "if it counts up from 0, simulator.clock=elapsed. Otherwise give an env that has it."
    )
