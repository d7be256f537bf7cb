"""Evolution and certificates in host simulators, where a seed fixes each environment."""

import collections
import json
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl_suite import InputError, RunError, load_run, make_train, train
from jaxrl_suite.envs.simulator_queue import EpisodeQueue
from jaxrl_suite.envs.simulator_seeding import SeedCheck
from jaxrl_suite.evolution import simulator_loop
from jaxrl_suite.evolution.config import EvolutionConfig
from jaxrl_suite.evolution.problems import SimulatorProblem
from tests.support import masked_simulators
from tests.support.helpers import ROOT, call, outcome, run_command
from tests.support.simulators import FILE, Seeking

host, shared = pytest.mark.host, pytest.mark.xdist_group("evolved in a simulator")
BASE = {
    "trainer": "evolution",
    "env": f"{FILE}:Seeking",
    "return_range": [0, 1],
    "widths": [4],
    "num_trials": 8,
    "num_policy_eval": 2,
    "total_steps": 40,
    "mu_init": "network",
    "block_size": 5,
    "log_interval": 1,
    "plot_parameters": False,
    "simulator": {"workers": 1},
}
SEEDS = np.arange(8, dtype=np.uint32)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(BASE, sweep={"lr_mu": [0.05, 0]}, out=tmp_path_factory.mktemp("seeking"))


def task_of(env, **values):
    config = {"env": env, "total_steps": 1, "simulator.workers": 1} | values
    return SimulatorProblem(EvolutionConfig.parse(config)).task


def returned(policy, seed, env=None):
    """Play the user's environment as they would."""
    env, total, is_over = env or Seeking(), 0, False
    obs, _ = env.reset(seed=seed)
    while not is_over:
        obs, reward, *flags, _ = env.step(policy(obs))
        total, is_over = total + reward, any(flags)
    return total


@host
@shared
def test_it_learns_and_every_command_plays_the_episode_of_a_seed(run):
    learned, idle = run.evaluate(6, seed=7)
    assert learned["score"] < idle["score"] / 2
    returns = [returned(run.policy(0), seed) for seed in range(7, 13)]
    assert learned["return"] == pytest.approx(np.mean(returns), abs=1e-5)
    assert learned["score"] == pytest.approx(1 - learned["return"])
    assert (learned["cut"], list(learned["info"])) == (0, ["miss"])
    recorded = run.record("demos.npz", 6, seed=7)
    assert recorded["mean_return"] == pytest.approx(learned["return"], abs=1e-5)

    found = run.certify(30, policies=3, out="certificate")
    assert found["test_cost"] <= found["bound"] < 0.6
    policy, first = run.policy(2, certificate="certificate"), found["first_seed"]
    costs = [1 - returned(policy, first + at) for at in range(30)]
    np.testing.assert_allclose(np.load("certificate/costs.npy")[:, 2], costs, atol=1e-5)
    assert not {"simulator.workers", "simulator.timeout_seconds"} & set(found["config"])
    with pytest.raises(InputError, match="overlap the training seeds, 100 to 107"):
        run.certify(4, seed=99)


@host
@shared
def test_a_restore_is_exact_with_other_workers(run):
    train(run.path / "config.yaml", out="cut", stop_after=17)
    train("cut", trust_code=True, simulator={"workers": 2})
    assert outcome("cut") == outcome(run.path)


@host
@shared
def test_blocks_and_waves_change_nothing_and_no_ended_episode_is_stepped(run, monkeypatch):
    monkeypatch.setattr(simulator_loop, "KEPT_NOISE", 1)
    log = Path("log").absolute()
    other = train(BASE, block_size=9, total_steps=3, env_kwargs={"log": str(log)})
    np.testing.assert_allclose(other.progress()["Cost"], run.progress(0)["Cost"][:3], atol=1e-5)

    counts, env = collections.Counter(log.read_text().split()), Seeking()
    episodes, steps = 3 * 4 + 2, 0  # Each seed is also played twice, to check it.
    for seed in range(100, 108):
        assert counts.pop(str(seed)) == episodes
        steps += episodes * env.reset(seed=seed)[0]["left"]
    assert counts == {"step": steps}


@host
@pytest.mark.parametrize(
    ("fault", "is_fixed"), [("ignores", False), ("remembers", False), ("global", True)]
)
def test_the_check_tells_whether_a_seed_fixes_the_episode(fault, is_fixed):
    task = task_of(f"{FILE}:Seeking", env_kwargs={"fault": fault})
    with task.open(1, 3) as batch:
        assert (SeedCheck(task, batch.pool, SEEDS, 9).fault() is None) == is_fixed


@host
@shared
def test_a_simulator_that_its_seed_does_not_fix_is_warned_of_and_never_certified(run, capfd):
    train(BASE, total_steps=1, env_kwargs={"fault": "ignores"})
    assert "Seeking is not fixed by its seed" in capfd.readouterr().err
    drifting = load_run(run.path, trust_code=True, env_kwargs={"fault": "drifts"})
    with pytest.raises(InputError, match=r"not fixed by its seed.*drawn independently"):
        drifting.certify(60, policies=2, out="certificate")
    assert not Path("certificate").exists()
    task = task_of(f"{FILE}:Seeking", env_kwargs={"fault": "constant"})
    with task.open(1, 1) as batch:
        SeedCheck(task, batch.pool, SEEDS, 9)
    assert "the same episode for 8 different seeds" in capfd.readouterr().err


@host
def test_failed_rollouts_are_counted_and_cut_ones_are_not_certified():
    run = train(BASE, total_steps=2, env_kwargs={"fault": "nan"}, max_episode_steps=2)
    assert 0 < run.progress()["NonFiniteShare"][0] < 1
    assert run.members[0].status == "finished"
    with pytest.raises(InputError, match="were cut before they ended"):
        run.certify(8, policies=2)


@host
def test_masks_are_obeyed_by_rollouts_and_by_the_check():
    env = f"{masked_simulators.__file__}:Strict"  # It raises at a forbidden action.
    run = train(BASE, env=env, env_kwargs={"actions": "multi"}, total_steps=3, return_range=[0, 9])
    assert (run.members[0].status, run.members[0].results["CumNonFiniteCosts"]) == ("finished", 0)


@host
def test_a_worker_that_dies_leaves_whole_generations():
    Path("doomed").touch()
    kwargs = {"how": "kill", "at": 48 + 2 * 96 + 5, "only_if": str(Path("doomed").absolute())}
    values = {"env": f"{FILE}:Dying", "env_kwargs": kwargs, "block_size": 1, "total_steps": 4}
    with pytest.raises(RunError, match="The run is saved"):
        train(BASE, out="run", **values)
    assert load_run("run").members[0].steps == 2
    Path("doomed").unlink()
    assert train(BASE, out="run", **values).progress()["Cost"].tolist() == [-5] * 4


@host
def test_what_cannot_work_is_refused(capfd):
    with pytest.raises(InputError, match="simulator runs outside JAX"):
        make_train({key: x for key, x in BASE.items() if key != "log_interval"})
    code, _, error = call(
        capfd, "train", "evolution/cartpole", f"env={BASE['env']}", "env_params.g=1"
    )
    assert (code, "env_kwargs.g" in error) == (2, True)


@pytest.mark.parametrize(
    "env",
    [
        pytest.param("atari:Breakout", marks=host),
        pytest.param(f"{FILE}:SameStep", marks=host, id="vector"),
        pytest.param("mujoco:Hopper", marks=pytest.mark.simulators),
        pytest.param("procgen:coinrun", marks=pytest.mark.simulators),
    ],
)
def test_a_copy_that_is_seeded_alone_plays_as_one_of_a_whole_batch(env):
    task, seeds = task_of(env), np.uint32([5, 6, 5])
    actions = np.ones((1, 2, *task.actions.shape))
    with task.open(1, 2) as batch:
        batch.reset(seeds[:2])
        for _ in range(2):
            batch.step(actions)
        wanted, queue = batch.obs, EpisodeQueue(batch, seeds[None, ::-1], 2)
        while queue.is_playing.any():  # Copy 0 plays seed 5 twice, and copy 1 waits for it.
            queue.step(actions)
        jax.tree.map(np.testing.assert_array_equal, batch.obs, wanted)
        assert queue.results["length"].tolist() == [[2, 2, 2]]


@pytest.mark.simulators
@pytest.mark.timeout(1200)
def test_a_pybullet_arm_learns_to_reach_and_is_certified():
    config, trust = ROOT / "examples/reach.yaml", "--trust-code"
    run_command("train", config, "--out", "run", "--stop-after", 0)  # This parses all of stdout.
    [before] = run_command("eval", "run", trust)["members"]
    run_command("train", config, "--out", "run")
    [after] = run_command("eval", "run", trust, "--video", "reach.gif")["members"]
    run_command("certify", "run", trust, "--policies", 10, "--environments", 200, "--out", "out")
    found = json.loads(Path("out/certificate.json").read_text())
    print(before, after, found["bound"], found["test_cost"])
    assert after["info"]["distance"] < before["info"]["distance"] / 3
    assert found["test_cost"] <= found["bound"] < before["score"]
    assert Path("reach.gif").stat().st_size

    policy = load_run("run", trust_code=True).policy(0, certificate="out")
    arm = runpy.run_path(str(ROOT / "examples/reach.py"))["Reach"]()
    cost = 1 - returned(policy, found["first_seed"] + 199, arm)
    assert cost == pytest.approx(np.load("out/costs.npy")[199, 0], abs=1e-3)
