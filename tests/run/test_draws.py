"""Sweeps that draw their values at random."""

import collections
import json
import shlex
import shutil
import time

import numpy as np
import pydantic
import pytest
import yaml
from scipy import stats

import jaxrl_suite
from jaxrl_suite.cli.tables import print_scores
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import hyper, static
from jaxrl_suite.report import plots
from jaxrl_suite.run.draws import Distribution
from jaxrl_suite.run.labels import member_params, setting_name
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.sweep import Sweep
from jaxrl_suite.run.trust import build_sweep
from jaxrl_suite.store.folder import RunFolder
from tests.support.helpers import TOY, call, contents, outcome
from tests.support.toy import Walk, WalkConfig

DRIFT = "loguniform:1e-2:10"
SWEEP = {"drift": DRIFT, "breaks_at": "uniform:10:60"}


class Bounded(Walk):
    class Config(WalkConfig):
        share: float = hyper(0.5, "Open at both ends.", gt=0, lt=1)
        count: int = static(1, "Open below.", gt=0)
        spare: int = static(0, "Never read.")


def sweep_of(sweep, **values):
    config = {"trainer": Bounded, "total_steps": 20, "sweep": sweep, **values}
    return Sweep(Request.of(config), Bounded)


def drawn(key, text, count=2000):
    distribution = Distribution.parse(key, text, Bounded.Config.declared()[key])
    return [distribution.draw(0, index) for index in range(count)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("draws") / "run"
    return jaxrl_suite.train(TOY, sweep=SWEEP, draws=24, seeds=2, out=out, quiet=True)


def test_draws_follow_their_distributions():
    flat, log = drawn("drift", "uniform:-2:3"), drawn("share", "loguniform:1e-5:0.1")
    assert stats.kstest(flat, stats.uniform(-2, 5).cdf).pvalue > 0.01
    assert stats.kstest(log, stats.loguniform(1e-5, 0.1).cdf).pvalue > 0.01
    assert abs(stats.spearmanr(flat, log).statistic) < 0.07
    assert all(float(f"{x:.6g}") == x for x in flat + log)


@pytest.mark.parametrize(
    ("text", "weights"),
    [("uniform:1:4", np.ones(4)), ("loguniform:1:4", np.diff(np.log([1, 2, 3, 4, 5])))],
)
def test_integers_include_both_ends(text, weights):
    counts = collections.Counter(drawn("size", text))
    assert sorted(counts) == [1, 2, 3, 4]
    assert {type(value) for value in counts} == {int}
    found = [counts[value] for value in sorted(counts)]
    assert stats.chisquare(found, 2000 * weights / weights.sum()).pvalue > 0.01


def test_saved_runs_depend_on_these_very_draws():
    assert drawn("drift", DRIFT, 3) == [0.0461843, 0.0392429, 3.59991]
    assert drawn("size", "uniform:1:100", 3) == [47, 55, 97]


def test_an_open_bound_may_be_touched_and_is_never_drawn():
    shares = drawn("share", "uniform:0.9999995:1")
    assert min(shares) > 0.9999995
    assert np.float32(shares).max() < 1
    assert len(set(shares)) > 500
    assert set(drawn("count", "uniform:0:2", 100)) == {1, 2}


def test_a_draw_depends_only_on_its_seed_key_and_number():
    def drifts(sweep, **values):
        return [point.swept["drift"] for point in sweep_of(sweep, **values).points]

    few = drifts({"drift": DRIFT}, draws=3)
    assert drifts({"share": "uniform:0:1", "drift": DRIFT}, draws=5, seeds=2, seed=7)[:3] == few
    assert not set(drifts({"drift": DRIFT}, draws=3, draw_seed=1)) & set(few)


def test_random_keys_are_one_axis_and_equal_static_values_share_a_group():
    sweep = sweep_of({"drift": DRIFT, "stride": [5, 10], "size": "uniform:1:2"}, draws=8, seeds=2)
    draws = zip(drawn("drift", DRIFT, 8), drawn("size", "uniform:1:2", 8), strict=True)
    expected = [(drift, stride, size) for drift, size in draws for stride in (5, 10)]
    assert [tuple(point.swept.values()) for point in sweep.points] == expected
    assert sweep.size == 32
    assert len(sweep.groups()) == 4


def test_environment_parameters_keep_their_types():
    sweep = {"gravity": "uniform:5:15", "max_steps_in_episode": "uniform:20:90"}
    config = {"trainer": "ppo", "env": "CartPole-v1", "total_steps": 10_000, "draws": 4}
    built = build_sweep(Request.of(config | {"sweep": {"env_params": sweep}}))
    for point in built.points:
        gravity, limit = point.swept.values()
        assert gravity % 1
        assert type(limit) is int
    assert len(built.groups()) == 1


@pytest.mark.parametrize(
    ("sweep", "idle"),
    [
        ({"drift": DRIFT, "unused_number": "uniform:0:1"}, "unused_number"),
        ({"size": "uniform:1:99", "spare": "uniform:0:99"}, "spare"),
        ({"drift": DRIFT, "unused_switch": [False, True]}, "unused_switch"),
    ],
)
def test_a_key_without_effect_does_not_hide_behind_the_others(sweep, idle):
    with pytest.raises(InputError, match=f"Sweeping {idle} has no effect"):
        Plan(sweep_of(sweep, draws=2))


def test_members_train_with_their_own_draws(run):
    assert len(RunFolder(run.path).read_record().parts) == 1
    for member in run.members:
        assert (member.status == "diverged") == (member.swept["breaks_at"] < 20)
        if member.score is not None:
            assert member.score == pytest.approx(20 * member.swept["drift"], abs=2)


def test_the_folder_and_its_config_give_the_same_members(run, capfd):
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    assert config["sweep"] == {"drift": "loguniform:0.01:10", "breaks_at": "uniform:10:60"}
    assert call(capfd, "train", run.path / "config.yaml", "--out=b", "--stop-after=0")[0] == 0
    code, out, _ = call(capfd, "train", "b", "--trust-code")
    assert code == 0
    assert outcome("b") == outcome(run.path)
    assert "... and 4 more, in --json. In all," in out


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("--draws=25", "draws was 24 and is now 25"),
        ("draw_seed=1", "draw_seed was 0 and is now 1"),
        ("--sweep=drift=uniform:0.01:10", "sweep.drift was loguniform:0.01:10 and is now uniform"),
    ],
)
def test_a_restore_with_other_draws_is_refused(run, capfd, change, said):
    before = contents(run.path)
    code, _, err = call(capfd, "train", run.path, "--trust-code", change)
    assert code == 2
    assert said in err
    assert contents(run.path) == before


def test_a_run_saved_without_the_settings_of_draws_opens_and_restores(tmp_path):
    path = jaxrl_suite.train(TOY, sweep={"drift": [1, 2]}, stop_after=0, out="old").path
    record = json.loads((path / "run.json").read_text())
    del record["config"]["draws"], record["config"]["draw_seed"]
    (path / "run.json").write_text(json.dumps(record))
    assert jaxrl_suite.load_run(path).member_config(1)["drift"] == 2
    members = jaxrl_suite.train(path, trust_code=True, stop_after=0).summary()["members"]
    assert [member["status"] for member in members] == ["stopped"] * 2
    assert "draw_index" not in members[0]


def test_an_opened_run_knows_each_members_draw(run):
    opened, own = jaxrl_suite.load_run(run.path, trust_code=True, breaks_at=3), run.members[7].swept
    hyper = opened._opened.point_of(7).hyper
    assert (hyper["drift"], hyper["breaks_at"]) == (np.float32(own["drift"]), 3)
    assert [member["draw_index"] for member in opened.evaluate(2)[:4]] == [0, 0, 1, 1]
    assert build_sweep(Request.of(run.member_config(7))).points[0].config.drift == own["drift"]
    record = RunFolder(run.path).read_record()
    assert member_params(record, 7)["drift"] == own["drift"]
    assert setting_name(record, 7) == "03_drift={drift},breaks_at={breaks_at}".format(**own)
    for change in ({"draws": 3}, {"sweep": {"drift": [1]}}):
        with pytest.raises(InputError, match="draws cannot change"):
            jaxrl_suite.load_run(run.path, **change)


def test_the_table_lists_the_best_draws_first(capsys):
    members = [
        {"index": i, "seed": 0, "swept": {"x": i}, "status": "finished", "draw_index": i}
        | {"score": abs(i - 150.25) if i else None}
        for i in range(300)
    ]
    print_scores(members, higher_is_better=False)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["150", "151", "149"]
    assert lines[21] == "... and 280 more, in --json."


def test_the_report_scatters_filters_and_reruns(run, capfd, monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _: [])
    report = jaxrl_suite.make_report(run.path, where="drift<5")
    kept = [member for member in run.members if member.swept["drift"] < 5]
    scored = [member for member in kept if member.score is not None]
    assert len(report.rows) == len(kept) / 2 < 24
    panels = plots.sweep_figure(report.sections[0].comparison).axes
    assert [axes.get_xscale() for axes in panels] == ["log", "linear"]
    assert set(panels[0].lines[0].get_xdata()) == {member.swept["drift"] for member in scored}

    command = shlex.split(report.sections[0].command)[1:]
    code, out, _ = call(capfd, *command, "--stop-after=0", "--json")
    assert code == 0
    again = jaxrl_suite.load_run(json.loads(out)["run_dir"])
    assert [member.seed for member in again.members] == [2, 3]
    assert {key: again.config[key] for key in SWEEP} == max(scored, key=lambda m: m.score).swept


def test_the_report_counts_equal_draws_once(run, monkeypatch):
    monkeypatch.setattr(plots, "draw", lambda _: [])
    path = shutil.copytree(run.path, "equal", ignore=shutil.ignore_patterns("checkpoints"))
    folder = RunFolder(jaxrl_suite.load_run(path).path)
    record = folder.read_record()
    record.members[2].swept = record.members[3].swept = record.members[0].swept
    folder.write_record(record)
    report = jaxrl_suite.make_report(path)
    assert [row.runs for row in report.rows] == [2] * 23
    assert any("leaves out 2 runs" in note for note in report.notes)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--sweep drift=uniform:0:1", "Add --draws N"),
        ("--draws 4", "no key is drawn at random"),
        ("--sweep drift=1,2 draw_seed=3", "no key is drawn at random"),
        ("drift=uniform:0:1 --draws 4", "Sweep it: --sweep drift=uniform:0:1"),
        ("--sweep drift=uniform:1:0 --draws 4", "Swap them"),
        ("--sweep drift=uniform:1:1 --draws 4", "set drift=1"),
        ("--sweep drift=loguniform:0:1 --draws 4", "needs LOW above 0"),
        ("--sweep drift=uniform:nan:1 --draws 4", "finite numbers"),
        ("--sweep drift=uniform:0:inf --draws 4", "finite numbers"),
        ("--sweep drift=uniform:a:b --draws 4", "finite numbers"),
        ("--sweep drift=uniform:0:1e39 --draws 4", "32 bits"),
        ("--sweep size=uniform:0:4 --draws 1", "size should be at least 1"),
        ("--sweep size=uniform:1.2:1.8 --draws 4", "no whole number"),
        ("--sweep unused_switch=uniform:0:1 --draws 4", "takes one number"),
        ("--sweep log_interval=uniform:1:9 --draws 4", "has no effect"),
        ("--sweep drift=uniform:0:1,2 --draws 4", "among other values"),
        ("--sweep drift=log-uniform:1:2 --draws 4", "write uniform:LOW:HIGH or loguniform"),
        ("--sweep drift=uniform(0,1) --draws 4", "drift=uniform(0,1). To draw"),
        ("--sweep drift=uniform:1 --draws 4", "write uniform:LOW:HIGH"),
        ("--sweep drift=normal:0:1", "write uniform:LOW:HIGH"),
        ("--sweep drift=uniform:0:1 --draws 0", "draws"),
        ("--sweep drift=uniform:0:1 --draws 1000000000", "Lower --seeds or --draws"),
    ],
)
def test_bad_input(words, said, capfd, tmp_path):
    began = time.process_time()
    code, _, err = call(capfd, "train", TOY, *words.split())
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert said in err
    assert time.process_time() - began < 5


@pytest.mark.parametrize("given", ["uniform(0, 1)", {"uniform": [0, 1]}])
def test_near_misses_in_a_config(given):
    with pytest.raises(InputError, match="uniform:LOW:HIGH"):
        sweep_of({"drift": given}, draws=2)


def test_a_refused_draw_is_named_with_the_key_that_is_at_fault():
    class Config(Walk.Config):
        @pydantic.model_validator(mode="after")
        def _is_even(self):
            if self.size % 2:
                raise InputError("Half of the dimensions drift.")
            return self

    trainer = type("EvenWalk", (Walk,), {"Config": Config})
    config = {"trainer": trainer, "total_steps": 10, "draws": 16}
    with pytest.raises(InputError, match=r"drift\. Draw \d+ has size=\d*[13579]: narrow"):
        build_sweep(Request.of(config | {"sweep": {"drift": DRIFT, "size": "uniform:1:99"}}))
