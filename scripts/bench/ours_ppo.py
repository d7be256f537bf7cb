"""One timed run of a PPO workload through `jaxrl_suite.train`, with its log and checkpoints.

Usage: ours_ppo.py WORKLOAD_JSON. Prints one JSON object, as the peers do.
"""

# ruff: noqa: E402

import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

from processes import own_peak_mb

import jaxrl_suite

jaxrl_suite.setup()  # Before gymnax is imported.

from jaxrl_suite import trees
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.request import Request
from jaxrl_suite.saved.evaluation import episode_seeds, play_episodes
from jaxrl_suite.saved.opened import OpenedRun


def train(workload: dict, folder: Path) -> tuple[jaxrl_suite.Run, list[dict]]:
    """Return the run, and its members' weights at each log row, which are copied on the clock."""
    config, kept, advance = workload["config"], [], Program.advance

    def advance_and_keep(program, members, first, count):
        members, metrics = advance(program, members, first, count)
        trainer = program.traced.trainer
        if (first + count) * trainer.units_per_step % config["log_interval"] == 0:
            kept.append(trees.to_arrays(trainer.weights(members.state)["last"]))
        return members, metrics

    with mock.patch.object(Program, "advance", advance_and_keep):
        run = jaxrl_suite.train(
            workload["preset"],
            seeds=workload["seeds"],
            seed=workload["first_seed"],
            out=folder,
            quiet=True,
            checkpoint_seconds=15,  # The default, a minute, would save only at the end.
            **{key: config[key] for key in workload["changed"]},
        )
    return run, kept


def main() -> None:
    workload = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        run, kept = train(workload, Path(folder))
        summary, peak = run.summary(), own_peak_mb()
        players = [
            (member, {name: array[member] for name, array in weights.items()})
            for weights in kept
            for member in range(workload["seeds"])
        ]
        opened = OpenedRun(Path(folder), Request.of({"quiet": True}), trust_code=False)
        scores = play_episodes(opened, players, episode_seeds(0, workload["episodes"]))["score"]
    result = {
        "steps_per_second": summary["steps_per_second"],
        "compile_seconds": summary["compile_seconds"],
        "peak_mb": peak,
        "steps": summary["steps"],
        "parameters": run.members[0].parameter_count,
        "curves": scores.mean(1).reshape(len(kept), -1).T.tolist(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
