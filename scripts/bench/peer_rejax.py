"""One timed Rejax run of a PPO workload. Runs in Rejax's own environment.

Usage: peer_rejax.py WORKLOAD_JSON jit|pinned|vmap|pmap. Prints one JSON object.
"""

import json
import os
import sys
import time

import jax
from processes import own_peak_mb


def create(config: dict):
    """Return Rejax's PPO, set to hand back the actor's parameters in place of evaluating."""
    from rejax import PPO

    algo = PPO.create(
        env=config["env"],
        agent_kwargs={
            "activation": config["activation"],
            "hidden_layer_sizes": config["widths"],
        },
        total_timesteps=config["total_steps"],
        eval_freq=config["log_interval"],
        skip_initial_evaluation=True,
        num_envs=config["num_envs"],
        num_steps=config["rollout_steps"],
        num_epochs=config["epochs"],
        num_minibatches=config["num_envs"] * config["rollout_steps"] // config["minibatch_size"],
        learning_rate=config["learning_rate"],
        max_grad_norm=config["max_grad_norm"],
        normalize_rewards=config["normalize_rewards"],
        gamma=config["gamma"],
        gae_lambda=config["lambda_policy"],
        clip_eps=config["clip_epsilon"],
        ent_coef=config["entropy_bonus"],
        vf_coef=config["value_coef"],
    )
    return algo.replace(eval_callback=lambda _, state, __: state.actor_ts.params)


def spread(train, keys, form: str, shards: int):
    """Return `train` over all seeds in one form, and its argument. A lone seed gets no `vmap`."""
    if form in ("jit", "pinned"):
        return jax.jit(train), keys[0]
    if form == "vmap":
        return jax.jit(jax.vmap(train)), keys
    if len(keys) == shards:
        return jax.pmap(train), keys
    return jax.pmap(jax.vmap(train)), keys.reshape(shards, len(keys) // shards, -1)


def mean_returns(algo, actors, episodes: int):
    """Play sampled episodes with each of the stacked actors."""
    from rejax.evaluate import evaluate

    def mean_return(actor):
        def act(obs, key):
            return algo.actor.apply(actor, obs[None], key, method="act")[0]

        key, most = jax.random.PRNGKey(0), algo.env_params.max_steps_in_episode
        return evaluate(act, key, algo.env, algo.env_params, episodes, most)[1].mean()

    return jax.lax.map(mean_return, actors)


def main() -> None:
    workload, form = json.loads(sys.argv[1]), sys.argv[2]
    first, seeds = workload["first_seed"], workload["seeds"]
    if form == "pmap":
        jax.config.update("jax_num_cpu_devices", workload["shards"])
    if form == "pinned":  # XLA then has no other thread to hand small kernels to.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    algo = create(workload["config"])
    keys = jax.vmap(jax.random.PRNGKey)(jax.numpy.arange(first, first + seeds))
    train, keys = spread(algo.train, keys, form, workload["shards"])

    start = time.perf_counter()
    compiled = train.lower(keys).compile()
    ready = time.perf_counter()
    states, actors = jax.block_until_ready(compiled(keys))
    end, peak = time.perf_counter(), own_peak_mb()

    steps = int(jax.device_get(states.global_step).min())
    weights = jax.tree.leaves((states.actor_ts.params, states.critic_ts.params))
    result = {
        "steps_per_second": seeds * steps / (end - ready),
        "compile_seconds": ready - start,
        "peak_mb": peak,
        "steps": steps,
        "parameters": sum(x.size for x in weights) // seeds,
    }
    if episodes := workload["episodes"]:  # With none, this is all that a user's script would do.
        # The keys have one axis more than the seeds do, and so have the actors: that of the points.
        actors = jax.device_get(actors)
        actors = jax.tree.map(lambda x: x.reshape(-1, *x.shape[keys.ndim :]), actors)
        result["curves"] = mean_returns(algo, actors, episodes).reshape(seeds, -1).tolist()
    print(json.dumps(result))


if __name__ == "__main__":
    main()
