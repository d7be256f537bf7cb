"""The ensemble trainer's fields."""

from typing import Any, Literal

import numpy as np
import pydantic

from jaxrl_suite import references
from jaxrl_suite.ensemble.files import Columns
from jaxrl_suite.ensemble.network import Network
from jaxrl_suite.ensemble.units import TimeUnit
from jaxrl_suite.envs.config import PREFIX, EnvConfig
from jaxrl_suite.envs.control import TASKS, ControlTask
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import Section, code, files, hyper, setting, static
from jaxrl_suite.nets.layers import ACTIVATIONS, Activation
from jaxrl_suite.planning.config import ControlConfig, PlannerConfig
from jaxrl_suite.trainer import TrainerConfig

SYNTHETIC, EXPERT, COLLECT, ONLINE, FILES = "synthetic", "expert", "collect", "online", "files"
_NAMED_DATA = (SYNTHETIC, EXPERT, COLLECT, ONLINE)
MAX_UPDATES = 2**30
EXPERT_DT = 0.05


class ExpertConfig(PlannerConfig):
    """The oracle's planner, for `data=expert`."""

    horizon: int = static(40, "Steps in the expert's plan.", ge=1, le=10_000)
    action_noise: float = static(
        1.0, "Uniform noise on the expert's actions, as a share of their limit.", ge=0
    )


class FinalControlConfig(ControlConfig):
    """Episodes under MPPI with the best weights, at the end of training."""

    episodes: int = static(
        0, "Episodes that end training. Their mean reward is total_reward.", ge=0
    )


class OnlineConfig(Section):
    """The loop of `data=online`, and its planner."""

    num_envs: int = static(1, "Environments that each member acts in at once.", ge=1, le=2**16)
    rollout_steps: int = static(
        200, "Steps of each environment between two refits.", ge=1, le=100_000
    )
    updates: int = static(500, "Updates in a refit.", ge=1, le=100_000)
    random_steps: int | None = hyper(
        None,
        "Environment steps with uniformly random actions, at the start. None takes those before "
        "the first refit, or 0 with init_from.",
        ge=0,
    )
    buffer_size: int = static(
        100_000, "Transitions to keep. New ones then replace the oldest.", ge=1, le=2**27
    )
    episode_window: int = static(
        10, "Finished training episodes that the log covers.", ge=1, le=100_000
    )

    horizon: int = static(20, "Steps in a plan.", ge=1, le=10_000)
    rollouts: int = static(200, "Plans tried for each action.", ge=1, le=1_000_000)
    warm_start: bool = static(True, "Start each plan from the rest of the one before.")
    temperature: float = hyper(0.1, "MPPI's λ, in summed reward. Lower is greedier.", gt=0)
    sigma: float = hyper(1.0, "Deviation of the tried actions, as a share of their limit.", gt=0)
    disagreement_penalty: float | None = hyper(
        None, "Reward lost for each unit by which the networks disagree.", ge=0
    )


class EnsembleConfig(EnvConfig):
    """A probabilistic ensemble, its data and its training."""

    total_steps: int | None = static(  # type: ignore[assignment]
        None,
        "Updates for each member; with data=online, its environment steps. Needed without epochs.",
        ge=1,
        lt=MAX_UPDATES,
    )
    epochs: int | None = static(
        None, "Passes over the training rows. It takes the place of total_steps.", ge=1
    )
    env: Any = code(None, f"{', '.join(TASKS)}, or any gymnax task. Logs need none.")
    data: str | None = files(
        None,
        "synthetic, expert, collect (random actions in env), online (the ensemble's own plans in "
        "env), or your logs as FILE or GLOB. None is synthetic for the oderl tasks, and collect "
        "for others.",
        _NAMED_DATA,
    )
    columns: Columns = Columns()
    max_gap: float | None = static(
        None, "In logs, a longer step is a gap, not a pair; none infers it.", gt=0
    )
    time_unit: TimeUnit | None = static(
        None, "In logs, the unit of a clock whose column's name does not state one."
    )
    check_logs: bool = static(
        True,
        "Allow for rounded, dropped, shuffled and copied rows, and refuse unclear columns and "
        "clocks. false takes a log as it stands, and each exact chain of rows for an episode.",
        formerly=False,
    )
    dt: float | None = static(
        None,
        "Typical duration of a step, and a plan's step. None takes the task's (0.1; cancer 0.4; "
        "expert data 0.05) or the logs' median.",
        gt=0,
        le=1e30,
    )

    model: Literal["pe", "pe-discrete"] = static(
        "pe", "pe-discrete is not told a step's duration.", inference=True
    )
    ensemble_size: int = static(5, "Networks in the ensemble.", ge=1, inference=True)
    widths: tuple[pydantic.PositiveInt, ...] = static(
        (256, 256, 256), "Hidden layers' sizes.", inference=True
    )
    activation: Activation = static("tanh", f"One of {', '.join(ACTIVATIONS)}.", inference=True)
    initialization: Literal["xavier", "normal"] = static("xavier", "normal has a deviation of 0.5.")
    normalize: bool = static(True, "Standardise the inputs.", inference=True)
    normalize_time: bool = static(True, "With normalize, scale the duration too.", inference=True)

    batch_size: int = static(16, "Rows in an update.", ge=1, le=2**20)
    learning_rate: float = hyper(1e-4, "Adam's step size.", ge=0)
    schedule: Literal["constant", "step", "cosine"] = static(
        "constant", "step decays the rate every few epochs; cosine takes it to 0 at the run's end."
    )
    decay_epochs: int = hyper(20, "Epochs between two decays of schedule=step.", ge=1)
    decay_factor: float = hyper(0.1, "What each decay of schedule=step multiplies by.", ge=0)
    weight_decay: float | None = hyper(None, "L2 weight added to the gradient, before Adam.", ge=0)
    max_grad_norm: float | None = hyper(None, "Bound on the norm of the whole gradient.", gt=0)
    bootstrap: bool = static(False, "Train each network on its own resample of the rows.")
    max_samples: int | None = static(
        None, "Train on one random subset of this many rows, in a fixed order.", ge=1, le=2**30
    )

    validation_interval: int = static(
        100, "Updates in an iteration, which ends with a validation.", ge=1, le=100_000
    )
    validation_size: int = static(
        2048, "Most rows in a validation. With 0, the training loss picks the best.", ge=0, le=2**20
    )
    validation_fraction: float = static(
        0.1, "Share of logged or collected rows to hold out, as whole episodes.", gt=0, lt=1
    )
    data_seed: int = static(
        0, "Seed of the validation set and of collection, shared by all members.", ge=0, lt=2**32
    )

    time_grid: Literal["exp", "uniform", "random", "fixed"] = static(
        "exp", "Distribution of synthetic and expert durations. random is uniform."
    )
    dt_multiple: float = static(1.0, "Their mean, as a multiple of dt.", gt=0)
    substeps: bool = static(
        True, "Make their targets in steps of at most 0.01. The original took one Euler step."
    )
    samples_per_dim: int = static(
        10, "p: a synthetic epoch is 10p rounds of p actions in each of p^d states.", ge=2, le=1000
    )
    random_samples: bool = static(True, "Draw synthetic rows anywhere, not from p points an axis.")
    reuse_samples: bool = static(False, "Keep one set of states and actions for a whole epoch.")
    collect_rows: int | None = static(
        None, "Rows to gather; none is 1e6 for expert and 1e5 for collect.", ge=2, le=10**8
    )
    expert: ExpertConfig = ExpertConfig()
    control: FinalControlConfig = FinalControlConfig()

    reward: Any = code(
        None,
        "What plans maximise: FILE.py:NAME of a JAX function (next_obs, action) -> number. "
        "Pendulum-v1 and the oderl tasks need none.",
    )
    terminated: Any = code(
        None, "Where plans end: FILE.py:NAME of a JAX function (next_obs, action) -> bool."
    )
    online: OnlineConfig = OnlineConfig()
    eval_episodes: int = static(
        10,
        "With data=online, episodes of an evaluation, whose mean return is the score; 0 for no "
        "evaluation. They are not learned from.",
        ge=0,
        le=100_000,
    )
    eval_interval: int | None = static(
        None,
        "Steps between evaluations, whose best weights are kept. None evaluates only at the end.",
        ge=1,
    )
    max_eval_steps: int | None = setting(
        None,
        "In evaluation, cut an episode that has not ended by then. None follows the task's own "
        "time limit, and is 1,000 for a task that has none.",
        ge=1,
        lt=2**31,
    )

    @pydantic.model_validator(mode="after")
    def _check_data(self) -> "EnsembleConfig":
        if self.total_steps is None and self.epochs is None:
            other = "" if self.origin == ONLINE else ", or else epochs=VALUE"
            raise InputError(f"The config needs total_steps=VALUE{other}.")
        needs = f"data={self.origin}" if self.origin in (SYNTHETIC, EXPERT) else None
        if self.task is None and (needs or self.control.episodes):
            raise InputError(
                f"{needs or 'control.episodes'} needs one of {', '.join(TASKS)} as env, not "
                f"{self.env and references.label(self.env)}."
            )
        if self.origin in (SYNTHETIC, EXPERT) and self.step_length * self.dt_multiple > 100:
            raise InputError("dt × dt_multiple should be at most 100. An episode lasts 5.")
        return self

    @property
    def task(self) -> ControlTask | None:
        """The environment, if it is one of the control tasks."""
        return TASKS.get(self.env) if isinstance(self.env, str) else None

    @property
    def origin(self) -> str:
        """Where the data comes from: synthetic, expert, collect, online or files."""
        if self.data is None:
            return SYNTHETIC if self.task else COLLECT
        return self.data if self.data in _NAMED_DATA else FILES

    @property
    def step_length(self) -> float:
        """`dt`, for synthetic and expert data."""
        assert self.task is not None
        return self.dt or (EXPERT_DT if self.origin == EXPERT else self.task.dt)

    @property
    def model_step(self) -> float:
        """The default step of a model of such data. A discrete one knows only the mean step."""
        return self.step_length * (1 if self.model == "pe" else self.dt_multiple)

    @property
    def network(self) -> Network:
        """The function that the weights compute."""
        return Network(self.model == "pe", self.activation, self.normalize, self.normalize_time)

    def hypers(self) -> dict[str, np.ndarray]:
        """Leave the environment's parameters static where they shape data that is made once."""
        if self.origin == ONLINE:
            return super().hypers()
        found = super().hypers() if self.origin == SYNTHETIC else TrainerConfig.hypers(self)
        return {key: x for key, x in found.items() if not key.startswith(f"{ONLINE}.")}

    def pinned_hypers(self) -> set[str]:
        """A model records the length of its steps."""
        return {f"{PREFIX}dt"} if self.origin == ONLINE and self.task else set()

    def length_key(self) -> str:
        return "epochs" if self.epochs else "total_steps"
