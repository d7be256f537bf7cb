"""Certifying a run: a set of its policies, their costs in new environments, and the bound."""

import hashlib
import json
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt32

from jaxrl_suite import references, trees
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.env_keys import is_env_key, is_open_key
from jaxrl_suite.errors import InputError, check_count
from jaxrl_suite.io.files import stamp
from jaxrl_suite.io.redaction import redacted
from jaxrl_suite.pac_bayes import certificate_folder
from jaxrl_suite.pac_bayes.bounds import check_delta
from jaxrl_suite.pac_bayes.certificate import issue
from jaxrl_suite.pac_bayes.certificate_folder import SavedCertificate
from jaxrl_suite.pac_bayes.matrices import check_costs
from jaxrl_suite.run.restoring import changes_between
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.saved.evaluation import (
    CUT_REMEDY,
    episode_seeds,
    play_episodes,
    shared_seeds,
    training_seeds,
)
from jaxrl_suite.saved.opened import OpenedRun

DRAWS = 50
_LOWEST_SEED = 10**9
"""Default environments lie above this, far from the seeds that people type into `jaxrl eval`."""

_ROUNDING = 1e-5
"""The share of the return range by which a sum of float32 rewards may miss one of its ends."""

_MAX_NUMBERS = 2**29
_UNCERTIFIED = ("total_steps", "init_from", *Settings.model_fields)
"""Keys that may change without changing a policy or its task. So may a trainer's `setting`."""

Player = tuple[int, dict[str, np.ndarray]]


class PolicySet(NamedTuple):
    """The policies to certify.

    Attributes:
        players: Each policy's member and weights, in the members' order.
        sources: A hash of each set of saved weights that the policies come from.
        metric: The one that holds an episode's return, or its cost.
        facts: What the certificate says of them. Its `return_range` is None for costs.
    """

    players: list[Player]
    sources: list[str]
    metric: str
    facts: dict[str, Any]


def choose_policies(
    run: OpenedRun,
    member: int | None,
    which: str,
    count: int | None,
    return_range: Sequence[float] | None,
) -> PolicySet:
    """Draw policies from a member's distribution if its trainer has a prior, or take members."""
    count = None if count is None else check_count("--policies", count, 1)
    first = member or 0
    prior, episodes = run.trainer_of(first).trainer.prior, run.episodes_of(first)
    if prior:
        arrays, count = run.weights.of(first, which), count or DRAWS
        _check_size(count * run.trainer_of(first).parameter_count, "weights")
        if run.record.members[first].status == "diverged":
            warn(f"Member {first} diverged. These are draws from weights before that.")
        players = [(first, drawn) for drawn in prior.draw(arrays, count)]
        sources, returns, limits = [trees.sha256(arrays)], prior.returns, prior.return_range
    elif episodes or run.record.higher_is_better:
        players = _members(run, member, which, count)
        sources, returns, limits = [trees.sha256(arrays) for _, arrays in players], "score", ()
    else:
        raise InputError(
            f"Only policies can be certified, and the score of {run.folder.path} is "
            f"{run.record.score_name}, not a return. For costs of your own, use --costs."
        )
    facts = _played_under(run, [index for index, _ in players])
    facts |= {"weights": which, "return_range": None, "drawn": bool(prior), "measure": "cost"}
    if returns:
        facts["return_range"] = _checked_range(limits if return_range is None else return_range)
        facts["measure"] = episodes.measure if episodes else "score"
    elif return_range is not None:
        raise InputError("This task has costs, not returns. Drop --return-range.")
    return PolicySet(players, sources, returns or "score", facts)


def certify(
    run: OpenedRun,
    chosen: PolicySet,
    environments: int,
    tests: int | None,
    delta: float | None,
    seed: int | None,
    out: str | os.PathLike[str] | None,
) -> dict[str, Any]:
    """Play the policies in new environments, and issue what `Run.certify` describes."""
    players, facts = chosen.players, dict(chosen.facts)
    environments = check_count("--environments", environments, 1)
    tests = environments if tests is None else check_count("--test-environments", tests, 0)
    _check_size(len(players) * (environments + tests), "costs")
    if delta is None:
        delta = getattr(run.point_of(players[0][0]).config, "delta", 0.01)
    check_delta(delta)
    kept = run.folder.path / "certificates"
    folder = certificate_folder.check_free(out or kept / stamp())
    read = sorted({each.sha256 for m in facts["members"] for each in run.sweep_of(m).inputs})
    facts["choice_sha256"] = choice = _hash_choice(
        facts, [*chosen.sources, *read], environments, delta
    )
    trained = training_seeds(run, *players[0])
    first = _first_seed(choice, trained) if seed is None else check_count("--seed", seed, 0)
    seeds = episode_seeds(first, environments + tests, "--environments")
    if overlap := shared_seeds(trained, seeds):
        raise InputError(
            f"{overlap} A certificate needs environments that training never saw: give another "
            "--seed, or none."
        )
    if earlier := certificate_folder.played_before(kept, choice, first, environments):
        warn(
            f"{earlier} was played in some of these environments. If it guided your choice of "
            "member or config, this bound does not hold: drop --seed to get fresh ones."
        )

    costs, clipped = _costs_of(_play(run, chosen, seeds), facts["return_range"])
    costs = check_costs(costs, f"the cost matrix of {run.folder.path}")
    facts |= {"first_seed": first, "clipped": clipped}
    saved = {f"{at}/{k}": x for at, (_, arrays) in enumerate(players) for k, x in arrays.items()}
    test_costs = costs[environments:] if tests else None
    return issue(costs[:environments], test_costs, delta, folder, facts, saved)


def certified_policy(run: OpenedRun, saved: SavedCertificate, policy: int) -> Player:
    """Return the member that one of a certificate's policies came from, and its weights."""
    if run.step not in (None, saved.step):
        raise InputError(
            f"{saved.folder} holds its own policies, which were not taken at step {run.step}. "
            "Drop the step."
        )
    weights = saved.weights(policy)
    member, then = saved.members[policy], redacted(saved.configs[policy])
    now = _config_of(run, member)
    # A key that only one side has is a later release's, unless the user has named it.
    keys = [k for k in then | now if is_open_key(k) or (k in then and k in now)]
    if changes := changes_between(then, now, keys):
        raise InputError(
            f"{saved.folder} certifies another config than this one: {changes[0]}. Open the run "
            "that it was made of, with the same KEY=VALUE changes."
        )
    return member, weights


def _config_of(run: OpenedRun, member: int) -> dict[str, Any]:
    """Return a member's config as a certificate keeps it: to be shared, so without secrets."""
    sweep = run.sweep_of(member)
    values = redacted(sweep.saved_values())
    return {k: v for k, v in values.items() if k not in _UNCERTIFIED and sweep.kind(k) != "setting"}


def _played_under(run: OpenedRun, members: list[int]) -> dict[str, Any]:
    """Record all that decides what the policies do and where they act."""
    configs = {member: _config_of(run, member) for member in members}
    first, missing = configs[members[0]], object()
    shared = {
        k: v for k, v in first.items() if all(c.get(k, missing) == v for c in configs.values())
    }
    read = [each for member in configs for each in run.sweep_of(member).inputs]
    code = {each.sha256: each.model_dump() for each in read if each.kind == "code"}
    return {
        "run_dir": str(run.folder.path),
        "subject": run.trainer_of(members[0]).trainer.description.get("subject"),
        "members": members,
        "step": run.step,
        "config": shared,
        "policy_configs": [
            {k: v for k, v in configs[m].items() if k not in shared} for m in members
        ],
        "user_code": list(code.values()),
    }


def _hash_choice(facts: dict[str, Any], sources: list[str], environments: int, delta: float) -> str:
    """Hash all that the bound depends on. `sources` are the hashes of its weights, code and files.

    The places of the run and of its code do not count, so they may move.
    """
    configs = [
        {key: references.code_name(value) or value for key, value in config.items()}
        for config in (facts["config"], *facts["policy_configs"])
    ]
    options = [
        facts["members"],
        facts["weights"],
        facts["return_range"],
        environments,
        float(delta),
    ]
    text = json.dumps([sources, configs, options], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _first_seed(choice: str, trained: range) -> int:
    """Give each choice its own environments, clear of the seeds that were `trained` on.

    No record of earlier certificates is needed, so this holds for copies and read-only runs too.
    """
    below, above = range(_LOWEST_SEED, trained.start), range(max(trained.stop, _LOWEST_SEED), 2**32)
    free = max(below, above, key=len)
    # The upper half is room for the seeds that follow the first.
    return free.start + int(choice, 16) % max(len(free) // 2, 1)


def _play(
    run: OpenedRun, chosen: PolicySet, seeds: UInt32[np.ndarray, " environments"]
) -> Float[np.ndarray, "environments policies"]:
    """Return each episode's return, or its cost, if all of them were played to their end."""
    members = [member for member, _ in chosen.players]
    scores = np.empty((len(members), len(seeds)))
    for part in run.weights.readable(set(members)):
        places = np.flatnonzero(np.isin(members, part))
        players = [chosen.players[at] for at in places]
        played = play_episodes(run, players, seeds, for_certificate=True)
        scores[places] = score = played[chosen.metric]
        if cut := np.count_nonzero(played.get("cut", 0)):
            raise InputError(
                f"{cut:,} of {score.size:,} episodes were cut before they ended, so their returns "
                f"are unknown and cannot be certified. {CUT_REMEDY}"
            )
        if failed := np.count_nonzero(~np.isfinite(score)):
            raise InputError(
                f"{failed:,} of {score.size:,} episodes gave NaN or infinity, and no bound holds "
                "for those. Make the task give a failed episode its worst finite result."
            )
    return scores.T


def _members(run: OpenedRun, member: int | None, which: str, count: int | None) -> list[Player]:
    """Take a sweep's members, but for those that diverged or have no checkpoint yet."""
    record = run.record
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
        warn(f"Leaving out {len(wanted) - len(usable)} diverged or unsaved members.")
    usable = usable[:count]
    for key in run.saved.sweep:
        is_world = is_env_key(key) and key not in run.overrides.values
        if is_world and len({repr(record.members[index].swept[key]) for index in usable}) > 1:
            raise InputError(
                f"These members differ in {key}, but a certificate is for one distribution of "
                f"environments. Choose it by adding {key}=VALUE."
            )
    subjects = {run.subject([index]) for index in usable}
    if len(subjects) > 1:
        raise InputError(
            f"These members act on different tasks ({'; '.join(sorted(map(str, subjects)))}), but "
            "a certificate is for one. Choose it with task=NAME, or give --member."
        )
    in_parts = (index for part in run.weights.readable(set(usable)) for index in part)
    arrays = {index: run.weights.of(index, which) for index in in_parts}  # Each part is read once.
    return [(index, arrays[index]) for index in usable]


def _checked_range(return_range: Sequence[float]) -> list[float]:
    """Return the returns that cost 1 and 0."""
    limits = list(map(float, return_range))
    if len(limits) != 2 or not 0 < limits[1] - limits[0] < math.inf:
        raise InputError(
            "Give --return-range LOW HIGH, with LOW below HIGH: the lowest and highest return "
            "that an episode can have. They become the costs 1 and 0."
        )
    return limits


def _costs_of(played: np.ndarray, limits: Sequence[float] | None) -> tuple[np.ndarray, int]:
    """Map returns to costs, and count those above the range.

    Counting such a return as HIGH only loosens the bound. Raising one to LOW would falsify it.
    """
    if not limits:
        return played, 0
    low, high = limits
    slack = _ROUNDING * (high - low)
    if below := np.count_nonzero(played < low - slack):
        raise InputError(
            f"{below:,} of {played.size:,} returns lie below {low:g}, the LOW of the return range, "
            f"down to {played.min():g}. The bound would be false. Give --return-range LOW HIGH "
            "with the lowest return that any episode of this task can have."
        )
    if clipped := int(np.count_nonzero(played > high + slack)):
        warn(
            f"{clipped:,} of {played.size:,} returns lie outside the range {low:g} to {high:g}, "
            f"up to {played.max():g}. They count as {high:g}, so the bound holds but is looser "
            "than it need be."
        )
    return (high - played.clip(low, high)) / (high - low), clipped


def _check_size(size: int, what: str) -> None:
    if size > _MAX_NUMBERS:
        raise InputError(
            f"That would take {size:,} {what}, and the limit is {_MAX_NUMBERS:,}. Lower "
            "--policies or --environments."
        )
