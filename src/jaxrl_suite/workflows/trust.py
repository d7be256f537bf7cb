"""From a request to a validated sweep, importing only the code that the user has vouched for."""

from collections.abc import Collection
from typing import Any

from jaxrl_suite import references
from jaxrl_suite.algorithms import find_trainer
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import kind_of
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.sweep import Sweep


def build_sweep(request: Request, trusted: Collection[str] | None = None) -> Sweep:
    """Validate a request. Only the keys in `trusted` may name code; None trusts them all."""

    def check(key: str) -> None:
        for value in request.every(key):
            _check_code(key, value, trusted is None or key in trusted)

    if request.values.get("trainer") is None and "trainer" not in request.sweep:
        raise InputError("The config names no trainer. Add a line such as `trainer: ppo`.")
    check("trainer")
    trainer = find_trainer(request.every("trainer")[0])
    for key, field in trainer.Config.declared().items():
        if kind_of(field) == "code":
            check(key)
    return Sweep(request, trainer)


def _check_code(key: str, value: Any, is_trusted: bool) -> None:
    if references.is_placeholder(value):
        raise InputError(
            f"This run's {key} was a Python object, {value}, which is not saved. Pass it again: "
            f"{key}=FILE.py:NAME on the command line, or load_run(path, {key}=obj)."
        )
    if references.is_reference(value) and not is_trusted:
        raise InputError(
            f"This run has {key}={value}, and using it runs that code. If you trust the run, add "
            "--trust-code (trust_code=True in Python)."
        )
