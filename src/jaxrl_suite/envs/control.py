"""Four continuous-time control tasks, as pure functions of arrays with any leading axes.

They are those of Holt, Hüyük and van der Schaar, "Active Observing in Continuous-time Control"
(2023). An observation is the state with each angle replaced, in place, by its cosine and sine.
"""

import abc
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxrl_suite.trainer import is_for_cpu

TICK = 0.01
"""The length of one simulator step."""

EPISODE_TICKS = 500

_UNROLL = 4

State = Float[Array, "*batch d"]
Obs = Float[Array, "*batch n"]
Action = Float[Array, "*batch m"]


class ControlTask(abc.ABC):
    """A system s′ = f(s, a) with a reward.

    Attributes:
        angles: The entries of the state that are angles.
        limit: Actions lie within ± this.
        dt: The paper's time between observations.
        observing_cost: The price of one observation, in summed reward.
        state_box: The lower and upper corner of the states that training data covers.
        obs_mean: With `obs_std`, the constants that scale a model's inputs and outputs.
    """

    name: ClassVar[str]
    obs_names: ClassVar[tuple[str, ...]]
    action_names: ClassVar[tuple[str, ...]]
    angles: ClassVar[tuple[int, ...]]
    limit: ClassVar[float]
    dt: ClassVar[float] = 0.1
    observing_cost: ClassVar[float] = 50.0
    state_box: ClassVar[tuple[tuple[float, ...], tuple[float, ...]]]
    obs_mean: ClassVar[tuple[float, ...]]
    obs_std: ClassVar[tuple[float, ...]]

    @abc.abstractmethod
    def reset(self, key: PRNGKeyArray) -> Float[Array, " d"]:
        """Draw an episode's first state."""

    @abc.abstractmethod
    def rate(self, state: State, action: Action, friction: ArrayLike = False) -> State:
        """Return f(s, a). Only the cartpole reads `friction`."""

    @abc.abstractmethod
    def reward(self, obs: Obs, action: Action) -> Float[Array, "*batch"]:
        """Return the reward of an observation, true or predicted."""

    @property
    def action_box(self) -> tuple[float, float]:
        """The range of each action in training data."""
        return -self.limit, self.limit

    def feasible_obs(self, obs: Obs) -> Obs:
        """Move a predicted observation into the set that the system can reach."""
        return obs

    def feasible_action(self, action: Action) -> Action:
        """Move a planned action into the set that a model has been trained on."""
        return action

    def observe(self, state: State) -> Obs:
        """Return a state's observation, without noise."""
        columns: list[Array] = []
        for at, x in enumerate(_columns(state)):
            columns += [jnp.cos(x), jnp.sin(x)] if at in self.angles else [x]
        return jnp.stack(columns, -1)

    def state_of(self, obs: Obs) -> State:
        """Invert `observe`."""
        rest, columns = iter(_columns(obs)), []
        for at, x in enumerate(rest):
            columns.append(jnp.arctan2(next(rest), x) if at in self.angles else x)
        return jnp.stack(columns, -1)

    def euler(
        self, state: State, action: Action, delta: ArrayLike, friction: ArrayLike = False
    ) -> State:
        """Take one explicit Euler step of length `delta`, however long that is."""
        return state + _beside(delta, state) * self.rate(state, action, friction)

    def integrate(
        self,
        state: State,
        action: Action,
        delta: ArrayLike,
        friction: ArrayLike = False,
        longest: float | None = None,
    ) -> State:
        """Cover `delta` in the fewest equal Euler steps that are no longer than `TICK`.

        `longest` bounds `delta`. An accelerator then loops for that long, and tests for no end.
        """
        counts = jnp.maximum(jnp.ceil(jnp.asarray(delta) / TICK - 1e-4), 1)

        def substep(k: Array, state: State) -> State:
            after = self.euler(state, action, delta / counts, friction)
            return jnp.where(_beside(k < counts, state), after, state)

        if longest is None or is_for_cpu():
            return jax.lax.fori_loop(0, counts.max().astype(jnp.int32), substep, state)
        most = _UNROLL * (int(longest / TICK) // _UNROLL + 1)
        return jax.lax.fori_loop(0, most, substep, state, unroll=_UNROLL)

    def oracle(
        self, obs: Obs, action: Action, delta: ArrayLike, friction: ArrayLike = False
    ) -> Obs:
        """Predict the next observation with one Euler step of the true dynamics."""
        action = jnp.clip(action, -self.limit, self.limit)
        return self.observe(self.euler(self.state_of(obs), action, delta, friction))


class Pendulum(ControlTask):
    """Swing a pendulum up. The state is (θ, ω), and θ = 0 is up."""

    name = "pendulum"
    obs_names = ("cos_theta", "sin_theta", "omega")
    action_names = ("torque",)
    angles = (0,)
    limit = 2.0
    state_box = ((-math.pi, -5.0), (math.pi, 5.0))
    obs_mean = (0.0,) * 3
    obs_std = (0.70634571, 0.70784512, 2.89072771)

    def reset(self, key: PRNGKeyArray) -> Float[Array, " d"]:
        return _near(key, (math.pi, 0.0), 0.1)

    def rate(self, state: State, action: Action, friction: ArrayLike = False) -> State:
        theta, omega = _columns(state)
        return jnp.stack([omega, 15 * jnp.sin(theta) + 3 * action[..., 0]], -1)

    def reward(self, obs: Obs, action: Action) -> Float[Array, "*batch"]:
        cos, sin, omega = _columns(obs)
        return -((1 - cos) ** 2) - sin**2 - 0.01 * omega**2 - 0.01 * action[..., 0] ** 2


class Cartpole(ControlTask):
    """Swing a pole up on a cart. The state is (x, v, θ, ω), and θ = 0 is up."""

    name = "cartpole"
    obs_names = ("x", "v", "cos_theta", "sin_theta", "omega")
    action_names = ("force",)
    angles = (2,)
    limit = 3.0
    state_box = ((-5.0, -20.0, -math.pi, -30.0), (5.0, 20.0, math.pi, 30.0))
    obs_mean = (0.0,) * 5
    obs_std = (2.88646771, 11.54556671, 0.70729307, 0.70692035, 17.3199048)

    def reset(self, key: PRNGKeyArray) -> Float[Array, " d"]:
        return _near(key, (0.0, 0.0, math.pi, 0.0), 0.05)

    def rate(self, state: State, action: Action, friction: ArrayLike = False) -> State:
        _, v, theta, omega = _columns(state)
        cos, sin = jnp.cos(theta), jnp.sin(theta)
        force = 3 * jnp.clip(action[..., 0], -3, 3) - jnp.where(friction, 5e-4 * jnp.sign(v), 0)
        push = (force + 0.1 * omega**2 * sin) / 1.1
        drag = jnp.where(friction, 2e-5 * omega, 0)
        spin = (9.8 * sin - push * cos - drag) / (4 / 3 - cos**2 / 11)
        return jnp.stack([v, push - spin * cos / 11, omega, spin], -1)

    def reward(self, obs: Obs, action: Action) -> Float[Array, "*batch"]:
        x, v, cos, sin, omega = _columns(obs)
        effort = v**2 + omega**2 + action[..., 0] ** 2
        return -((x + sin) ** 2) - (cos - 1) ** 2 - 0.01 * effort


class Acrobot(ControlTask):
    """Swing up two links, both driven. The state is (θ₁, θ₂, ω₁, ω₂), and zero hangs down."""

    name = "acrobot"
    obs_names = ("cos_theta1", "sin_theta1", "cos_theta2", "sin_theta2", "omega1", "omega2")
    action_names = ("torque1", "torque2")
    angles = (0, 1)
    limit = 5.0
    state_box = ((-math.pi, -math.pi, -5.0, -5.0), (math.pi, math.pi, 5.0, 5.0))
    obs_mean = (0.0,) * 6
    obs_std = (0.70711024, 0.70710328, 0.7072186, 0.7069949, 2.88642115, 2.88627309)

    def reset(self, key: PRNGKeyArray) -> Float[Array, " d"]:
        return _near(key, (0.0,) * 4, 0.1)

    def rate(self, state: State, action: Action, friction: ArrayLike = False) -> State:
        theta1, theta2, omega1, omega2 = _columns(state)
        cos2, sin2 = jnp.cos(theta2), jnp.sin(theta2)
        d1, d2 = 3.5 + cos2, 1.25 + 0.5 * cos2
        p2 = 4.9 * jnp.sin(theta1 + theta2)
        p1 = p2 + 14.7 * jnp.sin(theta1) - (0.5 * omega2**2 + omega1 * omega2) * sin2
        spin2 = (action[..., 0] + p1 * d2 / d1 - 0.5 * omega1**2 * sin2 - p2) / (1.25 - d2**2 / d1)
        spin1 = -(action[..., 1] + d2 * spin2 + p1) / d1
        return jnp.stack([omega1, omega2, spin1, spin2], -1)

    def reward(self, obs: Obs, action: Action) -> Float[Array, "*batch"]:
        theta1, theta2, omega1, omega2 = _columns(self.state_of(obs))
        drop = 2 + jnp.cos(theta1) + jnp.cos(theta1 + theta2)
        side = jnp.sin(theta1) + jnp.sin(theta1 + theta2)
        return -(drop**2) - side**2 - 0.1 * (omega1**2 + omega2**2) - 1e-4 * (action**2).sum(-1)


class Cancer(ControlTask):
    """Dose a tumour. The state is its volume and the drug's level; a unit of time is 5 days."""

    name = "cancer"
    obs_names = ("volume", "drug")
    action_names = ("chemotherapy", "radiotherapy")
    angles = ()
    limit = 2.0
    dt = 0.4
    observing_cost = 250.0
    state_box = ((0.0, 0.0), (1160.0, 10.0))
    obs_mean = (582.4288, 5.0340)
    obs_std = (334.3091, 2.8872)

    @property
    def action_box(self) -> tuple[float, float]:
        return 0.0, self.limit

    def feasible_obs(self, obs: Obs) -> Obs:
        return obs.at[..., 0].set(jnp.maximum(obs[..., 0], 0))

    def feasible_action(self, action: Action) -> Action:
        return jnp.maximum(action, 0)

    def reset(self, key: PRNGKeyArray) -> Float[Array, " d"]:
        share = jax.random.uniform(key, minval=0.98, maxval=0.99)
        return jnp.stack([share * 13**3 * math.pi / 6, jnp.zeros_like(share)])

    def rate(self, state: State, action: Action, friction: ArrayLike = False) -> State:
        volume, drug = _columns(self.feasible_obs(state))
        chemo, radio = _columns(jnp.clip(action, 0, 2))
        growth = 0.01453 * (math.log(4500 * math.pi) - jnp.log(jnp.where(volume > 0, volume, 1)))
        kill = 0.028 * drug + 0.0398 * radio + 0.00398 * radio**2
        return jnp.stack([5 * volume * (growth - kill), 5 * (2.5 * chemo - drug / 2)], -1)

    def euler(
        self, state: State, action: Action, delta: ArrayLike, friction: ArrayLike = False
    ) -> State:
        return super().euler(self.feasible_obs(state), action, delta)

    def reward(self, obs: Obs, action: Action) -> Float[Array, "*batch"]:
        volume, drug = _columns(self.feasible_obs(obs))
        return -((6 * volume / math.pi) ** (2 / 3)) - 0.1 * drug**2 - 2.5e-4 * (action**2).sum(-1)


TASKS: dict[str, ControlTask] = {
    f"oderl-{task.name}": task for task in (Pendulum(), Cartpole(), Acrobot(), Cancer())
}
"""The tasks, by the name that `env` takes."""


def _columns(x: Array) -> list[Array]:
    return [x[..., at] for at in range(x.shape[-1])]


def _beside(x: ArrayLike, state: State) -> Array:
    """Give one value for each state an axis that broadcasts over the state's entries."""
    return jnp.broadcast_to(x, state.shape[:-1])[..., None]


def _near(key: PRNGKeyArray, centre: tuple[float, ...], radius: float) -> Float[Array, " d"]:
    return jnp.array(centre) + radius * jax.random.uniform(key, (len(centre),), minval=-1)
