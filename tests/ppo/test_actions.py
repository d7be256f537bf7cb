"""Action masks, actions of several parts, and the entries of a dictionary observation."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers import LogWrapper
from onnx.reference import ReferenceEvaluator
from scipy import special, stats

from jaxrl_suite import train
from jaxrl_suite.demos.npz import read_npz
from jaxrl_suite.ensemble.collect import collect_random
from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.envs.entries import Entry
from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution.config import EvolutionConfig
from jaxrl_suite.evolution.problems import TaskProblem
from jaxrl_suite.export import onnx_model
from jaxrl_suite.export.policy_graph import graph_of
from jaxrl_suite.imitation.agent import Agent
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.layout import Layout, TaskEntry
from jaxrl_suite.imitation.policy import ClonedPolicy
from jaxrl_suite.interop.dna.games import spaces_of_task
from jaxrl_suite.nets.distributions import choice_among
from jaxrl_suite.ppo import PPO
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.trust import build_sweep
from jaxrl_suite.trainer import Actions, checks
from jaxrl_suite.trainer.spaces import mask_logits
from tests.support.masked_envs import FINE, Camera, Doors, DoorsAndLever, DoorsInState

TINY = {"num_envs": 4, "rollout_steps": 8, "minibatch_size": 16, "epochs": 1, "widths": [4]}
PARTS = {"env": "spaces", "env_kwargs": {"shape": [1], "actions": 5, "nvec": [3, 2]}}


def untrained(env, **keys):
    trainer = PPO(PPO.Config.parse({"env": env, **TINY, "policy_head_scale": 1.0, **keys}))
    hyper = trainer.config.hypers()
    weights = jax.jit(trainer.agent.init)(hyper, jax.random.key(0))
    return trainer, hyper, weights


def test_masked_parts_have_the_statistics_of_their_allowed_choices():
    new, old = np.random.default_rng(0).normal(size=(2, 1, 8)).astype(np.float32)
    mask, allowed = np.bool([[1, 0, 1, 1, 0, 1, 0, 1]]), ([0, 2, 3], [5], [7])
    actions = Actions(True, 8, (3,), (5, 1, 2))

    @jax.jit
    def measure(logits):
        p, q = (choice_among(actions, mask_logits(x, mask)) for x in (logits, jnp.asarray(old)))
        return jnp.concatenate([p.entropy(), p.kl(q), p.log_probs(jnp.array([[2, 0, 1]])).sum(-1)])

    p, q = (special.softmax(x[0, allowed[0]]) for x in (new, old))
    expected = [stats.entropy(p), stats.entropy(p, q), np.log(p[1])]
    np.testing.assert_allclose(measure(new), expected, atol=1e-6)
    gradients = np.asarray(jax.jit(jax.jacrev(measure))(new))[:, 0]
    assert np.isfinite(gradients).all()
    assert gradients[:, allowed[0]].all()
    assert not gradients[:, ~mask[0]].any()


@pytest.mark.slow
def test_no_masked_action_is_taken_in_training_evaluation_or_recording():
    parts = {"architecture": "dual", "distil.enabled": True, "distil.loss": "mse_policy"}
    keys = {"warmup_steps": 3, "normalize_observations": True, "eval_episodes": 16, **parts}
    run = train({"trainer": "ppo", "env": Doors("method"), "total_steps": 96, **TINY, **keys})
    log = run.to_pandas()
    assert log["ReturnMin"].min() >= 0
    assert log["Eval/ReturnMin"].min() >= 0
    assert log["klTrueMin"].min() < 1e-6  # The first update sees the policy that acted.
    assert log["entropyMax"].max() < np.log(2) + 1e-6
    assert np.isfinite(log.filter(regex="entropy|kl|onstraint").to_numpy()).all()
    run.record("random.npz", episodes=20, epsilon=1.0)
    with np.load("random.npz") as recorded:
        assert recorded["rewards"].min() > FINE
        assert set(recorded["actions"]) == {0, 1, 2}


@pytest.mark.slow
@pytest.mark.parametrize("env", [Doors("info"), LogWrapper(DoorsInState()), DoorsAndLever("obs")])
def test_a_rollout_obeys_its_masks(env):
    trainer, hyper, weights = untrained(env)

    @jax.jit
    def collect(key):
        return trainer.sampler.collect(hyper, weights, trainer.sampler.start(hyper, key), key, 64)

    assert collect(jax.random.key(0))[2].rewards.min() >= 0


def test_a_first_mask_that_cannot_be_known_is_refused():
    with pytest.raises(InputError, match="first mask is unknown"):
        PPO.Config.parse({"env": LogWrapper(Doors("info"))}).task()


@pytest.mark.slow
def test_a_policy_and_its_export_take_the_mask_beside_the_observation():
    trainer, hyper, weights = untrained(DoorsAndLever("method"))
    policy, obs = trainer.policy(hyper, weights), np.ones((2, 1), np.float32)
    masks, only = np.bool([[1, 0, 0, 0, 1], [0, 0, 1, 1, 0]]), [[5, 0], [7, -1]]
    assert policy(obs, jax.random.key(0), action_mask=masks).tolist() == only
    assert policy.distribution(obs, action_mask=masks).entropy().tolist() == [0, 0]
    model = ReferenceEvaluator(onnx_model.dumps(graph_of(policy, "doors")))
    assert model.run(["action"], {"obs": obs, "action_mask": masks})[0].tolist() == only
    for mask, message in [
        (None, r"action_mask=env.action_masks\(\)"),
        (masks[:, :3], r"should be \[2, 5\]"),
        (masks & np.bool([[1, 1, 1, 0, 0]]), "no choice for part 1"),
    ]:
        with pytest.raises(InputError, match=message):
            policy(obs, action_mask=mask)


@pytest.mark.slow
def test_a_mask_that_allows_nothing_is_named():
    with pytest.raises(InputError, match=r"obs\['action_mask'\] of env=.* allows no action"):
        untrained(Doors(empty_at=2))


def test_a_run_from_before_masks_goes_on_without_them():
    stored = Request.of({"trainer": "ppo", "env": Doors(empty_at=2)})
    trainer = PPO(build_sweep(stored, stored=stored).points[0].config)
    start = jax.eval_shape(trainer.sampler.start, trainer.config.hypers(), jax.random.key(0))
    assert (start.mask, start.obs.shape) == (None, (4, 4))
    assert any("action_masks=false" in note for note in trainer.notes)


@pytest.mark.slow
def test_evolution_and_the_ensemble_obey_masks_and_a_plain_function_is_caught():
    config = EvolutionConfig.parse(
        {"env": DoorsAndLever("method"), "total_steps": 1, "widths": [4]}
    )
    problem, keys = TaskProblem(config), jax.random.split(jax.random.key(0), 32)

    def play(key):
        return problem.play({}, jax.random.normal(key, (problem.size,)), None, key)["return"]

    assert jax.jit(jax.vmap(play))(keys).min() >= 0
    log = collect_random(
        EnsembleConfig.parse(
            {"env": Doors(), "data": "random", "total_steps": 1, "collect_rows": 99}
        )
    )
    assert log.action.any(0).all()
    assert (log.action <= log.obs[:, :3]).all()

    task = problem.episodes({}).task
    stubborn = jax.vmap(lambda key: task.play(lambda *_: (jnp.array([5, 0]), True), key, params))
    params = task.params({})
    with pytest.raises(InputError, match="forbids an action that this trainer took"):
        checks.replay(stubborn, keys)


def test_what_cannot_take_actions_of_several_parts_says_so():
    with pytest.raises(InputError, match="the ensemble cannot collect"):
        collect_random(
            EnsembleConfig.parse(
                {
                    "env": PARTS["env"],
                    "env_kwargs": PARTS["env_kwargs"],
                    "data": "random",
                    "total_steps": 1,
                }
            )
        )
    with pytest.raises(InputError, match="discrete actions of one part"):
        PPO(PPO.Config.parse(PARTS | {"repeated_action_penalty": 1}))
    with pytest.raises(InputError, match="the DNA code has neither"):
        spaces_of_task(PPO.Config.parse(PARTS).task())
    metadata = json.dumps({"task": "t", "num_actions": [3, 2], "first_action": [5, -1]})
    np.savez(
        "demos.npz", observations=np.zeros((3, 1)), actions=[[7, -1], [5, 0]], metadata=metadata
    )
    demos = read_npz(Path("demos.npz"))
    assert demos.episodes[0].actions.tolist() == [[2, 0], [0, 1]]
    with pytest.raises(InputError, match="cannot be cloned"):
        train({"trainer": "imitation", "demos": "demos.npz", "total_steps": 1})


def test_a_cloned_policy_obeys_the_mask_in_its_recorded_observations():
    listed = [Entry(("action_mask",), (3,), "float32"), Entry(("clock",), (1,), "float32")]
    task = TaskEntry(name="doors", tag="Doors", entries=listed)
    spaces = {"obs_shape": (4,), "obs_dtype": "float32", "actions": Actions(True, 3, ())}
    layout = Layout(tasks=[task], sources=[], preprocessor=None, **spaces)
    agent = Agent(ImitationConfig.parse({"demos": "demos.npz", "total_steps": 1}), layout)
    weights = jax.jit(agent.init)(jax.random.key(0), None)
    obs = {"action_mask": np.eye(3), "clock": np.zeros((3, 1))}
    assert ClonedPolicy.of(agent, weights, None)(obs).tolist() == [0, 1, 2]


@pytest.mark.slow
def test_each_entry_has_an_encoder_and_the_actor_needs_only_its_own():
    keys = {"network": "conv", "channels": [2], "normalize_observations": True}
    trainer, hyper, weights = untrained(Camera(), actor_obs="camera,arm.angles", **keys)
    shapes = jax.tree.map(np.shape, weights.params)
    assert shapes["policy_net"]["encoder"]["entries_1"]["conv_0"]["kernel"] == (3, 3, 2, 2)
    assert [len(shapes[net]["encoder"]) for net in ("policy_net", "value_net")] == [3, 5]

    rng = np.random.default_rng(0)
    own = {"camera": rng.integers(256, size=(2, 5, 6, 2), dtype=np.uint8)}
    own["arm"] = {"angles": rng.normal(size=(2, 3)).astype(np.float32)}
    whole = own | {"secret": np.ones((2, 2)), "arm": own["arm"] | {"load": np.ones((2, 1))}}
    encoded = jax.vmap(trainer.task.encode)(whole)
    logits = jax.jit(trainer.agent.policy_head)(hyper, weights, encoded)
    policy = trainer.policy(hyper, weights)
    np.testing.assert_allclose(policy.distribution(own).logits, logits, atol=1e-6)
    graph = graph_of(policy, "camera")
    assert list(graph.inputs) == ["obs_arm_angles", "obs_camera"]
    given = {"obs_arm_angles": own["arm"]["angles"], "obs_camera": own["camera"]}
    [exported] = ReferenceEvaluator(onnx_model.dumps(graph)).run(["logits"], given)
    np.testing.assert_allclose(exported, logits, atol=1e-5)
    values = jax.jit(trainer.agent.estimates)(
        hyper, weights, encoded[np.array([0, 0])].at[1, -1].add(1)
    )
    assert values.value[0] != values.value[1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"actor_obs": "arm.angle"}, "lacks 'arm.angle'.*arm.angles, arm.load, camera, secret"),
        ({"actor_obs": "arm", "architecture": "single"}, "architecture=separate"),
        ({"critic_obs": "a", "env": "CartPole-v1"}, "critic_obs chooses entries"),
    ],
)
def test_bad_entries_are_explained(keys, message):
    with pytest.raises(InputError, match=message):
        PPO(PPO.Config.parse({"env": Camera(), **keys}))
