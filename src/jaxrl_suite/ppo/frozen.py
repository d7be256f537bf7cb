"""Agents from other runs: the critic that shapes rewards, and the reference policy."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Shaped

from jaxrl_suite import references, trees
from jaxrl_suite.env_keys import is_env_key
from jaxrl_suite.envs.simulator_task import AnyTask
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import as_typed
from jaxrl_suite.nets.action_scale import ActionScale
from jaxrl_suite.nets.encoders import keys_of
from jaxrl_suite.ppo import horizons, normalizers
from jaxrl_suite.ppo.agent import Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.memory import build_agent
from jaxrl_suite.trainer import SavedMember

_OF_THE_POLICY = ("normalize_observations", "observation_epsilon", "observation_scaling")


class Critic(NamedTuple):
    """What a frozen agent's values depend on."""

    observation_epsilon: Float[Array, ""]
    weights: Weights


class Frozen:
    """The member that `key` names, built for this run's task. None of its run's code is run."""

    def __init__(self, key: str, saved: SavedMember, config: PPOConfig, task: AnyTask) -> None:
        self._source, self._description = f"{key}={config.flat()[key]}", saved.description
        if not trees.under("params/policy_net", saved.arrays):
            raise InputError(f"{self._source} holds no PPO agent. Name a run of PPO.")
        self._trained_under = PPOConfig.inference_values(PPOConfig.completed(saved.values))
        values = {
            name: value
            for name, value in saved.values.items()
            if PPOConfig.field_of(name)
            and not (is_env_key(name) or name.startswith("curriculum"))
            and not PPOConfig.is_training_only(name)
        }
        values |= {"env": config.env, "network": self._network(values["network"], config.network)}
        self.config = PPOConfig.parse(values | {"env_kwargs": config.env_kwargs})
        if (frames := self.config.frame_stack) != config.frame_stack:
            raise InputError(f"{self._source} sees other frames. Add frame_stack={frames}")
        self._agent = build_agent(self.config, task.obs, task.actions, task.entries)
        hyper = self.config.hypers()
        like = jax.eval_shape(self._agent.init, hyper, jax.random.key(0))
        try:
            weights = trees.from_arrays(like, saved.arrays, self._source)
        except InputError as error:
            raise InputError(f"{error} It needs this task's observations and actions.") from None
        self.critic = Critic(hyper["observation_epsilon"], weights)  # type: ignore[arg-type]

    def potential(self, critic: Critic, obs: Shaped[Array, "batch *obs"]) -> Float[Array, " batch"]:
        """Φ: the critic's value, in the environment's own units of reward."""
        hyper = {"observation_epsilon": critic.observation_epsilon}
        config, (value, heads, _) = self.config, self._agent.estimates(hyper, critic.weights, obs)
        if heads is not None and config.tvf.gamma is not None:
            known = np.array(self._description["horizons"])
            value = horizons.rediscount(known, heads, config.tvf.gamma, config.gamma)
        if not config.normalize_rewards:
            return value
        return value / normalizers.reward_scale(critic.weights.return_moments)

    def check_critic(self) -> tuple[str, ...]:
        """Refuse a critic that was never trained, and name what keeps one from the true values."""
        if not self._description.get("has_critic", True):
            raise InputError(
                f"{self._source} was imported without a critic. Learn one first, in "
                "a run that has it as reference_policy."
            )
        if self.config.memory:
            raise InputError(
                f"{self._source} has memory, and a potential has to be a function of one "
                "observation. Shape with a run that has memory=none."
            )
        changed = ("shaping.agent", "raw_reward_clip", "sqrt_rewards", "repeated_action_penalty")
        return tuple(
            f"{self._source} was trained with {key}, so its values are not the task's own."
            for key in changed
            if self.config.flat()[key]
        )

    def policy_for(self, config: PPOConfig) -> tuple[Any, Any, Any]:
        """Return the actor's parameters, less any value heads, its moments and its action scale.

        They take the place of `config`'s own, so that has to describe the same function.
        """
        read = [key for key in keys_of(self.config.network) if key != "gains"]
        keys = ["network", *read, *_OF_THE_POLICY, "head_bias", "log_std_scale", "actor_obs"]
        keys += ["memory"] + ["memory_size"] * bool(self.config.memory)
        weights = self.critic.weights
        scale = weights.action_scale
        if (log_std := weights.params["policy_net"].get("log_std")) is not None:
            keys += ["clip_actions"] + ["scale_actions"] * (scale is not None)
            if scale is None and config.scale_actions:
                scale = ActionScale.identity(len(log_std))
        made = {k: x for k, x in self._trained_under.items() if k.startswith("simulator.")}
        keys += list(made) if config.is_hosted else []
        own, theirs = config.flat(), self.config.flat() | made
        if wrong := [key for key in keys if own[key] != theirs[key]]:
            remedy = " ".join(f"{key}={as_typed(theirs[key])}" for key in wrong)
            raise InputError(
                f"{self._source} computes another policy than this config would. Add {remedy}"
            )
        kept = ("encoder", "core", "policy_head", "log_std")
        actor = {name: own for name, own in weights.params["policy_net"].items() if name in kept}
        return actor, weights.obs_moments, scale

    def _network(self, saved: Any, own: Any) -> Any:
        if (name := references.code_name(saved)) is None:
            return saved
        if name != references.code_name(references.label(own)):
            raise InputError(
                f"{self._source} has network={saved}, and a frozen agent's code is not imported. "
                "Give this run that network too."
            )
        return own
