"""What a checkpoint's agent played: its spaces, from the flags and the tensors."""

import json
from collections.abc import Mapping
from typing import Any

from jaxrl_suite import references, torch_io
from jaxrl_suite.env_keys import is_env_key
from jaxrl_suite.envs.loading import SPACES
from jaxrl_suite.envs.simulator_task import AnyTask
from jaxrl_suite.envs.simulators.recipe import ATARI_TIME_LIMIT, procgen_time_limit
from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.dna import moments
from jaxrl_suite.interop.dna.flags import Flag, Flags
from jaxrl_suite.interop.dna.tensors import tensors_of
from jaxrl_suite.interop.state_dict import running_moments
from jaxrl_suite.io.redaction import HIDDEN, redacted

NOTE = "jaxrl_suite"
"""The entry of our own checkpoints that records their environment. The original ignores it."""

_NOTED = ("clip_actions", "rnd.channel", "tvf.feature_sparsity")
"""Keys that the flags of an export cannot give back."""

_FIRST_LAYERS = {"nature": "conv1", "rtg": "conv1", "impala": "stacks.0.firstconv", "mlp": "fc1"}
_ATARI_SIDES = {"full": 210, "half": 105, "muzero": 96, "procgen": 64}

_FRAME_FLAGS = {
    "env_embed_action": Flag("simulator.embed_action", True, {True: None}),
    "env_color_mode": Flag("simulator.color", "default", {"default": None, "bw": "grey"}),
    "env_frame_stack": Flag("simulator.frame_stack", None),
}
_CLOCK_FLAG = {"env_embed_time": Flag("simulator.embed_time", True, {True: None})}
GAME_FLAGS = {
    "atari": {
        **_CLOCK_FLAG,
        **_FRAME_FLAGS,
        "env_frame_skip": Flag("simulator.frame_skip", 4),
        "env_resolution": Flag("simulator.frame_size", "nature", {"nature": 84, "muzero": 96}),
        "env_noop_duration": Flag("simulator.noop_max", 30),
        "env_repeat_action_probability": Flag("simulator.sticky_actions", 0.0),
        "env_full_action_space": Flag("simulator.full_action_space", False),
        "env_atari_terminal_on_loss_of_life": Flag("simulator.terminal_on_life_loss", False),
    },
    "procgen": {
        **_CLOCK_FLAG,
        **_FRAME_FLAGS,
        "env_procgen_difficulty": Flag("simulator.difficulty", "hard"),
    },
    "mujoco": _CLOCK_FLAG,
}
"""By `env_type`, which is also the family of our simulator."""


def simulator_of(flags: Flags, time_limit: int) -> dict[str, Any]:
    """Return `env` and the `simulator` keys of the game that the flags describe."""
    kind, game = flags["env_type"], str(flags["env_name"])
    values = {
        flag.key: flag.ours(flags[name])
        for name, flag in GAME_FLAGS[kind].items()
        if flags.get(name) is not None
    }
    return {"env": f"{kind}:{game}", "simulator.time_limit": time_limit, **values}


def flags_of_simulator(values: Mapping[str, Any]) -> Flags:
    """Undo `simulator_of`, if a flat config's environment is one of the original's games."""
    kind, _, game = str(values["env"]).partition(":")
    if kind not in GAME_FLAGS:
        return {}
    game_flags = {name: flag.theirs(values[flag.key]) for name, flag in GAME_FLAGS[kind].items()}
    return {"env_type": kind, "env_name": game, **game_flags}


def spaces_of(checkpoint: Mapping[str, Any], flags: Flags, source: str) -> dict[str, Any]:
    """Return the `env_kwargs` of `env=spaces` for one of the original's games."""
    tensors = tensors_of(checkpoint["model_state_dict"], source)
    kind, game = flags["env_type"], str(flags["env_name"])
    first = f"policy_net.encoder.{_FIRST_LAYERS[flags['model_encoder']]}.weight"
    shape = [tensors.find(first).shape[1]]
    if checkpoint.get("obs_rms") is not None:
        mean, *_ = running_moments(checkpoint["obs_rms"], "obs_rms", source)
        shape = list(moments.channels_last(mean).shape)
    elif flags["model_encoder"] != "mlp":
        side = 64 if kind == "procgen" else _ATARI_SIDES.get(str(flags.get("env_resolution")), 84)
        shape = [side, side, *shape]
    limit = flags.get("env_timeout")
    if not (isinstance(limit, int | float) and 1 <= limit < 2**31):
        limit = _default_limit(kind, game.lower())
    return {
        "game": game,
        "shape": shape,
        "dtype": "uint8" if len(shape) > 1 and kind != "mujoco" else "float32",
        "actions": len(tensors.find("policy_net.policy_head.weight")),
        "continuous": kind == "mujoco",
        "time_limit": int(limit),
    }


def _default_limit(kind: str, game: str) -> int:
    if kind == "atari":
        return ATARI_TIME_LIMIT
    if kind == "procgen":
        return procgen_time_limit(game)
    return 51 if game == "reacher" else 1001


def spaces_of_task(task: AnyTask) -> dict[str, Any]:
    """Return the `env_kwargs` with which `env=spaces` stands for a task."""
    if task.actions.nvec:
        raise InputError(
            f"{task.label} has MultiDiscrete or MultiBinary actions, and the DNA code has neither. "
            "Use another format, such as --to torch."
        )
    return {
        "game": task.label,
        "shape": list(task.obs.shape),
        "dtype": task.obs.dtype.name,
        "actions": task.actions.size,
        "continuous": not task.actions.discrete,
        "time_limit": task.time_limit or 1000,
    }


def note_of(spaces: Mapping[str, Any], values: Mapping[str, Any]) -> str:
    """Record a run's spaces, the `_NOTED` keys and, if it is built in, its environment."""
    is_named = values["env"] != SPACES and _is_name(values["env"])
    env = {key: x for key, x in values.items() if is_named and is_env_key(key)}
    keys = {key: values[key] for key in _NOTED}
    return json.dumps({"spaces": spaces, "env": redacted(env), "keys": keys})


def read_note(checkpoint: Mapping[str, Any], source: str) -> tuple[dict[str, Any], ...]:
    """Return the spaces, the environment's keys and the other keys. None names code."""
    if NOTE not in checkpoint:
        return {}, {}, {}
    with torch_io.parsed_note(checkpoint[NOTE], source) as fields:
        env = {
            key: x for key, x in fields["env"].items() if is_env_key(key) and HIDDEN not in str(x)
        }
        keys = {key: x for key, x in fields.get("keys", {}).items() if key in _NOTED}
        return dict(fields["spaces"]), env if _is_name(env.get("env")) else {}, keys


def _is_name(env: Any) -> bool:
    return isinstance(env, str) and references.code_name(env) is None
