"""One of two processes that train several runs together: two_hosts.py PORT PROCESS_ID."""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import jax

import jaxrl_suite
from jaxrl_suite.run import distributed
from tests.support.helpers import SMALL_PPO, SUPPORT, TOY

SHARED = {"trainer": f"{SUPPORT}/toy.py:SharedWalk", "devices_per_member": 4}
RUNS = {
    # Four members fill the devices, so each process writes its own. Five do not.
    "even": (TOY, {"sweep": {"breaks_at": [7, 99]}, "seeds": 2, "checkpoint_every": 70}),
    "uneven": (TOY, {"seeds": 9, "part_size": 5}),
    "shared": (TOY, SHARED),
    "ppo": (
        "ppo/cartpole",
        SMALL_PPO | {"seeds": 2, "devices_per_member": 2, "normalize_observations": False},
    ),
}


def terminate_once_begun():
    while not Path("long/progress.csv").exists():
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGTERM)


def refusal(config, **values):
    try:
        jaxrl_suite.train(config, **values)
    except jaxrl_suite.InputError as error:
        return str(error)


def main(port, own):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_num_cpu_devices", 2)
    jaxrl_suite.setup(coordinator=f"127.0.0.1:{port}", processes=2, process_id=own)
    found = {}
    for name, (config, values) in RUNS.items():
        if name != "ppo":
            stopped = jaxrl_suite.train(config, out=name, stop_after=100, **values)
            if own == 0:  # Reading a run needs no other process.
                stopped.weights(0)
        run = jaxrl_suite.train(
            config, out=name, dataset="data" if name == "ppo" else None, **values
        )
        found[name] = [member.params_sha256 for member in run.members]
    found["unnamed"] = str(jaxrl_suite.train(TOY, total_steps=10).path)
    found["differ"] = refusal(TOY, out="differ", drift=own)
    found["one"] = refusal(TOY, drift=[1, "far"][own])
    found["unread"] = refusal([TOY, "missing.yaml"][own])
    Path(f"host{own}/copy").mkdir(parents=True)
    Path(f"host{own}/copy/.lock").touch()
    with contextlib.chdir(f"host{own}"), mock.patch.object(distributed, "HEARTBEAT_SECONDS", 0):
        found["apart"] = refusal(TOY, out="/proc/self/cwd/copy")
    signal.signal(signal.SIGTERM, lambda *_: None)  # `train` delivers it again when it has saved.
    if own == 1:
        threading.Thread(target=terminate_once_begun, daemon=True).start()
    found["signalled"] = jaxrl_suite.train(TOY, out="long", total_steps=10**9).members[0].status
    print(json.dumps(found))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
