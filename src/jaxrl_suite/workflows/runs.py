"""A saved run, from Python."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_suite import trees
from jaxrl_suite.diagnostics.console import Console
from jaxrl_suite.ensemble.assessment import assess
from jaxrl_suite.ensemble.model import Model
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import nest
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.sweep import Sweep
from jaxrl_suite.run.traced import TracedTrainer
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.record import Member
from jaxrl_suite.trainer import matmul_precision
from jaxrl_suite.workflows.assessing import held_out, read_for
from jaxrl_suite.workflows.evaluation import episode_seeds, evaluate_members
from jaxrl_suite.workflows.exporting import export_original
from jaxrl_suite.workflows.trust import build_sweep
from jaxrl_suite.workflows.weights import SavedWeights


class Run:
    """A sweep's folder, as `train` and `load_run` return it.

    Only `policy` and `evaluate` need the run's environment and network. The rest reads files.

    Attributes:
        path: The folder.
        config: The resolved config, as in config.yaml.
        members: Each member's `index`, `seed`, `swept`, `status`, `steps`, `score`,
            `params_sha256`, `parameter_count` and `results`.
    """

    def __init__(self, path: Path, overrides: Request, trust_code: bool) -> None:
        self._folder = RunFolder(path)
        self._record = self._folder.read_record()
        self._overrides, self._trust_code = overrides, trust_code
        self._weights = SavedWeights(self._folder, self._record)
        self._saved = Request.of(self._record.config)
        if {"seed", "seeds"} & set(overrides.values):
            raise InputError(
                "A run's seeds cannot change. --seed chooses an evaluation's episodes."
            )
        for key, items in overrides.sweep.items():
            if len(items) != len(self._saved.sweep.get(key, ())):
                raise InputError(f"The sweep of {key} should list as many values as the run swept.")
        self._seeds = self._saved.settings().seeds
        self._settings: dict[int, Sweep] = {}
        self._trainers: dict[int, TracedTrainer] = {}
        self.path: Path = self._folder.path
        self.config: dict[str, Any] = self._record.config
        self.members: list[Member] = self._record.members

    def __repr__(self) -> str:
        return f"<Run {self.path} with {len(self.members)} members>"

    def summary(self) -> dict[str, Any]:
        """Return what `jaxrl train --json` prints. Times add up over all the run's commands."""
        record, steps = self._record, [member.steps for member in self.members]
        return {
            "run_dir": str(self.path),
            "steps": max(steps),
            "unit": record.unit,
            "score_name": record.score_name,
            "higher_is_better": record.higher_is_better,
            "user_code": [code.reference for code in record.user_code],
            "compile_seconds": record.compile_seconds,
            "train_seconds": record.train_seconds,
            "steps_per_second": sum(steps) / record.train_seconds if record.train_seconds else 0.0,
            "members": [member.model_dump() for member in self.members],
        }

    def progress(self, member: int | None = None) -> dict[str, np.ndarray]:
        """Return the columns of progress.csv, for one member or for all."""
        return self._folder.table.read(member if member is None else self._weights.check(member))

    def weights(self, member: int = 0, weights: str = "best") -> Any:
        """Return a member's `best` (where kept) or `last` weights, as nested NumPy arrays."""
        arrays = self._weights.of(member, weights)
        return arrays[""] if "" in arrays else nest(arrays, "/")

    def policy(self, member: int = 0, weights: str = "best") -> Callable[..., jax.Array]:
        """Return `policy(obs, key=None) -> action`, with its normalisers frozen inside.

        It takes one raw observation or a batch, and works under `jit` and `vmap`. Without a key
        it gives the likeliest action; with one it samples.
        """
        arrays = self._weights.of(member, weights)
        traced = self._trainer_of(member)
        tree = trees.from_arrays(traced.weights["last"], arrays, str(self.path))
        hyper = self._setting_of(member).points[0].hyper
        act = traced.trainer.policy(*jax.tree.map(jax.numpy.asarray, (hyper, tree)))

        @functools.wraps(act)
        def policy(*args: Any, **kwargs: Any) -> jax.Array:
            with matmul_precision(traced.config.precision):
                return act(*args, **kwargs)

        return policy

    def model(self, member: int = 0, weights: str = "best") -> Model:
        """Return an ensemble's dynamics model: `model(obs, action) -> next_obs`.

        It needs neither the run's data nor its environment. `jaxrl_suite.MPPI` plans with it.
        """
        description = self._weights.description_of(member)
        if description.get("kind") != "ensemble":
            raise InputError(
                f"{self.path} holds no dynamics model: its trainer is {self.config['trainer']}, "
                "not ensemble."
            )
        if self.members[member].status == "diverged":
            Console().warn(f"Member {member} diverged. These are weights from before that.")
        return Model.of(self.weights(member, weights), description)

    def member_config(self, member: int = 0) -> dict[str, Any]:
        """Return a member's saved config by dotted key, with its own value of each swept key."""
        return self._saved.values | self.members[self._weights.check(member)].swept

    def export(
        self,
        out: str | os.PathLike[str],
        *,
        to: str,
        member: int = 0,
        weights: str = "best",
        overwrite: bool = False,
    ) -> Path:
        """Write a member for another program, and return the file.

        `to="original"` writes an ensemble for the Active Observing code. If `out` is a folder, the
        file gets the name that the original looks for.
        """
        if to != "original":
            raise InputError(f"to should be 'original', not {to!r}.")
        model, values = self.model(member, weights), self.member_config(member)
        if (seed := self.members[member].seed) is not None:
            values["seed"] = seed
        name = self._weights.description_of(member).get("original_name")
        return export_original(model, values, name, out, overwrite)

    def evaluate(
        self,
        episodes: int = 100,
        *,
        member: int | None = None,
        seed: int = 0,
        weights: str = "best",
        data: str | os.PathLike[str] | None = None,
    ) -> list[dict[str, Any]]:
        """Play new episodes with one member or with all.

        Every member meets the same episodes, drawn from seeds `seed` to `seed + episodes - 1`. For
        an ensemble of synthetic data an episode is 400 new rows. Other ensembles are tried on the
        rows that they held out, and any ensemble on the files that `data` names.

        Returns:
            For each member its `index`, `seed`, `swept` and `status`, and the mean of each of the
            trainer's metrics. `score_std` is the deviation of `score` over the episodes. Recorded
            rows give `columns` in its place: each one's `name`, `rmse` by steps, and `coverage`. A
            member that diverged, or has no checkpoint yet, has a `score` of None.
        """
        seeds = episode_seeds(seed, episodes)
        chosen = self.members if member is None else [self.members[self._weights.check(member)]]
        results = {
            m.index: m.model_dump(include={"index", "seed", "swept", "status"}) | {"score": None}
            for m in chosen
        }
        self._setting_of(chosen[0].index)  # Bad overrides are refused even if no member can play.
        for indices in self._weights.readable(results):
            if indices := [i for i in indices if self.members[i].status != "diverged"]:
                found = self._evaluate_part(indices, seeds, weights, data)
                for index, metrics in zip(indices, found, strict=True):
                    results[index] |= metrics
        return list(results.values())

    def _evaluate_part(
        self, indices: list[int], seeds: np.ndarray, weights: str, data: Any
    ) -> list[dict[str, Any]]:
        first, given = indices[0], self._overrides
        config: Any = self._setting_of(first).points[0].config
        if data is None:
            log = held_out(self._trainer_of(first), self._record.data_sha256)
        else:
            pattern = given.absolute("data", os.fspath(data))
            log = read_for(self.model(first, weights), config, pattern, given.values)
        if log is not None:
            models = (self.model(index, weights) for index in indices)
            return [assess(_with_overrides(model, config), log) for model in models]
        return evaluate_members(
            self._trainer_of(first),
            [self._setting_of(index).points[0].hyper for index in indices],
            [self._weights.of(index, weights) for index in indices],
            seeds,
            given.settings(),
            str(self.path),
            given.values,
        )

    def _setting_of(self, member: int) -> Sweep:
        """Return a member's own config, with the overrides, as a sweep of one."""
        number = member // self._seeds
        if number not in self._settings:
            given = self._overrides
            request = self._saved.changed_by(given)
            # Points are counted as in the saved sweep, even where an override fixes a swept key.
            places = np.unravel_index(number, [len(items) for items in self._saved.sweep.values()])
            own = {
                key: request.sweep[key][place]
                for key, place in zip(self._saved.sweep, places, strict=True)
                if key in request.sweep
            }
            trusted = None if self._trust_code else {*given.values, *given.sweep}
            self._settings[number] = build_sweep(Request(request.values | own, {}), trusted)
        return self._settings[number]

    def _trainer_of(self, member: int) -> TracedTrainer:
        part = self._weights.part_of(member)
        if part not in self._trainers:
            sweep = self._setting_of(member)
            recorded = {code.sha256 for code in self._record.user_code}
            for code in sweep.user_code:
                if code.sha256 not in recorded and not self._overrides.every(code.key):
                    Console().warn(f"{code.reference} has changed since the run was saved.")
            point = sweep.points[0]
            self._trainers[part] = TracedTrainer(sweep.trainer, point.config, point.hyper)
        return self._trainers[part]


def _with_overrides(model: Model, config: Any) -> Model:
    if model.network.timed != config.network.timed:
        raise InputError(f"The run's weights do not fit model={config.model}. Drop it.")
    return dataclasses.replace(model, network=config.network, precision=config.precision)


def load_run(path: str | os.PathLike[str], *, trust_code: bool = False, **overrides: Any) -> Run:
    """Open a run, finished or not.

    Args:
        path: Its folder.
        trust_code: Allow importing the `module:name` and `file.py:name` that its config names.
        **overrides: Config values for `policy` and `evaluate`, such as `env_params={"g": 12}`.
            An object that was passed to `train`, such as `env=obj`, is passed again here.
    """
    return Run(Path(path), Request.of(overrides), trust_code)
