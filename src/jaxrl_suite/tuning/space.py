"""The values that a search may try, and Optuna's choice among them."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.run.draws import Distribution, check_listed, is_distribution, takes_distributions
from jaxrl_suite.run.sweep import Sweep

Choice = dict[str, float]
"""A setting as a search stores it: each range's number, and each list's place."""

_DIGITS = 4


@dataclasses.dataclass(frozen=True)
class Dimension:
    """One searched key. It has a `range` or a list of `items`. Listed numbers are in order.

    Attributes:
        given: Its value in the config that is being tuned.
        bounds: The least and the greatest value that the key accepts, where it has them.
    """

    key: str
    given: Any
    range: Distribution | None = None
    items: Sequence[Any] = ()
    bounds: Sequence[float] = ()

    @classmethod
    def of(cls, key: str, items: Sequence[Any], untuned: Sweep) -> "Dimension":
        """Read what `--sweep` says of a key."""
        config = untuned.points[0].config
        if untuned.kind(key) == "setting" or key in ("trainer", *untuned.settings.declared()):
            raise InputError(f"{key} cannot be tuned. Set it once, as {key}=VALUE.")
        if not config.field_of(key):
            raise InputError(f"Unknown key {key!r}.{nearest(key, config.declared())}")
        field, given = config.declared().get(key), config.flat().get(key)
        is_choice = takes_distributions(key)  # Its ranges are values, and so is none.
        is_unset = given is None and not (field or is_choice)
        if is_unset and (given := config.implied_value(key)) is None:
            raise InputError(f"{key} has no value to start from. Give it one, as {key}=VALUE.")
        given = np.asarray(given).tolist() if hasattr(given, "dtype") else given
        given = list(given) if isinstance(given, tuple) else given
        if len(items) == 1 and is_distribution(items[0]) and not is_choice:
            found = Distribution.parse(key, items[0], field)
            found = found if field else dataclasses.replace(found, is_whole=type(given) is int)
            found.draw(0, 0)  # It may hold no whole number.
            rules, sides = field.metadata if field else (), ("ge", "gt", "le", "lt")
            bounds = [getattr(rule, x) for rule in rules for x in sides if hasattr(rule, x)]
            return cls(key, given, range=found, bounds=bounds)
        check_listed(key, items, field)
        if len(unique := list({repr(item): item for item in items}.values())) < 2:
            raise InputError(f"The sweep of {key} has one value. List more, or set {key}=VALUE.")
        given = next((item for item in unique if item == given), given)  # Such as 1 for 1.0.
        return cls(key, given, items=sorted(unique) if all(map(is_number, unique)) else unique)

    @property
    def distribution(self) -> optuna.distributions.BaseDistribution:
        """What Optuna draws from."""
        if not (span := self.range):
            if all(map(is_number, self.items)):
                return IntDistribution(0, len(self.items) - 1)
            return CategoricalDistribution(range(len(self.items)))
        if span.is_whole:
            return IntDistribution(math.ceil(span.low), math.floor(span.high), log=span.is_log)
        return FloatDistribution(span.low, span.high, log=span.is_log)

    def place_of_given(self) -> float | None:
        """Return the given value as a choice, or None if the search could not choose it."""
        if span := self.range:
            return (
                self.given
                if is_number(self.given) and span.low <= self.given <= span.high
                else None
            )
        return self.items.index(self.given) if self.given in self.items else None


class Space:
    """The searched keys."""

    def __init__(self, sweep: Mapping[str, Sequence[Any]], untuned: Sweep) -> None:
        self.dimensions = [Dimension.of(key, items, untuned) for key, items in sweep.items()]
        self._distributions = {each.key: each.distribution for each in self.dimensions}

    def values(self, choice: Choice | None) -> dict[str, Any]:
        """Return the config values of a choice, or with None the given ones."""
        if choice is None:
            return {each.key: each.given for each in self.dimensions}
        return {
            x.key: choice[x.key] if x.range else x.items[int(choice[x.key])]
            for x in self.dimensions
        }

    def given(self) -> Choice | None:
        """Return the given values as a choice, or None if they lie outside the space."""
        places: dict[str, Any] = {each.key: each.place_of_given() for each in self.dimensions}
        return None if None in places.values() else places

    def suggest(self, ranked: Sequence[Choice], seed: int, *, learns: bool) -> Iterator[Choice]:
        """Yield choices without end, of which each steers clear of the ones before.

        Args:
            ranked: The choices tried so far, the best first. Their order is all that TPE uses.
            seed: With them, it decides the result, so a search that is resumed goes on alike.
            learns: Whether to use TPE. Otherwise choices are random.
        """
        samplers = optuna.samplers
        tpe = samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
        study = self._study(ranked, tpe if learns else samplers.RandomSampler(seed))
        while True:
            choice = study.ask(self._distributions).params
            for each in self.dimensions:
                if each.range and not each.range.is_whole:
                    choice[each.key] = each.range.rounded(choice[each.key], _DIGITS)
            if None not in choice.values():
                yield choice

    def importances(self, ranked: Sequence[Choice]) -> dict[str, float]:
        """Share out how far the best quarter's values differ from all, by PED-ANOVA."""
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        study = self._study(ranked, optuna.samplers.RandomSampler(0))
        return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def _study(self, ranked: Sequence[Choice], sampler: Any) -> optuna.Study:
        with contextlib.ExitStack() as stack:
            stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
            optuna.logging.set_verbosity(optuna.logging.WARNING)
            study = optuna.create_study(sampler=sampler)
        # The best go last, since TPE weighs old trials less.
        study.add_trials(
            optuna.trial.create_trial(params=choice, distributions=self._distributions, value=rank)
            for rank, choice in reversed(list(enumerate(ranked)))
        )
        return study


def is_number(value: Any) -> bool:
    """Whether a config value has a place on an axis."""
    return type(value) in (int, float)
