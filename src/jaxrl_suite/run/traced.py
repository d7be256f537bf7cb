"""A trainer's functions for one member, traced once and checked against the contract.

Everything compiled later is built from these traces. So a user's code runs in Python once for
each group, and its faults are found before anything is compiled or written.
"""

import collections
import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl_suite import splitting, trees
from jaxrl_suite.diagnostics.rows import RUNNER_COLUMNS, columns_of
from jaxrl_suite.errors import InputError, as_input_error, nearest
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.trainer import (
    Count,
    Latest,
    Rate,
    SavedMember,
    Total,
    Trainer,
    TrainerConfig,
    Window,
    checks,
    matmul_precision,
)


def shapes_of(tree: Any) -> Any:
    """Describe a tree's arrays, with strong dtypes."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x), jax.typeof(x).dtype), tree)


class Traced:
    """A function of `hyper` and other trees, as a jaxpr that can be called in its place.

    Attributes:
        outputs: The shapes of its result.
        reads: The keys of `hyper` that the result depends on.
        jaxpr: Its operations.
        is_split: Whether it shares its work among the `split` devices.
        has_checks: Whether a replay of it could explain a NaN.
    """

    def __init__(
        self, function: Callable[..., Any], hyper: Mapping[str, Any], *args: Any, split: int = 1
    ) -> None:
        def strong(*args: Any) -> Any:
            return trees.strong(function(*args))

        axes = [(splitting.AXIS, split)] if split > 1 else None
        with splitting.over(split) as sharing, checks.watching() as seen:
            closed, outputs = jax.make_jaxpr(strong, axis_env=axes, return_shape=True)(hyper, *args)
        self.outputs, self.is_split = shapes_of(outputs), sharing.is_used
        self.has_checks = seen.has_checks
        self.jaxpr, self._used = dce_jaxpr(closed.jaxpr, True)
        self._closed = ClosedJaxpr(self.jaxpr, closed.consts)
        self.reads = set(itertools.compress(sorted(hyper), self._used))

    def __call__(self, *args: Any) -> Any:
        results = jaxpr_as_fun(self._closed)(*itertools.compress(jax.tree.leaves(args), self._used))
        return jax.tree.unflatten(jax.tree.structure(self.outputs), results)

    def fingerprint(self) -> str:
        """Hash what the function computes."""
        text = re.sub(r" at 0x[0-9a-f]+", "", f"{self._closed.jaxpr}{sorted(self.reads)}")
        return hashlib.sha256(text.encode()).hexdigest() + trees.sha256(
            trees.to_arrays(self._closed.consts)
        )


class TracedTrainer:
    """The trainer of one group.

    Attributes:
        init: `(hyper, data, key) -> state`.
        step: `(hyper, data, state, i, *experience) -> state, metrics`.
        bare_step: The same without the trainer's periodic work, which is `periodic` or None.
        experience: With a host loop, the shapes of what it collects; else empty.
        state: The shapes of one member's state.
        weights: The shapes of its `last` and `best` weights.
        metrics: The shapes and kinds of its metrics, in the trainer's order.
        reads: The keys of `hyper` that training depends on.
        parameter_count: How many numbers one member trains.
        total_steps: The run's length, in the trainer's unit.
        iterations: Steps that reach it.
        split: How many devices share a member's step.
    """

    def __init__(
        self,
        cls: type[Trainer],
        config: TrainerConfig,
        hyper: Mapping[str, np.ndarray],
        read_member: Callable[[str], SavedMember] | None = None,
        description: Mapping[str, Any] | None = None,
        split: int = 1,
    ) -> None:
        """To train, give `read_member`, which opens RUN[:MEMBER]; else the saved `description`."""
        self.config, self.name, self.split = config, cls.__name__, split
        with as_input_error(f"Setting up {self.name}"), matmul_precision(config.precision):
            self.trainer = cls(config) if description is None else cls.reopen(config, description)
            if read_member:
                members = {key: read_member(run) for key, run in config.saved_run_fields().items()}
                self.trainer.before_training(
                    {k: x._replace(values=config.completed(x.values)) for k, x in members.items()}
                )
            units = self.trainer.units_per_step
            if not units >= 1 or units % 1:
                raise InputError(
                    f"{self.name}.units_per_step is {units}, not a count of 1 or more."
                )
            self.trainer.units_per_step = int(units)
            self.data = jax.tree.map(jnp.asarray, self.trainer.data)
            self._inputs = shapes_of((dict(hyper), self.data))
            self._trace()
        self.total_steps = self.trainer.total_units or config.total_steps
        self.iterations = -(-self.total_steps // self.trainer.units_per_step)
        if self.iterations >= 2**31:
            raise InputError(
                f"total_steps={self.total_steps} takes {self.iterations:,} iterations, and the "
                "limit is 2**31. Do more in each iteration."
            )

    def _trace(self) -> None:
        trainer = self.trainer
        order: list[str] = []

        def step(*args: Any) -> Any:
            state, metrics = trainer.step(*args)
            order.extend(metrics)  # JAX sorts a dictionary's keys.
            return state, dict(metrics)

        self.init = Traced(trainer.init, *self._inputs, jax.eval_shape(jax.random.key, 0))
        self.state = self.init.outputs
        loop, i = trainer.host_loop, jax.ShapeDtypeStruct((), jnp.int32)
        self.experience = (jax.eval_shape(loop.experience, self.state),) if loop else ()
        self.step = Traced(step, *self._inputs, self.state, i, *self.experience, split=self.split)
        self.bare_step, self.periodic = self.step, None
        if trainer.periodic:
            inputs: Any = (*self._inputs, self.state, i)
            self.periodic = Traced(trainer.periodic.run, *inputs, split=self.split)
            self._check_periodic(self.periodic.outputs[1], self.step.outputs[1])
            self.step = Traced(self._whole_step, *inputs, *self.experience, split=self.split)
            self.step.is_split = self.bare_step.is_split
            self.step.has_checks = self.bare_step.has_checks
        after, metrics = self.step.outputs
        self.metrics = {name: metrics[name] for name in order}
        self.weights = jax.eval_shape(trainer.weights, self.state)
        self._check(after)
        self.reads = self.init.reads | self.step.reads
        jax.eval_shape(trainer.learned, self.state)
        trained = jax.eval_shape(trainer.parameters, self.weights["last"])
        self.parameter_count = sum(leaf.size for leaf in jax.tree.leaves(trained))

    def _whole_step(self, hyper: Any, data: Any, state: Any, i: Any, *experience: Any) -> Any:
        periodic = self.periodic
        assert periodic
        assert self.trainer.periodic
        state, metrics = self.bare_step(hyper, data, state, i, *experience)
        state, changed = jax.lax.cond(
            self.trainer.periodic.is_due(i),
            lambda: periodic(hyper, data, state, i),
            lambda: (state, {name: metrics[name] for name in periodic.outputs[1]}),
        )
        return state, metrics | changed

    def _check_periodic(self, changed: Mapping[str, Any], metrics: Mapping[str, Any]) -> None:
        for name in changed:
            if not isinstance(metrics.get(name), Latest | Window):
                raise InputError(
                    f"{self.name}'s periodic work reports {name!r}, so step should report it too, "
                    "as a Latest or a Window."
                )

    def _check(self, after: Any) -> None:
        if self.split > 1 and not self.step.is_split:
            raise InputError(
                f"{self.name} cannot share a member among devices. Set devices_per_member=1; "
                "several seeds still use them all."
            )
        if change := trees.first_difference(self.state, after):
            raise InputError(
                f"In {self.name}'s state, {change} between init and step. Keep it fixed."
            )
        if len({jax.tree.structure(self.state), jax.tree.structure(after)}) > 1:
            raise InputError(f"{self.name}'s init and step should return the same type of state.")
        if not isinstance(self.weights, Mapping) or set(self.weights) - {"best"} != {"last"}:
            raise InputError(
                f"{self.name}.weights should return {{'last': ...}}, with 'best' if kept."
            )
        last = self.weights["last"]
        if change := trees.first_difference(last, self.weights.get("best", last)):
            raise InputError(f"In {self.name}'s weights, {change} between last and best.")
        for name, metric in self.metrics.items():
            if isinstance(metric, Window):
                is_sound = metric.values.ndim == 1 and metric.filled.ndim == 0
            elif isinstance(metric, Latest | Count | Total | Rate):
                is_sound = getattr(metric.value, "ndim", None) == 0
            else:
                is_sound = getattr(metric, "size", 0) > 0
            if not is_sound:
                raise InputError(
                    f"{self.name}'s metric {name!r} should be an array, a Window of a vector, or "
                    "a Latest, Count, Total or Rate of a scalar."
                )
        columns, score = columns_of(self.metrics), self.trainer.score.column
        for column, uses in collections.Counter([*RUNNER_COLUMNS, *columns]).items():
            if uses > 1:
                raise InputError(f"{self.name} logs {column!r}, a column that is taken. Rename it.")
        if score not in columns:
            raise InputError(
                f"{self.name}'s score {score!r} is not a column.{nearest(score, columns)}"
            )

    @functools.cached_property
    def episode(self) -> Traced | None:
        """`(hyper, weights, key) -> metrics` of an evaluation's episode, if JAX plays those."""
        trainer, evaluation = self.trainer, self.trainer.evaluation
        if not evaluation or trainer.host_loop:
            return None

        def play(hyper: Any, weights: Any, key: Any) -> Any:
            return evaluation.make_episodes(hyper).play(trainer.policy(hyper, weights), key)

        key = jax.eval_shape(jax.random.key, 0)
        with as_input_error(f"Evaluating {self.name}"), matmul_precision(self.config.precision):
            return Traced(play, self._inputs[0], self.weights["last"], key)

    def placement(
        self, devices: Sequence[Any], members: int, deterministic: bool | None = None
    ) -> Placement:
        """Lay this many members out on `devices`."""
        return Placement(devices, members, self.trainer.cpu_block, self.split, deterministic)

    def trace_emit(self, *, is_first: bool) -> Traced:
        """Trace `(hyper, data, state) -> emission`."""
        emit = functools.partial(self.trainer.emit, is_first=is_first)
        with as_input_error(f"{self.name}.emit"), matmul_precision(self.config.precision):
            return Traced(emit, *self._inputs, self.state)

    def data_sha256(self) -> str:
        """Hash the arrays that all members share."""
        return trees.sha256(trees.to_arrays(self.data))

    def fingerprint(self) -> tuple[Any, ...]:
        """Return a value that two groups share only if they train alike."""
        programs: tuple[str, ...] = (self.init.fingerprint(), self.step.fingerprint())
        if loop := self.trainer.host_loop:
            programs += (loop.fingerprint(),)
        return *programs, self.iterations, self.config.init_from, self.data_sha256()
