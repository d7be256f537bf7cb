"""The fields that every trainer has, and how its numbers reach it."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from jaxtyping import Array

from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import REQUIRED, Section, kind_of, static, traits_of

Hyper = Mapping[str, Array]
"""One member's value of every hyper field, by dotted key. Fields set to None are absent."""


class TrainerConfig(Section):
    """The fields that every trainer has."""

    total_steps: int = static(REQUIRED, "Length of each member's run, in the trainer's unit.", ge=1)
    init_from: str | None = static(
        None,
        "RUN[:MEMBER][@STEP] whose weights and normalisers to start from, with a new optimiser.",
    )
    precision: Literal["low", "medium", "high", "bfloat16"] = static(
        "medium",
        "Where an accelerator may round float32 products (TF32): low, in matrix products and "
        "convolutions; medium, in convolutions; high, nowhere. With bfloat16, the built-in "
        "networks' hidden layers multiply in bfloat16, on any device.",
    )

    def hypers(self) -> dict[str, np.ndarray]:
        """Return the values that reach the trainer as `hyper`."""
        values = self.flat()
        hypers = {}
        for key, field in self.declared().items():
            if kind_of(field) == "hyper" and values.get(key) is not None:
                hypers[key] = as_hyper(key, values[key])
                bounds = [getattr(m, side, None) for m in field.metadata for side in ("gt", "lt")]
                if bounds and hypers[key].tolist() in bounds:
                    raise InputError(
                        f"Bad value {key}={values[key]}: in 32 bits it is {hypers[key]}, which is "
                        "out of range."
                    )
        return hypers

    @classmethod
    def inference_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Pick, from a whole config by dotted key, what decides the function of its weights.

        Those are the fields declared with `inference=True`. A subclass may drop the ones that
        `values` leave unread, and put for None what it stands for.
        """
        keys = (key for key, field in cls.declared().items() if traits_of(field).get("inference"))
        return {key: values[key] for key in keys}

    def check_format_1(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """Refuse to restore a run of format 1 that would go on otherwise than it began.

        Returns:
            The keys that `saved` lacks, and that this config sets to the values that run had.
        """
        return {}

    def length_key(self) -> str:
        """Name the field that gives the run's length. A restore may raise its value."""
        return "total_steps"

    def pinned_hypers(self) -> set[str]:
        """Name the hyper fields that this config also reads when it is built or checked.

        A sweep over one of them gives each value a group, as a static field does.
        """
        return set()

    def converted_hypers(self) -> set[str]:
        """Name the hyper fields from which `hypers` computes others, outside JAX."""
        return set()

    def implied_value(self, key: str) -> Any:
        """Return the value of an unset entry of an open mapping, such as `env_params`, or None."""
        return None

    def saved_run_fields(self) -> dict[str, str]:
        """Return the `saved_run` fields that are set."""
        values = self.flat()
        keys = (key for key, field in self.declared().items() if kind_of(field) == "saved_run")
        return {key: values[key] for key in keys if values[key] is not None}


def as_hyper(key: str, value: Any) -> np.ndarray:
    """Convert a config value to the 32-bit array that a trainer sees."""
    array = np.asarray(value)
    if array.dtype == bool:
        return array
    is_float = array.dtype.kind == "f"
    if np.any(np.abs(array) > (np.finfo(np.float32).max if is_float else np.iinfo(np.int32).max)):
        raise InputError(f"Bad value {key}={value}: it does not fit in 32 bits.")
    return array.astype(np.float32 if is_float else np.int32)
