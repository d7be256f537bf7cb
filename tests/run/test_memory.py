"""The memory estimate, the parts that it sizes, and --dry-run."""

import json
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite import cores, train
from jaxrl_suite.api.configs import read_config
from jaxrl_suite.run import memory
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.presets import find_config
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.trust import build_sweep
from tests.support.helpers import TOY, call, outcome

AMPLE = memory.Bytes(1e12)


def plan_of(capfd, *args):
    code, out, error = call(capfd, "train", *args, "--dry-run", "--json")
    assert code == 0, error
    return json.loads(out)


def test_the_peak_counts_what_is_alive_at_once():
    def peak(function, platform="cpu"):
        return memory.peak_bytes(jax.make_jaxpr(function)(np.ones(100, np.float32)).jaxpr, platform)

    def wide(x):
        return jnp.outer(x, x).sum(0)

    assert peak(lambda x: jnp.sin(jnp.cos(jnp.sin(x)))) == 2 * 400
    assert peak(wide) == 40_000 + 400
    assert 40_000 < peak(lambda x: jax.lax.fori_loop(0, 50, lambda _, x: wide(x), x)) < 42_000
    for platform, is_wide in (("cpu", True), ("cuda", False)):
        found = peak(lambda x: jax.lax.platform_dependent(x, cpu=wide, default=jnp.sin), platform)
        assert (found > 40_000) == is_wide


@pytest.mark.parametrize(
    ("preset", "values"),
    [
        ("ppo/benchmark", {"seeds": 32}),
        pytest.param("ppo/minatar-breakout", {"seeds": 2}, marks=pytest.mark.presets),
        pytest.param("ensemble/pendulum", {"seeds": 4}, marks=pytest.mark.presets),
        pytest.param("evolution/biped", {"seeds": 4}, marks=pytest.mark.presets),
        pytest.param("evolution/quadrotor", {"seeds": 1}, marks=pytest.mark.presets),
    ],
)
def test_the_estimate_is_near_xla_s_own_account(preset, values):
    sweep = build_sweep(read_config(find_config(preset), Request.of(values))[0])
    traced, devices = Plan(sweep).groups[0].traced, jax.devices()[:1]
    placement = traced.placement(devices, sweep.size)
    program = Program(traced, sweep.points[0].hyper, placement, sweep.settings.chunk_length)
    stats = program.trace_chunk().lower().compile().memory_analysis()
    real = stats.temp_size_in_bytes + stats.argument_size_in_bytes + stats.output_size_in_bytes
    real -= stats.alias_size_in_bytes
    expected = memory.Estimate(traced, sweep.settings, devices, AMPLE).on_device(placement)
    print(f"{preset}: {expected / real:.2f} of XLA's {real / 1e6:.1f} MB")
    assert 0.9 < expected / real < 4, "too much costs only a smaller part"


@pytest.mark.slow
def test_parts_are_sized_to_fit_and_keep_their_size_when_restored(capfd):
    values = {"seeds": 7, "size": 10**5, "total_steps": 20, "log_interval": 10, "cpu_cores": 1}
    given = [f"{key}={value}" for key, value in values.items()]
    whole = plan_of(capfd, TOY, *given)
    assert len(whole["parts"]) == 1
    most = (whole["memory_bytes"] + 10**9) / 2e9  # Half of what the members take.
    cut = plan_of(capfd, TOY, *given, f"max_memory={most}")
    assert [len(part["members"]) for part in cut["parts"]] == [2, 2, 2, 1]
    assert (
        cut["memory_bytes"]
        <= most * 1e9
        < plan_of(capfd, TOY, *given, "part_size=3")["memory_bytes"]
    )
    assert not Path("runs").exists()

    train(TOY, out="run", stop_after=10, max_memory=most, **values)
    assert plan_of(capfd, "run", "--trust-code")["parts"] == cut["parts"]
    assert outcome(train(TOY, out="run", **values).path) == outcome(
        train(TOY, part_size=2, **values).path
    )


def test_a_large_sweep_is_planned_within_four_gigabytes(capfd):
    plan = plan_of(capfd, "ppo/benchmark", "--seeds", 4096)
    assert len(plan["members"]) == 4096
    assert [index for part in plan["parts"] for index in part["members"]] == list(range(4096))
    assert 1 < len(plan["parts"]) < 8
    assert plan["memory_bytes"] < 4e9


def test_a_dry_run_prints_each_group_and_warns_of_what_may_not_fit(capfd):
    swept = ["--sweep", "size=2,3", "--sweep", "drift=1,2,3", "--seeds", 2, "part_size=4"]
    code, out, error = call(capfd, "train", TOY, *swept, "max_memory=0.5", "--dry-run")
    assert code == 0
    assert out.splitlines()[0].startswith("12 members in 2 groups and 4 parts, on 3 cpu devices")
    assert out.splitlines()[4].split() == ["1", "3", "6", "3", "200", "2", "3", "1.0", "GB"]
    assert "A part of 3 may take 1.0 GB, where the limit is 0.5 GB" in error
    assert call(capfd, "train", TOY, "drift=far", "--dry-run")[0] == 2
    assert "max_memory=1 is too little" in call(capfd, "train", TOY, "max_memory=1", "--dry-run")[2]


def test_a_dry_run_trains_no_teacher(capfd):
    plan = plan_of(capfd, "imitation/quick", "--out", "run")
    assert any("Teachers would train first" in warning for warning in plan["warnings"])
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"memory.max": "max"}, math.inf),
        ({"memory.max": "4000000"}, 4e6),
        ({"memory/memory.limit_in_bytes": "3000000"}, 3e6),
        (
            {"cgroup": "0::/job/step", "job/memory.max": "2000000", "job/step/memory.max": "max"},
            2e6,
        ),
    ],
)
def test_memory_follows_the_container_and_the_batch_job(files, limit):
    machine = cores.usable_memory(Path(), Path())
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert cores.usable_memory(Path(), Path()) == min(machine, limit)
