"""The trainers, by the name that a config's `trainer` key gives."""

from typing import Any

from jaxrl_suite import references
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.trainer import Score, Trainer

BUILT_IN = {
    "ppo": "jaxrl_suite.ppo.trainer:PPO",
    "ensemble": "jaxrl_suite.ensemble.trainer:Ensemble",
    "evolution": "jaxrl_suite.evolution.trainer:Evolution",
    "imitation": "jaxrl_suite.imitation.trainer:Imitation",
}


def find_trainer(value: Any) -> type[Trainer]:
    """Return the trainer class for a built-in name, a reference or a class."""
    if isinstance(value, str) and not references.is_reference(value):
        if value not in BUILT_IN:
            raise InputError(
                f"Unknown trainer {value!r}.{nearest(value, BUILT_IN)} "
                f"Use one of {', '.join(BUILT_IN)}, or FILE.py:NAME for your own."
            )
        value = BUILT_IN[value]
    found = references.resolve(value)
    if not (isinstance(found, type) and issubclass(found, Trainer)):
        raise InputError(
            f"trainer={references.label(value)} should be a subclass of "
            "jaxrl_suite.trainer.Trainer: the class, not an instance."
        )
    if not isinstance(getattr(found, "score", None), Score):
        raise InputError(f"{found.__name__} needs `score = Score(column, higher_is_better)`.")
    return found
