"""Cloning on the runner, with a teacher whose rule is known."""

import json
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxrl_suite import InputError, RunError, load_run, train
from jaxrl_suite.demos import reading
from jaxrl_suite.demos.npz import read_npz
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.network import BatchNorm
from jaxrl_suite.imitation.trainer import Imitation
from tests.support import cloning
from tests.support.cloning import SMALL
from tests.support.helpers import SMALL_PPO, SUPPORT, call, outcome
from tests.support.samples import sample

AGREEMENT = f"{SUPPORT}/cloning.py:agreement"
together = pytest.mark.xdist_group("cloned")


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    """Two tasks, of which `a` also has a source that acts at random; three seeds."""
    folder = tmp_path_factory.mktemp("cloned")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        demos = [
            cloning.write("a.npz", "a"),
            cloning.write("b.npz", "b"),
            cloning.write("noise.npz", "a", act=cloning.at_random),
        ]
    config = SMALL | {
        "demos": demos,
        "total_steps": 250,
        "eval_every_n_batches": 100,
        "learning_rate": 1e-2,
        "min_bc": True,
        "net_dropout": 0.05,
        "validation_share": 0.25,
        "evaluator": AGREEMENT,
        "variants": ["Negated"],
        "baselines": {"b": [1 / 3, 1]},
        "seeds": 3,
    }
    return config, train(config, out=folder / "run")


@together
def test_each_task_gets_its_own_rule(cloned):
    obs, policy = np.random.default_rng(1).normal(5, 9, (500, 4)), cloned[1].policy(1)
    for task in "ab":
        assert (policy(obs, task=task) == cloning.teacher(task, obs)).mean() > 0.85
    with pytest.raises(InputError, match="Give task= one of A, B"):
        policy(obs)


@together
def test_min_bc_lowers_the_weight_of_a_source_that_acts_at_random(cloned):
    for member in range(3):
        log = cloned[1].progress(member)
        assert (np.diff([0.5, *log["SourceWeight3"]]) < 0).all()
        assert log["SourceWeight3"][-1] < 0.1
        np.testing.assert_allclose(log["SourceWeight1"] + log["SourceWeight3"], 1, rtol=1e-6)
        assert (log["SourceWeight2"] == 1).all()


@together
def test_a_row_is_a_round_and_the_last_may_be_short(cloned):
    run = cloned[1]
    log, member = run.progress(2), run.members[2]
    assert log["Diagnostics/CumSteps"].tolist() == [100, 200, 250]
    assert log["Round"].tolist() == [1, 2, 3]
    assert log["LossBAverage"][-1] < log["LossBAverage"][0] < log["LossAAverage"][0]
    assert log["ValidationAccuracyB"][-1] > 0.8 > log["ValidationAccuracyA"][-1]
    np.testing.assert_allclose(
        log["Score"][:2], (log["ScoreAAverage"] + log["ScoreBAverage"])[:2] / 2, rtol=1e-5
    )
    assert np.isnan(log["Test/A/Demo"]).tolist() == [True, True, False]

    tests = member.results
    assert member.score == pytest.approx((tests["Test/A/Demo"] + tests["Test/B/Demo"]) / 2)
    assert tests["Test/A/Demo"] + tests["Test/A/Negated"] == pytest.approx(1)
    assert tests["Test/B/Demo"] + tests["Test/B/Negated"] == pytest.approx(0.5)  # Normalised.


@pytest.mark.slow
@together
def test_a_failing_evaluator_saves_the_run_which_restores_to_the_same_bits(cloned, monkeypatch):
    config, run = cloned
    train(config, out="run", stop_after=130)
    with monkeypatch.context() as patch:
        patch.setenv("FAILING_EVALUATOR", "1")
        with pytest.raises(RunError, match=r"cloning\.py, line \d+.*no display\nThe run is saved"):
            train(config, out="run")
    assert load_run("run").members[0].steps == 190
    train(config, out="run")
    assert outcome("run") == outcome(run.path)


@together
def test_a_saved_run_is_evaluated_without_its_demonstrations(cloned, capfd):
    given = ("eval", cloned[1].path, "demos=gone.npz", "--episodes", 4)
    assert "--trust-code" in call(capfd, *given)[2]
    code, out, _ = call(capfd, *given, "--trust-code")
    assert code == 0
    assert "mean ± 95% interval over 3 seeds" in out
    _, out, _ = call(capfd, *given, "task=b", "--trust-code", "--json")
    member = json.loads(out)["members"][0]
    assert json.loads(out)["subject"] == "B"
    assert member["score"] == member["Test/B/Demo"] > 0.7
    assert "Test/A/Demo" not in member
    code, _, err = call(capfd, *given, f"evaluator={SUPPORT}/cloning.py:one_number")
    assert code == 2
    assert "one score for each of 4 episodes" in err


@pytest.mark.slow
@together
def test_a_warm_start_keeps_heads_by_name_and_says_which_are_new(cloned, capfd):
    source = f"{cloned[1].path}:1"
    config = SMALL | {"demos": [cloning.write("b.npz", "b"), cloning.write("c.npz", "c")]}
    config |= {"init_from": source, "learning_rate": 0, "total_steps": 10}
    run = train(config, seeds=2)
    err = capfd.readouterr().err
    assert "no head for c" in err
    assert "a head for a too, which is dropped" in err
    old, new, other = cloned[1].weights(1), run.weights(0), run.weights(1)
    heads, others = (weights["params"].pop("heads")["kernel0"] for weights in (new, other))
    assert np.array_equal(heads[0], old["params"].pop("heads")["kernel0"][1])
    assert 0 < np.abs(heads[1] - others[1]).max() < 2 / np.sqrt(128)
    assert jax.tree.all(jax.tree.map(np.array_equal, old, new))
    assert (run.summary()["score_name"], run.summary()["higher_is_better"]) == (
        "LossAverage",
        False,
    )
    with pytest.raises(InputError, match="trained with net_width_mul=1"):
        train(config, net_width_mul=2)
    with pytest.raises(InputError, match=r"No built-in environment plays b.* evaluator="):
        run.evaluate(2)


@pytest.mark.slow
def test_a_continuous_policy_is_recorded_cloned_and_played():
    teacher = train("ppo/pendulum", **SMALL_PPO, env_params={"max_steps_in_episode": 20})
    found = teacher.record("swing.npz", 30)
    run = train(SMALL, demos="swing.npz", total_steps=200, eval_every_n_batches=200)
    [task] = json.loads((run.path / "run.json").read_text())["parts"][0]["description"]["tasks"]
    random, taught = task["baselines"]
    assert taught == pytest.approx(found["mean_return"])

    obs, keys = np.load("swing.npz")["observations"], jax.random.split(jax.random.key(0))
    ours, theirs = (each.policy()(obs, key) for each, key in zip((run, teacher), keys, strict=True))
    assert ours.shape == theirs.shape
    assert np.abs(ours).max() <= 2
    assert float(ours.std()) == pytest.approx(float(theirs.std()), rel=0.2)
    [member], again = run.evaluate(3), run.record("again.npz", 3)
    assert member["score"] == pytest.approx(
        (again["mean_return"] - random) / abs(taught - random), rel=1e-3
    )


@pytest.mark.slow
def test_the_magical_sample_is_trained_on():
    run = train(
        "imitation/magical",
        demos=sample("imitation/*.pkl.gz"),
        add_preproc="LoResCHW4E",
        net_width_mul=1,
        batch_size=4,
        total_steps=8,
        eval_every_n_batches=4,
        learning_rate=0.02,
    )
    first, second = run.progress()["LossMoveToRegionDemoAverage"]
    assert second < first < np.log(18) + 0.5
    assert run.policy()(np.zeros((2, 12, 96, 96), np.uint8)).shape == (2,)


def test_a_sweep_of_augmentations_holds_the_frames_once():
    def frames(**values):
        config = ImitationConfig(demos=["a.npz"], **values)
        return Imitation(config).data.frames

    cloning.write("a.npz", "a", shape=(9, 9, 3))
    first = frames(aug_mode=None)
    assert isinstance(first, jax.Array)
    assert frames(aug_mode="all", validation_share=0.3) is first
    Path(cloning.write("other.npz", "a", shape=(9, 9, 3))).replace("a.npz")
    assert not np.array_equal(frames(aug_mode=None), first)


def test_a_sweep_reads_its_demonstrations_once(capfd, monkeypatch):
    read = []
    monkeypatch.setattr(reading, "read_npz", lambda path: read.append(path.name) or read_npz(path))
    for task in "ab":
        cloning.write(f"{task}.npz", task)
    for sweep in ("batch_size=4,8", "demos=a.npz,b.npz"):
        given = [] if "demos" in sweep else ["demos=a.npz"]
        code, _, err = call(
            capfd, "train", "imitation/recorded", *given, "--sweep", sweep, "--dry-run"
        )
        assert code == 0, err
    assert read == ["a.npz", "a.npz", "b.npz"]


def test_a_subclass_has_teachers_too():
    class Own(Imitation):
        pass

    with pytest.raises(InputError, match="the same teachers"):
        train("imitation/quick", trainer=Own, sweep={"teachers.seed": [1, 2]})


def test_batch_normalisation_has_the_second_derivatives_that_a_gradient_of_fit_needs():
    x, weights = np.random.default_rng(0).normal(size=(2, 4, 1)).astype(np.float32)

    def ours(x):
        return BatchNorm().init_with_output(jax.random.key(0), x, True)[0]

    def plain(x):
        return (x - x.mean()) / (x.var() + 1e-5) ** 0.5

    def hessian(norm):
        return jax.jit(jax.hessian(lambda x: (weights * norm(x)).sum()))(x)

    np.testing.assert_allclose(hessian(ours), hessian(plain), rtol=1e-4, atol=1e-5)


def test_baselines_map_to_0_and_1_when_less_is_better():
    values = {"demos": [cloning.write("a.npz", "a")], "baselines": {"a": [10, 2]}}
    trainer = Imitation(ImitationConfig(aug_mode=None, evaluator=AGREEMENT, **values))
    assert [trainer.evaluator.normalized(0, cost) for cost in (10, 4, 2)] == [0, 0.75, 1]
    assert not trainer.notes


def test_an_evaluators_scores_are_not_scaled_by_a_built_in_environments_returns():
    described = Imitation(ImitationConfig(aug_mode=None, demos=[cloning.write("a.npz", "a")]))
    description = described.description
    description["tasks"][0]["baselines"] = [20, 500]
    config = ImitationConfig(aug_mode=None, evaluator=AGREEMENT)
    assert Imitation.reopen(config, description).evaluator.normalized(0, 0.5) == 0.5


def test_a_source_that_is_wholly_held_out_has_no_weight():
    demos = [cloning.write(f"{n}.npz", "a", episodes=1) for n in range(3)]
    config = ImitationConfig(demos=demos, aug_mode=None, min_bc=True, validation_share=0.3)
    state = SimpleNamespace(source_logits=np.zeros((1, 4), np.float32))
    weights = Imitation(config)._source_metrics(state)
    assert jax.tree.leaves(weights) == [0.5, 0, 0.5]


BAD = {
    "": "needs demos=FILES",
    "demos=a.npz,wide.npz": "must share their observation and action spaces",
    "demos=a.npz,more.npz": "and 4 actions",
    "demos=a.npz,idle.npz omit_noop=true": "The task idle is left empty",
    "demos=a.npz validation_share=0.8": "The task a is left empty",
    "demos=a.npz aug_mode=all": "needs uint8 images",
    "demos=a.npz net_attention=true": "need images",
    "demos=a.npz net_dropout=0.7": "less than 0.7",
    "demos=a.npz baselines.b=[0,1]": "there is no task 'b'",
    "demos=a.npz --sweep validation_share=0,0.3": "others by ValidationLoss",
    "teachers.games=Pong": "'Asterix', 'Breakout'",
    "teachers.games=Breakout teachers.num_envs=100": "a power of 2",
    "teachers.games=Breakout variants=TestColor": "Did you mean 'TestColour'?",
    "teachers.games=Breakout --sweep teachers.seed=1,2": "cannot be swept",
}


@pytest.mark.parametrize(("args", "cause"), BAD.items())
def test_bad_input_exits_2_and_writes_nothing(args, cause, capfd, tmp_path):
    cloning.write("a.npz", "a")
    cloning.write("wide.npz", "b", shape=(5,))
    cloning.write("more.npz", "b", num_actions=4)
    cloning.write("idle.npz", "idle", act=lambda _, obs: np.zeros(len(obs), int))
    code, _, err = call(capfd, "train", "imitation/recorded", *args.split(), "--out", "run")
    assert (code, cause in err) == (2, True), err
    assert not (tmp_path / "run").exists()
