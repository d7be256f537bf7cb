"""The pieces that check whether each trainer learns and restores, and whether its runs are usable.

A piece trains any run that it needs and does not find, so it can be run alone.
"""

import json
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from accelerator.commands import CommandError, Commands

SEEDS = 2


class Case(NamedTuple):
    """A short run, the median score that shows that it learned, and the steps of a tiny run."""

    args: str
    steps: int
    threshold: float
    tiny_steps: int


CASES = {
    "ppo": Case("ppo/cartpole", 200_000, 475, 8192),
    "ensemble": Case("ensemble/pendulum substeps=false", 2000, -10, 1000),
    "evolution": Case("evolution/cartpole plot_parameters=false", 200, 0.2, 2),
    "imitation": Case(
        "imitation/recorded demos=corners.npz net_width_mul=1 validation_share=0.2 "
        "eval_every_n_batches=100 eval_n_traj=0",
        400,
        0.2,
        20,
    ),
}


def write_corners(path: Path, episodes: int = 20, steps: int = 50) -> None:
    """Write demonstrations whose action names the bright corner of a noisy image."""
    rng = np.random.default_rng(0)
    corners = rng.integers(4, size=(episodes, steps + 1))
    bright = np.eye(4, dtype=np.uint8)[corners.ravel()].reshape(-1, 2, 2, 1)
    noise = rng.integers(192, size=(len(bright), 8, 8, 3), dtype=np.uint8)
    np.savez(
        path,
        observations=noise + 64 * bright.repeat(4, 1).repeat(4, 2),
        actions=corners[:, :-1].ravel(),
        truncations=np.arange(episodes * steps) % steps == steps - 1,
        metadata=json.dumps({"task": "corners", "num_actions": 4}),
    )


def of_members(run: dict, key: str) -> list:
    return [member[key] for member in run["members"]]


class Checks:
    """One trainer's pieces. Each returns whether it `passed`, and a `text` of what it found."""

    def __init__(self, commands: Commands, name: str) -> None:
        self.commands, self.name, self.case = commands, name, CASES[name]
        self.steps = self.case.tiny_steps if commands.is_tiny else self.case.steps

    def pieces(self) -> dict[str, Callable[[], dict]]:
        """Name the pieces, in their order."""
        more = {
            "ppo": [self.eval, self.export],
            "ensemble": [self.eval, self.plan],
            "evolution": [self.eval, self.certify],
            "imitation": [self.export],
        }
        each = [self.float32, self.resume, self.cpu, self.bfloat16, *more[self.name]]
        return {f"{self.name}/{piece.__name__}": piece for piece in each}

    def float32(self) -> dict:
        return self._learned(self._run("unbroken", again=True))

    def bfloat16(self) -> dict:
        return self._learned(self._run("bfloat16", "precision=bfloat16", again=True))

    def resume(self) -> dict:
        runs = self._run("unbroken"), self._restored("resumed", self.commands.device, again=True)
        wanted, found = (of_members(run, "params_sha256") for run in runs)
        text = "the same weights" if found == wanted else "other weights"
        return {"passed": found == wanted, "text": text, "unbroken": wanted, "restored": found}

    def cpu(self) -> dict:
        return self._learned(self._restored("on-cpu", "cpu"))

    def eval(self) -> dict:
        path, episodes = self._run("unbroken")["run_dir"], 2 if self.commands.is_tiny else 100
        here, on_cpu = (
            of_members(self.commands.jaxrl("eval", path, "--episodes", episodes, device=x), "score")
            for x in (self.commands.device, "cpu")
        )
        if None in here + on_cpu:
            raise CommandError(f"a score is not finite: {here}, and {on_cpu} on a CPU")
        text = f"{np.mean(here):.4g}, and {np.mean(on_cpu):.4g} on a CPU"
        passed = bool(np.allclose(here, on_cpu, rtol=0.05, atol=0.03))
        return {"passed": passed, "text": text, "scores": here, "scores_on_cpu": on_cpu}

    def export(self) -> dict:
        """The command itself compares what it writes with the policy."""
        path, file = self._run("unbroken")["run_dir"], self.commands.folder / f"{self.name}.pt"
        self.commands.jaxrl("export", path, "--to", "torch", "--out", file, "--overwrite")
        return {"passed": file.is_file(), "text": file.name}

    def plan(self) -> dict:
        sizes = "--episodes 1 rollouts=8 horizon=2" if self.commands.is_tiny else "--episodes 4"
        path, policies = self._run("unbroken")["run_dir"], "random,active_observing_control"
        found = self.commands.jaxrl("plan", path, "--policy", policies, *sizes.split())
        random, planned = (row["reward"] for row in found["policies"])
        if planned is None:
            raise CommandError("the reward is not finite")
        text = f"a reward of {planned:.3g}, and {random:.3g} at random"
        return {"passed": self.commands.is_tiny or planned > random, "text": text}

    def certify(self) -> dict:
        path, count = self._run("unbroken")["run_dir"], 10 if self.commands.is_tiny else 1000
        found = self.commands.jaxrl("certify", path, "--environments", count, "--policies", 10)
        bound, cost = found["bound"], found["test_cost"]
        passed = cost <= bound and (self.commands.is_tiny or bound < 1)
        return {"passed": passed, "text": f"a bound of {bound:.3g} on a test cost of {cost:.3g}"}

    def _run(self, kind: str, *more, again: bool = False) -> dict:
        """Return the summary of a run on the device. Train it if it is missing, or `again`."""
        out = f"{self.name}-{kind}"
        summary, demos = (self.commands.folder / x for x in (f"{out}.json", "corners.npz"))
        if not demos.exists():
            write_corners(demos)
        if again or not summary.exists():
            summary.unlink(missing_ok=True)
            args = [*self.case.args.split(), f"total_steps={self.steps}", "--seeds", SEEDS, *more]
            summary.write_text(json.dumps(self.commands.train(out, *args)))
        return json.loads(summary.read_text())

    def _restored(self, kind: str, device: str, again: bool = False) -> dict:
        """Finish on `device` a copy of a run that was stopped halfway."""
        stopped = self._run("stopped", "--stop-after", self.steps // 2, again=again)
        if set(of_members(stopped, "status")) != {"stopped"}:
            raise CommandError("the run did not stop halfway")
        folder = self.commands.folder
        shutil.rmtree(copy := folder / f"{self.name}-{kind}", ignore_errors=True)
        shutil.copytree(folder / stopped["run_dir"], copy)
        return self.commands.jaxrl("train", copy, "--quiet", device=device)

    def _learned(self, run: dict) -> dict:
        """Judge a finished run's scores, and keep its speed. A tiny run need only have scores."""
        scores, sign = of_members(run, "score"), 1 if run["higher_is_better"] else -1
        if None in scores or set(of_members(run, "status")) != {"finished"}:
            return {"passed": False, "text": f"{of_members(run, 'status')}, with scores {scores}"}
        median, threshold = statistics.median(scores), self.case.threshold
        speed = f"{run['steps_per_second']:,.0f} {run['unit']}/s"
        target = "" if self.commands.is_tiny else f" ({'>=' if sign > 0 else '<='} {threshold:g})"
        return {
            "passed": self.commands.is_tiny or sign * median >= sign * threshold,
            "text": f"{run['score_name']} {median:.3g}{target}, {speed}",
            "scores": scores,
            **{key: run[key] for key in ("unit", "steps_per_second", "compile_seconds")},
        }
