"""Everything that can be known about a run before it compiles or writes anything."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl_suite import trees
from jaxrl_suite.errors import InputError, as_input_error
from jaxrl_suite.fields import about
from jaxrl_suite.run import inputs
from jaxrl_suite.run.host_programs import ReviewedProgram, SimulatorProgram
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.restoring import check_inference_keys
from jaxrl_suite.run.series import Series
from jaxrl_suite.run.sweep import Sweep
from jaxrl_suite.run.traced import TracedTrainer
from jaxrl_suite.run.unused_keys import check_effects, refuse_env_params
from jaxrl_suite.store.manifest import Input, Launch, Part, RunManifest
from jaxrl_suite.trainer import SavedMember, sharing_reads


@dataclasses.dataclass(eq=False)
class Group:
    """Members that share a trainer, and the weights that `init_from` gives them."""

    members: list[int]
    traced: TracedTrainer
    start_weights: Any = None


class Plan:
    """A sweep with its trainers built, traced and checked, or taken from its `series`."""

    def __init__(
        self,
        sweep: Sweep,
        read_member: Callable[[str], SavedMember] | None = None,
        split: int = 1,
        series: Series | None = None,
    ) -> None:
        start = time.perf_counter()
        self.sweep, self.series = sweep, series
        self.groups = []
        self._start_notes: list[str] = []
        read_member = read_member and functools.partial(self._read, read_member)
        with sharing_reads():
            for members in sweep.groups():
                point = sweep.point_of(members[0])
                trace = functools.partial(
                    TracedTrainer,
                    sweep.trainer,
                    point.config,
                    point.hyper,
                    read_member,
                    split=split,
                )
                traced = series.traced(point, trace) if series else trace()
                _ = traced.episode  # Its faults too are found before anything is written.
                self.groups.append(Group(members, traced))
        if not series:  # A key that one batch of a search ignores may matter in another.
            check_effects(sweep, [(group.members, group.traced) for group in self.groups])
        self.score, *others = dict.fromkeys(group.traced.trainer.score for group in self.groups)
        if others:
            raise InputError(
                f"Some members of this sweep would be scored by {self.score.column}, and others by "
                f"{others[0].column}. Train them in separate runs."
            )
        self._group_of = {member: group for group in self.groups for member in group.members}
        self.trace_seconds = time.perf_counter() - start

    def notes(self) -> list[str]:
        """List what to warn of: the trainers' notes, and numbers that are set but never read."""
        trainers = [group.traced.trainer for group in self.groups]
        notes = [note for trainer in trainers for note in trainer.notes]
        # A key that one group ignores may be there for another.
        idle = set.intersection(*(set(trainer.idle_keys) for trainer in trainers))
        notes += [note for key, note in trainers[0].idle_keys.items() if key in idle]
        for key in self.unread_keys():
            field = self.sweep.trainer.Config.field_of(key)
            notes.append(f"{key} has no effect on this training.{about(key, field)}")
        return list(dict.fromkeys(notes + self._start_notes))

    def unread_keys(self) -> list[str]:
        """List the numbers that the user has set, and that no group's training reads."""
        reads = {key for group in self.groups for key in group.traced.reads}
        return [
            key
            for key in sorted(set(self.sweep.points[0].hyper) - reads)
            if (field := self.sweep.trainer.Config.field_of(key))
            and any(value != field.default for value in self.sweep.request.every(key))
        ]

    def check_env_params(self) -> None:
        """Refuse a parameter of the environment that training never reads."""
        refuse_env_params(self.unread_keys())

    def group_of(self, part: Part) -> Group:
        """Return the group that a part belongs to."""
        return self._group_of[part.members[0]]

    def hyper_of(self, members: Sequence[int]) -> dict[str, np.ndarray]:
        """Stack these members' hyper fields."""
        hypers = [self.sweep.point_of(member).hyper for member in members]
        return {key: np.stack([hyper[key] for hyper in hypers]) for key in hypers[0]}

    def load_start_weights(self, parts: Sequence[Part], read: Callable[[str], SavedMember]) -> None:
        """Fetch, through `read`, what `init_from` names for these parts, and check that it fits."""
        for group in map(self.group_of, parts):
            traced, source = group.traced, group.traced.config.init_from
            if source is not None and group.start_weights is None:
                values, arrays, description, _ = self._read(read, source)
                for member in group.members[:: self.sweep.settings.seeds]:
                    config = self.sweep.point_of(member).config
                    check_inference_keys(config, values, f"init_from={source}")
                arrays = traced.trainer.select_start(arrays, description)
                weights = trees.from_arrays(traced.weights["last"], arrays, f"init_from={source}")
                with as_input_error(f"{traced.name}.adopt"):
                    self._start_notes += traced.trainer.check_start(weights, description)
                    jax.eval_shape(traced.trainer.adopt, traced.state, weights)
                group.start_weights = weights

    def _read(self, read: Callable[[str], SavedMember], source: str) -> SavedMember:
        member = self.series.member(source, read) if self.series else read(source)
        sweep = self.sweep
        config, settings = sweep.trainer.Config, sweep.settings
        self._start_notes += inputs.check_networks(member.inputs, sweep.inputs, config, settings)
        return member

    def start_inputs(self) -> list[Input]:
        """Hash the start weights that have been loaded."""
        return [
            Input(
                kind="weights",
                key=str(number),
                reference=str(group.traced.config.init_from),
                sha256=trees.sha256(trees.to_arrays(group.start_weights)),
            )
            for number, group in enumerate(self.groups)
            if group.start_weights is not None
        ]

    def devices_in_use(self, parts: Sequence[Part], devices: Sequence[Any]) -> list[Any]:
        """Return the devices that the largest part fills."""
        largest = max(parts, key=lambda part: len(part.members))
        return self.group_of(largest).traced.placement(devices, len(largest.members)).devices

    def program(
        self, group: Group, devices: Sequence[Any], members: int, *, emits: bool
    ) -> Program:
        """Place a group's trainer on `devices`, for parts of up to this many members."""
        traced, settings = group.traced, self.sweep.settings
        kind = ReviewedProgram if traced.trainer.review else Program
        kind = SimulatorProgram if traced.trainer.host_loop else kind
        hyper = self.sweep.point_of(group.members[0]).hyper

        def build(room: int) -> Program:
            placement = traced.placement(devices, room, settings.deterministic)
            return kind(traced, hyper, placement, settings.chunk_length, emits=emits)

        if self.series:
            return self.series.program(traced, members, len(self.groups) == 1, build)
        return build(members)

    def new_record(
        self, launch: Launch, part_size: Callable[[Group], int] | None = None
    ) -> RunManifest:
        """Describe the run before its first step. A group is one part, unless it is too large."""
        sweep, members, parts = self.sweep, self.sweep.members(), []
        for group in self.groups:
            count = -(-len(group.members) // part_size(group)) if part_size else 1
            parts += [
                Part(members=cut.tolist(), description=dict(group.traced.trainer.description))
                for cut in np.array_split(group.members, count)
            ]
            for index in group.members:
                members[index].parameter_count = group.traced.parameter_count
        data = [
            Input(kind="data", key=str(number), sha256=group.traced.data_sha256())
            for number, group in enumerate(self.groups)
        ]
        return RunManifest(
            **dict(launch),
            config=sweep.saved_config(),
            inputs=sweep.inputs + data,
            unit=self.groups[0].traced.trainer.unit,
            score_name=self.score.column,
            higher_is_better=self.score.higher_is_better,
            parts=parts,
            members=members,
        )
