"""Two torch baselines for evolution on the biped. Runs in the environment that has torch.

Usage: peer_torch_evolution.py single|vmap WORK_JSON. Prints one JSON object.

`single` loads each weight vector into a module in turn, steps the biped in Python floats, and stops
at a fall. `vmap` plays the whole population at once. Both skip the log-softmax, which cannot change
the argmax, and neither logs nor saves.
"""

import cmath
import json
import math
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.func import functional_call, vmap
from torch.linalg import vector_norm

# The 18 values of the gait. The heading is added to the first, and the force follows the last.
GAIT = [0.292, -0.467, -0.115, 0.191, -0.617, 0.359, 0.002, -1.541, 0.5]
GAIT += [-0.877, -2.006, 0.482, 0.098, -0.031, -0.059, -1.754, 1.349, 0.878]
TURNS = [0.92 * math.radians(degrees) for degrees in range(-45, 50, 5)]


def network():
    layers = [nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 19)]
    return nn.Sequential(*layers).requires_grad_(False)


def one_at_a_time(policy, leader, noise):
    """Return a function from weights [environment, policy, weight] to their costs.

    Points of the plane are complex numbers.
    """
    worlds = list(zip(torch.view_as_complex(leader).tolist(), noise.tolist(), strict=True))
    obs = torch.tensor([*GAIT, 0, 0])
    slots = obs.numpy()

    def episode(weights, world):
        nn.utils.vector_to_parameters(weights, policy.parameters())
        heading = worst = position = gap = force = 0.0
        for lead, slip in zip(*world, strict=True):
            slots[0], slots[18], slots[19] = GAIT[0] + heading, force.real, force.imag
            turn = TURNS[policy(obs).numpy().argmax()] + slip
            stride = cmath.rect(0.6, heading + turn / 2) + 0.05 * force
            heading, position, gap = heading + turn, position + stride, gap + lead - stride
            force, worst = 0.5 * gap + lead - stride, max(worst, abs(gap))
            if abs(force) > 4:
                break
        return min(1.0, worst / abs(position))

    return lambda population: torch.tensor(
        [
            [episode(w, world) for w in group]
            for group, world in zip(population, worlds, strict=True)
        ]
    )


class Episode(nn.Module):
    """A whole walk, so that `functional_call` swaps the weights in once, not at every stride."""

    def __init__(self, policy):
        super().__init__()
        self.policy, self.turns, self.gait = policy, torch.tensor(TURNS), torch.tensor(GAIT[1:])

    def forward(self, leader, noise):
        heading, is_up, gaps = torch.zeros(1), torch.ones(1), []
        position = gap = force = torch.zeros(2)
        for lead, slip in zip(leader.unbind(), noise.unbind(), strict=True):
            scores = self.policy(torch.cat([GAIT[0] + heading, self.gait, force]))
            turn = self.turns[scores.argmax(0, keepdim=True)] + slip
            middle = heading.add(turn, alpha=0.5)
            stride = (0.6 * torch.cat([middle.cos(), middle.sin()])).add(force, alpha=0.05)
            pull = lead - stride
            heading, position, gap = heading + turn, position + is_up * stride, gap + is_up * pull
            force = pull.add(gap, alpha=0.5)
            is_up = is_up * (vector_norm(force) <= 4)
            gaps.append(gap)
        return (vector_norm(torch.stack(gaps), dim=1).max() / vector_norm(position)).clamp(max=1)


def all_at_once(policy, leader, noise):
    """Return the same function, with one `vmap` over the whole population."""
    episode = Episode(policy)
    shapes = {name: value.shape for name, value in episode.named_parameters()}
    walk = vmap(lambda weights, *world: functional_call(episode, weights, world, tie_weights=False))

    def play(population):
        environments, policies, _ = population.shape
        parts = population.flatten(0, 1).split([shape.numel() for shape in shapes.values()], 1)
        weights = {
            name: part.unflatten(1, shape).contiguous()
            for (name, shape), part in zip(shapes.items(), parts, strict=True)
        }
        worlds = (field.repeat_interleave(policies, 0) for field in (leader, noise))
        return walk(weights, *worlds).view(environments, policies)

    return play


def evolution(play, size, work):
    """Return a function that runs one generation, from the start, and gives its mean cost."""
    environments, pairs = work["num_trials"], work["num_policy_eval"]
    mu, logvar = torch.zeros(size), torch.full((size,), 2 * math.log(work["sigma_init"]))
    groups = [{"params": [mu], "lr": work["lr_mu"]}, {"params": [logvar], "lr": work["lr_logvar"]}]
    optimizer = torch.optim.Adam(groups, fused=True)
    eps = torch.empty(environments, pairs, size)
    population = torch.empty(environments, 2 * pairs, size)

    def generation():
        sigma = (logvar / 2).exp()
        torch.addcmul(mu, eps.normal_(), sigma, out=population[:, :pairs])
        torch.addcmul(mu, eps, sigma, value=-1, out=population[:, pairs:])
        costs = play(population)
        plus, minus = ((costs - costs.mean(1, keepdim=True)) / costs.numel()).split(pairs, 1)
        mu.grad = (plus - minus).flatten() @ eps.flatten(0, 1) / sigma
        # The centred costs sum to 0, so ε² gives the same sum as ε² − 1.
        logvar.grad = (plus + minus).flatten() @ eps.flatten(0, 1).square_() / 2
        optimizer.step()
        return costs.mean().item()

    return generation


@torch.inference_mode()
def main():
    form, work = sys.argv[1], json.loads(sys.argv[2])
    torch.set_num_threads(work["threads"])
    torch.manual_seed(0)
    with np.load(work["worlds"]) as worlds:
        leader, noise = torch.tensor(worlds["leader"]), torch.tensor(worlds["noise"])
    policy = network()
    play = {"single": one_at_a_time, "vmap": all_at_once}[form](policy, leader, noise)
    size = sum(value.numel() for value in policy.parameters())
    warm_up = evolution(play, size, work)
    for _ in range(2):
        warm_up()
    generation = evolution(play, size, work)
    start = time.perf_counter()
    costs = [generation() for _ in range(work["generations"])]
    seconds = (time.perf_counter() - start) / len(costs)
    print(json.dumps({"seconds": seconds, "first_cost": costs[0], "last_cost": costs[-1]}))


if __name__ == "__main__":
    main()
