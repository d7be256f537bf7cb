"""Keys of PPO that cannot go together, and keys that others make idle."""

import math
from typing import TYPE_CHECKING

from jaxrl_suite.envs.config import TIME_LIMIT
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import about, kind_of
from jaxrl_suite.ppo.rnd import is_large_image

if TYPE_CHECKING:
    from jaxrl_suite.ppo.config import PPOConfig

_PARTS, _ENDS = ("distil", "tvf", "rnd"), ("", "_opt")


def nearest_divisor(count: int, wanted: float) -> int:
    """Return the divisor of `count` that is nearest to `wanted`."""
    small = [d for d in range(1, math.isqrt(count) + 1) if count % d == 0]
    return min([*small, *(count // d for d in small)], key=lambda d: abs(d - wanted))


def check_batches(config: "PPOConfig") -> None:
    """Refuse a minibatch that does not divide what its phase trains on."""
    samples = config.num_envs * config.rollout_steps
    if samples >= 2**31:
        raise InputError(f"num_envs × rollout_steps = {samples} is too large for one rollout.")
    for phase in config.phase_names:
        key, count = config.phase_key(phase, "minibatch_size"), samples
        whole = (
            f"the rollout of {samples} samples (num_envs={config.num_envs} × rollout_steps="
            f"{config.rollout_steps})"
        )
        if phase == "distil" and config.phase_samples(phase) < samples:
            count = config.phase_samples(phase)
            whole = f"distil.batch_size={count}"
        if count % (size := config.flat()[key]):
            raise InputError(
                f"{key}={size} does not divide {whole}. The nearest size that does is "
                f"{nearest_divisor(count, size)}."
            )


def check_parts(config: "PPOConfig") -> None:
    """Refuse a part that lacks what it needs, or that contradicts another."""
    tvf, is_frozen = config.tvf, config.reference_policy is not None
    if config.architecture == "single" and (config.distil.enabled or is_frozen):
        key = "reference_policy" if is_frozen else "distil.enabled"
        raise InputError(
            f"{key} needs an actor and a critic, and architecture=single has one network. Set "
            "architecture=dual."
        )
    if is_frozen and config.init_from is not None:
        raise InputError("init_from and reference_policy both give the policy. Keep one.")
    if config.rnd.enabled and not config.normalize_observations:
        raise InputError(
            "rnd.enabled needs normalize_observations=true: its frozen network cannot adapt "
            "to the observations' scale."
        )
    if tvf.enabled and tvf.trimming and config.bootstrap_time_limits:
        raise InputError(
            f"tvf.trimming={tvf.trimming} takes the time limit for the episode's true end. "
            "Set bootstrap_time_limits=false."
        )
    if tvf.enabled and tvf.trim_advantages == "average" and tvf.gamma not in (None, config.gamma):
        raise InputError(
            f"tvf.trim_advantages=average cannot be rediscounted from tvf.gamma={tvf.gamma} "
            f"to gamma={config.gamma}. Make them equal, or set tvf.trim_advantages=trimmed."
        )
    if tvf.enabled and tvf.trimming and config.simulator.terminal_on_life_loss:
        raise InputError(
            "tvf.trimming counts time from the game's start, and "
            "simulator.terminal_on_life_loss ends episodes within it. Keep one of them."
        )
    if config.sqrt_rewards and config.raw_reward_clip is not None:
        raise InputError("sqrt_rewards and raw_reward_clip both squash rewards. Keep one.")
    if config.curriculum and config.is_hosted:
        raise InputError(
            "A curriculum moves env_params, which a host simulator does not have. Drop it."
        )
    if config.spans_episode and TIME_LIMIT in config.curriculum:
        raise InputError(
            f"tvf.max_horizon=none takes the time limit, which curriculum.{TIME_LIMIT} moves. "
            "Give tvf.max_horizon a number."
        )
    for name, ramp in config.curriculum.items():
        if ramp.until_step < ramp.from_step:
            raise InputError(
                f"curriculum.{name}.from_step={ramp.from_step:.0f} is after its end, at step "
                f"{ramp.until_step:.0f}. Lower it, or raise curriculum.{name}.until_step."
            )


def idle_notes(config: "PPOConfig", obs_shape: tuple[int, ...]) -> list[str]:
    """Name the parts' static keys that are changed in vain. The runner finds idle numbers."""
    why = {f"{part}{end}": f"without {part}.enabled=true" for part in _PARTS for end in _ENDS}
    why["value_opt"] = "without architecture=dual"
    if not config.is_hosted:
        why["simulator"] = "in a JAX environment"
    if config.reference_policy:
        why |= dict.fromkeys(("policy_opt", "distil", "distil_opt"), "on a reference_policy")
    used = {"tvf"} if config.tvf.enabled else set()
    used |= {f"{phase}{end}" for phase in config.phase_names for end in _ENDS}
    values, notes, tvf = config.flat(), dict[str, str](), config.tvf
    is_fixed = tvf.return_distribution == "fixed"
    is_read = {
        "tvf.trimming_mode": tvf.trimming,
        "tvf.trim_advantages": tvf.trimming,
        "tvf.return_mode": not is_fixed,
        "tvf.return_samples": not is_fixed and tvf.return_mode != "full",
        "distil.max_heads": tvf.enabled and config.distil.target == "value",
        "rnd.channel": is_large_image(obs_shape),
        "rnd.widths": not is_large_image(obs_shape),
    }
    for key, field in config.declared().items():
        section = key.partition(".")[0]
        if section not in why or kind_of(field) != "static" or values[key] == field.default:
            continue
        if section not in used:
            notes.setdefault(section, f"{key} has no effect {why[section]}.")
        elif not is_read.get(key, True):
            notes[key] = f"{key} has no effect on this training.{about(key, field)}"
    return list(notes.values())
