"""One timed Rejax run of the standard workload. Runs in Rejax's own environment.

Usage: peer_rejax.py WORKLOAD_JSON vmap|pmap. Prints one JSON object.
"""

import json
import sys
import time

import jax


def main() -> None:
    workload, mode = json.loads(sys.argv[1]), sys.argv[2]
    cores, seeds = workload["shards"], workload["seeds"]
    if mode == "pmap":
        jax.config.update("jax_num_cpu_devices", cores)

    from rejax import PPO
    from rejax.evaluate import evaluate

    config = workload["config"]
    rollout = config["num_envs"] * config["rollout_steps"]
    steps = -(-config["total_steps"] // rollout) * rollout
    algo = PPO.create(
        env=config["env"],
        agent_kwargs={
            "activation": config["activation"],
            "hidden_layer_sizes": config["widths"],
        },
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        num_envs=config["num_envs"],
        num_steps=config["rollout_steps"],
        num_epochs=config["epochs"],
        num_minibatches=rollout // config["minibatch_size"],
        learning_rate=config["learning_rate"],
        max_grad_norm=config["max_grad_norm"],
        gamma=config["gamma"],
        gae_lambda=config["lambda_policy"],
        clip_eps=config["clip_epsilon"],
        ent_coef=config["entropy_bonus"],
        vf_coef=config["value_coef"],
    )
    # Rejax evaluates during training by default. That would only cost it time here.
    algo = algo.replace(eval_callback=lambda *_: ())

    first = workload["first_seed"]
    keys = jax.vmap(jax.random.PRNGKey)(jax.numpy.arange(first, first + seeds))
    train = jax.vmap(algo.train)
    if mode == "pmap":
        train, keys = jax.pmap(train), keys.reshape(cores, seeds // cores, -1)
    else:
        train = jax.jit(train)

    start = time.perf_counter()
    compiled = train.lower(keys).compile()
    ready = time.perf_counter()
    states, _ = jax.block_until_ready(compiled(keys))
    end = time.perf_counter()

    states = jax.device_get(states)
    if mode == "pmap":
        states = jax.tree.map(lambda x: x.reshape(seeds, *x.shape[2:]), states)

    def mean_return(state):
        _, returns = evaluate(
            algo.make_act(state),
            jax.random.PRNGKey(0),
            algo.env,
            algo.env_params,
            workload["episodes"],
            algo.env_params.max_steps_in_episode,
        )
        return returns.mean()

    result = {
        "steps_per_second": seeds * steps / (end - ready),
        "compile_seconds": ready - start,
        "returns": jax.jit(jax.vmap(mean_return))(states).tolist(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
