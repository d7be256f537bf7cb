"""Keeping a PPO sweep's policies as a checkpoint dataset, a run for each member."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxrl_suite.datasets import layouts, reader
from jaxrl_suite.datasets.writer import MAX_ITERATION, RunWriter, Saved
from jaxrl_suite.errors import InputError
from jaxrl_suite.files import check_writable
from jaxrl_suite.ppo import flat
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.store.record import Record

_HELD_BYTES = 2**31
"""Checkpoints wait in memory for the run's own next checkpoint, or until they take this much."""

_FIXED = ("total_steps", "dataset_checkpoints")
"""A restore may otherwise change these, but they decide which iterations are kept."""


def dataset_sink(plan: Plan, run_folder: Path, saved: Record | None) -> "DatasetSink | None":
    """Check all that can be checked of `dataset`, and return its sink, if there is one."""
    now, before = plan.sweep.saved_values(), saved.config if saved else {}
    if saved and before.get("dataset") and not now["dataset"]:
        raise InputError(f"This run writes a dataset. Add --dataset {before['dataset']} to go on.")
    if not now["dataset"]:
        return None
    if saved and not before.get("dataset"):
        raise InputError(
            "This run began without a dataset, so its earlier weights are gone. Give another --out."
        )
    for key in _FIXED if saved else ():
        if before.get(key) != now.get(key):
            raise InputError(
                f"A run that writes a dataset cannot change {key} from {before.get(key)}: that "
                "decides which iterations it keeps. Give another --out and --dataset."
            )
    return DatasetSink(plan, Path(now["dataset"]), run_folder, is_new=saved is None)


def kept_iterations(seed: int, iterations: int, count: int) -> Int[np.ndarray, " kept"]:
    """Choose a run's checkpoints: the first, the last, and distinct ones between, by its seed."""
    between = np.random.RandomState(seed).permutation(np.arange(1, iterations))[: count - 2]
    return np.sort([0, *between, iterations])


class DatasetSink:
    """The runner's sink for `dataset`. A run's id is the first seed plus its member's index.

    Attributes:
        notes: What to tell the user.
    """

    def __init__(self, plan: Plan, directory: Path, run_folder: Path, *, is_new: bool) -> None:
        self._sweep, self._directory, self._is_new = plan.sweep, directory, is_new
        self._groups = {member: group.traced for group in plan.groups for member in group.members}
        self._layout = _layout_of(plan)
        self.notes: list[str] = []
        is_selu = {point.config.flat()["activation"] for point in plan.sweep.points} == {"selu"}
        if layouts.recognise(self._layout.sizes) and not is_selu:
            self.notes.append(
                "The dataset has the shapes of G.pt's cartpole, so its readers will take the "
                "activation for selu. Only each run's metadata says otherwise."
            )
        if run_folder.resolve().is_relative_to(directory):
            raise InputError("A dataset holds nothing but its runs. Give --out a place outside it.")
        if directory.exists() and not directory.is_dir():
            raise InputError(f"{directory} is not a folder. Give another --dataset.")
        check_writable(directory / "runs")
        if is_new:
            self._check_room()

    def open(self, members: Sequence[int], reached: Int[np.ndarray, " members"] | None) -> None:
        self._last = self._groups[members[0]].iterations
        count = self._sweep.settings.dataset_checkpoints
        self._kept = [kept_iterations(self._sweep.seed_of(m), self._last, count) for m in members]
        self._writers = [self._writer_of(member) for member in members]
        self._held: list[dict[int, Saved]] = [{} for _ in members]
        self._reached = np.full(len(members), -1) if reached is None else reached
        for at, (member, writer) in enumerate(zip(members, self._writers, strict=True)):
            self._claim(member, writer, is_started=reached is not None)
            writer.read(self._due(at))

    def add(self, first: int, emitted: Any, reached: Int[np.ndarray, " members"]) -> None:
        self._reached = reached
        for at, held in enumerate(self._held):
            for iteration in self._due(at, first):
                vector, metric = (
                    emitted[key][at, iteration - first] for key in ("policy", "return")
                )
                held[iteration] = Saved(vector.copy(), float(metric))
        if 4 * self._layout.size * sum(map(len, self._held)) > _HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        for at, (writer, held) in enumerate(zip(self._writers, self._held, strict=True)):
            if held:
                earlier = [iteration for iteration in self._due(at) if iteration not in held]
                checkpoints = dict(zip(earlier, writer.read(earlier), strict=True)) | held
                writer.write(checkpoints, is_done=self._last in checkpoints)
                held.clear()

    def _due(self, at: int, first: int = 0) -> list[int]:
        kept = self._kept[at]
        return list(kept[(first <= kept) & (kept <= self._reached[at])].tolist())

    def _id_of(self, member: int) -> str:
        return f"{self._sweep.settings.seed + member:06d}"

    @functools.cached_property
    def _shared_settings(self) -> dict[str, Any]:
        values = self._sweep.saved_values()
        keys = [key for key in values if self._sweep.kind(key) != "setting" and key != "seeds"]
        return {key: values[key] for key in keys if not key.startswith("sweep.")}

    def _settings_of(self, member: int) -> dict[str, Any]:
        own = {"seed": self._sweep.seed_of(member), **self._sweep.point_of(member).swept}
        return self._shared_settings | own

    def _writer_of(self, member: int) -> RunWriter:
        metadata = {
            "settings": self._settings_of(member),
            "shapes": [[name, shape] for name, shape in self._layout.shapes.items()],
            "environment": self._groups[member].trainer.task.label,  # type: ignore[attr-defined]
        }
        return RunWriter(self._directory / self._id_of(member), self._layout, metadata)

    def _check_room(self) -> None:
        """Refuse ids that are taken, and a folder that holds something else."""
        entries = self._directory.iterdir() if self._directory.is_dir() else ()
        if all(entry.name.startswith(".") for entry in entries):
            return
        try:
            runs = reader.list_runs(self._directory)
        except InputError as error:
            raise InputError(
                f"--dataset takes a new folder, an empty one or a dataset to add to. {error}"
            ) from error
        ours = {self._id_of(member) for member in range(self._sweep.size)}
        if taken := sorted(ours & {run.id for run in runs}):
            free = 1 + max(int(run.id) for run in runs if run.id.isdecimal())
            raise InputError(
                f"{self._directory} has run {taken[0]} already. To go on with the sweep that wrote "
                f"it, give that sweep's --out. To add runs, use --seed {free}."
            )
        for run in runs[:10]:
            try:
                size = reader.checkpoint_of(run, 0).vector.size
            except InputError:  # A damaged run is for `jaxrl dataset curate` to report.
                continue
            if size != self._layout.size:
                raise InputError(
                    f"{self._directory} holds networks of {size:,} weights, and these have "
                    f"{self._layout.size:,}. Give another --dataset."
                )
            return

    def _claim(self, member: int, writer: RunWriter, *, is_started: bool) -> None:
        """Create a run's folder, or make sure that an earlier command of this run did."""
        folder = writer.folder
        if not is_started:
            try:
                folder.mkdir(parents=True)
                return
            except FileExistsError:
                pass
        if not self._is_new and not (folder / "runs.json").exists():
            return
        if not self._is_new:
            found = reader.read_record(reader.RunEntry(folder.name, folder, False))
            if _is_same(found.metadata.get("settings"), self._settings_of(member)):
                return
        raise InputError(f"Another sweep has written {folder}. Move it away, and restore this run.")


def _is_same(found: Any, ours: dict[str, Any]) -> bool:
    """Compare settings, but for keys that a later release added and for code, which may move."""
    if not isinstance(found, dict) or "seed" not in found:
        return False
    ours = json.loads(json.dumps(ours))
    return all(found[key] == ours[key] for key in found.keys() & ours.keys() - {"env", "trainer"})


def _layout_of(plan: Plan) -> layouts.Layout:
    found = set()
    for group in plan.groups:
        traced, config = group.traced, group.traced.config
        if not isinstance(config, PPOConfig) or config.network != "mlp":
            raise InputError("A dataset is written by PPO with network=mlp. Drop --dataset.")
        if config.normalize_observations:
            raise InputError(
                "A dataset holds weights alone, and these would need their normaliser. Set "
                "normalize_observations=false."
            )
        if traced.iterations > MAX_ITERATION:
            raise InputError(
                f"A dataset's keys count up to {MAX_ITERATION:,} iterations, and this run takes "
                f"{traced.iterations:,}. Raise num_envs or rollout_steps, or lower total_steps."
            )
        found.add(layouts.declared(flat.shapes_of(traced.weights["last"].params["policy_net"])))
    if len(found) > 1:
        raise InputError(
            "A dataset's networks have one shape. Write each shape to its own dataset."
        )
    return found.pop()
