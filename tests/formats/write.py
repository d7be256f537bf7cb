"""Write the next set of examples with the present code: python -m tests.formats.write"""

import contextlib
import json
import shutil
import socket
import sys
import tempfile
from pathlib import Path
from unittest import mock

from jaxrl_suite.cli import app
from tests.formats.values import READERS, SETS, values_of

_SHORT = "env=Pendulum-v1 env_params.max_steps_in_episode=4"
_PPO = (
    f"train ppo/pendulum {_SHORT} --seeds 2 widths=2 num_envs=2 rollout_steps=4 minibatch_size=8 "
    "epochs=1 total_steps=32 log_interval=16 learning_rate=0.05"
)
COMMANDS = (
    f"{_PPO} --stop-after 24 --out ppo",
    "train ensemble/pendulum widths=2 ensemble_size=2 total_steps=8 validation_interval=2 "
    "validation_size=8 log_interval=4 --stop-after 6 --out ensemble",
    f"train evolution/cartpole {_SHORT} return_range=-70,0 widths=2 num_trials=2 total_steps=4 "
    "num_policy_eval=2 log_interval=2 plot_parameters=false --stop-after 3 --out evolution",
    "record ppo --episodes 2 --out demos.npz",
    "train imitation/recorded demos=demos.npz optimizer=sgd batch_size=4 total_steps=20 "
    "eval_every_n_batches=10 eval_n_traj=1 test_n_traj=1 --stop-after 10 --out imitation",
    "certify evolution --environments 8 --policies 2 --out certificate",
    "export ppo --to safetensors --out policy.safetensors",
    f"{_PPO} normalize_observations=false dataset_checkpoints=2 --dataset dataset --out ../source",
    "dataset curate dataset --test-runs 1 --out manifest.json",
    "dataset import dataset --out imported",
)


def write(folder):
    """Run the commands in `folder`, and leave no trace of this machine in what they wrote."""
    with (
        contextlib.chdir(folder),
        mock.patch.object(socket, "gethostname", return_value="example"),
    ):
        for line in COMMANDS:
            with mock.patch.object(sys, "argv", ["jaxrl", *line.split()]):
                if app(line.split(), standalone_mode=False):
                    sys.exit(f"Failed: jaxrl {line}")
    for file in [path for path in folder.rglob("*") if path.is_file()]:
        if file.name == ".lock" or file.suffix == ".sqlite":
            file.unlink()
        elif file.suffix in (".json", ".yaml", ".txt"):
            file.write_text(file.read_text().replace(str(folder), "/examples"))
        elif bytes(folder) in file.read_bytes():
            sys.exit(f"{file} holds its own path.")
    lines = (f' "{name}": {json.dumps(values_of(folder / name))}' for name in READERS)
    (folder / "values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (made := Path(scratch, "examples").resolve()).mkdir()
        write(made)
        print("Wrote", shutil.copytree(made, Path(__file__).with_name(f"v{len(SETS) + 1}")))
