"""Each page's commands and Python blocks run as written, in order, in a folder of their own.

Only lengths, counts and one plot are capped, and a config is validated before it is.
"""

import functools
import inspect
import operator
import runpy
import shutil
import sys
from pathlib import Path

import pytest

import jaxrl_suite
from jaxrl_suite.api import planning, tuning
from jaxrl_suite.datasets.pairs import PairDataset
from jaxrl_suite.fields import Section
from jaxrl_suite.run.settings import Settings
from tests.docs import given, pages
from tests.docs.pages import PAGES
from tests.support.helpers import ROOT, call
from tests.support.sinks import offline_wandb  # noqa: F401

pytestmark = pytest.mark.slow

MOST = {
    "Settings": {"seeds": 4, "draws": 2},
    "PPOConfig": {
        "total_steps": 2048,
        "num_envs": 4,
        "rollout_steps": 32,
        "minibatch_size": 128,
        "max_eval_steps": 50,
    },
    "EnsembleConfig": {
        "total_steps": 20,
        "validation_interval": 10,
        "validation_size": 64,
        "online.updates": 2,
        "eval_episodes": 10,
    },
    "EvolutionConfig": {
        "total_steps": 2,
        "num_trials": 4,
        "num_policy_eval": 2,
        "plot_parameters": False,
    },
    "ImitationConfig": {
        "total_steps": 10,
        "test_n_traj": 2,
        "eval_n_traj": 2,
        "teachers.games": 1,
        "teachers.episodes": 2,
    },
    "PlanConfig": {"rollouts": 8, "horizon": 5, "tuning_episodes": 1},
}
"""By a config's class, the largest values or lengths of its keys.

Compiling is most of the cost. Equal batches and parts let the pages share compiled programs.
"""
LOWER_FOR_PPO = {
    "dna-code": {"total_steps": 128, "epochs": 1},
    "networks": {"total_steps": 128, "epochs": 1},
    "datasets": {"minibatch_size": 64},
}
"""For pages whose convolutions are slow without XLA's optimisations, or whose rollout is short."""


@pytest.fixture(autouse=True)
def _shortened(monkeypatch):
    parse = Section.parse.__func__

    def capped_parse(cls, values):
        config = parse(cls, values)
        over = {"part_size": 4} if cls is Settings else {}
        most = next((MOST[base.__name__] for base in cls.__mro__ if base.__name__ in MOST), {})
        for key, limit in most.items():
            value = operator.attrgetter(key)(config)
            if type(value) is tuple and len(value) > limit:
                over[key] = value[:limit]
            elif type(value) is not tuple and (value or 0) > limit:
                over[key] = limit
        return parse(cls, {**values, **over}) if over else config

    def cap(owner, name, argument, limit):
        function = getattr(owner, name)

        @functools.wraps(function)
        def capped(*args, **kwargs):
            bound = inspect.signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            bound.arguments[argument] = min(bound.arguments[argument] or limit, limit)
            return function(*bound.args, **bound.kwargs)

        monkeypatch.setattr(owner, name, capped)

    monkeypatch.setattr(Section, "parse", classmethod(capped_parse))
    cap(jaxrl_suite.Run, "evaluate", "episodes", 2)
    cap(jaxrl_suite.Run, "record", "episodes", 2)
    cap(jaxrl_suite.Run, "certify", "environments", 4)
    cap(jaxrl_suite.Run, "certify", "policies", 2)
    cap(planning, "plan", "episodes", 2)
    cap(tuning, "Options", "budget", 6 * MOST["PPOConfig"]["total_steps"])
    cap(jaxrl_suite.MPPI, "__init__", "rollouts", 8)
    cap(PairDataset, "batches", "stop", 2)


def run_script(monkeypatch, file, *args):
    monkeypatch.setattr(sys, "argv", [file, *args])
    runpy.run_path(str(ROOT / file), run_name="__main__")


def runnable(page):
    return [example for example in pages.examples(page) if not pages.excuses(example[1])]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if runnable(page)])
def test_page(name, capfd, monkeypatch):
    monkeypatch.setitem(MOST, "PPOConfig", MOST["PPOConfig"] | LOWER_FOR_PPO.get(name, {}))
    shutil.copytree(ROOT / "examples", "examples")
    names = {"__name__": "__main__"}
    names |= getattr(given, name.replace("-", "_"), dict)() or {}
    for language, example in runnable(PAGES[name]):
        if language == "python":
            exec(compile(example, PAGES[name].name, "exec"), names)
        elif (words := pages.words(example))[0] == "python":
            run_script(monkeypatch, *words[1:])
        else:
            assert words[0] == "jaxrl"
            code, out, err = call(capfd, *words[1:])
            assert code == 0, f"{example}\n{err}"
            assert out or err, example


def test_make_demo(capfd, monkeypatch):
    run_script(monkeypatch, "scripts/demo.py")
    [page] = Path("runs").glob("demo-*/report.html")
    assert page.parent.name in capfd.readouterr().out
