"""Each trainer in six iterations, with a checkpoint after every two and a row after every three."""

import contextlib

from tests.support import cloning

UNITS = {"ppo": 8, "ensemble": 2, "evolution": 1, "imitation": 10}
_PENDULUM = {"env": "Pendulum-v1", "env_params": {"max_steps_in_episode": 5}, "widths": [2]}
_OWN = {
    "ppo": _PENDULUM
    | {"num_envs": 2, "rollout_steps": 4, "minibatch_size": 8, "epochs": 1}
    | {"learning_rate": 0.05, "anneal_learning_rate": True, "normalize_observations": True},
    "ensemble": {"env": "oderl-pendulum", "widths": [2], "ensemble_size": 2}
    | {"validation_interval": 2, "validation_size": 8, "schedule": "cosine"},
    "evolution": _PENDULUM
    | {"return_range": [-90, 0], "num_trials": 2, "num_policy_eval": 2, "plot_parameters": False},
    "imitation": {"net_width_mul": 1, "aug_mode": None, "batch_size": 4, "eval_n_traj": 0}
    | {"optimizer": "adam", "anneal_learning_rate": True, "eval_every_n_batches": 30},
}
WIDE = {
    "ppo": {"widths": [64, 64]},
    "ensemble": {"widths": [64, 64]},
    "evolution": {"widths": [32, 32]},
    "imitation": {"net_width_mul": 2},
}
"""Changes that give each trainer layers of a usual size."""


def config(name, folder):
    """Return the config. Any data that it needs is written to `folder`."""
    units, data = UNITS[name], {}
    if name == "imitation":
        with contextlib.chdir(folder):
            data["demos"] = cloning.write("démos.npz", "a")
    counts = {"total_steps": 6 * units, "log_interval": 3 * units, "checkpoint_every": 2 * units}
    return {"trainer": name, "seeds": 2, "cpu_cores": 1, **counts, **_OWN[name], **data}
