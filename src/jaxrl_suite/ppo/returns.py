"""Advantages and value targets. Rollouts are time-major: [time, envs]."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_suite.trainer.loops import discounted_sums


def advantages_and_targets(
    rewards: Float[Array, "time envs"],
    values: Float[Array, "time+1 envs"],
    dones: Bool[Array, "time envs"],
    final_values: Float[Array, "time envs"],
    gamma: Float[ArrayLike, ""],
    lambda_policy: Float[ArrayLike, ""],
    lambda_value: Float[ArrayLike, ""],
) -> tuple[Float[Array, "time envs"], Float[Array, "time envs"]]:
    """Generalised advantage estimation (Schulman et al. 2016), with a λ for each use.

    δ_t = r_t + γV′_t − V_t and Â_t(λ) = δ_t + γλ(1 − d_t)Â_{t+1}, where V′_t is V_{t+1} within
    an episode and `final_values[t]` at its last step.

    Args:
        rewards: r.
        values: V of each step's observation, and of the one after the rollout.
        dones: d, whether the step ended its episode for either reason.
        final_values: What an episode was still worth when it ended: V of its final observation
            if a time limit cut it, and 0 if it terminated.
        gamma: γ.
        lambda_policy: λ of the advantages.
        lambda_value: λ of the targets.

    Returns:
        Â(lambda_policy), and the targets Â(lambda_value) + V.
    """
    deltas = rewards + gamma * jnp.where(dones, final_values, values[1:]) - values[:-1]
    lambdas = jnp.stack([jnp.asarray(lambda_policy), jnp.asarray(lambda_value)])
    decays = jnp.where(dones[:, None], 0, gamma * lambdas[None, :, None])
    both = discounted_sums(deltas[:, None], decays, reverse=True)
    return both[:, 0], both[:, 1] + values[:-1]


def shaping_term(
    dones: Bool[Array, "time envs"],
    potentials: Float[Array, "time+1 envs"],
    final_potentials: Float[Array, "time envs"],
    gamma: Float[ArrayLike, ""],
) -> Float[Array, "time envs"]:
    """F = γΦ(s′) − Φ(s), a reward that leaves the best policy as it is (Ng et al. 1999).

    At an episode's last step Φ(s′) is `final_potentials`, which is 0 after a true end.
    """
    return gamma * jnp.where(dones, final_potentials, potentials[1:]) - potentials[:-1]


def standardize(
    advantages: Float[Array, "*shape"], epsilon: Float[ArrayLike, ""], ddof: int = 0
) -> Float[Array, "*shape"]:
    """(Â − mean) / (deviation + ε) over all n elements, with n − `ddof` as the divisor."""
    return (advantages - advantages.mean()) / (advantages.std(ddof=ddof) + epsilon)


def explained_variance(
    values: Float[Array, "*shape"], targets: Float[Array, "*shape"]
) -> Float[Array, ""]:
    """1 − Var(G − V) / Var(G); NaN where the targets are constant."""
    variance = targets.var()
    return jnp.where(variance > 0, 1 - (targets - values).var() / variance, jnp.nan)
