"""One member's whole training as a pure function, from the same steps as the runner's chunks."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxrl_suite.diagnostics.rows import STEPS, columns_of
from jaxrl_suite.errors import InputError
from jaxrl_suite.run.chunk_schedule import iterations_per_row
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.program import Members, start_member, step_member
from jaxrl_suite.trainer import (
    Count,
    Hyper,
    Latest,
    Rate,
    Total,
    Window,
    is_for_cpu,
    matmul_precision,
)


class FitResult(NamedTuple):
    """What the `fit` of `make_train` returns. Under `vmap`, every array gains a first axis.

    Attributes:
        policy: The trained `Policy`, or None if the trainer does not act.
        model: An ensemble's dynamics model, or else None.
        weights: The arrays of either: the best weights where the trainer keeps them, or the last.
        score: The score that `train` reports for this member. NaN if it diverged.
        metrics: The columns of progress.csv, less the times and rates, with a value for each
            iteration. They are NaN from the iteration at which the member diverged.
        diverged: Whether training stopped being finite. The weights are then from before that.
    """

    policy: Any
    model: Any
    weights: Any
    score: Float[Array, ""]
    metrics: dict[str, Float[Array, " iterations"]]
    diverged: Bool[Array, ""]


def fit_member(plan: Plan, key: PRNGKeyArray, hyper: Hyper, data: Any) -> FitResult:
    """Train the only member of `plan` from `key`, with every value of its `hyper` given."""
    [group] = plan.groups
    traced, trainer = group.traced, group.traced.trainer
    column = trainer.score.column
    [scored] = (name for name, x in traced.metrics.items() if column in columns_of({name: x}))

    def start(key: PRNGKeyArray, read: Hyper, data: Any) -> Members:
        values: Any = {**plan.sweep.points[0].hyper, **read}
        return start_member(traced, values, data, key, group.start_weights)._replace(hyper={})

    # One at a time under `vmap`: on CPU, JAX 0.10 deadlocks in an initialiser's batched QR. It is
    # given only the values that it reads, so that `grad` can differentiate by the others.
    begin: Any = jax.custom_batching.sequential_vmap(start)
    if not is_for_cpu():  # It still runs on a CPU if its arguments are there.
        begin = functools.partial(jax.lax.platform_dependent, cpu=begin, default=start)

    def iterate(member: Members, i: Array) -> tuple[Members, Any]:
        member, metrics = step_member(traced, member._replace(hyper=hyper), data, i)
        row = _row(jax.tree.map(lambda x: x[None], metrics))
        return member._replace(hyper={}), (row, metrics[scored], member.alive)

    with matmul_precision(traced.config.precision):
        first = begin(key, {name: hyper[name] for name in traced.init.reads}, data)
        last, (rows, scores, alive) = jax.lax.scan(iterate, first, jnp.arange(traced.iterations))
        kept = trainer.weights(last.state)
        weights = kept.get("best", kept["last"])
        policy = _if_trained(trainer.policy, hyper, weights)
        model = _if_trained(trainer.model, weights)

    rows |= {name: rows[name].cumsum() for name, x in traced.metrics.items() if type(x) is Total}
    metrics = {name: jnp.where(alive, values, jnp.nan) for name, values in rows.items()}
    steps = np.arange(1, traced.iterations + 1) * trainer.units_per_step
    metrics[STEPS] = jnp.asarray(steps, jnp.float32)

    # As in a run, the score sums up the iterations of the log's last row.
    row_length = iterations_per_row(plan.sweep.settings, trainer)
    since = 0 if type(scores) is Total else (traced.iterations - 1) // row_length * row_length
    score = _row({scored: jax.tree.map(lambda x: x[since:], scores)}).get(column, jnp.nan)
    return FitResult(
        policy,
        model,
        weights,
        jnp.where(last.alive, score, jnp.nan),
        metrics,
        ~last.alive,
    )


def _if_trained(build: Callable[..., Any], *args: Any) -> Any:
    """Return the policy or the model, or None if the trainer refuses because it has none."""
    try:
        built = build(*args)
    except InputError:
        return None
    if not jax.tree_util.all_leaves([built]):
        return built
    # A plain function cannot leave `jit`, so it is built again at each call.
    return jax.tree_util.Partial(lambda args, *x, **named: build(*args)(*x, **named), args)


def _row(metrics: Mapping[str, Any]) -> dict[str, Float[Array, ""]]:
    """Reduce the metrics of some iterations, stacked along their first axis, to a log row."""
    row = {}
    for name, metric in jax.tree.map(jnp.float32, dict(metrics)).items():
        if isinstance(metric, Latest):
            row[name] = jnp.asarray(metric.value)[-1]
        elif isinstance(metric, Count | Total):
            row[name] = jnp.sum(metric.value)
        elif not isinstance(metric, Rate):
            is_window = isinstance(metric, Window)
            values = metric.values[-1] if is_window else metric.ravel()
            count = metric.filled[-1] if is_window else len(values)
            row |= zip(columns_of({name: metric}), _five_stats(values, count), strict=True)
    return row


def _five_stats(values: Float[Array, " size"], count: Any) -> Float[Array, "5"]:
    """Return what `diagnostics.stats.five_stats` gives for the last `count` values."""
    is_used = jnp.arange(len(values)) >= len(values) - count
    mean, std = values.mean(where=is_used), values.std(where=is_used)
    ordered, last = jnp.where(is_used, values, jnp.inf).sort(), is_used.sum() - 1
    median = (ordered[last // 2] + ordered[(last + 1) // 2]) / 2
    stats = jnp.stack([mean, std, median, ordered[0], ordered[last]])
    return jnp.where((last < 0) | jnp.isnan(ordered[-1]), jnp.nan, stats)
