"""The files that lie beside progress.csv in one of rlpyt's folders."""

import datetime
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl_suite.io.files import replacing

PROGRESS, PARAMS = "progress.csv", "params.json"


def write_params(folder: Path, settings: Mapping[str, Any], name: str, run_id: int | str) -> None:
    """Replace params.json."""
    with replacing(folder / PARAMS) as file:
        json.dump({**settings, "name": name, "run_ID": run_id}, file)


def stamped(text: str) -> str:
    """Begin each line with the time, as in debug.log."""
    now = f"{datetime.datetime.now():%Y-%m-%d %H:%M:%S.%f}"
    return "\n".join(f"{now}  | {line}" for line in text.split("\n"))


def append_debug(folder: Path, lines: str) -> None:
    """Add stamped lines to debug.log."""
    with (folder / "debug.log").open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"{lines}\n")
