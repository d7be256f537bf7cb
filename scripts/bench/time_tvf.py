"""`make bench-tvf`: the cost of TVF's targets beside that of the gradient steps that use them.

docs/performance.md gives the method.
"""

import argparse
import statistics
import time

import jax
import jax.numpy as jnp
from processes import own_arguments, own_peak_mb, processor
from results import exit_if_over, limit, save

from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.ppo import PPO, Batch, PPOConfig
from jaxrl_suite.ppo.trimming import init_clock
from jaxrl_suite.ppo.tvf import TVF

STEPS = ENVS = 256
HEADS, TIME_LIMIT, ACTIONS, SCREEN = 128, 27_000, 18, (84, 84, 5)
RECIPE = {
    "env": "CartPole-v1",  # The config needs one. Nothing here steps it.
    "network": "nature",
    "architecture": "dual",
    "epochs": 2,
    "value_opt.epochs": 1,
    "minibatch_size": 256,
    "rollout_steps": STEPS,
    "bootstrap_time_limits": False,
    "tvf.enabled": True,
    "tvf.value_heads": HEADS,
}
VARIANTS = {
    "Targets, with the defaults": {},
    "Targets, with 32 draws and est_term": {"tvf.return_samples": 32, "tvf.trimming": "est_term"},
}


def seconds_of(function, *args, rounds: int) -> float:
    """Return the median time of a compiled function."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        jax.block_until_ready(function(*args))
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_targets(values: dict, rounds: int) -> tuple[float, float]:
    """Return the seconds and the megabytes of one rollout's targets, inputs included."""
    config = PPOConfig.parse(RECIPE | {"num_envs": ENVS} | values)
    tvf, keys = TVF(config.tvf, TIME_LIMIT, None), jax.random.split(jax.random.key(0), 4)
    args = (
        config.hypers(),
        config.tvf.trimming and init_clock(ENVS, config.tvf.trimming),
        jax.random.normal(keys[0], (STEPS, ENVS)),
        jax.random.bernoulli(keys[1], 0.002, (STEPS, ENVS)),
        jax.random.normal(keys[2], (STEPS + 1, ENVS, HEADS)),
        jnp.zeros((STEPS, ENVS, HEADS)),
        keys[3],
    )
    compiled = jax.jit(tvf.estimate).lower(*args).compile()
    memory = compiled.memory_analysis()
    size = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    return seconds_of(compiled, *args, rounds=rounds), size / 1e6


def time_gradients(envs: int) -> float:
    """Return the seconds of the policy and value phases on a rollout of `envs` environments."""
    spaces = {"shape": SCREEN, "dtype": "uint8", "actions": ACTIONS, "time_limit": TIME_LIMIT}
    config = PPOConfig.parse(RECIPE | {"num_envs": envs, "env": "spaces", "env_kwargs": spaces})
    ppo, hyper, count, key = PPO(config), config.hypers(), STEPS * envs, jax.random.key(0)
    learner, agent = ppo.learner, ppo.agent
    state = jax.jit(lambda key: learner.init(hyper, agent.init(hyper, key)))(key)
    noise = jax.random.normal(key, (count, HEADS))
    samples = Batch(
        jax.random.bits(key, (count, *SCREEN), jnp.uint8),
        jnp.zeros(count, jnp.int32),
        agent.distribution(state.weights.params, jnp.zeros((count, ACTIONS))),
        *noise.T[:3],
        tvf_targets=noise,
    )

    def phases(state, samples):
        for phase in learner.phases:
            rates = phase.learning_rates(hyper, jnp.ones(()))
            state, _ = learner.train(phase, hyper, rates, key, state, samples)
        return state.weights.params

    return seconds_of(jax.jit(phases).lower(state, samples).compile(), state, samples, rounds=1)


def main() -> None:
    """Measure, print a table, and fail if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--envs", type=int, default=16, help="of the gradient steps' rollout")
    args = own_arguments(parser)

    found = {name: time_targets(values, args.rounds) for name, values in VARIANTS.items()}
    peak = own_peak_mb()
    steps = time_gradients(args.envs)
    rows = [[name, f"{seconds:.2f}", f"{size:.0f}"] for name, (seconds, size) in found.items()]
    rows.append([f"Gradient steps on {args.envs} of the {ENVS} environments", f"{steps:.1f}", ""])
    print(f"{processor()}, JAX {jax.__version__} on {jax.default_backend()}")
    print_table([["", "Seconds", "MB"], *rows], left=1)
    print(f"The whole process peaked at {peak:.0f} MB before the gradient steps.")
    limits = []
    for name, (seconds, size) in found.items():
        # The targets should take less time than the gradient steps on the whole rollout.
        limits.append(limit(f"TVF: {name}", seconds, steps * ENVS / args.envs, "{:.2f} s"))
        limits.append(limit(f"TVF: {name}", size, 1000, "{:,.0f} MB"))
    out = save("tvf", envs=args.envs, gradient_seconds=steps, peak_mb=peak, limits=limits)
    print(f"Saved in {out}")
    exit_if_over(limits)


if __name__ == "__main__":
    main()
