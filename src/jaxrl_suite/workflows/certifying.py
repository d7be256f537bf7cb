"""Certifying a run: a set of its policies, their costs in new environments, and the bound."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl_suite.diagnostics.console import Console
from jaxrl_suite.envs.config import is_env_key
from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution import KIND as EVOLUTION
from jaxrl_suite.evolution.trainer import seed_range
from jaxrl_suite.files import stamp
from jaxrl_suite.pac_bayes.bounds import check_delta
from jaxrl_suite.pac_bayes.matrices import check_costs
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.workflows import certificates
from jaxrl_suite.workflows.certificates import SavedCertificate, check_count
from jaxrl_suite.workflows.compare import changes_between
from jaxrl_suite.workflows.evaluation import episode_seeds, play_episodes, shared_seeds
from jaxrl_suite.workflows.opened import OpenedRun

DRAWS = 50
FIRST_SEED = 1_000_000
"""Where environments start: far from those with which `jaxrl eval` may have guided the user."""

_MAX_NUMBERS = 2**29
_UNCERTIFIED = ("total_steps", "init_from", "delta", "plot_parameters")
"""Keys that may change without changing a policy or its task."""

Player = tuple[int, dict[str, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class PolicySet:
    """The policies to certify.

    Attributes:
        parts: Each policy's member and weights, gathered by the part that can play them.
        first_seed: Where environments start, unless the user says.
        returns: The metric that holds a return, if the task has one.
        return_range: The run's own mapping from returns to costs.
    """

    parts: list[list[Player]]
    first_seed: int
    returns: str | None
    return_range: Sequence[float] = ()


def certify_run(
    run: OpenedRun,
    *,
    environments: int,
    test_environments: int | None,
    policies: int | None,
    delta: float | None,
    return_range: Sequence[float] | None,
    member: int | None,
    weights: str,
    seed: int | None,
    out: str | os.PathLike[str] | None,
) -> dict[str, Any]:
    """Do what `Run.certify` describes."""
    environments = check_count("--environments", environments, 1)
    tests = environments if test_environments is None else test_environments
    tests = check_count("--test-environments", tests, 0)
    policies = None if policies is None else check_count("--policies", policies, 1)
    if delta is None:
        delta = getattr(run.point_of(member or 0).config, "delta", 0.01)
    check_delta(delta)
    folder = certificates.check_free(out or run.folder.path / "certificates" / stamp())

    if run.kind(member or 0) == EVOLUTION:
        chosen = _draws(run, member or 0, weights, policies or DRAWS)
    else:
        chosen = _members(run, member, weights, policies)
    limits = _limits(chosen, return_range)
    players = [player for part in chosen.parts for player in part]
    _check_size(len(players) * (environments + tests), "costs")
    first = chosen.first_seed if seed is None else check_count("--seed", seed, 0)
    seeds = episode_seeds(first, environments + tests, "--environments")
    if overlap := shared_seeds(players[0][1], seeds):
        raise InputError(
            f"{overlap} A certificate needs environments that training never saw: give another "
            "--seed, or none."
        )

    metric = chosen.returns or "score"
    played = np.vstack([play_episodes(run, part, seeds)[metric] for part in chosen.parts]).T
    order = np.argsort([index for index, _ in players], kind="stable")
    players = [players[at] for at in order]
    costs, clipped = _costs_of(played[:, order], limits)
    costs = check_costs(costs, f"the cost matrix of {run.folder.path}")
    facts = {
        **_played_under(run, [index for index, _ in players]),
        "weights": weights,
        "first_seed": first,
        "return_range": limits or None,
        "clipped": clipped,
    }
    saved = {f"{at}/{k}": x for at, (_, own) in enumerate(players) for k, x in own.items()}
    test_costs = costs[environments:] if tests else None
    return certificates.issue(costs[:environments], test_costs, delta, folder, facts, saved)


def certified_policy(run: OpenedRun, saved: SavedCertificate, policy: int) -> Player:
    """Return the member that one of a certificate's policies came from, and its weights."""
    weights = saved.weights(policy)
    member, then = saved.members[policy], saved.configs[policy]
    now = _config_of(run, member)
    # A key that only one side has is a later release's, unless the user has named it.
    keys = [
        k
        for k in then | now
        if k.startswith(("env_params", "env_kwargs")) or (k in then and k in now)
    ]
    if changes := changes_between(then, now, keys):
        raise InputError(
            f"{saved.folder} certifies another config than this one: {changes[0]}. Open the run "
            "that it was made of, with the same KEY=VALUE changes."
        )
    return member, weights


def _config_of(run: OpenedRun, member: int) -> dict[str, Any]:
    values = run.sweep_of(member).saved_values()
    return {k: v for k, v in values.items() if k not in (*_UNCERTIFIED, *Settings.model_fields)}


def _played_under(run: OpenedRun, members: list[int]) -> dict[str, Any]:
    """Record all that decides what the policies do and where they act."""
    configs = {member: _config_of(run, member) for member in members}
    first, missing = configs[members[0]], object()
    shared = {
        k: v for k, v in first.items() if all(c.get(k, missing) == v for c in configs.values())
    }
    code = {c.sha256: c.model_dump() for m in configs for c in run.sweep_of(m).user_code}
    return {
        "run_dir": str(run.folder.path),
        "subject": run.trainer_of(members[0]).trainer.description.get("subject"),
        "members": members,
        "config": shared,
        "policy_configs": [
            {k: v for k, v in configs[m].items() if k not in shared} for m in members
        ],
        "user_code": list(code.values()),
    }


def _draws(run: OpenedRun, member: int, which: str, count: int) -> PolicySet:
    """Draw from an evolved distribution. The first policies are the same for any `count`."""
    prior = run.weights.of(member, which)
    _check_size(count * prior["mu"].size, "weights")
    noise = np.random.default_rng(0).standard_normal((count, prior["mu"].size), np.float32)
    drawn = prior["mu"] + np.exp(prior["logvar"] / 2) * noise
    if run.record.members[member].status == "diverged":
        Console().warn(f"Member {member} diverged. These are draws from weights before that.")
    config: Any = run.point_of(member).config
    fixed = {
        "logvar": np.full_like(prior["mu"], -np.inf),  # A policy is one vector: no key changes it.
        "trained_on": seed_range(config, *prior["trained_on"]),
    }
    return PolicySet(
        [[(member, {"mu": vector} | fixed) for vector in drawn]],
        max(FIRST_SEED, int(fixed["trained_on"][1]) + 1),
        None if config.env is None else "return",
        config.return_range,
    )


def _members(run: OpenedRun, member: int | None, which: str, count: int | None) -> PolicySet:
    """Take a sweep's members, but for those that diverged or have no checkpoint yet."""
    record = run.record
    if not record.higher_is_better:
        raise InputError(
            f"Only policies can be certified, and the score of {run.folder.path} is "
            f"{record.score_name}, not a return. For costs of your own, use --costs."
        )
    wanted = range(len(record.members)) if member is None else [run.weights.check(member)]
    saved = {index for part in run.weights.readable(wanted) for index in part}
    usable = sorted(index for index in saved if record.members[index].status != "diverged")
    if not usable:
        which_ones = "Every member" if member is None else f"Member {member}"
        raise InputError(f"{which_ones} diverged, so there is no policy to certify.")
    if count is not None and len(usable) < count:
        raise InputError(
            f"{len(usable)} of these members have saved weights and did not diverge, fewer than "
            f"--policies {count}."
        )
    if count is None and len(usable) < len(wanted):
        Console().warn(f"Leaving out {len(wanted) - len(usable)} diverged or unsaved members.")
    usable = usable[:count]
    for key in run.saved.sweep:
        is_world = is_env_key(key) and key not in run.overrides.values
        if is_world and len({repr(record.members[index].swept[key]) for index in usable}) > 1:
            raise InputError(
                f"These members differ in {key}, but a certificate is for one distribution of "
                f"environments. Choose it by adding {key}=VALUE."
            )
    parts = [
        [(index, run.weights.of(index, which)) for index in part]
        for part in run.weights.readable(set(usable))
    ]
    return PolicySet(parts, FIRST_SEED, "score")


def _limits(chosen: PolicySet, given: Sequence[float] | None) -> list[float]:
    """Return the returns that cost 1 and 0, or nothing for a task that has costs of its own."""
    if chosen.returns is None:
        if given is not None:
            raise InputError("This task has costs, not returns. Drop --return-range.")
        return []
    limits = [float(limit) for limit in (chosen.return_range if given is None else given)]
    if len(limits) != 2 or not 0 < limits[1] - limits[0] < math.inf:
        raise InputError(
            "Give --return-range LOW HIGH, with LOW below HIGH: the lowest and highest return "
            "that an episode can have. They become the costs 1 and 0."
        )
    return limits


def _costs_of(played: np.ndarray, limits: Sequence[float]) -> tuple[np.ndarray, int]:
    """Map returns to costs, and count those that had to be clipped. NaN stays NaN."""
    if not limits:
        return played, 0
    low, high = limits
    played = np.where(np.isfinite(played), played, np.nan)
    if clipped := int(np.count_nonzero((played < low) | (played > high))):
        Console().warn(
            f"{clipped:,} of {played.size:,} returns lie outside the range {low:g} to {high:g}; "
            f"they span {np.nanmin(played):g} to {np.nanmax(played):g}. The bound is for returns "
            "clipped to that range."
        )
    return (high - played.clip(low, high)) / (high - low), clipped


def _check_size(size: int, what: str) -> None:
    if size > _MAX_NUMBERS:
        raise InputError(
            f"That would take {size:,} {what}, and the limit is {_MAX_NUMBERS:,}. Lower "
            "--policies or --environments."
        )
