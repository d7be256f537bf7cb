"""A trained policy, as a pytree that acts."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree, Shaped

from jaxrl_suite import trees
from jaxrl_suite.errors import InputError, NoActionError
from jaxrl_suite.trainer.spaces import Mask, Spaces, mask_logits
from jaxrl_suite.trainer.tracing import matmul_precision, plain_derivatives

STATIC = {"static": True}
"""The `metadata` of a policy's field that holds no arrays."""


class Decision(NamedTuple):
    """A batch of actions. One is not `is_finite` if the network's outputs for it were not."""

    carry: Any
    actions: Shaped[Array, "batch *action"]
    is_finite: Bool[Array, " batch"]
    distribution: Any


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _PyTree:
    """Makes each subclass a frozen dataclass that JAX can transform."""

    def __init_subclass__(cls) -> None:
        as_dataclass = dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
        fields = dataclasses.fields(as_dataclass(cls))  # type: ignore[arg-type]
        static = [field.name for field in fields if field.metadata.get("static")]
        dynamic = [field.name for field in fields if field.name not in static]

        def flatten(tree: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(tree, name)) for name in dynamic]
            return children, tuple(getattr(tree, name) for name in static)

        def unflatten(values: tuple[Any, ...], children: Any) -> Any:
            return cls(**dict(zip((*static, *dynamic), (*values, *children), strict=True)))

        # Under `register_dataclass`, two classes with the same fields compare as one structure,
        # and `jit` may then give one the other's program.
        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)


class Policy(_PyTree):
    """A network with its frozen normalisers, from an environment's observations to its actions.

    It is a pytree of float arrays. So `jit`, `vmap`, `grad`, `jvp` and `jacfwd` take it as an
    argument, and the members of a sweep stack into one batch of policies.

    A subclass adds its own fields and defines `forward` and, if it has memory, `initial_carry`.

    Attributes:
        params: The trained weights.
        spaces: Its observations and actions.
        bounds: The least and the greatest continuous action, if actions are clipped.
        precision: The config's `precision`, which holds wherever the policy is called.

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> from jaxrl_suite.nets.distributions import Categorical
        >>> from jaxrl_suite.trainer import Actions, Policy, Spaces
        >>> class Linear(Policy):
        ...     def forward(self, carry, inputs):
        ...         return carry, Categorical(inputs @ self.params)
        >>> spaces = Spaces(jax.ShapeDtypeStruct((2,), jnp.float32), Actions(True, 2, ()))
        >>> policy = Linear(params=jnp.eye(2), spaces=spaces)
        >>> policy([[3.0, 1.0], [0.0, 2.0]]).tolist()
        [0, 1]
        >>> jax.grad(lambda p: p.distribution([3.0, 1.0]).logits[0])(policy).params.tolist()
        [[3.0, 0.0], [1.0, 0.0]]
    """

    params: PyTree[Float[Array, "..."]]
    spaces: Spaces = dataclasses.field(metadata=STATIC)
    bounds: tuple[Float[Array, "*action"], Float[Array, "*action"]] | None = None
    precision: str = dataclasses.field(default="medium", metadata=STATIC)

    def __call__(
        self, obs: Any, key: PRNGKeyArray | None = None, *, action_mask: Any = None
    ) -> Any:
        """Act without memory.

        Args:
            obs: One of the environment's observations, or a batch with any leading axes.
            key: Samples the action. Without one, the action is the likeliest.
            action_mask: The choices that are allowed, with the leading axes of `obs`. It is
                needed if the environment has a mask, and does not give it in the observation.

        Returns:
            The action, as the environment's `step` takes it.

        Raises:
            InputError: If the policy has memory, and so needs `step`.
        """
        self._refuse_memory()
        return self.step(None, obs, key, action_mask=action_mask)[1]

    def initial_carry(self) -> Any:
        """Return the memory at the start of one episode, or None if the policy has no memory."""
        return None

    def step(
        self, carry: Any, obs: Any, key: PRNGKeyArray | None = None, *, action_mask: Any = None
    ) -> tuple[Any, Any]:
        """Act, and remember.

        Args:
            carry: `initial_carry()` at an episode's start, and then what the last step returned.
            obs: One of the environment's observations, or a batch with any leading axes.
            key: Samples the action. Without one, the action is the likeliest.
            action_mask: As for a call.

        Returns:
            The next carry and the action, each with the leading axes of `obs`.

        Raises:
            RunError: If a discrete choice rests on NaN or infinity, which an integer cannot show.
                Under `jit` or `vmap` this is not checked.
        """
        if key is not None and not hasattr(key, "dtype"):
            raise InputError(f"key should be a JAX key, such as jax.random.key(0), not {key!r}.")
        arrays, batch = self.spaces.read(obs)
        carry, mask = self._carries(carry, batch), self.spaces.read_mask(obs, action_mask, batch)
        carry, actions, is_finite = _step(self, carry, arrays, key, mask)
        is_checked = self.spaces.actions.discrete and not isinstance(is_finite, jax.core.Tracer)
        if is_checked and not np.asarray(is_finite).all():
            raise NoActionError(
                "The policy's outputs are not finite, so it cannot choose an action. Look for NaN "
                "or infinity in the observation and, if the policy plans, in your reward."
            )
        carry, actions = _with_axes(batch, (carry, actions))
        return carry, self.spaces.deliver(actions)

    def distribution(self, obs: Any, carry: Any = None, *, action_mask: Any = None) -> Any:
        """Return the distribution of actions, before any clipping.

        Args:
            obs: One of the environment's observations, or a batch with any leading axes.
            carry: As for `step`, if the policy has memory.
            action_mask: As for a call.

        Returns:
            A `Categorical` or `MultiCategorical` with `logits`, whose choices count from 0, or a
            `Gaussian` with a flat `mean` and `log_std` in the environment's units. All have
            `log_probs(action)`, `entropy()` and `kl(other)`.
        """
        arrays, batch = self.spaces.read(obs)
        if carry is None:
            self._refuse_memory()
        carry, mask = self._carries(carry, batch), self.spaces.read_mask(obs, action_mask, batch)
        return _with_axes(batch, _distribution(self, carry, arrays, mask))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other fields, such as `params`."""
        return dataclasses.replace(self, **changes)

    def forward(self, carry: Any, inputs: Any) -> tuple[Any, Any]:
        """Return the next carries and the distributions, for a batch of encoded observations."""
        raise NotImplementedError(f"{type(self).__name__} should define forward(carry, inputs).")

    def sample(self, carry: Any, inputs: Any, key: PRNGKeyArray | None) -> tuple[Any, Array, Any]:
        """Return the next carries, flat actions before clipping, and their distributions."""
        carry, distribution = self.forward(carry, inputs)
        return carry, self.draw(distribution, key), distribution

    def draw(self, distribution: Any, key: PRNGKeyArray | None) -> Array:
        """Sample from a batch of distributions or, without a key, take their likeliest actions."""
        shape = distribution[0].shape
        noise = jnp.zeros(shape) if key is None else distribution.noise(key, shape)
        return distribution.sample(noise)

    def act(self, carry: Any, inputs: Any, key: PRNGKeyArray | None, mask: Mask = None) -> Decision:
        """Choose the environment's own actions for a batch of encoded observations."""
        import chex  # Training need not wait for it.

        with matmul_precision(self.precision), plain_derivatives():
            carry, actions, distribution = self.sample(carry, inputs, key)
        chex.assert_shape(distribution[0], (None, self.spaces.actions.size))
        if mask is not None:
            distribution = _masked(distribution, mask)
            actions = self.draw(distribution, key)
        if self.spaces.actions.nvec and not hasattr(distribution, "nvec"):
            raise InputError(
                f"These actions have several parts, so {type(self).__name__}.forward should return "
                "nets.distributions.choice_among(self.spaces.actions, logits)."
            )
        actions = actions.reshape(len(actions), *self.spaces.actions.shape)
        if np.any(self.spaces.first_action):
            actions += np.asarray(self.spaces.first_action, np.int32)[None]
        if self.bounds is not None:
            actions = jnp.clip(actions, *(side[None] for side in self.bounds))
        return Decision(carry, actions, jnp.isfinite(distribution[0]).all(-1), distribution)

    def to_graph(self) -> Any:
        """Return an `export.graph.Graph` with named layers, or None to have an export trace it."""
        return None

    def __repr__(self) -> str:
        size = sum(math.prod(getattr(x, "shape", ())) for x in jax.tree.leaves(self.params))
        return f"<{type(self).__name__} with {size:,} parameters>"

    def _refuse_memory(self) -> None:
        if jax.tree.leaves(self.initial_carry()):
            raise InputError(
                "This policy has memory. Start an episode with carry = policy.initial_carry(), and "
                "act with carry, action = policy.step(carry, obs)."
            )

    def _carries(self, carry: Any, batch: tuple[int, ...]) -> Any:
        """Give each observation its carry, along one axis. A single carry serves a whole batch."""

        def spread(first: Array, x: Array) -> Array:
            shape = jnp.shape(first)
            return jnp.broadcast_to(x, (*batch, *shape)).reshape(math.prod(batch), *shape)

        try:
            return jax.tree.map(spread, self.initial_carry(), carry)
        except (TypeError, ValueError):
            raise InputError(
                "step(carry, obs) takes policy.initial_carry(), or the carry that the last step "
                "returned for as many observations."
            ) from None


class Actor(NamedTuple):
    """How the loop of one episode acts.

    Attributes:
        step: From a carry, an encoded observation, a key and a task's mask to the next carry, the
            action, and whether that is sound. If it is not, the episode's score is NaN.
        carry: The first carry.
    """

    step: Callable[..., tuple[Any, Array, Any]]
    carry: Any = None

    @classmethod
    def of(cls, policy: Policy, greedy: bool = False) -> Self:
        """Act with a policy. A `greedy` one gets no key."""

        def step(carry: Any, inputs: Any, key: PRNGKeyArray | None, mask: Mask = None) -> Any:
            carry, inputs, mask = jax.tree.map(lambda x: x[None], (carry, inputs, mask))
            decision = policy.act(carry, inputs, None if greedy else key, mask)
            return jax.tree.map(lambda x: x[0], decision[:3])

        return cls(step, trees.strong(policy.initial_carry()))


@jax.jit
def _step(policy: Policy, carry: Any, obs: Any, key: PRNGKeyArray | None, mask: Mask) -> Any:
    return policy.act(carry, jax.vmap(policy.spaces.encode)(obs), key, mask)[:3]


@jax.jit
def _distribution(policy: Policy, carry: Any, obs: Any, mask: Mask) -> Any:
    with matmul_precision(policy.precision), plain_derivatives():
        distribution = policy.forward(carry, jax.vmap(policy.spaces.encode)(obs))[1]
    return distribution if mask is None else _masked(distribution, mask)


def _masked(distribution: Any, mask: Mask) -> Any:
    return distribution._replace(logits=mask_logits(distribution.logits, mask))


def _with_axes(batch: tuple[int, ...], tree: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape((*batch, *x.shape[1:])), tree)
