"""What every robot promises a trainer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.envs.robots import ROBOTS, Biped, Minitaur, Quadrotor
from jaxrl_suite.envs.robots.hoisting import hoisted
from jaxrl_suite.envs.robots.quadrotor import block_means
from jaxrl_suite.errors import InputError
from tests.envs.robots.flat import actor, flat_policy, pick, shapes_of
from tests.support.helpers import reference_cases

every_robot = pytest.mark.parametrize("robot", [kind() for kind in ROBOTS.values()], ids=ROBOTS)


@pytest.mark.reference
@every_robot
def test_networks_match_the_originals(robot):
    for case in reference_cases("evolution.json", "policies"):
        expected, (a, b, c) = case[robot.name], (case[key] for key in "abc")
        k = np.arange(expected["num_params"])
        weights = np.float32(expected["scale"] * np.sin(a * k + k**2 % 97))
        i, j = np.indices((50, 50))
        depth = np.float32(3 + 2 * np.sin(b * i + c * j + 0.01 * i * j))
        vector = np.float32(np.cos(c * np.arange(22) + b))
        obs = {
            "quadrotor": depth,
            "minitaur": {"depth": depth, "state": vector},
            "biped": vector[:20],
        }[robot.name]
        assert [list(x.shape) for x in jax.tree.leaves(shapes_of(robot))] == expected["shapes"]
        output = jax.jit(lambda w, obs: flat_policy(robot, w).step(None, obs, None)[1])(
            weights, obs
        )
        tolerance = 1e-4 * np.abs(expected["output"]).max()
        np.testing.assert_allclose(output, expected["output"], rtol=0, atol=tolerance)
        if robot.name == "quadrotor":
            means = jax.jit(block_means)(depth)
            np.testing.assert_allclose(means, expected["filter"], rtol=1e-5)


@pytest.mark.parametrize("robot", [Quadrotor(image_size=13), Minitaur(image_size=13)], ids=repr)
def test_other_image_sizes_convolve_a_batch_as_torch_does(robot):
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.2, x.shape)), shapes_of(robot))
    p = params["params"]
    depth, state = rng.random((3, 13, 13), np.float32), rng.random((3, 22), np.float32)

    def conv(name, x, stride):
        windows = np.lib.stride_tricks.sliding_window_view(x, p[name].shape[2:], axis=(2, 3))
        y = np.einsum("bcyxij,ocij->boyx", windows[:, :, ::stride, ::stride], p[name])
        return y + p[f"{name}_bias"][:, None, None]

    def dense(name, x):
        return x.reshape(3, -1) @ p[name].T + p[f"{name}_bias"]

    def elu(x):
        return np.where(x > 0, x, np.expm1(x))

    if robot.name == "quadrotor":
        obs, x = depth, elu(conv("conv1", elu(conv("conv0", depth[:, None], 2)), 1))
        expected = 1000 * np.tanh(dense("dense1", elu(dense("dense0", x))))
    else:
        obs, x = {"depth": depth, "state": state}, np.tanh(conv("conv0", depth[:, None], 5))
        expected = 1 / (1 + np.exp(-dense("dense0", np.hstack([x.reshape(3, -1), state]))))
    output = jax.jit(robot.network().apply)(params, obs)
    np.testing.assert_allclose(output, expected, atol=1e-5 * np.abs(expected).max())


@every_robot
def test_a_world_depends_on_its_seed_alone(robot):
    seeds = np.array([2**32 - 1, *range(70)])
    together, backwards = robot.worlds(seeds), robot.worlds(seeds[::-1])
    for field, reverse, alone in zip(together, backwards, robot.worlds(seeds[-1:]), strict=True):
        assert field.dtype in (np.float32, np.int32)
        np.testing.assert_array_equal(field, reverse[::-1])
        np.testing.assert_array_equal(field[-1:], alone)
    assert len(np.unique(together[-1 if robot.name == "biped" else 0], axis=0)) == len(seeds)
    assert all(len(field) == 0 for field in robot.worlds(seeds[:0]))


@every_robot
def test_rollouts_lower_for_accelerators(robot):
    size = sum(leaf.size for leaf in jax.tree.leaves(shapes_of(robot)))
    costs = jax.vmap(lambda flat, world: robot.rollout(flat_policy(robot, flat), world)[0])
    export = jax.export.export(jax.jit(costs), platforms=["cuda", "tpu"])
    text = export(np.zeros((2, size), np.float32), robot.worlds(np.arange(2))).mlir_module()
    assert "custom_call" not in text
    assert "f64" not in text


@every_robot
def test_a_policy_of_the_wrong_size_is_refused(robot):
    with pytest.raises(InputError, match=rf"shape \({robot.outputs},\), not \(3,\)"):
        robot.rollout(
            actor(lambda obs: np.zeros(3, np.float32)), pick(robot.worlds(np.arange(1)), 0)
        )


def test_work_on_the_weights_leaves_the_policy():
    weights = np.arange(19 * 20, dtype=np.float32)

    def policy(obs):
        return jnp.sqrt(weights).reshape(19, 20) @ obs

    step, carry = hoisted(actor(policy), Biped()), None
    obs = np.ones(20, np.float32)
    assert "sqrt" in str(jax.make_jaxpr(policy)(obs))
    assert "sqrt" not in str(jax.make_jaxpr(step)(carry, obs))
    np.testing.assert_array_equal(step(carry, obs)[1], policy(obs))


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        (Quadrotor, {"image_size": 9}, "image_size"),
        (Quadrotor, {"num_obs": 2}, "num_obs"),
        (Quadrotor, {"r_lim": "0.3,0.1"}, "smaller first"),
        (Quadrotor, {"x_min": 1}, "x_min"),
        (Quadrotor, {"y_min": 20}, "below y_max"),
        (Minitaur, {"image_size": 4}, "image_size"),
        (Minitaur, {"goal": 0}, "goal"),
        (Minitaur, {"alpha": 1.5}, "alpha"),
        (Biped, {"actions": 5}, "two or more"),
        (Biped, {"actions": "0,200"}, "180"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(kind, values, message):
    with pytest.raises(InputError, match=message):
        kind.parse(values)


@every_robot
def test_stand_ins_say_so(robot):
    assert ("stand-in" in robot.label) == robot.is_stand_in
