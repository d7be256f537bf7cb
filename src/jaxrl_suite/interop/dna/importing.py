"""Reading an agent of the DNA code as a run's plan and weights."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.envs.loading import SPACES
from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.dna import checkpoints, flags, games
from jaxrl_suite.interop.format import Imported, warn_untranslated
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.trust import build_sweep


def read_agent(file: Path, changes: Request, checkpoint: Mapping[str, Any]) -> Imported:
    """Read a checkpoint. `changes` overrides params.txt."""
    params, source = file.with_name(flags.FILE), str(file)
    theirs = flags.read_flags(params)
    spaces, env, noted = games.read_note(checkpoint, source)
    spaces = games.spaces_of(checkpoint, theirs, source) | spaces
    env = _environment(changes.values.get("env"), env, theirs, spaces)
    recipe = flags.to_config(theirs, str(params), is_continuous=spaces["continuous"])
    is_on = {part: recipe.get(f"{part}.enabled") for part in ("rnd", "tvf")}
    recipe |= {key: x for key, x in noted.items() if is_on.get(key.partition(".")[0], True)}
    if recipe.get("tvf.enabled") and recipe["tvf.max_horizon"] is None:
        recipe["tvf.max_horizon"] = spaces["time_limit"]  # The heads keep their horizons anywhere.
    try:
        request = Request.of({"trainer": "ppo", **recipe, **env}).changed_by(changes)
        sweep = build_sweep(request, trusted=set(changes.values))
        config: Any = sweep.points[0].config
    except InputError as error:
        raise InputError(
            f"{error} The config is that of {params}, and any KEY=VALUE overrides it."
        ) from error
    if config.scale_actions:
        raise InputError(f"The weights in {source} need scale_actions=false. Leave that key out.")
    task = config.task()
    _check_fit(games.spaces_of_task(task), spaces, task.name, source)
    plan = Plan(sweep)
    like = plan.groups[0].traced.weights["last"]
    weights, notes = checkpoints.from_checkpoint(checkpoint, like, config, source)
    for note in notes:
        warn(note)
    warn_untranslated(flags.untranslated(theirs))
    if config.rnd.enabled and config.rnd.channel == -1 and [*task.obs.shape, 1][2:3] != [1]:
        warn(
            "The DNA code's RND looks at the last channel, which is the clock or the oldest frame, "
            "so rnd.channel=-1. To train on with the newest frame, set rnd.channel=0."
        )
    step = checkpoint.get("step")
    facts = {
        "original_step": step if type(step) is int and step > 0 else 0,
        "original_game": {name: x for name, x in theirs.items() if name.startswith("env_")},
    }
    return Imported(plan, weights, facts, file)


def _environment(
    chosen: Any, noted: dict[str, Any], theirs: flags.Flags, spaces: dict[str, Any]
) -> dict[str, Any]:
    """Return the keys of the user's environment, the noted one, the game, or just its spaces."""
    game = games.simulator_of(theirs, spaces["time_limit"])
    stand_in = {"env": SPACES, "env_kwargs": spaces}
    if noted and chosen in (None, noted["env"]):
        return noted
    if str(chosen).startswith(f"{theirs['env_type']}:"):
        _check_frames(theirs)
        return game
    if chosen is not None:
        return stand_in if chosen == SPACES else {}
    try:
        _check_frames(theirs)
        here = games.spaces_of_task(PPOConfig.parse(game).task())
        if any(here[key] != spaces[key] for key in ("shape", "actions")):
            raise InputError(
                f"Here it has observations of shape {here['shape']} and {here['actions']} "
                f"actions, and the agent has {spaces['shape']} and {spaces['actions']}."
            )
    except InputError as error:
        warn(f"The run gets env=spaces, so it can act but not play {game['env']}. {error}")
        return stand_in
    return game


def _check_frames(theirs: flags.Flags) -> None:
    if theirs.get("env_embed_state"):
        raise InputError(
            "The agent saw its past states drawn into its frames (env_embed_state), and our games "
            "do not draw them. Give an env of your own that does."
        )


def _check_fit(ours: Mapping[str, Any], theirs: Mapping[str, Any], env: str, source: str) -> None:
    """Compare what the tensors show for certain. They leave an image's sides open."""

    def inputs(shape: list[int]) -> str:
        if len(shape) < 2:
            return f"{math.prod(shape)} numbers"
        return f"an image with {[*shape, 1][2]} channels"

    def outputs(spaces: Mapping[str, Any]) -> str:
        size = spaces["actions"]
        return (
            f"continuous actions of size {size}"
            if spaces["continuous"]
            else f"one of {size} actions"
        )

    actual, wanted = (f"{inputs(x['shape'])} to {outputs(x)}" for x in (ours, theirs))
    if actual != wanted:
        raise InputError(
            f"The policy in {source} maps {wanted}, but one for env={env} maps {actual}. Give an "
            "environment whose spaces fit, or none."
        )
