"""The workloads of `make bench-ppo`, as changes to the preset `ppo/benchmark`."""

import dataclasses
import itertools

PRESET = "ppo/benchmark"


@dataclasses.dataclass(frozen=True)
class Workload:
    """What every contender trains.

    Attributes:
        steps: For each seed. They are rounded up to a whole number of iterations for each point.
        points: How many times, evenly spaced, the policies are kept. The last is at the end.
        target: The mean return to reach, or None where the run is too short to learn the task.
        inputs, actions: The sizes of a flattened observation and of the policy's head.
    """

    title: str
    seeds: int
    steps: int
    points: int
    target: float | None
    rounds: int = 1
    changes: dict = dataclasses.field(default_factory=dict)
    inputs: int = 4
    actions: int = 2

    def config(self, preset: dict) -> dict:
        """Return the preset's values with this workload's, and a log row at each point."""
        config = preset | self.changes
        rollout = config["num_envs"] * config["rollout_steps"]
        iterations = -(-self.steps // rollout)
        points = min(self.points, iterations)
        every = -(-iterations // points) * rollout
        return config | {"total_steps": points * every, "log_interval": every}

    def layers(self, config: dict) -> list[list[tuple[int, int]]]:
        """List the inputs and outputs of each dense layer, for the actor and for the critic."""
        sizes = [self.inputs, *config["widths"]]
        return [list(itertools.pairwise([*sizes, head])) for head in (self.actions, 1)]

    def parameters(self, config: dict) -> int:
        """Count the weights and biases of both networks."""
        return sum((ins + 1) * outs for network in self.layers(config) for ins, outs in network)

    def flops_per_step(self, config: dict) -> int:
        """Count the operations in the matrix products that one environment step needs.

        That is a forward pass to collect it, and in each epoch a forward pass, the gradient of
        the weights, and the gradient of every layer's input but the observation.
        """
        networks = self.layers(config)
        forward = sum(2 * ins * outs for network in networks for ins, outs in network)
        first = sum(2 * ins * outs for (ins, outs), *_ in networks)
        return forward + config["epochs"] * (3 * forward - first)


WORKLOADS = {
    "standard": Workload("CartPole", seeds=16, steps=500_000, points=20, target=475, rounds=3),
    "one": Workload("CartPole", seeds=1, steps=1_000_000, points=40, target=475),
    "many": Workload("CartPole", seeds=256, steps=8192, points=1, target=None),
    "envs": Workload(
        "CartPole, 256 environments",
        seeds=1,
        steps=1_310_720,
        points=20,
        target=475,
        changes={"num_envs": 256, "rollout_steps": 32, "minibatch_size": 1024},
    ),
    # Rejax has neither a shared encoder nor a falling rate, so this is not ppo/minatar-breakout.
    "minatar": Workload(
        "MinAtar Breakout",
        seeds=2,
        steps=327_680,
        points=20,
        target=5,
        changes={
            "env": "Breakout-MinAtar",
            "num_envs": 64,
            "rollout_steps": 64,
            "epochs": 2,
            "minibatch_size": 512,
            "widths": [128, 128],
            "activation": "relu",
            "learning_rate": 2e-3,
        },
        inputs=10 * 10 * 4,
        actions=3,
    ),
}
