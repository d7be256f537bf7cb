"""The ensemble, evolution and cloning give the same numbers in the forms meant for a GPU."""

import types

import jax
import numpy as np
import pytest

from jaxrl_suite import trees
from jaxrl_suite.api import plan_episodes
from jaxrl_suite.ensemble.trainer import Ensemble
from jaxrl_suite.envs.config import EnvConfig
from jaxrl_suite.envs.robots.quadrotor import Quadrotor
from jaxrl_suite.envs.task import Task
from jaxrl_suite.imitation.trainer import Imitation
from jaxrl_suite.run import memory
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.traced import Traced, TracedTrainer
from jaxrl_suite.trainer import tracing_for
from jaxrl_suite.trainer.policy import Actor
from tests.support import cloning


def in_both_forms(function):
    """Check that the results agree, and return the GPU's, by leaf."""
    found = []
    for platform in ("cpu", "gpu"):
        with tracing_for(platform):
            found.append(trees.to_arrays(function(platform)))
    assert list(found[0]) == list(found[1])
    for name, wanted in found[0].items():
        np.testing.assert_allclose(found[1][name], wanted, rtol=1e-4, atol=1e-5, err_msg=name)
    return found[1]


def operations(function, *args):
    with tracing_for("gpu"):
        return str(jax.make_jaxpr(function)(*args))


@pytest.mark.slow
def test_the_ensemble_has_no_loop_of_unknown_length():
    sizes = {"total_steps": 4, "validation_interval": 4, "widths": [8], "validation_size": 32}
    config = Ensemble.Config.parse(sizes | {"env": "oderl-pendulum", "reuse_samples": True})
    trainer, hyper = Ensemble(config), config.hypers()

    def step(key):
        return trainer.step(hyper, trainer.data, trainer.init(hyper, trainer.data, key), 0)[1]

    in_both_forms(lambda _: jax.jit(step)(jax.random.key(0)))
    assert "while[" not in operations(step, jax.random.key(0))


@pytest.mark.parametrize(("limit", "has_loop"), [(None, False), (9, False), (600, True)])
def test_an_episode_ends_where_it_would_on_a_cpu(limit, has_loop):
    task = Task(EnvConfig(env="CartPole-v1", total_steps=1))

    def play(key):
        return task.play(lambda obs, _: (1 * (obs[2] > 0), True), key, task.params({}), limit)

    keys = jax.random.split(jax.random.key(0), 8)
    played = in_both_forms(lambda _: jax.jit(jax.vmap(play))(keys))
    assert played["cut"].all() if limit == 9 else np.ptp(played["length"]) > 0
    assert ("while[" in operations(play, keys[0])) == has_loop


@pytest.mark.slow
def test_a_flight_has_no_sort_and_no_loop_of_unknown_length():
    robot = Quadrotor(image_size=10, num_obs=9, y_max=5, x_min=-2, x_max=2, comp_len=4)
    blind = Actor(lambda carry, depth, _: (carry, depth[:5, :5].ravel() / 100, True))
    fly, worlds = jax.vmap(lambda world: robot.rollout(blind, world)), robot.worlds(np.arange(8))
    costs = in_both_forms(lambda _: jax.jit(fly)(worlds))["0"]
    assert np.ptp(costs) > 0
    assert not any(name in operations(fly, worlds) for name in ("while[", "sort["))


@pytest.mark.slow
def test_a_gpu_evaluates_a_clone_in_a_program_of_its_own():
    recorded = {"num_actions": 2, "env": {"env": "CartPole-v1"}}
    demos = [cloning.write("a.npz", "CartPole-v1", act=lambda _, x: 1 * (x[:, 2] > 0), **recorded)]
    sizes = {"total_steps": 30, "eval_every_n_batches": 20, "eval_n_traj": 2, "test_n_traj": 3}
    values = {"demos": demos, "validation_share": 0.3, "baselines": {"CartPole-v1": [0, 1]}}
    config = Imitation.Config.parse({"aug_mode": None, "net_width_mul": 1} | sizes | values)

    def rounds(platform):
        traced, placement = (
            TracedTrainer(Imitation, config, config.hypers()),
            Placement(jax.devices()[:1], 1),
        )
        placement.is_gpu = platform == "gpu"
        program = Program(traced, config.hypers(), placement, 2)
        assert "while[" in str(traced.step.jaxpr)
        assert "while[" not in str(traced.bare_step.jaxpr)
        program.compile_start(None)
        program.compile_chunk()
        members, _ = program.start({k: x[None] for k, x in config.hypers().items()}, [0], None)
        found = []
        for first, count in ((0, 2), (2, 1)):
            members, metrics = program.advance(members, first, count)
            found.append(jax.device_get({k: x for k, x in metrics.items() if k != "Loss"}))
        return found

    found = in_both_forms(rounds)
    [test] = [name[2:] for name in found if name.startswith("0/Test/")]
    assert np.isfinite([found["0/Score/value"], found["0/ValidationLoss/value"]]).all()
    assert np.isnan(found[f"0/{test}"])
    assert found[f"1/{test}"] > 0


def test_plan_plays_as_many_episodes_at_once_as_fit(monkeypatch):
    monkeypatch.setattr(memory, "installed", lambda devices: memory.Bytes(1e9, 8e9))

    def at_once(particles):
        advance = Traced(lambda _, x: jax.lax.sin(x), {}, jax.ShapeDtypeStruct((particles,), "f"))
        return plan_episodes._at_once(advance, [types.SimpleNamespace(platform="gpu")])

    assert [at_once(count) for count in (10**6, 10**8, 2 * 10**9)] == [1000, 10, 1]
