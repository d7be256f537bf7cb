"""Every trainer compiles for an H100, and asks no more of it than is pinned.

`make pin-gpu-programs` pins the counts again, for both versions of JAX.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from filelock import FileLock

from jaxrl_suite import InputError, RunError
from jaxrl_suite.api.dry_run import dry_run
from jaxrl_suite.api.job import resolve_job
from jaxrl_suite.api.preparing import checked_sweep, prepare
from jaxrl_suite.run import cards, launches
from jaxrl_suite.run.target import account_of
from jaxrl_suite.trainer import tracing_for
from tests.support.helpers import TOY, call
from tests.support.toy import Walk

pytestmark = [pytest.mark.gpu_programs, pytest.mark.optimized]

H100 = cards.CARDS["h100"]
PINNED = Path(__file__).with_name("pinned.json")
COUNTS = ("launches", "host_reads", "sorts", "periodic_launches", "start_launches")
PROGRAMS = {
    "imitation": ("imitation/minatar-gpu", {"teachers.games": ["Asterix", "Breakout"]}, 64),
    "ppo": ("ppo/benchmark", {}, 2048),
    "ppo-convolution": ("ppo/minatar-breakout-gpu", {}, 64),
    "ppo-recurrent": ("ppo/cartpole-memory", {}, 64),
    "ppo-simulator": ("ppo/cartpole-gpu", {"env": "gymnasium:CartPole-v1", "num_envs": 128}, 64),
    "ensemble": ("ensemble/pendulum-gpu", {}, 64),
    "ensemble-online": ("ensemble/pets-pendulum", {}, 64),
    "evolution": ("evolution/quadrotor-gpu", {}, 64),
}


def job_of(config, **values):
    return resolve_job(config, values, out=None, restore="auto", stop_after=None, trust_code=False)


def check_pinned(name, found, lock):
    if os.environ.get("JAXRL_PIN"):
        with FileLock(lock):
            pinned = json.loads(PINNED.read_text())
            pinned.setdefault(jax.__version__, {})[name] = found
            PINNED.write_text(json.dumps(pinned, indent=2, sort_keys=True) + "\n")
    pinned = json.loads(PINNED.read_text())
    if jax.__version__ in pinned:
        most = pinned[jax.__version__][name]
    else:  # A release that is still to be pinned fuses a little differently.
        most = {key: 1.1 * max(each[name][key] for each in pinned.values()) for key in found}
    grown = {key: f"{most[key]} to {count}" for key, count in found.items() if count > most[key]}
    assert not grown, "If it is worth that, run `make pin-gpu-programs`."


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_trainer_s_counts_and_memory(name, tmp_path_factory):
    preset, values, members = PROGRAMS[name]
    job = job_of(preset, **values)
    with tracing_for("gpu"):
        sweep, _ = checked_sweep(job)
        with sweep.trainer.making_inputs(sweep, job.folder, None, None) as (sweep, _):
            prepared = prepare(job, sweep, None, H100)
        [group] = prepared.plan.groups

        def program(size):
            return prepared.plan.program(group, prepared.devices, size, emits=False)

        def start_launches(size):
            if size == members:
                return account.start_launches
            start = program(size).trace_start(None).lower().compile()
            return launches.count(start.as_text()).launches

        account = account_of(program(members), None)
        assert start_launches(1024) <= 2 * start_launches(64)
    estimate = prepared.estimates[group].of(members).device
    print(f"{name}: {account}, and the estimate is {estimate / account.device_bytes:.2f} of that")
    counts = {key: getattr(account, key) for key in COUNTS}
    check_pinned(name, counts, tmp_path_factory.getbasetemp().parent / "pinned.lock")
    assert 1 <= estimate / account.device_bytes < 4, "too much costs only a smaller part"


class CostlyStart(Walk):
    def init(self, hyper, data, key):
        wide, state = jax.random.normal(key, (1024, 1024)), super().init(hyper, data, key)
        return state._replace(position=(wide @ wide @ wide).max(0)[: self.config.size])


def test_parts_are_sized_for_a_start_that_takes_more_than_a_step():
    plan = dry_run(job_of(CostlyStart, total_steps=20, seeds=1000, max_memory=2), H100)
    target = plan["target"]
    assert len(plan["parts"]) > 1
    assert 0.5e9 < target["start_bytes"] == target["device_bytes"] <= plan["device_memory_bytes"]
    assert plan["device_memory_bytes"] <= 2e9


def test_the_text_says_when_a_part_does_not_fit(capfd):
    code, out, error = call(
        capfd, "train", TOY, "size=1e8", "seeds=30", "part_size=30", "--dry-run", "--target", "a100"
    )
    assert code == 0, error
    assert "compiles for an NVIDIA A100-SXM4-40GB, but DOES NOT FIT" in out
    assert "counts, not times" in out


class Unlowerable(Walk):
    def step(self, hyper, data, state, i):
        state, metrics = super().step(hyper, data, state, i)
        factor = jax.lax.linalg.schur(jnp.eye(2) * i)[0][0, 0]  # Only a CPU has this.
        return state, metrics | {"factor": factor}


def test_a_failed_compilation_is_explained():
    with pytest.raises(RunError, match=r"Unlowerable does not compile for an NVIDIA H100.*schur"):
        dry_run(job_of(Unlowerable, total_steps=20), H100)


class Talking(Walk):
    def step(self, hyper, data, state, i):
        jax.debug.print("{}", i)
        return super().step(hyper, data, state, i)


def test_a_callback_is_not_blamed_on_the_card():
    with pytest.raises(InputError, match="cannot compile a callback"):
        dry_run(job_of(Talking, total_steps=20), H100)


@pytest.mark.parametrize("flags", [["--dry-run", "--target", "h100"], ["--quiet", "total_steps=1"]])
def test_the_plugin_prints_nothing_on_a_machine_without_a_driver(flags):
    variables = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    command = [sys.executable, "-m", "jaxrl_suite", "train", TOY, *flags, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout).get("target", {}).get("fits", False) == ("--target" in flags)


def test_deterministic_reaches_the_compiler_without_a_flag():
    class Scattering(Walk):
        def step(self, hyper, data, state, i):
            state, metrics = super().step(hyper, data, state, i)
            places = jnp.arange(4096) * i % 7
            return state, metrics | {"sums": jnp.zeros(7).at[places].add(jnp.sin(places))}

    def sorts(deterministic):
        job = job_of(Scattering, total_steps=20, deterministic=deterministic)
        return dry_run(job, H100)["target"]["sorts"]

    assert (sorts(False), sorts(True)) == (0, 1), "XLA sorts, to add up in a fixed order"
