"""One member on several devices learns what it learns on one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

from jaxrl_suite import InputError, splitting, train
from jaxrl_suite.ensemble.trainer import Ensemble
from jaxrl_suite.evolution.trainer import Evolution
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.run.traced import Traced, TracedTrainer, shapes_of
from jaxrl_suite.trees import named_numbers
from tests.support.helpers import BOWL, SMALL_PPO, SUPPORT, TOY

SHARED = f"{SUPPORT}/toy.py:SharedWalk"
RUNNER_KEYS = ("trainer", "log_interval")
CASES = {
    "ppo": (PPO, SMALL_PPO | {"env": "CartPole-v1", "normalize_observations": True, "num_envs": 8}),
    "tvf": (
        PPO,
        SMALL_PPO
        | {
            "env": "Pendulum-v1",
            "micro_batch_size": 16,
            "warmup_steps": 3,
            "architecture": "single",
        }
        | {"tvf.enabled": True, "tvf.value_heads": 4, "tvf.horizon_dropout": 0.5},
    ),
    "ensemble": (
        Ensemble,
        {"env": "oderl-pendulum", "widths": [8], "ensemble_size": 2, "bootstrap": True}
        | {"batch_size": 32, "validation_interval": 5, "validation_size": 16, "total_steps": 5},
    ),
    "evolution": (Evolution, BOWL),
}


def step_on(devices, trainer, values):
    config = trainer.Config.parse({k: v for k, v in values.items() if k not in RUNNER_KEYS})
    hyper = config.hypers()
    return hyper, TracedTrainer(trainer, config, hyper, split=devices)


def on(devices, function, *args):
    """Return every device's own result, so that they can be compared."""
    mesh = jax.make_mesh((devices,), (splitting.AXIS,), (jax.sharding.AxisType.Auto,))

    def each(*args):
        return jax.tree.map(lambda x: x[None], function(*args))

    specs = {"in_specs": jax.P(), "out_specs": jax.P(splitting.AXIS)}
    return jax.jit(jax.shard_map(each, mesh=mesh, check_vma=False, **specs))(*args)


@pytest.mark.parametrize("devices", [2, 3, 4])
@pytest.mark.parametrize("size", [1, 7, 12])
def test_shares_of_any_size_add_up(size, devices):
    def function(_, x):
        return splitting.rows(jnp.square, x), splitting.mean(lambda x: x.mean(1), x.T, axis=1)

    x = np.random.default_rng(0).random((size, 2), np.float32)
    squares, means = on(devices, Traced(function, {}, shapes_of(x), split=devices), {}, x)
    np.testing.assert_array_equal(squares, [x * x] * devices)
    np.testing.assert_allclose(means, [x.mean(0)] * devices, rtol=1e-6)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_a_step_on_three_devices_is_the_step_on_one(name):
    # Nothing here divides by three, so both the shares and what is left over are tried.
    (hyper, one), (_, three) = (step_on(devices, *CASES[name]) for devices in (1, 3))
    given = hyper, one.data, jax.jit(one.init)(hyper, one.data, jax.random.key(1)), np.int32(0)

    def numbers(traced):
        return lambda *given: named_numbers(traced.step(*given))

    wanted, found = jax.jit(numbers(one))(*given), on(3, numbers(three), *given)
    for key, (first, *others) in jax.device_get(found).items():
        np.testing.assert_allclose(first, wanted[key], rtol=1e-3, atol=2e-5, err_msg=key)
        np.testing.assert_array_equal(others, [first] * 2, err_msg=key)


@pytest.mark.parametrize("name", ["ppo", "ensemble", "evolution"])
def test_each_device_does_a_part_of_the_work(name):
    trainer, values = CASES[name]
    larger = {
        "ppo": {"num_envs": 64, "minibatch_size": 512, "widths": [64, 64]},
        "ensemble": {"batch_size": 512, "widths": [64, 64]},
        "evolution": {"num_trials": 64, "num_params": 1000, "block_size": 4096},
    }[name]
    one, four = (step_on(devices, trainer, values | larger)[1].step.jaxpr for devices in (1, 4))
    assert produced(four) < 0.5 * produced(one)


def produced(jaxpr):
    """Count the numbers that a program's operations give, with a scan's for each of its turns."""
    return sum(
        eqn.params.get("length", 1) * sum(map(produced, jaxprs_in_params(eqn.params)))
        or sum(var.aval.size for var in eqn.outvars)
        for eqn in jaxpr.eqns
    )


@pytest.mark.slow
@pytest.mark.parametrize("values", [{"seeds": 4}, {"seeds": 2, "devices_per_member": 4}])
def test_a_run_saved_on_four_devices_restores_on_one_and_on_three(values):
    values = values | {"trainer": SHARED}
    unbroken = train(TOY, **values | {"devices_per_member": 1})
    for stop, cores in ((60, 4), (120, 1), (200, 3)):
        run = train(TOY, out="run", stop_after=stop, cpu_cores=cores, **values)
    log = (run.path / "log.txt").read_text()
    assert "on 4 cpu devices" in log
    assert ("3 to a member" in log) == ("devices_per_member" in values)
    for member in run.members:
        found, wanted = (each.weights(member.index, "last") for each in (run, unbroken))
        np.testing.assert_allclose(found["position"], wanted["position"], rtol=1e-5)


def test_a_trainer_that_cannot_share_its_step_says_so():
    with pytest.raises(InputError, match="Walk cannot share a member"):
        train(TOY, devices_per_member=2)
