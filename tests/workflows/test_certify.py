"""Certificates of an evolved distribution, of a sweep, and of bare matrices."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl_suite import InputError, certify_costs, load_run, train
from jaxrl_suite.trainer import episode_keys
from tests.support import costs
from tests.support.helpers import BOWL, SUPPORT, TOY, call, contents
from tests.support.samples import sample

pytestmark = pytest.mark.xdist_group("certify")


@pytest.fixture(scope="module")
def evolved(tmp_path_factory):
    return train(BOWL, delta=0.05, out=tmp_path_factory.mktemp("evolved"))


@pytest.fixture(scope="module")
def walkers(tmp_path_factory):
    sweep = {"breaks_at": [0, 98, 99], "size": [3, 2]}
    out = tmp_path_factory.mktemp("walkers")
    return train(TOY, total_steps=50, seeds=2, sweep=sweep, drift=0.2, out=out)


def test_a_certificate_saves_all_that_it_rests_on(evolved, capfd):
    args = ("--environments", 200, "--test-environments", 30, "--policies", 9, "--trust-code")
    code, out, _ = call(capfd, "certify", evolved.path, *args, "--json")
    result = json.loads(out)
    folder = Path(result.pop("certificate_dir"))
    assert (code, folder.parent, result["delta"]) == (0, evolved.path / "certificates", 0.05)
    assert json.loads((folder / "certificate.json").read_text()) == result | {"format_version": 1}

    policies = np.stack(list(np.load(folder / "policies.npz").values())[::3])
    prior = evolved.weights()
    assert 0.6 < ((policies - prior["mu"]) / np.exp(prior["logvar"] / 2)).std() < 1.4
    keys = episode_keys(np.arange(230, dtype=np.uint32) + 1_000_000)
    played = jax.vmap(jax.vmap(costs.bowl, (0, None)), (None, 0))(policies, keys)
    np.testing.assert_allclose(np.load(folder / "costs.npy"), played[:200], atol=1e-6)
    np.testing.assert_allclose(np.load(folder / "test_costs.npy"), played[200:], atol=1e-6)
    assert np.load(folder / "posterior.npy").tolist() == result["posterior"]
    assert (
        max(result["empirical_cost"], result["test_cost"]) < result["bound"] < result["quadratic"]
    )

    again = certify_costs(folder / "costs.npy", folder / "test_costs.npy", delta=0.05)
    assert again | result == again | {k: v for k, v in result.items() if k not in again}


def test_a_sweep_s_members_are_the_policies_and_returns_become_costs(walkers, capfd):
    result = walkers.certify(20, test_environments=0, return_range=(0, 1), out="out")
    assert (result["members"], result["test_cost"]) == (list(range(4, 12)), None)
    assert [own["size"] for own in result["policy_configs"]] == [3, 3, 2, 2] * 2
    returns = np.array([walkers.weights(member)["position"].mean() for member in range(4, 12)])
    np.testing.assert_allclose(np.load("out/costs.npy")[7], 1 - returns.clip(0, 1), atol=1e-6)
    assert result["clipped"] == 20 * np.count_nonzero(abs(returns - 0.5) > 0.5) > 0
    assert np.argmax(result["posterior"]) == returns.clip(0, 1).argmax()
    err = capfd.readouterr().err
    assert ("Leaving out 4" in err, "returns lie outside the range 0 to 1" in err) == (True, True)
    assert walkers.certify(2e1, return_range=(-9, 9), policies=2)["members"] == [4, 5]


def test_the_published_matrix_gives_the_published_bound(capfd):
    matrix, test = sample("evolution/C_quadrotor*.npy")
    code, out, _ = call(capfd, "certify", "--costs", matrix, "--test-costs", test)
    assert (code, list(Path().iterdir())) == (0, [])
    assert all(figure in out for figure in ("0.211109", "0.184277", "99% confidence"))


def test_a_leading_block_is_certified_as_that_matrix_alone_would_be(capfd):
    matrix, test = np.random.default_rng(0).random((2, 40, 6))
    np.save("C", matrix)
    np.save("T", test)
    block = ("--environments", 30, "--test-environments", 7, "--policies", 4, "--out", "out")
    code, out, _ = call(
        capfd, "certify", "--costs", "C.npy", "--test-costs", "T.npy", *block, "--json"
    )
    alone = certify_costs(matrix[:30, :4], test[:7, :4])
    assert (code, json.loads(out) | {"certificate_dir": None}) == (0, alone)
    assert (alone["environments"], alone["test_environments"], alone["policies"]) == (30, 7, 4)
    np.testing.assert_array_equal(np.load("out/costs.npy"), matrix[:30, :4])
    np.testing.assert_array_equal(np.load("out/test_costs.npy"), test[:7, :4])
    assert certify_costs(matrix, test, environments=30)["test_environments"] == 40
    assert certify_costs(matrix, test, environments=40, test_environments=0) == certify_costs(
        matrix
    )


def test_a_run_that_costs_more_than_1_is_refused(evolved):
    with pytest.raises(InputError, match=r"outside \[0, 1\]"):
        load_run(evolved.path, cost=costs.unbounded).certify(10, out="out")
    assert not Path("out").exists()


BAD = {
    "": "either a RUN",
    "EVOLVED --costs good.npy": "either a RUN",
    "--test-costs good.npy": "either a RUN",
    "--costs good.npy --seed 2": "--seed is for a run",
    "--costs good.npy --environments 21 --out new": "more rows than the 20 of good.npy",
    "--costs good.npy --policies 4": "more columns than the 3 of good.npy",
    "--costs good.npy --policies 0": "1 or more",
    "--costs good.npy --environments -1": "1 or more",
    "--costs good.npy --test-environments 5": "Give --test-costs",
    "--costs good.npy --test-costs good.npy --test-environments 21": "--test-environments 21 asks",
    "--costs good.npy --test-costs narrow.npy --policies 3": "than the 2 of narrow.npy",
    "--costs good.npy --delta 1": "delta",
    "--costs good.npy --test-costs narrow.npy": "columns",
    "--costs high.npy": "outside [0, 1]",
    "--costs good.npy --test-costs nan.npy": "NaN",
    "--costs good.npy --out .": "exists",
    "EVOLVED": "--trust-code",
    "EVOLVED --trust-code --seed 103": "overlap the training seeds, 100 to 103",
    "EVOLVED --trust-code --seed 0 --environments 60": "Seeds 0 to 119 overlap",
    "EVOLVED --trust-code --seed 500 start_seed=600": "training seeds, 100 to 603",
    "WALKERS --trust-code --return-range 0 1 --member 0": "Member 0 diverged",
    "EVOLVED --trust-code --seed -1": "--seed should be",
    "EVOLVED --trust-code --environments 0": "1 or more",
    "EVOLVED --trust-code --policies 1e9": "the limit",
    "EVOLVED --trust-code --delta nan": "delta",
    "EVOLVED --trust-code --return-range 0 1": "Drop --return-range",
    "EVOLVED --trust-code --member 1": "no member 1",
    "EVOLVED --trust-code --out good.npy/inside": "Cannot write",
    "WALKERS --trust-code": "Give --return-range",
    "WALKERS --trust-code --return-range 1 0": "LOW below HIGH",
    "WALKERS --trust-code --return-range 0 inf": "LOW below HIGH",
    "WALKERS --trust-code --return-range 0 1 --policies 9": "fewer than --policies 9",
}


@pytest.mark.parametrize("line", BAD)
def test_bad_input_exits_2_and_writes_nothing(line, evolved, walkers, capfd):
    for name, value in {"good": 0.5, "high": 1.06, "nan": np.nan}.items():
        np.save(name, np.full((20, 3), value))
    np.save("narrow", np.zeros((20, 2)))
    runs = {"EVOLVED": evolved.path, "WALKERS": walkers.path}
    before = [contents(folder) for folder in (".", *runs.values())]
    code, _, err = call(capfd, "certify", *(runs.get(word, word) for word in line.split()))
    assert (code, [contents(folder) for folder in (".", *runs.values())]) == (2, before)
    assert BAD[line] in err


def test_a_certificate_s_policies_are_refused_for_another_run_or_if_damaged(evolved, walkers):
    evolved.certify(10, policies=2, out="out")
    with pytest.raises(InputError, match="trainer was evolution"):
        walkers.policy(certificate="out")
    with pytest.raises(InputError, match=r"cost was .*bowl and is now <cliff>"):
        load_run(evolved.path, cost=costs.cliff).policy(certificate="out")
    with pytest.raises(InputError, match="policies are 0 to 1"):
        evolved.policy(2, certificate="out")
    shutil.copy("out/costs.npy", "out/policies.npz")
    with pytest.raises(InputError, match="missing or damaged"):
        evolved.policy(certificate="out")
    certify_costs("out/costs.npy", out="bare")
    with pytest.raises(InputError, match="bare cost matrix"):
        evolved.policy(certificate="bare")
    with pytest.raises(InputError, match="no readable certificate"):
        evolved.policy(certificate=SUPPORT)
