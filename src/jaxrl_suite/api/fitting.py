"""Training as a pure function, for a user's own `jit` and `vmap`."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import take_current_trace
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxrl_suite import trees
from jaxrl_suite.api.configs import read_source
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.fields import about, flatten
from jaxrl_suite.run.fit import FitResult, fit_member
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.run.sweep import Sweep
from jaxrl_suite.run.trust import build_sweep
from jaxrl_suite.saved.weights import read_member
from jaxrl_suite.store.manifest import Part

_RUNNER_KEYS = {*Settings.model_fields, "sweep", "out", "restore", "stop_after"} - {"log_interval"}


def make_train(config: Any, /, *, trust_code: bool = False, **overrides: Any) -> "Fit":
    """Return `fit(key, hyper=None)`, which trains one member and has no side effect.

    `fit` works under `jax.jit`, and under `jax.vmap` over keys and over `hyper` values.
    `fit(jax.random.key(s))` is the member of seed `s` of `train`, up to rounding.

    Args:
        config: A preset's name, a YAML or JSON file, a run's folder, a mapping, or a `Trainer`
            subclass. Its seeds and its other settings for the runner are ignored.
        trust_code: Allow importing the code that a run folder given as `config` names.
        **overrides: Config values, as for `train`.

    Returns:
        The function. Its result has a `policy` (for an ensemble, a `model`), a `score` and
        `metrics`.

    Raises:
        InputError: For a bad config, a sweep, an override that only `train` can obey, or a
            simulator or evaluator outside JAX.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxrl_suite
        >>> fit = jaxrl_suite.make_train("ppo/cartpole", total_steps=50_000)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> rates = {"learning_rate": jnp.array([1e-4, 3e-4, 1e-3])}
        >>> sweep = jax.jit(jax.vmap(fit))  # Calling it trains three members at once.
        >>> sweep.eval_shape(keys, rates).score.shape
        (3,)
    """
    _refuse_runner_keys(overrides)
    source = read_source(config, overrides, trust_code)
    if swept := list(source.request.sweep):
        raise InputError(
            f"The config sweeps {swept[0]}, and fit trains one member. Give {swept[0]} one value, "
            "and use jax.vmap(fit)(keys, hyper) for several."
        )
    values = {k: v for k, v in source.request.values.items() if k not in _RUNNER_KEYS}
    request = Request(values, {}, source.request.folders)
    plan = _plan(build_sweep(request, source.trusted, source.stored))
    for note in (*source.notes, *plan.notes()):
        warn(note)
    return Fit(plan)


class Fit:
    """The function that `make_train` returns."""

    def __init__(self, plan: Plan) -> None:
        self._sweep = plan.sweep
        self._programs = {frozenset[str](): _program(plan)}

    def __call__(self, key: PRNGKeyArray, hyper: Mapping[str, Any] | None = None) -> FitResult:
        """Train one member.

        Args:
            key: One random key, on which all of the member's randomness depends.
            hyper: Values to use in place of the config's, by dotted key: hyper fields such as
                `learning_rate`, and numbers in `env_params`. Their ranges are not checked.

        Returns:
            The trained policy or model, its score and its metrics.
        """
        changes = flatten(hyper or {})
        # An environment's parameter is traced only if the config sets it.
        unset = frozenset(changes.keys() - self._sweep.points[0].hyper.keys())
        if unset not in self._programs:
            with take_current_trace():  # Setting up must not become part of the caller's trace.
                self._programs[unset] = _program(_plan(_with_defaults(self._sweep, unset)))
        plan, program = self._programs[unset]
        values = {name: _hyper_value(plan, name, value) for name, value in changes.items()}
        return program(
            _one_key(key), plan.sweep.points[0].hyper | values, plan.groups[0].traced.data
        )


def _refuse_runner_keys(keys: Iterable[str]) -> None:
    if refused := sorted(_RUNNER_KEYS.intersection(keys)):
        raise InputError(
            f"{refused[0]} is a key of train. make_train's fit trains one member, and writes "
            "nothing: for several seeds or values, use jax.vmap(fit)(keys, hyper)."
        )


def _program(plan: Plan) -> tuple[Plan, Any]:
    return plan, jax.jit(functools.partial(fit_member, plan))


def _plan(sweep: Sweep) -> Plan:
    plan = Plan(sweep, read_member)
    trainer = plan.groups[0].traced.trainer
    if trainer.host_loop or trainer.review:
        raise InputError(
            f"This config's {'simulator' if trainer.host_loop else 'evaluator'} runs outside JAX, "
            "so its training is no pure function. Use train, or an environment written in JAX."
        )
    plan.check_env_params()
    plan.load_start_weights([Part(members=[0])], read_member)
    return plan


def _with_defaults(sweep: Sweep, keys: frozenset[str]) -> Sweep:
    """Set `keys` to the values that they have anyway, or refuse those that are no hyper values."""
    _refuse_runner_keys(keys)
    config, defaults = sweep.points[0].config, {}
    for key in sorted(keys):
        if not (Settings.field_of(key) or config.field_of(key)):
            raise InputError(f"Unknown key {key!r} in hyper.{nearest(key, config.declared())}")
        if key in config.declared() and sweep.kind(key) != "hyper":
            raise _static_error(key)
        defaults[key] = config.implied_value(key)
        if defaults[key] is None:
            raise InputError(f"{key} has no value in this config. Give make_train one first.")
    return Sweep(sweep.request.changed_by(Request(defaults, {})), sweep.trainer)


def _hyper_value(plan: Plan, key: str, value: ArrayLike) -> Array:
    point, traced = plan.sweep.points[0], plan.groups[0].traced
    config = point.config
    if key not in point.hyper or key in config.pinned_hypers() | config.converted_hypers():
        raise _static_error(key)
    if key not in traced.reads:
        raise InputError(
            f"{key} has no effect with this config: every value would train the same way. Drop it "
            f"from hyper, or turn on what reads it.{about(key, config.field_of(key))}"
        )
    array, like = jnp.asarray(value), point.hyper[key]
    if (
        array.shape != like.shape
        or jnp.promote_types(array.dtype, like.dtype).kind != like.dtype.kind
    ):
        raise InputError(
            f"hyper[{key!r}] should be {trees.describe(like)}, not {trees.describe(array)}. For "
            "several values, use jax.vmap(fit)."
        )
    return array.astype(like.dtype)


def _static_error(key: str) -> InputError:
    return InputError(
        f"{key} is fixed when the trainer is built, so it cannot be in hyper. Give it to "
        "make_train, once for each value."
    )


def _one_key(key: Any) -> PRNGKeyArray:
    """Take a key of `jax.random.key` or of `jax.random.PRNGKey`."""
    key = jnp.asarray(key)
    if key.dtype == jnp.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key)
    if key.shape or not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        raise InputError(
            f"fit takes one key, such as jax.random.key(0), not {trees.describe(key)}. For several "
            "keys, use jax.vmap(fit)."
        )
    return key
