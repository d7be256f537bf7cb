"""Whole searches, of a trainer whose best setting is known."""

import json
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

import jaxrl_suite
from jaxrl_suite.api.configs import read_config
from jaxrl_suite.api.tuning import read_search
from jaxrl_suite.errors import InputError, RunError
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.traced import TracedTrainer
from jaxrl_suite.run.trust import build_sweep
from jaxrl_suite.trainer import Latest, Periodic, hyper, static
from jaxrl_suite.tuning.findings import Findings
from jaxrl_suite.tuning.journal import Journal
from jaxrl_suite.tuning.space import Dimension
from tests.support.helpers import SMALL_PPO, TOY, before_each_chunk, call, outcome, rows
from tests.support.toy import Walk, WalkConfig

pytestmark = pytest.mark.xdist_group("tune")
SEARCH = {"sweep": {"drift": "uniform:-3:3"}, "budget": 1800, "batch": 2, "method": "halving"}
"""The score is 20 × drift, give or take a few."""


def without_folder(result):
    return json.dumps(result).replace(result["folder"], "")


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    counts = {"traces": 0, "programs": 0}

    def counting(name, init):
        def count(*args, **named):
            counts[name] += 1
            init(*args, **named)

        return count

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TracedTrainer, "__init__", counting("traces", TracedTrainer.__init__))
        patch.setattr(Program, "__init__", counting("programs", Program.__init__))
        return jaxrl_suite.tune(TOY, out=tmp_path_factory.mktemp("search"), **SEARCH), counts


@pytest.fixture(scope="module")
def found(counted):
    return counted[0]


def test_numeric_keys_share_one_program(counted):
    assert counted[1] == {"traces": 1, "programs": 1}


def test_the_given_config_is_first_and_the_best_wins_within_the_budget(found):
    trials = found["trials"]
    assert trials[0]["values"] == found["baseline"] == {"drift": 1.0}
    assert 1600 < found["steps_used"] == sum(trial["steps"] for trial in trials) <= 1800
    assert {(x["status"], x["steps"]) for x in trials} == {("dropped", 70), ("finished", 200)}
    assert found["best"]["drift"] == max(trial["values"]["drift"] for trial in trials)
    assert found["gain"] == pytest.approx(20 * (found["best"]["drift"] - 1), abs=1e-3)
    assert found["verdict"] == "The best setting beats the untuned one."


def test_the_result_comes_from_seeds_that_chose_nothing(found):
    names = ("batches/1", "finalists", "best", "untuned")
    runs = [jaxrl_suite.load_run(Path(found["folder"], name)) for name in names]
    seeds = [sorted({member.seed for member in run.members}) for run in runs]
    assert seeds == [[0], [1, 2], [3, 4, 5, 6], [3, 4, 5, 6]]
    means = [sum(member.score for member in run.members) / 4 for run in runs[2:]]
    assert [found["score"], found["baseline_score"]] == pytest.approx(means)
    assert found["interval"][0] < found["score"] < found["interval"][1]


def test_its_config_trains_what_a_repacked_trial_trained(found):
    [trial] = (trial for trial in found["trials"] if trial["values"] == found["best"])
    whole = jaxrl_suite.train(found["config"])
    repacked = jaxrl_suite.load_run(trial["run"]).members[trial["member"]]
    assert repacked.params_sha256 == whole.members[0].params_sha256
    own = [
        row | {"member": "0"} for row in rows(trial["run"]) if row["member"] == str(repacked.index)
    ]
    assert own == rows(whole.path)


def test_it_resumes_to_the_same_result(found, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def kill_now_and_then(iteration):
        chunks.append(iteration)
        if len(chunks) in (9, 14, 60):
            raise Killed

    chunks = []
    before_each_chunk(monkeypatch, kill_now_and_then)
    for _ in range(3):
        with pytest.raises(Killed):
            jaxrl_suite.tune(TOY, out=tmp_path, **SEARCH)
    result = jaxrl_suite.tune(TOY, out=tmp_path, **SEARCH)
    assert without_folder(result) == without_folder(found)
    assert outcome(tmp_path / "best") == outcome(found["run"])


def test_a_signal_saves_it_and_says_how_to_go_on(capfd, monkeypatch):
    before_each_chunk(monkeypatch, lambda _: signal.raise_signal(signal.SIGTERM))
    code, out, _ = call(capfd, "tune", TOY, "--sweep", "drift=uniform:0:2", "--budget", "1e3")
    [folder] = Path("runs").iterdir()
    assert code == 143
    assert out.endswith(f"--budget 1e3 --out {folder.absolute()}\n")


def test_it_does_not_go_on_as_another_search(found):
    with pytest.raises(InputError, match="--budget was 1800 and is now 900"):
        jaxrl_suite.tune(TOY, out=found["folder"], **SEARCH | {"budget": 900})


def test_the_command_shows_a_finished_search(found, capfd):
    words = ["--sweep", "drift=uniform:-3:3", "--budget", 1800, "--batch", 2, "--method", "halving"]
    code, out, _ = call(capfd, "tune", TOY, *words, "--out", found["folder"])
    assert code == 0
    assert f"{found['best']['drift']}" in out
    assert found["verdict"] in out
    page = Path(found["page"]).read_text()
    assert found["verdict"] in page
    assert ("its score here is from part-way" in page) == (
        found["trials"][0]["status"] == "dropped"
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sweep": None}, "Name the keys to tune"),
        ({"sweep": {"drfit": "uniform:0:1"}}, "Unknown key 'drfit'"),
        ({"sweep": {"seed": [1, 2]}}, "seed cannot be tuned"),
        ({"sweep": {"drift": [1, 1]}}, "has one value"),
        ({"sweep": {"drift": "uniform:0:1", "unused_number": [1, 2]}}, "unused_number has no eff"),
        ({"sweep": {"drift": [1, 2], "unused_switch": [False, True]}}, "unused_switch has no eff"),
        ({"init_from": "nowhere"}, "nowhere"),
        ({"sweep": {"size": [-1, -2]}}, "No setting that was drawn can be trained"),
        ({"sweep": {"total_steps": [100, 200]}}, "Halving compares trials of one length"),
        ({"budget": 300}, "one takes 200"),
        ({"metric": "means"}, "has no column 'means'"),
        ({"metric": "travelled"}, "Add --better"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(changes, message):
    with pytest.raises(InputError, match=message):
        jaxrl_suite.tune(TOY, out="search", **SEARCH | changes)
    assert not Path("search").exists()


def test_a_file_that_sets_and_sweeps_a_key_starts_from_that_value(tmp_path):
    file = tmp_path / "search.yaml"
    file.write_text("trainer: ppo\ngamma: 0.9\nsweep:\n  gamma: uniform:0.5:1\n")
    source, space = read_search(file, {"epochs": 2}, {"init_from": ["a", "b"]}, False)
    assert source.request.values == {"trainer": "ppo", "gamma": 0.9, "epochs": 2}
    assert space == {"gamma": ["uniform:0.5:1"], "init_from": [str(Path.cwd() / x) for x in "ab"]}


class Windy(Walk):
    class Config(WalkConfig):
        is_windy: bool = static(False, "Whether the wind blows.")
        wind: float = hyper(1.0, "What it takes from the drift.")

    def step(self, hyper, data, state, i):
        drift = hyper["drift"] - hyper["wind"] if self.config.is_windy else hyper["drift"]
        return super().step({**hyper, "drift": drift}, data, state, i)


def test_a_batch_may_ignore_a_key_that_others_read():
    sweep = {"is_windy": [False, True], "wind": "uniform:1:2"}
    found = jaxrl_suite.tune(Windy, total_steps=30, **SEARCH | {"sweep": sweep, "budget": 100})
    assert [x["values"]["is_windy"] for x in found["trials"] if x["status"] == "finished"] == [0, 0]
    assert found["best"]["is_windy"] is False


def test_halving_waits_for_the_end_of_a_round():
    class InRounds(Walk):
        periodic = Periodic(
            lambda i: i % 3 == 2, lambda *x: (x[2], {"mean": Latest(x[0]["drift"])})
        )

    found = jaxrl_suite.tune(InRounds, total_steps=60, **SEARCH | {"budget": 120})
    assert {x["steps"] for x in found["trials"]} == {30, 60}
    assert all(x["score"] == pytest.approx(x["values"]["drift"]) for x in found["trials"])


def test_all_trials_start_from_the_same_weights_and_every_command_gets_further():
    start = jaxrl_suite.train(TOY, sweep={"drift": [0, 9]}, out="start", stop_after=10)
    search = SEARCH | {"sweep": {"drift": "uniform:0:2", "size": [3, 4]}, "max_seconds": 1e-3}
    search |= {"init_from": f"{start.path}:1", "out": "search"}
    with pytest.warns(match="passed over. For one: .*init_from"):
        assert jaxrl_suite.tune(TOY, **search)["status"] == "stopped"
    assert [x.steps for x in jaxrl_suite.load_run("search/batches/1").members] == [10, 10]
    jaxrl_suite.train("start", trust_code=True)
    with pytest.raises(InputError, match="the hash of the start weights was"):
        jaxrl_suite.tune(TOY, **search)


def test_it_does_not_go_on_with_other_data(found, monkeypatch):
    monkeypatch.setenv("WALK_NOISE", "5")
    with pytest.raises(InputError, match="the hash of the data was"):
        jaxrl_suite.tune(TOY, out=found["folder"], **SEARCH)


def test_the_verdict_says_if_the_winner_has_another_task(found):
    journal, key = Journal.read(Path(found["folder"], "tune.json")), "env_params.drift"
    space = SimpleNamespace(values=lambda choice: {key: choice["drift"] if choice else 1})
    verdict = Findings(journal, space, Path(), "steps", None).verdict()
    assert verdict.endswith(f"They differ in {key}, so they were scored in different environments.")


def test_it_leaves_a_folder_of_the_users_alone(tmp_path):
    (tmp_path / "best.yaml").write_text("mine")
    with pytest.raises(InputError, match="is not a search"):
        jaxrl_suite.tune(TOY, out=tmp_path, **SEARCH)


def test_its_config_names_the_files_of_a_project_that_has_moved(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    Path("walk.py").write_text("from tests.support.toy import Walk\nclass Own(Walk): pass\n")
    jaxrl_suite.tune(TOY, trainer="walk.py:Own", out="runs/search", **SEARCH | {"budget": 400})
    monkeypatch.chdir(moved := project.rename(tmp_path / "moved"))
    config, _ = read_config(Path("runs/search/best.yaml"), Request.of({}))
    assert config.values["trainer"] == f"{moved}/walk.py:Own"


def test_it_says_so_if_every_trial_diverges():
    with pytest.warns(match="diverged"), pytest.raises(RunError, match="No trial of the first"):
        jaxrl_suite.tune(TOY, breaks_at=0, **SEARCH)


@pytest.mark.slow
def test_a_small_space_is_tried_once_on_any_column():
    sweep = {"drift": [2, -1, 1], "size": [2, 3]}
    found = jaxrl_suite.tune(
        TOY, sweep=sweep, budget=10**4, method="tpe", batch=2, metric="travelled", better="lower"
    )
    assert len({json.dumps(x["values"]) for x in found["trials"]}) == len(found["trials"]) == 6
    assert found["best"] == {"drift": -1, "size": 3}
    assert found["score"] == pytest.approx(-60, abs=2)


@pytest.mark.slow
def test_ppo_keeps_its_schedule_and_is_compared_by_evaluations():
    config = {"trainer": "ppo", "env": "CartPole-v1", **SMALL_PPO, "eval_episodes": 3}
    rates = {"learning_rate": "loguniform:1e-4:1e-1"}
    found = jaxrl_suite.tune(
        config, anneal_learning_rate=True, **SEARCH | {"sweep": rates, "budget": 2400}
    )
    assert found["score_name"] == "Eval/ReturnAverage"
    dropped, kept = (
        [x for x in found["trials"] if x["status"] == s] for s in ("dropped", "finished")
    )
    member = jaxrl_suite.load_run(dropped[0]["run"]).members[dropped[0]["member"]]
    assert (member.steps, member.score) == (256, dropped[0]["score"])
    values = {"learning_rate": [trial["values"]["learning_rate"] for trial in kept]}
    whole = jaxrl_suite.train(config, anneal_learning_rate=True, sweep=values)
    repacked = jaxrl_suite.load_run(kept[0]["run"])
    assert [x.params_sha256 for x in repacked.members] == [x.params_sha256 for x in whole.members]
    assert [x["score"] for x in kept] == [x.score for x in whole.members]


def test_a_zipped_sweep_pairs_its_lists_and_shares_programs():
    run = jaxrl_suite.train(TOY, sweep={"drift": [1, 2, 2], "size": [3, 2, 3]}, zip_sweep=True)
    assert [[*member.swept.values()] for member in run.members] == [[1, 3], [2, 2], [2, 3]]
    assert [part.members for part in run._opened.record.parts] == [[0, 2], [1]]
    assert run.member_config(2)["drift"] == 2
    assert run.evaluate(1)[2]["score"] != run.evaluate(1)[0]["score"]
    with pytest.raises(InputError, match="all of one length"):
        jaxrl_suite.train(TOY, sweep={"drift": [1, 2], "size": [3]}, zip_sweep=True)


@pytest.mark.parametrize(("high", "is_at_edge"), [(0.999, True), (1, False)])
def test_a_wider_range_is_suggested_only_where_the_key_allows_one(high, is_at_edge):
    untuned = build_sweep(Request({"trainer": "ppo", "env": "CartPole-v1"}, {}))
    gamma = Dimension.of("gamma", [f"uniform:0.9:{high}"], untuned)
    found = SimpleNamespace(winner=SimpleNamespace(choice={"gamma": 0.998}))
    assert Findings.is_at_edge(found, gamma) == is_at_edge
