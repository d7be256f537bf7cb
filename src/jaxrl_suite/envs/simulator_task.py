"""A host simulator as a trainer uses it. `Task` is the same for an environment written in JAX."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt32

from jaxrl_suite import action_masks, references
from jaxrl_suite.envs import entries, spaces
from jaxrl_suite.envs.config import EnvConfig
from jaxrl_suite.envs.simulators.config import SimulatorConfig
from jaxrl_suite.envs.simulators.pool import Pool, describe
from jaxrl_suite.envs.task import DEFAULT_CAP, Task
from jaxrl_suite.trainer import Hyper


class SimulatorTask:
    """The spaces of a simulator, and pools of its copies. Its methods on arrays take one copy's.

    Inside compiled code an observation is a tuple of its `entries`, as `raw_obs` describes, and
    `Discrete` observations and discrete actions count from 0.
    """

    is_playable = True

    def __init__(self, config: EnvConfig, simulator: SimulatorConfig) -> None:
        self._source = (config.env, config.env_kwargs, simulator)
        found = describe(*self._source)
        self.name, self.label = references.label(config.env), found.label
        self.notes, self.time_limit = found.notes, found.time_limit
        self._obeys_masks = config.action_masks
        self.mask_source = found.mask_source if config.action_masks else None
        if found.mask_source and not config.action_masks:
            self.notes += (action_masks.ignored(found.mask_source, self.label),)
        from jaxrl_suite.envs.simulators.spaces import float_box  # `describe` found Gymnasium.

        self._own_actions = own = found.action_space
        self.actions = spaces.read_actions(own)
        self._action_space = own if self.actions.discrete else float_box(own.low, own.high)
        self.first_action = spaces.first_action(own)
        self.entries = entries.entries_of(found.observation_space)
        self.raw_obs = entries.shapes_of(self.entries)
        self.obs = jax.eval_shape(self.encode, self.raw_obs)

    @contextlib.contextmanager
    def open(self, members: int, each: int, *, renders: bool = False) -> Iterator["Batch"]:
        """Start `each` copies for every member."""
        with Pool(*self._source, members * each, renders, self._obeys_masks) as pool:
            yield Batch(pool, members, self.entries)

    def params(self, hyper: Hyper) -> None:
        """A simulator has no traced parameters."""

    def cap(self, params: None, limit: int | None = None) -> int:
        """Return the most steps that an episode is played for: `limit`, or else the task's own."""
        return limit or self.time_limit or DEFAULT_CAP

    def encode(self, obs: tuple[Array, ...]) -> Shaped[Array, "*obs"]:
        """Turn one of the simulator's observations into the array that networks take."""
        return entries.join(self.entries, [x[None] for x in obs], jnp)[0]

    def env_action(self, action: Array, params: None, clip: bool) -> Array:
        """Give a policy's flat action the simulator's shape and, if asked, its bounds."""
        return spaces.fit_action(action, self._action_space, clip)

    def own_actions(self, actions: Array) -> Any:
        """Give a policy's actions as the simulator takes them: NumPy's, unless it is traced."""
        from jaxrl_suite.envs.simulators.spaces import own_actions

        if isinstance(actions, jax.core.Tracer):
            return actions
        from_zero = np.asarray(actions) - self.first_action
        return np.asarray(own_actions(np.asarray(from_zero), self._own_actions))[()]

    @property
    def action_limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest continuous action, which may be infinite."""
        return self._action_space.low, self._action_space.high

    def bounds(self, params: None) -> spaces.Bounds | None:
        """Return the bounds of continuous actions, if they are finite."""
        return spaces.read_bounds(self._action_space)


AnyTask = Task | SimulatorTask


def hashed_seeds(seeds: Iterable[int], stream: int, each: int) -> UInt32[np.ndarray, " copies"]:
    """Derive `each` simulator seeds from every seed. Streams are independent of one another."""
    return np.concatenate([np.random.SeedSequence([s, stream]).generate_state(each) for s in seeds])


class Batch:
    """A pool, with arrays [members, copies of each, ...]. `obs` is where its copies stand.

    `mask` holds the choices that they allow there, or is None.
    """

    def __init__(self, pool: Pool, members: int, layout: entries.Entries) -> None:
        self.pool, self.members, self._entries = pool, members, layout
        self.shape = members, pool.count // members
        self.obs: Any = None
        self.mask: Any = None

    def filled(self, value: int) -> Int[np.ndarray, " members"]:
        return np.full(self.members, value, np.int32)

    def reset(self, seeds: UInt32[np.ndarray, " copies"]) -> None:
        self._keep(self.pool.reset(seeds))

    def restart(self, mask: Bool[np.ndarray, "members envs"]) -> None:
        if mask.any():
            self._keep(self.pool.restart(mask.ravel()))

    def reseed(
        self, mask: Bool[np.ndarray, "members envs"], seeds: UInt32[np.ndarray, "members envs"]
    ) -> None:
        if mask.any():
            self._keep(self.pool.reseed(mask.ravel(), seeds.ravel()))

    def step(
        self, actions: Array | np.ndarray, only: Bool[np.ndarray, "members envs"] | None = None
    ) -> Any:
        """Take actions from the devices, as `Pool.step` does. The result holds until the next."""
        taken = np.asarray(actions)[: self.members]
        step = self.pool.step(
            taken.reshape(-1, *taken.shape[2:]), only if only is None else only.ravel()
        )
        self._keep(step.obs)
        final = entries.pick(self._entries, step.final_obs)
        return jax.tree.map(self._split, step._replace(obs=None, final_obs=final, mask=None))

    def infos(
        self, going_on: Bool[np.ndarray, "members envs"] | None = None
    ) -> dict[str, Float[np.ndarray, "members envs"]]:
        """Return the last step's task metrics: of the episodes that it ended, or of `going_on`."""
        found = self.pool.infos if going_on is None else self.pool.open_infos(going_on.ravel())
        return {name: self._split(values) for name, values in found.items()}

    def _keep(self, obs: Any) -> None:
        # A copy: JAX may read an array after the call that took it, and the pool reuses its own.
        self.obs = tuple(self._split(x).copy() for x in entries.pick(self._entries, obs))
        self.mask = None if self.pool.mask is None else self._split(self.pool.mask).copy()

    def _split(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.members, -1, *x.shape[1:])
