"""What `plan` is asked to control with: a run's member, a torch file or the oracle."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from jaxrl_suite.api.runs import Run, load_run
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.ensemble.config import FILES, EnsembleConfig
from jaxrl_suite.ensemble.matching import match_columns, match_task_clock
from jaxrl_suite.ensemble.model import Model
from jaxrl_suite.ensemble.synthetic import task_params
from jaxrl_suite.ensemble.units import Clock
from jaxrl_suite.envs.control import TASKS, ControlTask
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.interop import ActiveObserving
from jaxrl_suite.interop.active_observing import model_files
from jaxrl_suite.interop.format import ForeignFile
from jaxrl_suite.io.files import expanded
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.sources import MemberChoice, split_source
from jaxrl_suite.saved.weights import DEFAULT_WEIGHTS

ORACLE = "oracle"
MODEL_KEYS = ("model", "ensemble_size", "widths", "activation", "normalize", "normalize_time")
"""What a torch file may need to be told about itself."""

Source = Run | str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Subject:
    """A model, and the task that it is a model of.

    Attributes:
        model: None for the oracle.
        params: The simulator's `observation_noise` and `friction`.
        identity: Which model this is, for the `inputs` of a file made from it.
    """

    task: ControlTask
    model: Model | None
    params: Any
    identity: Any

    @property
    def is_original(self) -> bool:
        """Whether the original's code trained the weights."""
        return self.model is not None and self.model.is_original

    @property
    def dt(self) -> float:
        """The step that the model was made for."""
        return self.model.dt if self.model else self.task.dt

    @property
    def published_threshold(self) -> float | None:
        """The threshold that the original has for a file of this task, dt and kind."""
        pair = model_files.THRESHOLDS[self.task.name].get(self.dt)
        if not (self.is_original and self.model and pair):
            return None
        return pair[0] if self.model.network.timed else pair[1]


def open_subject(
    source: Source, member: int, weights: str, overrides: Mapping[str, Any]
) -> Subject:
    """Open a model. `overrides` holds `env`, `env_params.*` and, for a torch file, `MODEL_KEYS`."""
    run, _ = as_run(source)
    is_file = run is None and source != ORACLE
    if not is_file and (model_keys := [key for key in overrides if key in MODEL_KEYS]):
        raise InputError(f"{model_keys[0]} is for a torch file, which does not record it. Drop it.")
    if run is not None:
        model, values = run.model(member, weights), run.member_config(member)
        step = [] if run.step is None else [run.step, weights is DEFAULT_WEIGHTS]
        identity = [run.path.resolve(), member, weights, *step]
        return _subject(model, values | dict(overrides), identity)
    if not is_file:
        return _subject(None, overrides, ORACLE)
    file = expanded(str(source))
    plan, arrays, facts, _ = ActiveObserving().read(ForeignFile(file), Request.of(overrides))
    description = {**plan.groups[0].traced.trainer.description, **facts}
    return _subject(Model.of(arrays, description), plan.sweep.saved_values(), file.resolve())


def as_run(
    source: Source, member: MemberChoice = 0, step: int | None = None, *, quiet: bool = False
) -> tuple[Run | None, int]:
    """Open `source` if it is a run or RUN[:MEMBER][@STEP], and find the member's number."""
    if isinstance(source, Run):
        run = source if step is None else source.at_step(step)
        return run, run.member(member).index
    if source == ORACLE or expanded(source).is_file():
        if member not in (0, "best") or step is not None:
            lack = f"member {member}" if step is None else f"step {step}"
            raise InputError(f"{source} is one model, so it has no {lack}.")
        return None, 0
    named = split_source(os.fspath(source))
    if (member and named.member is not None) or None not in (step, named.step):
        raise InputError(f"{source} and an option both choose the member or the step. Keep one.")
    if not named.path.exists():
        raise InputError(
            f"There is no run or file {source}.{nearest(str(source), [ORACLE])} Give a run's "
            "folder, a .pt file, or oracle."
        )
    run = load_run(named.path, step=named.step if step is None else step, quiet=quiet)
    return as_run(run, named.member or member)


def twin_of(run: Run, member: int, model: str) -> int | None:
    """Find the member of a sweep over `model` that differs from `member` only in that."""
    original = run.members[member]
    wanted = (original.seed, original.swept | {"model": model})
    return next((other.index for other in run.members if (other.seed, other.swept) == wanted), None)


def _subject(model: Model | None, values: Mapping[str, Any], identity: Any) -> Subject:
    env = values.get("env")
    if env not in list(TASKS):
        raise InputError(
            f"The oracle and the original's files know only {', '.join(TASKS)}, and env is "
            f"{env or 'not set'}.{nearest(str(env), TASKS) if env else ''} Set env=NAME. For "
            "another task, give a run."
        )
    task = TASKS[env]
    for note in match_columns(model, task, "The model", f"env={env}") if model else ():
        warn(note)
    env_params = {key: value for key, value in values.items() if key.startswith("env_params.")}
    config = EnsembleConfig.parse(
        {"env": env, "data": values.get("data"), "total_steps": 1, **env_params}
    )
    if model and config.origin == FILES:
        match_task_clock(Clock(model.dt, model.time_unit, "the model"), task)
    return Subject(task, model, task_params(config, {}), identity)
