"""The settings of another program's run: from the files beside its log, and its folder's name."""

import re
from pathlib import Path
from typing import Any

from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import flatten
from jaxrl_suite.io.json_text import parse_json
from jaxrl_suite.io.text import read_text
from jaxrl_suite.io.yaml_text import read_python_dump
from jaxrl_suite.report.tasks import is_task_key

UNKNOWN_TASK = "an unknown task"
"""The task of a run whose settings cannot be read. It must not pass for its neighbours' task."""

_WHOLE = ("params.txt", "params.json", "variant.json")
"""Files that are read whole. Where they disagree, the last one wins."""
_IN_PART = ("config.json", "args.json", "args.yml", "*/args.yml")
"""Files with no fixed layout. Only the keys of the task and `_OF_THE_RUN` are taken from them."""
_OF_THE_RUN = re.compile(r"algo|seed|n_timesteps|hyperparams\..+")

_ID = r"[A-Za-z][A-Za-z0-9-]*-v\d+"
_TASK_FOLDER = re.compile(rf"({_ID})(?:_\d+(?:_.+)?|__.+)|((?=[A-Z]\w*[a-z]){_ID})")
"""The zoo's `Hopper-v4_1`, CleanRL's `Hopper-v4__ppo__1__17`, or just `Hopper-v4`."""
_ALGORITHM_FOLDER = re.compile(r"(\w*PPO|A2C|\w*DQN|SAC|TD3|DDPG|TRPO|TQC|ARS|CrossQ)_\d+")
"""How Stable-Baselines3 names a run's folder for TensorBoard."""
_FOLDERS_ABOVE = 2


def saved_settings(folder: Path, notes: list[str]) -> tuple[dict[str, Any], bool]:
    """Return the settings in a folder's files, and whether all those files could be read."""
    found: dict[str, Any] = {}
    is_whole = True
    for pattern in (*_IN_PART, *_WHOLE):
        # The zoo keeps args.yml in a subfolder that is named after the task, as the run's is.
        paths = [p for p in folder.glob(pattern) if p.is_file()]
        for path in [p for p in paths if p.parent == folder or re.fullmatch(_ID, p.parent.name)]:
            try:
                values = _parsed(path)
                flat = flatten(values)  # Refuses endless keys.
            except (ValueError, TypeError, RecursionError) as error:
                notes.append(f"The settings in {path} were left out: {str(error).rstrip('.')}.")
                is_whole = False
                continue
            if pattern in _IN_PART:
                values = {
                    k: v for k, v in flat.items() if is_task_key(k) or _OF_THE_RUN.fullmatch(k)
                }
            found |= values
    return found, is_whole


def task_in_path(folder: Path) -> str | None:
    """Return the Gymnasium id that a run's folder, or one just above it, is named after."""
    names = reversed(folder.resolve().parts[-1 - _FOLDERS_ABOVE :])
    return next((m[1] or m[2] for name in names if (m := _TASK_FOLDER.fullmatch(name))), None)


def algorithm_in_path(folder: Path) -> dict[str, str]:
    """Return the setting `algo`, if the folder is named like `PPO_1`."""
    match = _ALGORITHM_FOLDER.fullmatch(folder.resolve().name)
    return {"algo": match[1].lower()} if match else {}


def _parsed(path: Path) -> dict[str, Any]:
    if path.suffix == ".yml":
        try:
            return dict(read_python_dump(path))
        except InputError:  # Its message may quote a secret.
            raise ValueError("it is not YAML, or is too large") from None
    if not isinstance(values := parse_json(read_text(path, "settings")), dict):
        raise ValueError("it does not map names to values")
    return values
