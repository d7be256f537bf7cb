"""PPO's losses. Each is a mean over a minibatch, to be minimised."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from jaxrl_suite.nets.distributions import Distribution

Scalar = Float[Array, ""]


def policy_loss(
    new: Distribution,
    old: Any,
    actions: Shaped[Array, "batch ..."],
    advantages: Float[Array, " batch"],
    clip_epsilon: Float[ArrayLike, ""],
    entropy_bonus: Float[ArrayLike, ""],
    *,
    per_dimension: bool = False,
) -> tuple[Scalar, dict[str, Scalar]]:
    """The clipped surrogate: −min(ρÂ, clip(ρ, 1 ± ε)Â) − entropy_bonus · entropy.

    Args:
        new: The policy being trained.
        old: The policy that acted, a distribution of the same kind.
        actions: What it drew, before any clipping to bounds.
        advantages: Â, used as given.
        clip_epsilon: ε.
        entropy_bonus: The weight of the entropy.
        per_dimension: Form and clip ρ = π(a)/π_old(a) for each dimension of a Gaussian and
            average them, instead of once for the joint action.

    Returns:
        The loss, and its diagnostics: `policyLoss` (the surrogate alone), `entropy`,
        `perplexity`, `klApprox` = mean(−log ρ) of the joint action, `klTrue` = KL(new ‖ old)
        and `clipFraction`, the share of ratios with |ρ − 1| > ε.
    """
    factors = new.log_probs(actions) - old.log_probs(actions)
    joint = factors.sum(-1, keepdims=True)
    ratio = jnp.exp(factors if per_dimension and factors.shape[-1] > 1 else joint)
    clipped = jnp.clip(ratio, 1 - clip_epsilon, 1 + clip_epsilon)
    surrogate = -jnp.minimum(ratio * advantages[:, None], clipped * advantages[:, None]).mean()
    entropy = new.entropy()
    return surrogate - entropy_bonus * entropy.mean(), {
        "entropy": entropy.mean(),
        "perplexity": jnp.exp(entropy).mean(),
        "policyLoss": surrogate,
        "klApprox": -joint.mean(),
        "klTrue": new.kl(old).mean(),
        "clipFraction": (jnp.abs(ratio - 1) > clip_epsilon).mean(dtype=jnp.float32),
    }


def value_loss(
    values: Float[Array, " batch"], targets: Float[Array, " batch"], coef: Float[ArrayLike, ""]
) -> Scalar:
    """coef · (V − G)², with no ½ and no clipping."""
    return jnp.square(values - targets).mean() * coef
