"""Reading `env_params`, and the parameters that follow from them."""

import dataclasses
import enum
import math
from typing import Any, NamedTuple

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from jaxrl_suite import InputError
from jaxrl_suite.envs.parameters import by_name, with_values
from jaxrl_suite.envs.task import Task
from jaxrl_suite.ppo.trainer import PPO
from tests.envs.test_task import config_of, play
from tests.support import envs


def params_of(env, **values):
    """Return the parameters as training sees them, with the numbers traced."""
    config = config_of(env, **values)
    task = Task(config)
    return jax.jit(task.params)(config.hypers())


@pytest.mark.parametrize("values", [{"masspole": 2.0}, {"length": 1.5}, {"masscart": 0.3}])
def test_cartpole_moves_as_gymnasium_s_with_the_same_bodies(values):
    task, params = Task(config_of("CartPole-v1")), params_of("CartPole-v1", **values)
    start = task.reset(jax.random.key(0), params)
    theirs = gymnasium.make("CartPole-v1").unwrapped
    vars(theirs).update(values, state=np.array(start.obs))
    theirs.total_mass = theirs.masspole + theirs.masscart
    theirs.polemass_length = theirs.masspole * theirs.length
    after, _ = task.advance(jax.random.key(0), start, jnp.int32(1), params)
    np.testing.assert_allclose(after.obs, theirs.step(1)[0], rtol=1e-5)


def test_derived_parameters_follow_in_a_sweep_and_a_curriculum():
    ramp = {"curriculum.masscart.start": 3, "curriculum.masscart.until_step": 9}
    task = PPO(PPO.Config.parse({"env": "CartPole-v1", "env_params.length": 2, **ramp})).task
    masses = {
        "env_params.masspole": jnp.array([1.0, 2]),
        "env_params.masscart": jnp.array([3.0, 5]),
    }
    params = jax.vmap(task.params)(masses)
    assert (params.total_mass.tolist(), params.polemass_length.tolist()) == ([4, 7], [2, 4])


def test_a_derived_value_that_is_given_wins():
    params = params_of("CartPole-v1", masspole=2, total_mass=7)
    assert (params.total_mass, params.polemass_length) == (7, 1)
    env, default = gymnax.make("CartPole-v1")
    params = params_of(lambda: (env, default.replace(masspole=2.0, total_mass=7.0)), masscart=3)
    assert (params.total_mass, params.polemass_length) == (7, 1)


@pytest.mark.parametrize("name", [name for name in gymnax.registered_envs if "MNIST" not in name])
def test_default_parameters_stay_as_they_are(name):
    default = gymnax.make(name)[1]
    assert with_values(default, {}) is default


@pytest.mark.parametrize(
    ("env", "values", "name", "expected"),
    [
        ("UmbrellaChain-bsuite", {"chain_length": 150}, "max_steps_in_episode", 150),
        ("UmbrellaChain-bsuite", {"chain_length": 20}, "max_steps_in_episode", 100),
        ("MemoryChain-bsuite", {"memory_length": 1000}, "max_steps_in_episode", 1001),
        (
            "DiscountingChain-bsuite",
            {"reward_timestep": "1,2,3,4,200"},
            "max_steps_in_episode",
            200,
        ),
        ("BernoulliBandit-misc", {"max_steps_in_episode": 300}, "t_max", 300),
        ("gpt-cartpole", {"pole_mass": 3, "length": 0.94}, "inertia", 12 * 0.0836),
    ],
)
def test_what_follows_in_the_other_built_in_tasks(env, values, name, expected):
    assert getattr(params_of(env, **values), name) == pytest.approx(expected)


class Gait(enum.Enum):
    WALK, RUN = "walk", "run"


class Wind(NamedTuple):
    speed: float = 1.0
    gusts: bool = False


@struct.dataclass
class Body:
    mass: float = 1.0
    weight: float = 10 * mass


@struct.dataclass
class Rich(envs.Params):
    side: float = 2.0
    area: float = side * side
    volume: float = struct.field(default=area * side)
    stiffness: float = 4.0
    frequency: float = math.sqrt(stiffness)
    rows: int = 2
    cells: int = struct.field(pytree_node=False, default=rows**2)
    mass_range: tuple = (0.5, 2.0)
    corner: tuple[int, int] = (0, 1)
    names: tuple = struct.field(pytree_node=False, default=("a",))
    goal: Any = struct.field(default_factory=lambda: jnp.zeros(2))
    noisy: bool = False
    gait: Gait = struct.field(pytree_node=False, default=Gait.WALK)
    ceiling: float | None = None
    body: Body = struct.field(default_factory=Body)
    wind: Wind = struct.field(default_factory=Wind)
    prices: dict = struct.field(default_factory=lambda: {"fuel": 1.0, "time": 2.0})


class RichProbe(envs.Probe):
    @property
    def default_params(self):
        return Rich()

    def merit(self, action, cue):
        return 0.0

    def get_obs(self, state, params=None, key=None):
        return jnp.array([params.mass_range[1], params.goal[state.time % 2], sum(params.corner)])


@dataclasses.dataclass(frozen=True)
class Late(envs.Params):
    mass: float = 1.0
    weight: float | None = None
    half: float = 0.0
    double: float = dataclasses.field(init=False)

    def __post_init__(self):
        if self.weight is None:
            object.__setattr__(self, "weight", 10 * self.mass)
        object.__setattr__(self, "half", self.weight / 2)
        object.__setattr__(self, "double", self.weight * 2)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"side": 3}, {"area": 9, "volume": 27}),
        ({"side": 3, "area": 5}, {"area": 5, "volume": 15}),
        ({"stiffness": 9}, {"frequency": 3}),
        ({"rows": 3}, {"cells": 9}),
        ({"body": {"mass": 2}}, {"body.weight": 20}),
    ],
)
def test_a_default_that_is_computed_from_other_fields_follows_them(values, expected):
    found = by_name(params_of(RichProbe, **values))
    assert {name: found[name] for name in expected} == expected


def test_a_number_is_static_if_what_follows_from_it_has_to_be():
    hypers = config_of(RichProbe, side=3, stiffness=9, rows=3, body={"mass": 2}).hypers()
    traced = {key for key in hypers if key.startswith("env_params.")}
    assert traced == {"env_params.side", "env_params.body.mass"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"mass": 2}, (20, 10, 40)),
        ({"mass": 2, "weight": 6}, (6, 3, 12)),
        ({"mass": 2, "half": 1, "double": 7}, (20, 1, 7)),
    ],
)
def test_what_post_init_computes_follows(values, expected):
    config = config_of(lambda: (envs.Probe(), Late()), **values)
    params = Task(config).params(config.hypers())
    assert (params.weight, params.half, params.double) == expected
    assert with_values(Late(weight=4.0), {"mass": 2.0}).weight == 4


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        *(("mass_range", x, (1.0, 3.0)) for x in ("1,3", "(1, 3)", ["1", "3"], np.array([1, 3]))),
        *(("side", x, 9.81) for x in ("9.81", " 981e-2", np.float64(9.81))),
        *(("goal", x, [1.0, -3.0]) for x in ("1,-3", "[1, -3]", (1, -3), jnp.array([1, -3]))),
        *(("noisy", x, True) for x in ("true", "True", np.True_)),
        *(("gait", x, "RUN") for x in ("run", "RUN", Gait.RUN)),
        ("rows", "1_000", 1000),
        ("corner", "2,0.5", (2, 0.5)),
        ("names", "b, c", ("b", "c")),
        ("ceiling", "2.5", 2.5),
        ("body.mass", "2", 2.0),
        ("wind.gusts", "true", True),
        ("prices.fuel", "3", 3.0),
    ],
)
def test_a_value_is_read_as_the_type_of_its_default(name, given, expected):
    key = f"env_params.{name}"
    read = PPO.Config.parse({"env": RichProbe, key: given}).flat()[key]
    assert repr(read) == repr(expected)
    assert PPO.Config.parse({"env": RichProbe, key: read}).flat()[key] == read


def test_the_values_reach_the_environment():
    obs, _ = play(RichProbe, 1, length=2, mass_range="1,3", goal="4,5", corner="3,4")
    assert obs.tolist() == [[3, 5, 7]]
    params = params_of(RichProbe, gait="run", wind={"speed": 3}, prices={"fuel": 5})
    assert (params.gait, params.wind) == (Gait.RUN, Wind(3, False))
    assert params.prices == {"fuel": 5, "time": 2}
    assert params_of("Acrobot-v1", available_torque="-2,0,2").available_torque[0] == -2


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        *(("mass_range", x, r"list, such as the default, \[0.5, 2.0\]") for x in ("1,x", 1, "a")),
        ("mass_range", "1,2,3", "has 3 values, but .* never reads the last"),
        ("corner", "1,2,3", "a list of 2"),
        ("goal", "1,2,3", r"shape \[2\]"),
        *(("side", x, "a number") for x in ("9,81", "heavy", "true", "nan", None)),
        ("rows", "2.5", "a whole number"),
        ("noisy", "1", "true or false"),
        ("gait", "hop", "one of WALK, RUN"),
        ("body", 2, "set by its fields: mass, weight"),
        ("body.mas", 2, "Did you mean 'body.mass'"),
        ("max_steps_in_episode", "0", "at least 1"),
    ],
)
def test_a_bad_value_is_named(name, given, message):
    with pytest.raises(InputError, match=f"env_params.{name}.*{message}"):
        Task(PPO.Config.parse({"env": RichProbe, f"env_params.{name}": given}))
