"""From a request to a validated sweep, importing only the code that the user has vouched for."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from jaxrl_suite import references
from jaxrl_suite.algorithms import find_trainer
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import kind_of
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.sweep import Sweep

_IMPORTABLE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w./-]*")
"""A module, then an attribute or an id: what constructors that load other code are given."""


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
    for key in (*request.values, *request.sweep):
        if key.partition(".")[0] == "env_kwargs" and trusted is not None and key not in trusted:
            _check_argument(key, request.every(key))
    return Sweep(request, trainer)


def _check_argument(key: str, value: Any) -> None:
    """We import nothing that `env_kwargs` names, but an environment's constructor may."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_argument(key, item)
    elif references.is_reference(value) or _IMPORTABLE.fullmatch(str(value)):
        raise InputError(
            f"This run has {key}={value}, which its environment may import as code. If you trust "
            "the run, add --trust-code (trust_code=True in Python)."
        )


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
