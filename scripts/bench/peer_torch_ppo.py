"""One timed run of the standard workload in plain torch, with CartPole on the device.

Usage: peer_torch_ppo.py WORKLOAD_JSON DEVICE. Prints one JSON object.

All seeds train at once: every weight has the seed as its first axis, and each seed's gradient is
clipped by itself. Nothing is copied to the host during an iteration. It is eager, with neither
`torch.compile` nor CUDA graphs. Every iteration costs the same, so it stops after `most_seconds`.
"""

import itertools
import json
import math
import sys
import time

import torch

TIME_LIMIT = 500


class Networks(torch.nn.Module):
    """An MLP for each seed, from [seeds, batch, inputs] to [seeds, batch, outputs]."""

    def __init__(self, seeds: int, sizes: list[int], head_gain: float) -> None:
        super().__init__()
        self.kernels, self.biases = torch.nn.ParameterList(), torch.nn.ParameterList()
        gains = [math.sqrt(2)] * (len(sizes) - 2) + [head_gain]
        for gain, (inputs, outputs) in zip(gains, itertools.pairwise(sizes), strict=True):
            kernel = torch.empty(seeds, inputs, outputs)
            for each in kernel:
                torch.nn.init.orthogonal_(each, gain)
            self.kernels.append(kernel)
            self.biases.append(torch.zeros(seeds, 1, outputs))
        self.is_bfloat16 = False

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        *hidden, (kernel, bias) = zip(self.kernels, self.biases, strict=True)
        with torch.autocast(x.device.type, torch.bfloat16, self.is_bfloat16):
            for own_kernel, own_bias in hidden:
                x = torch.baddbmm(own_bias, x, own_kernel).tanh()
        return torch.baddbmm(bias, x.float(), kernel)


def cartpole(state: torch.Tensor, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return CartPole-v1's next states [..., 4], and whether each has fallen."""
    _, speed, angle, spin = state.unbind(-1)
    cos, sin = angle.cos(), angle.sin()
    push = (20.0 * action - 10.0 + 0.05 * spin * spin * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (2 / 3 - cos * cos / 22)
    state = state + 0.02 * torch.stack([speed, push - turn * cos / 22, spin, turn], -1)
    return state, (state[..., 0].abs() > 2.4) | (state[..., 2].abs() > math.radians(12))


class PPO:
    """The agents, their environments, and the running variance of their discounted returns."""

    def __init__(self, config: dict, seeds: int, is_bfloat16: bool) -> None:
        self.config, self.shape = config, (seeds, config["num_envs"])
        self.actor = Networks(seeds, [4, *config["widths"], 2], 0.01)
        self.critic = Networks(seeds, [4, *config["widths"], 1], 1.0)
        self.actor.is_bfloat16 = self.critic.is_bfloat16 = is_bfloat16
        self.weights = [*self.actor.parameters(), *self.critic.parameters()]
        self.optimizer = torch.optim.Adam(
            self.weights, config["learning_rate"], eps=config["adam_epsilon"], fused=True
        )
        self.state = 0.1 * torch.rand(*self.shape, 4) - 0.05
        self.length, self.last_length, self.discounted = torch.zeros(3, *self.shape)
        self.count, self.sums = 0, torch.zeros(2, seeds, 1, dtype=torch.float64)

    @torch.no_grad()
    def collect(self) -> list[torch.Tensor]:
        """Return observations, actions, log-probabilities, advantages and targets, by seed."""
        config, steps, rows = self.config, self.config["rollout_steps"], []
        gumbels = -torch.empty(steps, *self.shape, 2).exponential_().log()
        resets = 0.1 * torch.rand(steps, *self.shape, 4) - 0.05
        for gumbel, reset in zip(gumbels, resets, strict=True):
            logits = self.actor(self.state)
            action = (logits + gumbel).argmax(-1)
            after, fell = cartpole(self.state, action)
            self.length = self.length + 1
            self.discounted = config["gamma"] * self.discounted + 1
            done = fell | (self.length >= TIME_LIMIT)
            rows.append((self.state, after, action, logits, fell, done, self.discounted))
            self.state = torch.where(done[..., None], reset, after)
            self.last_length = torch.where(done, self.length, self.last_length)
            self.length, self.discounted = self.length * ~done, self.discounted * ~done
        obs, after, action, logits, fell, done, discounted = (
            torch.cat(column, 1) for column in zip(*rows, strict=True)
        )
        value, next_value = (self.critic(x)[..., 0] for x in (obs, after))
        errors = self.reward(discounted) + config["gamma"] * next_value * ~fell - value
        kept = config["gamma"] * config["lambda_policy"] * ~done
        found = [torch.zeros(self.shape)]
        for error, share in zip(
            errors.chunk(steps, 1)[::-1], kept.chunk(steps, 1)[::-1], strict=True
        ):
            found.append(torch.addcmul(error, share, found[-1]))
        advantage = torch.cat(found[:0:-1], 1)
        std, mean = torch.std_mean(advantage, 1, keepdim=True)
        log_prob = logits.log_softmax(-1).gather(-1, action[..., None])[..., 0]
        return [obs, action, log_prob, (advantage - mean) / (std + 1e-8), advantage + value]

    def reward(self, discounted: torch.Tensor) -> torch.Tensor:
        """Return a step's reward of 1, over the deviation of the discounted return so far."""
        self.count += discounted.shape[1]
        self.sums += torch.stack([discounted, discounted**2]).sum(2, keepdim=True)
        mean, square = self.sums / self.count
        return (square - mean**2 + 1e-8).rsqrt().float()

    def learn(self, batch: list[torch.Tensor]) -> None:
        """Run the epochs, each in an order of its own for each seed."""
        seeds = torch.arange(self.shape[0])[:, None]
        for _ in range(self.config["epochs"]):
            order = torch.rand(batch[1].shape).argsort(1)
            shuffled = (x[seeds, order].split(self.config["minibatch_size"], 1) for x in batch)
            for minibatch in zip(*shuffled, strict=True):
                self.update(*minibatch)

    def update(self, obs, action, old_log_prob, advantage, target) -> None:
        """Take one step of Adam on the sum of the seeds' losses."""
        config, log_probs = self.config, self.actor(obs).log_softmax(-1)
        ratio = (log_probs.gather(-1, action[..., None])[..., 0] - old_log_prob).exp()
        clipped = ratio.clamp(1 - config["clip_epsilon"], 1 + config["clip_epsilon"])
        loss = (
            config["value_coef"] * (self.critic(obs)[..., 0] - target) ** 2
            + config["entropy_bonus"] * (log_probs.exp() * log_probs).sum(-1)
            - torch.minimum(ratio * advantage, clipped * advantage)
        )
        self.optimizer.zero_grad()
        loss.mean(1).sum().backward()
        norms = torch.cat([x.grad.flatten(1) for x in self.weights], 1).norm(dim=1)
        scale = (config["max_grad_norm"] / (norms + 1e-6)).clamp(max=1)[:, None, None]
        for x in self.weights:
            x.grad *= scale
        self.optimizer.step()

    def iterate(self) -> float:
        """Collect and learn. Return the mean of every environment's last return."""
        self.learn(self.collect())
        return self.last_length.mean().item()


def main() -> None:
    workload = json.loads(sys.argv[1])
    config, seeds, precision = workload["config"], workload["seeds"], workload["precision"]
    torch.set_default_device(sys.argv[2])
    torch.manual_seed(workload["first_seed"])
    torch.use_deterministic_algorithms(workload["deterministic"])
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.set_float32_matmul_precision("high" if precision == "low" else "highest")
    ppo = PPO(config, seeds, precision == "bfloat16")
    rollout = config["num_envs"] * config["rollout_steps"]

    ppo.iterate()  # The first loads the kernels, and is not timed.
    start, iterations, seconds = time.perf_counter(), 1, 0.0
    while (
        iterations < max(config["total_steps"] // rollout, 2)
        and seconds <= workload["most_seconds"]
    ):
        mean_return = ppo.iterate()
        iterations, seconds = iterations + 1, time.perf_counter() - start
    result = {
        "steps_per_second": seeds * rollout * (iterations - 1) / seconds,
        "compile_seconds": 0.0,
        "steps": iterations * rollout,
        "parameters": sum(x.numel() for x in ppo.weights) // seeds,
        "score": mean_return,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
