"""DNA's distillation (Aitchison and Sweetser 2022).

The actor's encoder learns to predict what the critic knows, while its policy is held still.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from jaxrl_suite.envs.spaces import Actions
from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.distributions import Distribution, Gaussian
from jaxrl_suite.ppo.part_configs import DistilConfig
from jaxrl_suite.ppo.tvf import over_heads

STATS = ("valueLoss", "constraint")
_VALUE_LOSSES = {
    "mse": lambda error: 0.5 * jnp.square(error),
    "clipped_mse": lambda error: jnp.square(jnp.clip(error, -1, 1)),
    "l1": lambda error: jnp.abs(error) / 30,
    "huber": lambda error: optax.losses.huber_loss(error, delta=0.1),
}


class DistilBatch(NamedTuple):
    """What the phase trains on. `reference` is the policy as it stood just before."""

    obs: Shaped[Array, "samples *obs"]
    actions: Shaped[Array, "samples ..."]
    reference: Distribution
    targets: Float[Array, "samples outputs"]


def check_actions(config: DistilConfig, actions: Actions) -> None:
    """Refuse, for continuous actions, what has a meaning only for discrete ones."""
    for key, default in (("loss", "kl_policy"), ("target", "value")):
        if not actions.discrete and (value := getattr(config, key)) != default:
            raise InputError(
                f"distil.{key}={value} needs discrete actions, and these are continuous. Set "
                f"distil.{key}={default}."
            )


def kept_heads(heads: int, most: int | None) -> Int[np.ndarray, " kept"]:
    """Choose `most` of TVF's heads, evenly spread, with the last among them."""
    count = min(most or heads, heads)
    return np.arange(count) * (heads - 1) // (count - 1) if count > 1 else np.array([heads - 1])


def loss(
    config: DistilConfig,
    beta: Float[ArrayLike, ""],
    policy: Distribution,
    predictions: Float[Array, "batch _"],
    batch: DistilBatch,
    head_weights: Float[np.ndarray, " heads"] | None,
) -> tuple[Float[Array, ""], dict[str, Array]]:
    """ℓ(prediction − target) + β · the policy's distance from the reference.

    Args:
        config: Chooses ℓ, the distance and the kind of target.
        beta: β.
        policy: The actor's policy now.
        predictions: Its distilled head: one value, one for each of TVF's horizons, or one for each
            action, of which that of the action taken counts.
        lesson: A minibatch.
        head_weights: The weights of TVF's heads, if it is on.

    Returns:
        The loss, and its two terms: `valueLoss` and, without β, `constraint`.
    """
    if config.target != "value":
        predictions = jnp.take_along_axis(predictions, batch.actions[:, None], 1)
    terms = _VALUE_LOSSES[config.value_loss](predictions - batch.targets)
    if head_weights is None or config.target != "value":
        error = terms.mean()
    else:
        kept = kept_heads(len(head_weights), config.max_heads)
        error = over_heads(
            terms if config.max_heads is None else terms[:, kept], head_weights[kept]
        )
    constraint = _distance(config.loss, policy, batch.reference).mean()
    return error + beta * constraint, dict(zip(STATS, (error, constraint), strict=True))


def _distance(kind: str, policy: Distribution, reference: Any) -> Float[Array, " batch"]:
    if isinstance(policy, Gaussian):
        variance = jax.lax.stop_gradient(jnp.exp(2 * policy.log_std))
        return (jnp.square(policy.mean - reference.mean) / (1e-5 + 2 * variance)).mean(-1)
    if kind == "kl_policy":
        return policy.kl(reference)
    new, old = policy.logits, reference.logits
    if kind == "mse_policy":
        new, old = jax.nn.log_softmax(new), jax.nn.log_softmax(old)
    return 0.5 * jnp.square(new - old).mean(-1)
