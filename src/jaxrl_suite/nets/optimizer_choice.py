"""The optimiser that a config chooses: ours, one of Optax's, or a user's function."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax
import pydantic
from jaxtyping import Array, Float

from jaxrl_suite import references
from jaxrl_suite.errors import InputError, as_input_error, nearest
from jaxrl_suite.nets.optimizers import scale_by_adam
from jaxrl_suite.trainer import Hyper, is_for_cpu

_BUILT_IN = ("adam", "sgd")
_DECOMPOSITIONS = {x for name, x in vars(jax.lax.linalg).items() if name.endswith("_p")}
_PINNED: dict[tuple[int, str], tuple[Any, set[str]]] = {}
"""Every point of a sweep asks. An entry holds its function, so that the id is not reused."""


@functools.cache
def _optax_optimizers() -> dict[str, Callable[..., Any]]:
    """All that `optax:NAME` can reach: the public functions that start with a learning rate."""
    return {
        f"{module.__name__}:{name}": function
        for module in (optax, optax.contrib)
        for name, function in vars(module).items()
        if inspect.isfunction(function)
        and not name.startswith("_")
        and next(iter(inspect.signature(function).parameters), "").endswith("learning_rate")
    }


def _checked_name(choice: Any) -> Any:
    """Check a choice without importing it. Optax's own function becomes its name, to be saved."""
    if isinstance(choice, optax.GradientTransformation):
        raise ValueError("it should be the function, such as optax.adamw, and not its result")
    if choice is None or choice in _BUILT_IN or references.is_reference(choice):
        return choice
    known = _optax_optimizers()
    if callable(choice):
        return next((name for name in known if known[name] is choice), choice)
    if isinstance(choice, str) and choice in known:
        return choice
    namesakes = [name for name in known if name.endswith(f":{str(choice).rpartition(':')[2]}")]
    hint = nearest(next(iter(namesakes), str(choice)), [*_BUILT_IN, *known])
    raise ValueError(f"there is no such optimiser.{hint}".rstrip("."))


OptimizerName = Annotated[Any, pydantic.AfterValidator(_checked_name)]
"""The type of a config field that chooses an optimiser."""


class Optimizer:
    """The optimiser that `key=choice` names, with `kwargs` by their dotted keys in the config.

    Attributes:
        numbers: The arguments that are real numbers. They arrive in `hyper`, so `vmap` sweeps them.
        is_built_in: Whether it is `adam` or `sgd`, which read no `kwargs`.
    """

    def __init__(self, key: str, choice: Any, kwargs: Mapping[str, Any]) -> None:
        self._title, self._choice = f"{key}={references.label(choice)}", choice
        self.kwargs, self.is_built_in = kwargs, choice in _BUILT_IN
        self.numbers: dict[str, float] = {}
        if self.is_built_in:
            return
        named = _optax_optimizers().get(choice) if isinstance(choice, str) else None
        self._function = named or references.resolve(choice)
        if isinstance(self._function, optax.GradientTransformation) or not callable(self._function):
            raise InputError(
                f"{self._title} should be a function from a learning rate to an Optax "
                "transformation, as optax.adamw is."
            )
        defaults = self._checked_defaults()
        for name, value in kwargs.items():  # In weight_decay=0, the 0 is a real number too.
            if type(value) in (int, float) and float in map(type, (value, defaults[name])):
                self.numbers[name] = float(value)
            elif type(defaults[name]) is float and isinstance(value, str | bool):
                raise InputError(f"Bad value {name}={value!r}: it should be a number.")

    @property
    def pinned(self) -> set[str]:
        """The `numbers` that the optimiser needs as Python values, as for an `if`."""
        kinds = repr({key: float if key in self.numbers else x for key, x in self.kwargs.items()})
        if (case := (id(self._function), kinds)) not in _PINNED:
            _PINNED[case] = self._function, {x for x in self.numbers if not self._can_trace(x)}
        return _PINNED[case][1]

    def init(self, hyper: Hyper, rate: Float[Array, ""], params: Any) -> optax.OptState:
        """Return the state before any step."""
        if self.is_built_in:
            return self._direction(hyper).init(params)
        with as_input_error(self._title):
            return self._build(rate, self._traced(hyper)).init(params)

    def step(
        self,
        hyper: Hyper,
        rate: Float[Array, ""],
        params: Any,
        state: optax.OptState,
        grads: Any,
        loss: Float[Array, ""],
    ) -> tuple[Any, optax.OptState]:
        """Return the parameters and the state after one step at this learning rate."""
        if self.is_built_in:
            steps, state = self._direction(hyper).update(grads, state)
            return optax.tree.add_scale(params, -rate, steps), state
        args = (rate, self._traced(hyper), params, state, grads, loss)
        with as_input_error(self._title):
            if is_for_cpu() and _decomposes(jax.make_jaxpr(self._step)(*args)):
                # JAX 0.10 can deadlock on CPU in a batched decomposition, so members take turns.
                return jax.custom_batching.sequential_vmap(self._step)(*args)
            return self._step(*args)

    def _direction(self, hyper: Hyper) -> optax.GradientTransformation:
        if self._choice == "sgd":
            return optax.identity()
        return scale_by_adam(hyper["adam_beta1"], hyper["adam_beta2"], hyper["adam_epsilon"])

    def _step(
        self, rate: Array, numbers: Hyper, params: Any, state: Any, grads: Any, loss: Array
    ) -> Any:
        updates, state = self._build(rate, numbers).update(grads, state, params, value=loss)
        return optax.apply_updates(params, updates), state

    def _traced(self, hyper: Hyper) -> Hyper:
        return {key: hyper[key] for key in self.numbers if key not in self.pinned}

    def _build(self, rate: Any, numbers: Hyper) -> optax.GradientTransformationExtraArgs:
        kwargs = {key.rpartition("kwargs.")[2]: x for key, x in {**self.kwargs, **numbers}.items()}
        transformation = self._function(rate, **kwargs)
        if isinstance(transformation, optax.MultiSteps):
            transformation = transformation.gradient_transformation()
        if not isinstance(transformation, optax.GradientTransformation):
            raise InputError(
                f"{self._title} returned a {type(transformation).__name__}. It should return an "
                "Optax transformation, as optax.adamw(learning_rate) does."
            )
        return optax.with_extra_args_support(transformation)

    def _checked_defaults(self) -> dict[str, Any]:
        """Refuse arguments that the function does not take. Return the others' defaults, by key."""
        parameters = [*inspect.signature(self._function).parameters.values()][1:]
        defaults = {x.name: x.default for x in parameters}
        takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters)
        names = {key: key.rpartition("kwargs.")[2] for key in self.kwargs}
        for key, name in names.items():
            if name == "learning_rate":
                raise InputError(f"Set {key.replace('optimizer_kwargs.', '')}, and not {key}.")
            if name not in defaults and not takes_any:
                raise InputError(
                    f"Unknown key {key!r}.{nearest(name, defaults)} {self._title} takes "
                    f"{', '.join(defaults) or 'only a learning rate'}."
                )
        return {key: defaults.get(name) for key, name in names.items()}

    def _can_trace(self, key: str) -> bool:
        def first_step(number: Array, params: Any) -> Any:
            state = self._build(1.0, {key: number}).init(params)
            return self._step(jnp.ones(()), {key: number}, params, state, params, number)

        # Any other fault may come of these toy parameters. If it does not, training reports it.
        with contextlib.suppress(Exception):
            try:
                jax.eval_shape(first_step, 0.5, {"kernel": jax.ShapeDtypeStruct((4, 4), "float32")})
            except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError):
                return False
        return True


def _decomposes(jaxpr: Any) -> bool:
    """Whether a traced program, or one inside it, calls a decomposition such as an SVD."""
    return any(
        equation.primitive in _DECOMPOSITIONS
        or any(_decomposes(x) for x in jax.tree.leaves(equation.params) if hasattr(x, "eqns"))
        for equation in jaxpr.eqns
    )
