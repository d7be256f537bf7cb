"""The evolution trainer's fields."""

import functools
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pydantic
from jaxtyping import UInt32

from jaxrl_suite import references
from jaxrl_suite.envs.config import PREFIX, RandomizedEnvConfig
from jaxrl_suite.envs.robots import ROBOTS
from jaxrl_suite.envs.robots.base import Robot
from jaxrl_suite.envs.simulators.config import SimulatorConfig
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.evolution.gradients import Method
from jaxrl_suite.fields import REQUIRED, Section, code, hyper, setting, static
from jaxrl_suite.nets.encoders import BUILT_IN, EncoderConfig, Sizes
from jaxrl_suite.trainer import TrainerConfig

ROBOT_NAMES = "quadrotor, biped (stand-in dynamics) or minitaur (stand-in dynamics)"


class EvolutionConfig(EncoderConfig, RandomizedEnvConfig):
    """What to minimise, the population, and the two rates."""

    takes_simulators = True

    total_steps: int = static(REQUIRED, "Generations for each member.", ge=1)
    task: str | None = static(None, f"A robot: {ROBOT_NAMES}. env_params sets it up.")
    env: Any = code(
        None,
        "In place of a task: a gymnax name, SUITE:NAME such as gymnasium:CartPole-v1, or yours as "
        "FILE.py:NAME.",
    )
    cost: Any = code(None, "In place of a task: your cost(weights, key) as FILE.py:NAME.")
    network: Any = code(
        None,
        f"The policy: {', '.join(BUILT_IN)}, or your Flax module as FILE.py:NAME. None is a "
        "robot's published one, and mlp for an env.",
        inference=True,
    )
    num_params: int | None = static(
        None,
        "With cost and no network, the length of the vector that it takes.",
        ge=1,
        inference=True,
    )
    input_shape: Sizes = static(
        (), "With cost and a network, the shape of one input.", inference=True
    )
    return_range: tuple[float, ...] = static(
        (), "With env, the returns LOW,HIGH that cost 1 and 0. Without it the cost is −return."
    )
    max_episode_steps: int | None = static(
        None,
        "With env, cut an episode that has not ended by then. None follows the task's own time "
        "limit, and is 100,000 for a task that has none.",
        ge=1,
        lt=2**31,
        formerly=100_000,
    )
    scale_actions: bool = static(
        True,
        "With env, the policy's outputs −1 and 1 are the bounds of continuous actions. Your own "
        "network keeps the environment's units if it starts inside the bounds.",
        inference=True,
        formerly=False,
    )

    simulator: SimulatorConfig = SimulatorConfig()

    num_trials: int = static(12, "Environments, the same in every generation.", ge=1)
    start_seed: int = static(100, "The first environment's seed. The others follow it.", ge=0)
    num_policy_eval: int = static(8, "Antithetic pairs of policies in each environment.", ge=1)
    block_size: int | None = static(
        None,
        "Most rollouts that a member plays at once: in a host simulator, its copies. None suits "
        "the task and device.",
        ge=1,
    )

    grad_method: Method = static("ES", "Weigh rollouts by their cost (ES) or its rank (utility).")
    lr_mu: float | None = hyper(
        None,
        "Adam's rate for the mean. None adapts it as training goes. The default is 0.05 with env, "
        "and 1 for a robot.",
        ge=0,
        formerly=1.0,
    )
    lr_logvar: float = hyper(0.01, "Adam's rate for the log variance.", ge=0)
    mu_init: Literal["zeros", "network"] = static(
        "zeros",
        "The first mean: zeros, or a draw by the network's own initialisers, which is the default "
        "for a cost's network.",
        formerly="zeros",
    )
    sigma_init: float = hyper(
        0.1,
        "The first standard deviation of every weight. The default for a robot is 2.",
        gt=0,
        formerly=2.0,
    )

    delta: float = setting(0.01, "Chance that `jaxrl certify`'s bound is wrong.", gt=0, lt=1)
    plot_parameters: bool = setting(
        True, "Plot each weight's μ and σ: as parameters.png in the run, and in TensorBoard or W&B."
    )

    @property
    def robot(self) -> Robot | None:
        """The task, with its settings."""
        if self.task is None:
            return None
        given = {PREFIX + name: value for name, value in self.env_params.items()}
        robot: Robot = dict(_holder_of(self.task).parse(given))["env_params"]
        return robot

    def seeds_of_training(self) -> UInt32[np.ndarray, " num_trials"]:
        """List the environments that every generation plays."""
        return np.arange(self.num_trials, dtype=np.uint32) + np.uint32(self.start_seed)

    @classmethod
    def inference_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Put in what None stands for in the simulator's family."""
        found = super().inference_values(values)
        usual = SimulatorConfig.defaults_for(values["env"])
        return found | {key: usual[key] for key in usual if found[key] is None}

    def hypers(self) -> dict[str, np.ndarray]:
        """A robot's settings are static: its worlds are built once, on the host."""
        return TrainerConfig.hypers(self) if self.env is None else super().hypers()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _defaults_for_problem(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The robots train as in the original, whose σ and rate overshoot on a smooth cost."""
        if values.get("task") is not None:
            return {"sigma_init": 2.0, "lr_mu": 1.0} | values
        if values.get("env") is not None:  # Returns are too noisy to adapt a rate by.
            return {"lr_mu": 0.05} | values
        if values.get("network") is not None:  # All-zero weights are a saddle point.
            return {"mu_init": "network"} | values
        return values

    @pydantic.field_validator("task")
    @classmethod
    def _known_task(cls, task: str | None) -> str | None:
        if task is not None and task not in ROBOTS:
            raise ValueError(f"it is no robot.{nearest(task, ROBOTS)} For gymnax, use env=NAME")
        return task

    @pydantic.field_validator("return_range")
    @classmethod
    def _rising(cls, limits: tuple[float, ...]) -> tuple[float, ...]:
        if limits and (len(limits) != 2 or limits[0] >= limits[1]):
            raise ValueError("it should be [LOW, HIGH], with LOW below HIGH")
        return limits

    @pydantic.model_validator(mode="after")
    def _check_params(self) -> "EvolutionConfig":
        chosen = [key for key in ("task", "env", "cost") if getattr(self, key) is not None]
        if not chosen:
            raise InputError(
                f"Say what to minimise: task=NAME for {ROBOT_NAMES}; env=NAME for a gymnax task or "
                "a host simulator; or cost=FILE.py:NAME."
            )
        if len(chosen) > 1:
            raise InputError(f"Both {chosen[0]} and {chosen[1]} are set. Set one of them to none.")
        if isinstance(self.env, str) and self.env in ROBOTS:
            raise InputError(f"The {self.env} is no gymnax task. Write env=none task={self.env}.")
        for key, owner in _ONLY_WITH.items():
            if owner not in chosen and getattr(self, key):
                raise InputError(f"{key} needs {owner}=NAME, but {chosen[0]} is set. Drop it.")
        if (robot := self.robot) is None:
            self._check_env_params()
        else:
            self.env_params.update({name: getattr(robot, name) for name in self.env_params})
        return self

    @pydantic.model_validator(mode="after")
    def _check_cost(self) -> "EvolutionConfig":
        if self.cost is None:
            return self
        if not callable(references.resolve(self.cost)):
            raise InputError(
                f"cost={references.label(self.cost)} should be a function cost(weights, key), "
                "given as FILE.py:NAME."
            )
        is_vector = self.num_params and self.network is None and not self.input_shape
        is_network = not (
            self.num_params or isinstance(references.resolve(self.network), str | None)
        )
        if not (is_vector or (is_network and self.input_shape)):
            raise InputError(
                "cost needs either num_params=N, to be given a vector, or your own network and "
                "its input_shape, to be given that network's variables."
            )
        if is_vector and self.mu_init == "network":
            raise InputError("mu_init=network needs a network. Use mu_init=zeros.")
        return self

    @pydantic.model_validator(mode="after")
    def _check_population(self) -> "EvolutionConfig":
        if self.start_seed + self.num_trials > 2**32:
            raise InputError("start_seed + num_trials must not exceed 2**32. Lower one of them.")
        if 2 * self.num_trials * self.num_policy_eval > _MAX_ROLLOUTS:
            raise InputError(
                f"A generation may have {_MAX_ROLLOUTS:,} rollouts, not 2 × num_trials="
                f"{self.num_trials} × num_policy_eval={self.num_policy_eval}. Lower one of them."
            )
        return self


_MAX_ROLLOUTS = 2**26
_ONLY_WITH = {
    "env_kwargs": "env",
    "return_range": "env",
    "num_params": "cost",
    "input_shape": "cost",
}


@functools.cache
def _holder_of(task: str) -> type[Section]:
    """A section around a robot, so that errors name its fields as users type them."""
    robot = ROBOTS[task]
    return pydantic.create_model("Holder", __base__=Section, env_params=(robot, robot()))
