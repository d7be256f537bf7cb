"""Reading a user's files once for a sweep, which builds a trainer for each group."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_LATEST: contextvars.ContextVar[dict[Any, tuple[Any, Any]]] = contextvars.ContextVar("latest")
"""Each reader's last arguments and result. Keeping more would hold a swept data set twice."""


@contextlib.contextmanager
def sharing_reads() -> Iterator[None]:
    """Let the trainers that are built inside share what `read_shared` returns."""
    token = _LATEST.set({})
    try:
        yield
    finally:
        _LATEST.reset(token)


def read_shared(read: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `read`, unless the group before gave it equal arguments. Do not change its result."""
    latest = _LATEST.get({})
    if read not in latest or latest[read][0] != (args, kwargs):
        latest.pop(read, None)  # Its memory is needed.
        latest[read] = (args, kwargs), read(*args, **kwargs)
    return latest[read][1]
