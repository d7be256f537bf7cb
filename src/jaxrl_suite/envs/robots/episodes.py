"""Episodes of a robot, each in the world that its seed builds."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from jaxrl_suite import trees
from jaxrl_suite.envs import spaces
from jaxrl_suite.envs.demonstrating import Explorer, blocks_of, compiled
from jaxrl_suite.envs.robots.base import Decisions, Override, Robot, obey
from jaxrl_suite.trainer import Demonstration, Demonstrations, Episodes, Policy, episode_keys
from jaxrl_suite.trainer.policy import Actor

_RECORDED_AT_ONCE = 16


@dataclasses.dataclass(frozen=True)
class RobotEpisodes(Episodes):
    """The score is the robot's cost. A policy returns the robot's outputs, and gets no key."""

    robot: Robot

    def rollout(
        self, policy: Policy, world: Any, override: Override = obey
    ) -> tuple[Float[Array, ""], Any]:
        """Return an episode's cost, and its trace for drawing."""
        return self.robot.rollout(Actor.of(policy), world, override)

    def play(self, policy: Policy, start: Any) -> dict[str, Array]:
        return {"score": self.rollout(policy, start)[0]}

    def record(
        self, policy: Policy, seeds: UInt32[np.ndarray, " episodes"], epsilon: float
    ) -> Demonstrations:
        """A robot has a cost and no rewards, so its last reward is minus that cost."""
        robot = self.robot
        explorer = Explorer.of(robot.name, *robot.action_space(), epsilon)

        def play(key: PRNGKeyArray, world: Any) -> tuple[Array, Decisions]:
            cost, trace = self.rollout(
                policy, world, lambda action, at: explorer(action, jax.random.fold_in(key, at))
            )
            decisions = robot.decisions(world, trace)
            encoded = jax.vmap(lambda obs: spaces.encode(obs, None))(decisions.observations)
            return cost, decisions._replace(observations=encoded)

        def play_block(block: Array, worlds: Any) -> Any:
            return trees.vmap_unless_alone(play, episode_keys(block), worlds)

        def episodes() -> Iterator[Demonstration]:
            size, blocks = blocks_of(seeds, min(robot.cpu_block, _RECORDED_AT_ONCE))
            call = compiled(play_block, seeds[:size], robot.worlds(seeds[:size]))
            for block, count in blocks:
                costs, steps = jax.device_get(call(block, robot.worlds(block)))
                for cost, seen, actions, made, ended in zip(costs[:count], *steps, strict=False):
                    rewards = np.append(np.zeros(made - 1, np.float32), -cost)
                    yield Demonstration(seen[: made + 1].copy(), actions[:made], rewards, ended)

        return explorer.describe(robot.name, episodes())

    def film(self, policy: Policy, seed: int) -> Iterator[np.ndarray]:
        from jaxrl_suite.envs.robots.drawing import animate, draw_rollouts

        world = jax.tree.map(lambda x: x[0], self.robot.worlds(np.array([seed], np.uint32)))
        cost, trace = jax.jit(lambda policy: self.rollout(policy, world))(policy)
        return animate(draw_rollouts(self.robot, world, [trace], [cost], [f"seed {seed}"], ""))
