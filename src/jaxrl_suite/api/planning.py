"""Comparing policies that plan with a model."""

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl_suite.api.plan_episodes import play
from jaxrl_suite.api.plan_models import (
    MODEL_KEYS,
    ORACLE,
    Source,
    Subject,
    as_run,
    open_subject,
    twin_of,
)
from jaxrl_suite.api.plan_tasks import (
    OBJECTIVE_KEYS,
    observes_every_step,
    play_task,
    refuse_observing,
    reopened,
)
from jaxrl_suite.api.runs import Run
from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.errors import InputError, RunError, nearest
from jaxrl_suite.fields import flatten, static
from jaxrl_suite.interop.active_observing import model_files
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.outputs import check_figure, save_figure
from jaxrl_suite.planning import episodes as policies
from jaxrl_suite.planning.config import ObservingConfig
from jaxrl_suite.planning.episodes import FIXED_PERIOD, POLICIES, Controller, Episode
from jaxrl_suite.planning.scores import Totals, score_policies
from jaxrl_suite.planning.task_model import TaskModel
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.run.sources import MemberChoice
from jaxrl_suite.saved.evaluation import episode_seeds
from jaxrl_suite.saved.weights import DEFAULT_WEIGHTS

TUNE = "tune"
DEFAULT_POLICIES = f"{policies.RANDOM},{policies.CONTINUOUS}"
_SETTINGS = ("device", "ignore_devices", "cpu_cores", "deterministic", "compilation_cache", "quiet")
_DISCRETE = (policies.DISCRETE, policies.MONITORING)


class PlanConfig(ObservingConfig):
    """The keys of `plan` that belong to neither the model nor the machine."""

    dt: float | None = static(None, "Length of a plan's step; none takes the model's dt.", gt=0)


def plan(
    source: Source,
    /,
    policy: str | Sequence[str] = DEFAULT_POLICIES,
    *,
    episodes: int = 10,
    seed: int = 0,
    threshold: float | str | None = None,
    member: MemberChoice = 0,
    step: int | None = None,
    weights: str = DEFAULT_WEIGHTS,
    discrete: Source | None = None,
    plot: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
    **overrides: Any,
) -> dict[str, Any]:
    """Control a task by planning with a model, and compare policies on it.

    The four continuous-time tasks also have the policies that choose when to observe.

    Args:
        source: A run or RUN[:MEMBER][@STEP], a `.pt` file of the original, or "oracle".
        policy: A policy's name, several, or "all" for those that the models allow.
        episodes: Episodes for each policy. All meet the same ones, from seeds `seed` onwards.
        seed: The first episode's seed.
        threshold: A number, or "tune". By default the original's files get their published
            threshold, and other models a tuned one.
        member: The index of the run's member, or `best`.
        step: That of a kept checkpoint of `source`. By default, the newest.
        weights: The member's `best` or, as by default at a step, its `last`.
        discrete: The `pe-discrete` model for the two discrete policies. A run that swept `model`
            has its own.
        plot: An image file to draw the first episode in.
        overwrite: Replace that file, even if it is not this same plan's earlier plot.
        trust_code: Allow importing the `env`, `reward` and `terminated` that the run names.
        **overrides: The planner's keys, such as `horizon`; `env` and `env_params`; and the
            functions `reward` and `terminated`.

    Returns:
        What `jaxrl plan --json` prints.

    Examples:
        >>> import jaxrl_suite
        >>> result = jaxrl_suite.plan("oracle", "random", env="oderl-pendulum", episodes=1)
        >>> result["policy"], result["episodes"]
        ('random', 1)
    """
    values, seeds = flatten(overrides), episode_seeds(seed, episodes)
    machine = {key: values.pop(key) for key in _SETTINGS if key in values}
    settings, names = Settings.parse(machine), _names(policy)
    messages = Messages(quiet=settings.quiet)
    run, member = as_run(source, member, step, quiet=settings.quiet)
    if run and observes_every_step(run, member, values):
        refuse_observing(threshold=threshold, discrete=discrete, plot=plot)
        opened = reopened(run, values | machine, trust_code)
        env, totals = play_task(opened, member, weights, names, seeds)
        return _result(env, run, member, score_policies(totals, 0), {})

    of_planner, of_model = _split(values)
    config = PlanConfig.parse(of_planner)
    timed, untimed = _open(run or source, discrete, member, weights, of_model, settings.quiet)
    chosen = _choose(names, timed, untimed, messages)
    _check_threshold(threshold, chosen)
    models = {name: subject.identity for name, subject in chosen.items()}
    inputs = ["plan", models, seed, threshold, sorted((of_planner | of_model).items())]
    if plot is not None:
        check_figure(expanded(plot), "--plot", overwrite, inputs)

    def controller_of(name: str, subject: Subject) -> Controller:
        dt = config.dt or timed.dt
        policies.ticks_in(dt)
        if subject.model and not subject.model.network.timed and not math.isclose(dt, subject.dt):
            raise InputError(
                f"The pe-discrete model predicts steps of {subject.dt:g}, so it cannot plan with "
                f"dt={dt:g}. Train one with that dt."
            )
        switches = model_files.SWITCHES if subject.is_original else {}
        model = TaskModel(timed.task, dt, subject.model, timed.params.friction)
        noise = timed.params.observation_noise
        return Controller(name, model, PlanConfig.parse(switches | of_planner), noise)

    def played_by(controller: Controller, seeds: np.ndarray, label: str) -> Episode:
        with messages.bar():
            return play(controller, seeds, settings, lambda share: messages.progress(share, label))

    def threshold_of(controller: Controller, subject: Subject) -> float:
        name, published = controller.policy, subject.published_threshold
        if threshold is None and published is not None and controller.model.dt == subject.dt:
            level, origin = published, "published for the original's own weights"
        elif threshold is None or threshold == TUNE:
            tuning = np.arange(config.tuning_episodes, dtype=np.uint32)
            measured = played_by(controller.tuner(), tuning, f"tuning {name}")
            level = float(measured.summed_deviations.sum() / measured.observed.sum())
            origin = "tuned"
            if not math.isfinite(level):
                raise RunError(f"Tuning {name} failed: the model's forecasts are not finite.")
        else:
            return float(threshold)
        messages.info(f"The threshold of {name} is {level:.8g} ({origin}).")
        return level

    controllers = {name: controller_of(name, subject) for name, subject in chosen.items()}
    if any(subject.is_original for subject in chosen.values()):
        messages.info("These weights come from the original, so they plan with its switches.")
    played, thresholds = {}, {}
    for name, controller in controllers.items():
        if name in FIXED_PERIOD:
            thresholds[name] = threshold_of(controller, chosen[name])
            controller = dataclasses.replace(controller, threshold=thresholds[name])
        played[name] = played_by(controller, seeds, name)

    if plot is not None:
        from jaxrl_suite.planning.plot import plot_episodes  # Matplotlib is slow to import.

        save_figure(plot_episodes(timed.task, played, seed), expanded(plot), overwrite, inputs)
    cost = timed.task.observing_cost if config.observing_cost is None else config.observing_cost
    scores = score_policies({name: Totals.of(each) for name, each in played.items()}, cost)
    return _result(f"oderl-{timed.task.name}", run, member, scores, thresholds)


def _result(
    env: str,
    run: Run | None,
    member: int,
    scores: Mapping[str, Mapping[str, Any]],
    thresholds: Mapping[str, float],
) -> dict[str, Any]:
    rows: list[dict[str, Any]] = [
        {"policy": name, "threshold": thresholds.get(name), **each} for name, each in scores.items()
    ]
    headline = ("policy", "threshold", "return", "reward", "observations", "utility")
    about = {"env": env, "member": run and member, "step": run and run.step}
    about |= {"episodes": len(rows[0]["by_episode"]["return"])}
    return {**about, **{key: rows[-1][key] for key in headline}, "policies": rows}


def _names(policy: str | Sequence[str]) -> list[str]:
    """List the names that are given, among which may be `all`."""
    texts = [policy] if isinstance(policy, str) else policy
    names = [name.strip() for text in texts for name in text.split(",")] or [""]
    for name in (name for name in names if name not in (*POLICIES, "all")):
        raise InputError(
            f"Unknown policy {name!r}.{nearest(name, POLICIES)} Use all, or some of "
            f"{', '.join(POLICIES)}."
        )
    return names


def _split(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Sort keys into the planner's and the model's."""
    known = [*PlanConfig.model_fields, "env", *MODEL_KEYS, *_SETTINGS]
    for key in values:
        if key in OBJECTIVE_KEYS:
            raise InputError(f"{key} needs a run to plan with. For a file, use jaxrl import first.")
        if key not in known and not key.startswith("env_params."):
            raise InputError(
                f"Unknown key {key!r}.{nearest(key, known)} The planner's keys are "
                f"{', '.join(PlanConfig.model_fields)}, env and env_params.NAME."
            )
    of_planner = {key: value for key, value in values.items() if key in PlanConfig.model_fields}
    return of_planner, {key: value for key, value in values.items() if key not in of_planner}


def _open(
    source: Source,
    discrete: Source | None,
    member: int,
    weights: str,
    overrides: Mapping[str, Any],
    quiet: bool,
) -> tuple[Subject, Subject]:
    """Return the models for the continuous and the discrete policies. They may be the same."""
    run, _ = as_run(source)
    first = second = open_subject(source, member, weights, overrides)
    if discrete is not None:
        other, index = as_run(discrete, quiet=quiet)
        shared = {key: value for key, value in overrides.items() if key != "model"}
        twin = twin_of(other, index, "pe-discrete") if other else None
        second = open_subject(other or discrete, index if twin is None else twin, weights, shared)
        if second.task is not first.task:
            raise InputError(f"--discrete is a model of {second.task.name}, not {first.task.name}.")
    elif run is not None:
        twins = (twin_of(run, member, kind) for kind in ("pe", "pe-discrete"))
        first, second = (
            first if twin in (None, member) else open_subject(run, twin or 0, weights, overrides)
            for twin in twins
        )
    return first, second


def _choose(
    names: Sequence[str], timed: Subject, untimed: Subject, messages: Messages
) -> dict[str, Subject]:
    """Pair each policy that is asked for with its model."""
    chosen = {}
    for name in POLICIES if "all" in names else names:
        subject = untimed if name in _DISCRETE else timed
        is_timed = subject.model is None or subject.model.network.timed
        lack = None
        if subject.model is None and name in FIXED_PERIOD:
            lack = f"{name} needs a learned model: the {ORACLE} is never unsure."
        elif not is_timed and name in (policies.CONTINUOUS, policies.ACTIVE):
            lack = f"{name} needs a pe model, and this one is pe-discrete. Give a pe model first."
        elif subject.model and is_timed and name in _DISCRETE:
            remedy = f"{name} is meant for a pe-discrete model; give one with --discrete RUN."
            if "all" in names:
                lack = remedy
            else:
                messages.warn(f"{remedy} It runs on the pe model instead.")
        if lack is None:
            chosen[name] = subject
        elif "all" in names:
            messages.warn(f"{lack} It is left out.")
        else:
            raise InputError(lack)
    return chosen


def _check_threshold(threshold: Any, chosen: Mapping[str, Subject]) -> None:
    if threshold is None:
        return
    if threshold != TUNE and not (isinstance(threshold, numbers.Real) and float(threshold) >= 0):
        raise InputError(
            f"--threshold should be a number of 0 or more, or tune, not {threshold!r}."
        )
    users = [name for name in chosen if name in FIXED_PERIOD]
    if not users:
        raise InputError(f"Only {' and '.join(FIXED_PERIOD)} take a threshold. Drop --threshold.")
    if len(users) > 1 and threshold != TUNE:
        raise InputError(
            f"A threshold belongs to one model, so {' and '.join(users)} cannot share one. Play "
            "them apart, or use --threshold tune."
        )
