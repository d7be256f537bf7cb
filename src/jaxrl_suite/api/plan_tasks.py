"""`plan` in any JAX task: the run is opened with `data=online`, and its policy is played."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import UInt32

from jaxrl_suite.api.runs import Run
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.ensemble import KIND
from jaxrl_suite.ensemble.config import ONLINE
from jaxrl_suite.env_keys import is_env_key
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.errors import InputError, RunError, nearest
from jaxrl_suite.planning.episodes import CONTINUOUS, FIXED_PERIOD, RANDOM
from jaxrl_suite.planning.scores import Totals
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.saved.evaluation import CUT_REMEDY, play_episodes
from jaxrl_suite.saved.opened import OpenedRun
from jaxrl_suite.trainer import episode_keys
from jaxrl_suite.trainer.policy import Actor

OBJECTIVE_KEYS = ("reward", "terminated")
_PLANNER_KEYS = (
    "horizon",
    "rollouts",
    "temperature",
    "sigma",
    "warm_start",
    "disagreement_penalty",
)
_ONLY_THE_FOUR = (
    "is only for the four oderl tasks, with their own rewards and a model that was not trained "
    "online."
)


def observes_every_step(run: Run, member: int, given: Mapping[str, Any]) -> bool:
    """Whether the task is stepped as any environment is, and not in continuous time."""
    if run._opened.kind(member) != KIND:
        return False  # It is refused where its model is asked for.
    values = run.member_config(member) | dict(given)
    has_objective = any(values.get(key) is not None for key in OBJECTIVE_KEYS)
    return has_objective or values.get("data") == ONLINE or values.get("env") not in list(TASKS)


def refuse_observing(**options: Any) -> None:
    """Refuse the options that only continuous time has."""
    for name in (name for name, value in options.items() if value is not None):
        film = " To see an episode, use `jaxrl eval --video`." * (name == "plot")
        raise InputError(f"--{name} {_ONLY_THE_FOUR} Drop it.{film}")


def reopened(run: Run, given: Mapping[str, Any], trust_code: bool) -> OpenedRun:
    """Open a run as one that plans. The planner's keys are those of its `online` section."""
    values, known = {"data": ONLINE}, [*_PLANNER_KEYS, *OBJECTIVE_KEYS, "max_eval_steps", "env"]
    for key, value in given.items():
        name = key.removeprefix(f"{ONLINE}.")
        if not (
            name in _PLANNER_KEYS or key in (*known, *Settings.model_fields) or is_env_key(key)
        ):
            raise InputError(
                f"Unknown key {key!r} for this task.{nearest(key, known)} Its keys are "
                f"{', '.join(known)}, env_kwargs.NAME and env_params.NAME."
            )
        values[f"{ONLINE}.{name}" if name in _PLANNER_KEYS else key] = value
    before = run._opened
    changes = before.overrides.changed_by(Request.of(values))
    return OpenedRun(run.path, changes, trust_code or before.trust_code, run.step)


def play_task(
    run: OpenedRun,
    member: int,
    weights: str,
    names: Sequence[str],
    seeds: UInt32[np.ndarray, " episodes"],
) -> tuple[str, dict[str, Totals]]:
    """Return the task's name and each policy's episodes, which are those of `jaxrl eval`.

    Both policies with a fixed period plan at every step here.
    """
    names = (RANDOM, CONTINUOUS) if "all" in names else names
    for name in (name for name in names if name in FIXED_PERIOD):
        raise InputError(f"{name} {_ONLY_THE_FOUR} Use {CONTINUOUS}.")
    arrays, totals = run.weights.of(member, run.weights.which(weights)), {}
    with run.on_device():
        trainer: Any = run.trainer_of(member).trainer
        for name in dict.fromkeys(names):
            if name == RANDOM:
                played = _play_randomly(trainer, run.point_of(member).hyper, seeds)
            else:
                played = {k: x[0] for k, x in play_episodes(run, [(member, arrays)], seeds).items()}
            if not np.isfinite(played["score"]).all():
                raise RunError(
                    f"An episode of {name} has no finite return. Look for NaN or infinity in the "
                    "environment and in the reward."
                )
            if cut := np.count_nonzero(played["cut"]):
                warn(f"{cut:,} episodes of {name} were cut before they ended. {CUT_REMEDY}")
            steps = played["length"].astype(np.int64)
            totals[name] = Totals(played["score"].astype(np.float64), steps, steps)
    return trainer.task.label, totals


def _play_randomly(
    trainer: Any, hyper: Any, seeds: UInt32[np.ndarray, " episodes"]
) -> dict[str, np.ndarray]:
    episodes, bounds = trainer.make_episodes(hyper), trainer.bounds(hyper)

    def step(carry: None, obs: Any, key: Any, mask: Any) -> Any:
        action = trainer.coding.random(key, mask, bounds)
        return carry, action.reshape(episodes.task.actions.shape), True

    def play(key: Any) -> dict[str, Any]:
        played = episodes.task.play(Actor(step), key, episodes.params, episodes.limit)
        return {"score": played.total, "length": played.length, "cut": played.cut}

    return jax.device_get(jax.jit(lambda x: jax.lax.map(play, episode_keys(x)))(seeds))
