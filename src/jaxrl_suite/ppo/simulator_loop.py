"""PPO in host simulators: the host steps them, and the devices act."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxrl_suite.envs.demonstrating import Explorer, Steps, blocks_of, join_steps
from jaxrl_suite.envs.simulator_task import SimulatorTask
from jaxrl_suite.nets.action_scale import ActionScale, to_env
from jaxrl_suite.ppo.agent import Agent, Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.rollout import Rollout
from jaxrl_suite.ppo.simulator_rollout import Batch, Collector, Experience
from jaxrl_suite.ppo.warmup import WARMUP_STREAM, Warmup, draw_cuts
from jaxrl_suite.trainer import (
    Collect,
    Demonstration,
    Demonstrations,
    HostLoop,
    Hyper,
    Spread,
    episode_keys,
    matmul_precision,
)

_SEED_STRIDE = 997
_EVALUATION_STREAM = 2**31  # Past every iteration.
_EVALUATED_AT_ONCE = 32


def simulator_seeds(seeds: Sequence[int], envs: int, first: int) -> UInt32[np.ndarray, " copies"]:
    """Seed copy i with seed + 997i, and after a restore with what depends on the iteration too."""
    if first:
        return _hashed(seeds, first, envs)
    return (np.array(seeds)[:, None] + _SEED_STRIDE * np.arange(envs)).ravel().astype(np.uint32)


def evaluation_seeds(seeds: Iterable[int]) -> UInt32[np.ndarray, " episodes"]:
    """Seed the simulators of an evaluation's episodes, so that they are not those of training."""
    return _hashed(seeds, _EVALUATION_STREAM, 1)


def _hashed(seeds: Iterable[int], stream: int, each: int) -> UInt32[np.ndarray, " copies"]:
    return np.concatenate([np.random.SeedSequence([s, stream]).generate_state(each) for s in seeds])


class PPOSimulatorLoop(HostLoop):
    """Collects for a PPO trainer, and plays its evaluations."""

    def __init__(self, config: PPOConfig, task: SimulatorTask, agent: Agent) -> None:
        self._config, self._task, self._agent = config, task, agent
        self._cap = task.cap(None, config.max_eval_steps)
        self._keeps_final = config.bootstrap_time_limits or bool(config.log_final_obs)

    def experience(self, state: Any) -> Experience:
        config, actions = self._config, self._task.actions
        steps = (config.rollout_steps, config.num_envs)

        def each(leading: tuple[int, ...], like: Any) -> Any:
            return jax.tree.map(lambda x: jnp.zeros(leading + x.shape, x.dtype), like)

        obs, head = each(steps, self._task.raw_obs), jnp.zeros((*steps, actions.size))
        flags, warm = jnp.zeros(steps, bool), (config.warmup_steps, config.num_envs)
        rollout = Rollout(
            obs,
            jnp.zeros(steps, jnp.int32) if actions.discrete else head,
            head,
            jnp.zeros(steps),
            flags,
            flags,
            obs if self._keeps_final else None,  # type: ignore[arg-type]
            each(steps[1:], self._task.raw_obs),
        )
        warmup = Warmup(jnp.zeros(warm), jnp.zeros(warm, bool))
        return Experience(
            rollout, flags, state.learner.weights.obs_moments, jnp.bool(False), warmup
        )

    def fingerprint(self) -> str:
        config = self._config
        simulator = (config.env, config.env_kwargs, config.simulator)
        acting = (config.clip_actions, config.freeze_observation_normalization)
        return repr((simulator, acting))

    @contextlib.contextmanager
    def open(
        self, spread: Spread, hyper: Hyper, state: Any, seeds: Sequence[int], first: int
    ) -> Iterator[Collect]:
        config = self._config
        with self._task.open(len(seeds) * config.num_envs) as pool:
            batch = Batch(pool, len(seeds), self._task.entries)
            batch.reset(simulator_seeds(seeds, config.num_envs, first))
            like = jax.eval_shape(self.experience, jax.tree.map(lambda x: x[0], state))
            collector = Collector(batch, spread(self._act), like)
            collector.act(hyper, state, state.learner.weights.obs_moments, 0)  # To compile it.
            if config.warmup_steps:
                cuts = spread(lambda key: draw_cuts(config, jax.random.fold_in(key, WARMUP_STREAM)))
                collector.cuts = np.asarray(cuts(state.key))[: len(seeds)]
            yield collector.collect

    def play(
        self, spread: Spread, hyper: Any, weights: Any, seeds: UInt32[np.ndarray, " episodes"]
    ) -> Iterator[dict[str, Float[np.ndarray, "members block"]]]:
        members = len(next(iter(hyper.values())))
        turns = -(-len(seeds) // max(_EVALUATED_AT_ONCE // members, 1))
        blocks = np.resize(seeds, (turns, -(-len(seeds) // turns)))
        placed = spread(lambda *own: own)(hyper, weights)  # Once, and not at each step.
        act = functools.partial(spread(self._evaluate), *placed)
        with self._task.open(members * blocks.shape[1]) as pool:
            batch = Batch(pool, members, self._task.entries)
            for block in blocks:
                *_, played = self._episodes(batch, act, block)
                yield played

    def frames(self, hyper: Hyper, weights: Weights, seed: int) -> Iterator[np.ndarray]:
        """Play the episode of `seed`, and yield a picture before each step."""
        own = jax.tree.map(lambda x: jnp.asarray(x)[None], (hyper, weights))
        act = functools.partial(jax.jit(jax.vmap(self._evaluate)), *own)
        with self._task.open(1, renders=True) as pool:
            batch = Batch(pool, 1, self._task.entries)
            for now in self._episodes(batch, act, np.array([seed], np.uint32)):
                if now["cut"].item() and now["length"].item() < self._cap:
                    yield pool.render()

    def demonstrate(
        self, hyper: Hyper, weights: Weights, seeds: UInt32[np.ndarray, " episodes"], epsilon: float
    ) -> Demonstrations:
        """Play the episodes that `play` does, and keep their steps."""
        task, limit = self._task, self._cap
        explorer = Explorer.of(
            task.label, task.actions, task.bounds(None), epsilon, task.first_action
        )
        encode = jax.jit(jax.vmap(task.encode))

        @jax.jit
        def act(hyper: Hyper, weights: Weights, block: Array, time: Array, obs: Any) -> Array:
            keys = jax.vmap(lambda key: jax.random.fold_in(key, time))(episode_keys(block))
            actions = self._evaluate(hyper, weights, block, time, obs) + task.first_action
            return jax.vmap(explorer.__call__)(actions, keys)

        def only(tree: Any) -> Any:
            return jax.tree.map(lambda x: np.array(x[0]), tree)

        def steps(batch: Batch, block: UInt32[np.ndarray, " block"]) -> Iterator[Steps]:
            for time in range(limit):
                actions = np.asarray(act(hyper, weights, block, np.int32(time), only(batch.obs)))
                step = only(batch.step(actions[None] - task.first_action))
                is_over = step.terminated | step.truncated | (time + 1 == limit)
                after = np.array(encode(only(batch.obs)))
                if (ended := step.terminated | step.truncated).any():
                    after[ended] = np.asarray(encode(step.final_obs))[ended]
                found = Steps(after, actions, step.reward, step.terminated, is_over)
                yield jax.tree.map(lambda x: x[:, None], found)

        def episodes() -> Iterator[Demonstration]:
            size, blocks = blocks_of(seeds, _EVALUATED_AT_ONCE)
            with task.open(size) as pool:
                batch = Batch(pool, 1, task.entries)
                for block, count in blocks:
                    batch.reset(evaluation_seeds(block))
                    first = np.asarray(encode(only(batch.obs)))
                    yield from join_steps(first[:count], steps(batch, block))

        return explorer.describe(task.label, episodes(), task.entries)

    def _episodes(
        self, batch: Batch, act: Callable[..., Array], seeds: UInt32[np.ndarray, " block"]
    ) -> Iterator[dict[str, Float[np.ndarray, "members block"]]]:
        """Play an episode in each copy. Yield the metrics so far, first and after each step."""
        each = np.tile(seeds, (batch.members, 1))
        batch.reset(evaluation_seeds(each.ravel()))
        totals, lengths, is_playing = *np.zeros((2, *each.shape)), np.ones(each.shape)
        so_far = {"score": totals, "length": lengths, "cut": is_playing}
        yield so_far
        for time in range(self._cap):
            step = batch.step(act(each, batch.filled(time), batch.obs))
            totals += np.where(is_playing, step.reward, 0)
            lengths += is_playing
            is_playing *= ~(step.terminated | step.truncated)
            yield so_far
            if not is_playing.any():
                return

    def _act(
        self,
        hyper: Hyper,
        actor: Any,
        scale: ActionScale | None,
        moments: Any,
        key: PRNGKeyArray,
        time: Int[Array, ""],
        obs: Any,
    ) -> Any:
        """Act at one step of a rollout, as `collect` does in a JAX environment."""
        agent, obs = self._agent, jax.vmap(self._task.encode)(obs)
        noise = agent.noise(jax.random.fold_in(jax.random.split(key, 3)[0], time), obs.shape[:1])
        moments = agent.observe(moments, obs)
        weights = Weights({"policy_net": actor}, moments, None)  # type: ignore[arg-type]
        with matmul_precision(self._config.precision):
            actions, heads = agent.act(hyper, weights, obs, noise)
        return moments, self._sendable(scale, actions), actions, heads

    def _evaluate(
        self, hyper: Hyper, weights: Weights, seeds: UInt32[Array, " block"], time: Array, obs: Any
    ) -> Array:
        def noise_of(key: PRNGKeyArray) -> Array:
            return self._agent.noise(jax.random.fold_in(key, time), ()) * (not self._config.greedy)

        obs, noise = jax.vmap(self._task.encode)(obs), jax.vmap(noise_of)(episode_keys(seeds))
        with matmul_precision(self._config.precision):
            actions, _ = self._agent.act(hyper, weights, obs, noise)
        return self._sendable(weights.action_scale, actions)

    def _sendable(self, scale: ActionScale | None, actions: Array) -> Array:
        """A diverging member's NaN must not bring down the simulator that all members share."""
        actions = to_env(scale, jnp.where(jnp.isfinite(actions), actions, 0))
        clip = self._config.clip_actions
        return jax.vmap(lambda action: self._task.env_action(action, None, clip))(actions)
