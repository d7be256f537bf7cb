"""The version of each stored format. docs/architecture.md says when and how to raise one."""

import contextlib
from typing import Any

from jaxrl_suite.errors import InputError

RUN = 2
MANIFEST = 1
DEMONSTRATIONS = 1
CERTIFICATE = 1
SEARCH = 1


def refuse_newer(name: object, found: Any, newest: int) -> None:
    """Refuse a later release's file. Call it before reading any other field, which may differ.

    A version that is no number is left to the reader, as damage.
    """
    is_newer = False
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        is_newer = float(found) > newest
    if is_newer:
        raise InputError(
            f"{name} has format version {float(found):g}, and this release reads up to "
            f"version {newest}. Upgrade jaxrl-suite."
        )
