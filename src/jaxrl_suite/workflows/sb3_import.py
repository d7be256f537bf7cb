"""Reading a PPO model of Stable-Baselines3 as a run's plan and weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_suite import trees
from jaxrl_suite.diagnostics.console import Console
from jaxrl_suite.envs.loading import SPACES
from jaxrl_suite.errors import InputError
from jaxrl_suite.ppo.agent import Weights
from jaxrl_suite.ppo.normalizers import REWARD_EPSILON
from jaxrl_suite.ppo.portable.describing import bounds_of
from jaxrl_suite.ppo.sb3 import frames, networks, normalizer, spaces
from jaxrl_suite.ppo.sb3.archive import Archive, number_of
from jaxrl_suite.ppo.sb3.model import Model, read_model
from jaxrl_suite.ppo.sb3.networks import Networks
from jaxrl_suite.ppo.sb3.normalizer import Normalizer
from jaxrl_suite.ppo.sb3.recipe import read_recipe
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.request import Request
from jaxrl_suite.workflows.trust import build_sweep


def read_sb3(
    file: Path, given: Request, archive: Archive, statistics: Path | None = None
) -> tuple[Plan, Weights, dict[str, Any]]:
    """Return a plan, the weights, and facts for the description.

    `statistics` is the file of the model's `VecNormalize`, if it had one.
    """
    model = read_model(archive)
    nets, recipe = networks.read_networks(model), read_recipe(model)
    norm = normalizer.read_normalizer(statistics, model) if statistics else Normalizer()
    plan = _plan(model, nets, norm, recipe.keys | normalizer.training_keys(norm), given)
    trainer: Any = plan.groups[0].traced.trainer
    hyper, config, task = plan.sweep.points[0].hyper, trainer.config, trainer.task
    any_dtype = normalizer.may_be_uint8(norm, model)
    spaces.check_fit(task, model.obs, model.actions, model.is_transposed, any_dtype, str(file))
    if (count := frames.stacked_frames(config, model)) > 1:
        nets, norm = frames.newest_first(nets, norm, model.obs.shape[0], count)

    unit = 1 / 255 if task.obs.dtype == np.uint8 else 1.0
    gain = model.input_scale * (1 / unit if norm.obs is None else norm.gain)
    params = networks.to_params(nets, config, gain)
    if nets.critic is None:
        fresh = jax.jit(trainer.agent.init)(hyper, jax.random.key(0))
        params["value_net"] = fresh.params["value_net"]
    moments = normalizer.observation_moments(norm, task.obs.shape, unit, config.observation_epsilon)
    arrays = trees.to_arrays(Weights(params, moments, normalizer.return_moments(norm)))
    weights = trees.from_arrays(plan.groups[0].traced.weights["last"], arrays, str(file))

    notes = [*_acting_notes(model, statistics, trainer, hyper), *_training_notes(nets, norm)]
    if recipe.lacking:
        notes.append(
            f"The config leaves out {', '.join(recipe.lacking)}. That changes how the agent would "
            "train on, not how it acts."
        )
    for note in notes:
        Console().warn(note)
    step = number_of(model.archive.get("num_timesteps"))
    facts = {"original_step": step if type(step) is int and step > 0 else 0}
    return plan, weights, facts | {"has_critic": nets.critic is not None}


def _plan(
    model: Model, nets: Networks, norm: Normalizer, recipe: dict[str, Any], given: Request
) -> Plan:
    source = model.archive.source
    fixed = networks.config_of(model, nets) | normalizer.observation_keys(norm, model)
    if not nets.is_shared and given.values.get("architecture") == "single":
        raise InputError(f"{source} holds two networks. Set architecture=separate or dual.")
    if changed := [key for key in fixed if given.values.get(key, fixed[key]) != fixed[key]]:
        raise InputError(
            f"The weights in {source} need {changed[0]}={fixed[changed[0]]}. Leave that key out."
        )
    values = {"trainer": "ppo", "architecture": "single" if nets.is_shared else "separate"}
    env: dict[str, Any] = {}
    if given.values.get("env", SPACES) == SPACES:
        kwargs = spaces.stand_in(model.obs, model.actions, model.is_transposed)
        env = {"env": SPACES, "env_kwargs": kwargs}
    try:
        return Plan(build_sweep(Request.of(values | recipe | fixed | env).changed_by(given)))
    except InputError as error:
        raise InputError(
            f"In the config of {source}, which any KEY=VALUE overrides: {error}"
        ) from error


def _acting_notes(model: Model, statistics: Path | None, trainer: Any, hyper: Any) -> Iterator[str]:
    if statistics is None and model.archive.has("_last_original_obs"):
        yield (
            "The model was trained under VecNormalize, whose statistics are not in the zip. If it "
            "normalised observations, this policy acts wrongly: import again with "
            "--vec-normalize FILE.pkl."
        )
    if model.actions.kind == "Box":
        theirs = np.array([model.actions.low, model.actions.high], np.float32).reshape(2, -1)
        ours = np.reshape(bounds_of(trainer.config, trainer.task, hyper), (2, -1))
        if not np.allclose(ours, theirs):
            yield (
                f"Stable-Baselines3 clips this policy's actions to {_span(theirs)}, and this run "
                f"to {_span(ours)}. Give an env with those bounds, or clip them yourself."
            )
    if model.is_transposed and trainer.config.env != SPACES:
        yield (
            "The zip does not record how its images were made. Check that this env makes them "
            "alike. For Atari, set simulator.embed_time=false and simulator.embed_action=false."
        )


def _span(bounds: np.ndarray) -> str:
    low, high = (end[0] if np.all(end == end[0]) else end for end in bounds)
    return f"[{low!s}, {high!s}]"


def _training_notes(nets: Networks, norm: Normalizer) -> Iterator[str]:
    if nets.critic is None:
        yield (
            "The model's actor and critic differ in depth, and ours cannot. The actor is "
            "imported; the critic is a new one, so its values mean nothing until it has trained."
        )
    if norm.returns is not None and norm.returns.var < REWARD_EPSILON:
        yield (
            f"VecNormalize divided rewards by {np.sqrt(norm.returns.var):.3g}, and ours divides by "
            "at least 0.1. If the agent trains on, its critic has to learn the new scale."
        )
